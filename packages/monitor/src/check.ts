import { invalid } from '@tokenweir/common';
import type { Limiter } from '@tokenweir/core';

export function isLimiter(value: unknown): value is Limiter {
  return typeof (value as Partial<Limiter> | undefined)?.tryAcquire === 'function';
}

export function checkLimiter(value: unknown): void {
  if (!isLimiter(value)) throw invalid('limiter', 'the result of createLimiter()', value);
}

/** The limits that the benchmarks of metering run under, and the check that they were charged. */

import assert from 'node:assert/strict';
import { createLimiter, type Limiter, memoryStore, type Remaining, type Store } from 'tokenweir';
import { USAGE } from './replies.js';

export const KEY = 'tenant';
/** These are the list prices of gpt-4.1. */
const USD_PER_CALL = (USAGE.prompt_tokens * 2 + USAGE.completion_tokens * 8) / 1e6;

export function ampleLimiter(store: Store = memoryStore()): Limiter {
  return createLimiter({
    store,
    limits: [
      { name: 'rate', tokens: 1e9 },
      { name: 'spend', usd: 1e5, per: 'month' },
    ],
  });
}

/** Throws unless the budget was charged the reported usage of `calls` calls, and nothing is still held. */
export function assertCharged(meters: readonly Remaining[], calls: number): void {
  const { used, held } = meters.find(({ unit }) => unit === 'usd')!;
  assert.equal(held, 0);
  assert.ok(Math.abs(used - calls * USD_PER_CALL) < USD_PER_CALL / 2, `${calls} calls were charged $${used}.`);
}

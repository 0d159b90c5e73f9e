import type { Signal } from '@tokenweir/common';
import type { Clock } from '@tokenweir/core';

/** It rejects with the signal's reason if that aborts. */
export function sleep(clock: Clock, delayMs: number, signal: Signal | undefined): Promise<void> {
  return new Promise((resolve, reject) => {
    if (signal?.aborted) throw signal.reason;
    const cancel = clock.setTimer(() => resolve(signal?.removeEventListener('abort', onAbort)), delayMs);
    function onAbort(): void {
      cancel();
      reject(signal?.reason);
    }
    signal?.addEventListener('abort', onAbort);
  });
}

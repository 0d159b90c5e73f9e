/** Waits that an `AbortSignal` can end. */

import type { Clock } from '@tokenweir/core';

export function sleep(clock: Clock, delayMs: number, signal: AbortSignal | undefined): Promise<void> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const cancel = clock.setTimer(() => resolve(signal?.removeEventListener('abort', onAbort)), delayMs);
    function onAbort(): void {
      cancel();
      reject(signal?.reason);
    }
    signal?.addEventListener('abort', onAbort, { once: true });
  });
}

export function untilAborted<Value>(
  pending: Value | Promise<Value>,
  signal: AbortSignal | undefined,
): Value | Promise<Value> {
  signal?.throwIfAborted();
  if (!signal || !(pending instanceof Promise)) return pending;
  return new Promise((resolve, reject) => {
    const onAbort = (): void => reject(signal.reason);
    signal.addEventListener('abort', onAbort);
    pending.then(resolve, reject).finally(() => signal.removeEventListener('abort', onAbort));
  });
}

export interface DelayedSignal {
  readonly signal: AbortSignal;
  /** Stops following the other signal. */
  readonly cancel: () => void;
}

/** A signal that aborts some time after `source` has. */
export function delayedSignal(source: AbortSignal, clock: Clock, delayMs: () => number): DelayedSignal {
  const controller = new AbortController();
  let cancelTimer: (() => void) | undefined;
  function onAbort(): void {
    cancelTimer = clock.setTimer(() => controller.abort(source.reason), delayMs(), { background: true });
  }
  source.addEventListener('abort', onAbort);
  function cancel(): void {
    source.removeEventListener('abort', onAbort);
    cancelTimer?.();
  }
  return { signal: controller.signal, cancel };
}

import type { Signal } from '@tokenweir/common';
import type { Waiter } from './wait-queue.js';

/** Keeps one listener on each signal, however many waiters share it. Node takes longer to add each further one. */
export class AbortListeners {
  readonly #watched = new Map<Signal, { readonly waiters: Set<Waiter>; readonly listener: () => void }>();
  readonly #onAbort: (waiters: readonly Waiter[], reason: unknown) => void;

  constructor(onAbort: (waiters: readonly Waiter[], reason: unknown) => void) {
    this.#onAbort = onAbort;
  }

  watch(waiter: Waiter, signal: Signal): void {
    waiter.signal = signal;
    const known = this.#watched.get(signal);
    if (known) {
      known.waiters.add(waiter);
      return;
    }
    const waiters = new Set([waiter]);
    const listener = (): void => this.#onAbort([...waiters], signal.reason);
    this.#watched.set(signal, { waiters, listener });
    signal.addEventListener('abort', listener);
  }

  forget(waiter: Waiter): void {
    const { signal } = waiter;
    if (!signal) return;
    const { waiters, listener } = this.#watched.get(signal)!;
    waiters.delete(waiter);
    if (waiters.size > 0) return;
    this.#watched.delete(signal);
    signal.removeEventListener('abort', listener);
  }
}

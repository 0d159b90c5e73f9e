import { AsyncLocalStorage } from 'node:async_hooks';
import { invalid, processWide } from '@tokenweir/common';
import type { Priority } from './call.js';
import type { Lease } from './lease/lease.js';

/** On whose behalf the running code calls providers. */
export interface Context {
  readonly lease: Lease | undefined;
  /** The settings of a batch. They take the place of the lease's. */
  readonly batch?: {
    readonly priority: Priority;
    readonly maxWaitMs: number;
    readonly signal: AbortSignal | undefined;
  };
}

const shared = processWide('context', {
  storage: undefined as AsyncLocalStorage<Context> | undefined,
  onEntered: undefined as (() => void) | undefined,
  /** Those that may yet read the context. It slows every promise in the process, so it is off while there are none. */
  readers: new Set<object>(),
  /** How many calls of `instrument()` are in force. The app has then chosen the async context to say who pays. */
  instruments: 0,
});

export const contextReaders: Set<object> = shared.readers;

/** Turns the context on for good. */
export function enableContext(): void {
  shared.storage ??= new AsyncLocalStorage();
}

export function currentContext(): Context | undefined {
  return shared.storage?.getStore();
}

export function runWith<Result>(context: Context, work: () => Result): Result {
  if (shared.readers.size > 0) enableContext();
  if (!shared.storage) return work();
  shared.onEntered?.();
  return shared.storage.run(context, work);
}

export function onContextEntered(listener: () => void): void {
  shared.onEntered = listener;
}

export function countInstrument(change: 1 | -1): void {
  shared.instruments += change;
}

export function isInstrumented(): boolean {
  return shared.instruments > 0;
}

/** Gives a function that runs `work` with `lease` as its context, whoever calls it. */
export function bindTo<Work extends (...args: never[]) => unknown>(lease: Lease, work: Work): Work {
  if (typeof work !== 'function') throw invalid('the argument of bind()', 'a function', work);
  // Work that a batch queues is still part of that batch.
  const outer = currentContext();
  const context = outer?.lease === lease ? outer : { lease };
  return function (this: unknown, ...args) {
    return runWith(context, () => work.apply(this, args));
  } as Work;
}

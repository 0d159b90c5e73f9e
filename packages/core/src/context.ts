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

/** Async context slows every promise in the process, so it is off until something reads it. */
const shared = processWide<{ storage?: AsyncLocalStorage<Context>; watchers: Set<() => void> }>('context', {
  watchers: new Set(),
});

export function enableContext(): void {
  shared.storage ??= new AsyncLocalStorage();
}

export function currentContext(): Context | undefined {
  return shared.storage?.getStore();
}

export function runWith<Result>(context: Context, work: () => Result): Result {
  if (!shared.storage) return work();
  for (const watcher of shared.watchers) watcher();
  return shared.storage.run(context, work);
}

/** Runs `work` on nobody's behalf. Entering a context for that would slow a program that never has a lease. */
export function withoutContext<Result>(work: () => Result): Result {
  return currentContext() ? runWith({ lease: undefined }, work) : work();
}

/** Each `instrument()` in force has a function here, which is called whenever a context is entered. */
export const contextWatchers: Set<() => void> = shared.watchers;

/** Whether `instrument()` is in force. The app has then chosen the async context to say who pays. */
export function isInstrumented(): boolean {
  return shared.watchers.size > 0;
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

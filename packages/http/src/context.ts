import { AsyncLocalStorage } from 'node:async_hooks';
import type { Lease, Priority } from '@tokenweir/core';

/** On whose behalf the running code calls providers. */
export interface Context {
  readonly lease: Lease | undefined;
  /** A batch's own, in place of the lease's. */
  readonly priority?: Priority;
  readonly maxWaitMs?: number;
  readonly signal?: AbortSignal;
}

/** Async context slows every promise in the process, so it is off until something reads it. */
let storage: AsyncLocalStorage<Context> | undefined;

export function enableContext(): void {
  storage ??= new AsyncLocalStorage();
}

export function currentContext(): Context | undefined {
  return storage?.getStore();
}

export function runWith<Result>(context: Context, work: () => Result): Result {
  return storage ? storage.run(context, work) : work();
}

import { AsyncLocalStorage, executionAsyncId } from 'node:async_hooks';
import { subscribe } from 'node:diagnostics_channel';
import type { IncomingMessage } from 'node:http';
import { invalid, processWide, sharedSymbol } from '@tokenweir/common';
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

/** Names the context that a request to one of Node's HTTP/1 servers began in. It has no lease until a guard gives it one. */
const REQUEST_CONTEXT = sharedSymbol('request context');

type ServedRequest = Record<symbol, { lease: Lease | undefined } | undefined>;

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
  if (shared.storage) return;
  shared.storage = new AsyncLocalStorage();
  subscribe('http.server.request.start', beginRequest);
}

/** Each request gets a context of its own, in place of any that an earlier request has left on its connection. */
function beginRequest(message: unknown): void {
  const context = { lease: undefined };
  (message as { request: ServedRequest }).request[REQUEST_CONTEXT] = context;
  shared.storage!.enterWith(context);
}

/**
 * Makes `lease` current for the rest of a request, from a guard, which has no callback to run the handler in. A context
 * that is entered after an `await` never reaches the guard's callers, so the lease goes into the request's own context.
 */
export function enterRequest(request: object, lease: Lease): void {
  if (shared.readers.size > 0) enableContext();
  // An upgrade runs in the context of its parser, which Node goes on to use for other connections.
  if (!shared.storage || (request as { upgrade?: boolean }).upgrade) return;
  shared.onEntered?.();
  const own = (request as ServedRequest)[REQUEST_CONTEXT];
  if (own) own.lease = lease;
  // The request may have begun before the context was on, or on HTTP/2. Code with no async id shares one context with all such code.
  if (currentContext()?.lease !== lease && executionAsyncId() !== 0) shared.storage.enterWith({ lease });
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

/**
 * Like `runWith`, for the handler of a request. Node emits the rest of a body from its connection's context, so a handler
 * that goes on from an upload's `end` event would have no lease.
 */
export function runRequest<Result>(request: object, context: Context, work: () => Result): Result {
  const message = request as IncomingMessage;
  if ((shared.storage || shared.readers.size > 0) && message.complete === false) {
    const emit = message.emit.bind(message) as (...args: unknown[]) => boolean;
    const emitInContext = (...args: unknown[]): boolean => shared.storage!.run(context, emit, ...args);
    message.emit = emitInContext;
  }
  return runWith(context, work);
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

/** Whether the app has `upstream` or `instrument()`, which admit the calls that a handler makes. */
export function admitsCalls(): boolean {
  return shared.instruments > 0 || shared.readers.size > 0;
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

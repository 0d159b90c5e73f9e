/** Decides what becomes of a request that the app makes, whichever client it makes it with. */

import { type MaybePromise, processWide, type Signal } from '@tokenweir/common';
import { type Context, currentContext, runWith } from '@tokenweir/core/context';
import { endpointOf } from '@tokenweir/llm';
import type { RequestMessage, ResponseMessage, ResponseSink, Transport } from './message.js';

/** A lease that wants to be shown its model calls. Watching never delays, changes or refuses one. */
export interface Watcher {
  readonly isWatching: boolean;
  /** It is called as the request leaves. The sink never asks for a pause. */
  watchCall(request: RequestMessage): ResponseSink;
}

/** Sends a call that has been held, or refuses it. `signal` tells if the app gives up. */
export type Forward = (transport: Transport, signal: Signal) => Promise<ResponseMessage>;

/** What `instrument()` does with a request before it leaves. */
export interface Enforcer {
  wants(context: Context | undefined): boolean;
  /** It gives nothing for a request that is to go as it is. */
  hold(request: RequestMessage, context: Context | undefined): MaybePromise<Forward | undefined>;
}

export type Interest =
  { readonly watcher: Watcher } | { readonly enforcer: Enforcer; readonly context: Context | undefined };

/** Only a poll of a background response matters among the requests that have no body. */
const MAY_BE_POLL = /\/(responses|interactions)\//;
/** Clients of providers label their bodies so, or leave it to `fetch`, which takes a string for plain text. */
const MAY_BE_CALL_TYPE = /^$|json|^text\/plain/i;
const FORM_TYPE = /^multipart\/form-data/i;

const shared = processWide('interception', {
  /** One for each `instrument()` in force. */
  enforcers: [] as Enforcer[],
  isInstalled: false,
  /** The context of a request that has been seen to already. */
  metered: { lease: undefined } as Context,
});

export const enforcers: Enforcer[] = shared.enforcers;

/** Returns whether this is the first time. */
export function markInstalled(): boolean {
  const isFirst = !shared.isInstalled;
  shared.isInstalled = true;
  return isFirst;
}

/** Runs `work`, whose requests are not intercepted. A client may pass a request on to another, or retry it. */
export function unseen<Result>(work: () => Result): Result {
  return shared.isInstalled ? runWith(shared.metered, work) : work();
}

/**
 * Who wants a request that the running code is making. Nearly all other traffic is told apart here by its method and path,
 * without touching its body. `contentType` is asked only if those may be a model call's.
 */
export function interestIn(method: string, path: string, contentType: () => string): Interest | undefined {
  if (method !== 'POST' && !MAY_BE_POLL.test(path)) return undefined;
  const context = currentContext();
  if (context === shared.metered) return undefined;
  const enforcer = enforcers[0]?.wants(context) ? enforcers[0] : undefined;
  const watcher = context?.lease as Watcher | undefined;
  if (!enforcer && !watcher?.isWatching) return undefined;

  const { format, isForwarded, isReplay, isFree, takesForm, workField } = endpointOf(path);
  const mayBePaid = (format || isForwarded || (enforcer && workField)) && !isFree;
  if (!isReplay && !(method === 'POST' && mayBePaid)) return undefined;
  // Any other form may be a large upload, which must not be held in memory.
  const type = contentType();
  if (!MAY_BE_CALL_TYPE.test(type) && !(takesForm && FORM_TYPE.test(type))) return undefined;
  return enforcer ? { enforcer, context } : { watcher: watcher! };
}

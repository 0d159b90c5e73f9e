import type { Signal } from '@tokenweir/common';
import { LimitError, type Refusal } from '@tokenweir/core';
import type { Context } from '@tokenweir/core/context';
import { refusalOfBody } from '@tokenweir/http';
import { NO_HINTS } from '@tokenweir/llm';
import type { ProviderRequest, RequestMessage } from '@tokenweir/wire';
import { Caller, leasesOf } from '../caller.js';
import { Relay } from '../relay.js';
import { Room } from '../room.js';

/** A budget is seldom spent to its last cent. It counts as spent if it has no room for this, which is about a cent. */
const LEAST_WORK = { inputTokens: 0, maxOutputTokens: 64, hints: { ...NO_HINTS, isUnpriced: true } };

/** Whether any limiter would charge a call that is made in this context. */
export function hasPayer(context: Context | undefined): context is Context {
  return context?.lease !== undefined && leasesOf(context.lease).length > 0;
}

/** Makes room for a call on the current lease, or throws a `LimitError`. Gives the body to send, and the relay for the reply. */
export async function beginCall(
  request: ProviderRequest,
  context: Context,
  signal: Signal | undefined,
  asksForUsage: boolean,
): Promise<{ body: RequestMessage['body']; relay: Relay }> {
  const { model, url, kind } = request;
  const caller = new Caller(context, 0, signal);
  try {
    const size = request.sizeFor(model, undefined, url.origin);
    const calls = kind.isPaid ? await caller.reserve(size, caller.maxWaitMs, false) : [];
    if ('ok' in calls) throw new LimitError(calls);
    const room = new Room(size, calls);
    caller.announceCap(room);
    const { clock } = leasesOf(context.lease)[0]!;
    return {
      body: request.bodyWith(model, room.loweredCap, asksForUsage),
      relay: new Relay({ clock, kind, room, signal, timeoutMs: Infinity, passesAt: 'head', hidesUsage: asksForUsage }),
    };
  } catch (error) {
    caller.release();
    throw new LimitError(caller.noteRefusal(refusalOfBody(error)));
  }
}

/** Gives the refusal for work that cannot be priced, if its caller has no room left. Otherwise the work goes uncharged. */
export async function checkUnpricedWork(
  { model, url, impliedModels }: ProviderRequest,
  context: Context,
): Promise<Refusal | undefined> {
  const caller = new Caller(context, 0, undefined);
  const hints = { ...LEAST_WORK.hints, otherModels: impliedModels };
  const calls = await caller.reserve({ ...LEAST_WORK, model, hints }, caller.maxWaitMs, false);
  if ('ok' in calls) return caller.noteRefusal(calls);
  caller.release();
  const message =
    `A request to ${url.host} began paid work that tokenweir cannot price, such as a batch, a fine-tuning job or a cache. ` +
    "It was not charged. Give its cost to the lease's add(). Further such requests raise no warning.";
  for (const { events } of leasesOf(context.lease)) events.warn({ code: 'unpriced_work', message });
  return undefined;
}

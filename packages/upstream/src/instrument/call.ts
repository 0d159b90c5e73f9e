import type { Signal } from '@tokenweir/common';
import { LimitError } from '@tokenweir/core';
import type { Context } from '@tokenweir/core/context';
import { refusalOfBody } from '@tokenweir/http';
import type { ProviderRequest, RequestMessage } from '@tokenweir/wire';
import { Caller, leasesOf } from '../caller.js';
import { Relay } from '../relay.js';
import { Room } from '../room.js';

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
    throw new LimitError(refusalOfBody(error));
  }
}

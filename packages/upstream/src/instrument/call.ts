import { LimitError } from '@tokenweir/core';
import type { Context } from '@tokenweir/core/context';
import { Caller, leasesOf } from '../caller.js';
import { Meter } from '../meter.js';
import type { ProviderRequest } from '../request.js';
import { Reservation } from '../reservation.js';
import { tooLarge } from '../send.js';
import type { RequestMessage } from '../transports/transport.js';

/** Whether any limiter would charge a call that is made in this context. */
export function hasPayer(context: Context | undefined): context is Context {
  return context?.lease !== undefined && leasesOf(context.lease).length > 0;
}

/** Makes room for a call on the current lease, or throws a `LimitError`. Gives the body to send, and the meter for the reply. */
export async function beginCall(
  request: ProviderRequest,
  context: Context,
  signal: AbortSignal | undefined,
  asksForUsage: boolean,
): Promise<{ body: RequestMessage['body']; meter: Meter }> {
  const { model, url, kind } = request;
  const caller = new Caller(context, 0, signal);
  try {
    const size = request.sizeFor(model, undefined, url.origin);
    const calls = kind.isPaid ? await caller.beginCall(size, caller.maxWaitMs, false) : [];
    const reservation = new Reservation(size, calls);
    if (reservation.loweredCap !== undefined) caller.announceCap(reservation.loweredCap);
    const { clock } = leasesOf(context.lease)[0]!;
    return {
      body: request.bodyWith(model, reservation.loweredCap, asksForUsage),
      meter: new Meter({ clock, kind, reservation, hidesUsage: asksForUsage, passesHead: true }),
    };
  } catch (error) {
    throw new LimitError(error instanceof LimitError ? error : tooLarge(error));
  }
}

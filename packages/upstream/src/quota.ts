import { type Call, type Engine, type Refusal, Reservation, refusal, type Size } from '@tokenweir/core/internal';
import type { Lane } from './lane.js';
import type { Dispatches, Pacer } from './pacer.js';

/** Room for one attempt at a provider. */
export interface Permit {
  /** On the target's configured limits. */
  readonly lease: Reservation;
  readonly dispatches: Dispatches;
}

/** To the caller, a provider's quota is a shared limit, however it is kept here. */
function asShared({ code, limit, retryAfterMs }: Refusal, lane: Lane): Refusal {
  return refusal(
    code === 'queue_full' ? code : 'rate_limit_local_timeout',
    `${lane.id} has no room for now.`,
    limit,
    retryAfterMs,
  );
}

/** Waits up to `patienceMs` for the target's own limits, and then for those that were learned. */
export async function permitFor(
  { engine, pacer }: { engine: Engine; pacer: Pacer },
  lane: Lane,
  size: Size,
  caller: Call,
  patienceMs: number,
): Promise<Permit | Refusal> {
  const ticket = engine.ticketFor({ ...caller, ...size }, lane.target.limits, patienceMs);
  // Nothing is counted or announced until both have agreed, as a full lane is no refusal while others remain.
  const refused = await engine.queue.enter(ticket, ticket.arrivedAt, caller, (_ticket, verdict) => verdict);
  if (refused) return refused;

  try {
    const call = pacer.callFor(lane, size, caller);
    const paced = pacer.engine.ticketFor(call, pacer.engine.limits, Math.max(ticket.deadline - engine.clock.now(), 0));
    const result = await pacer.engine.queue.enter(paced, paced.arrivedAt, caller, pacer.engine.conclude);
    if (result instanceof Reservation) {
      result.settle();
      const lease = engine.conclude(ticket, undefined, engine.clock.now()) as Reservation;
      return { lease, dispatches: pacer.dispatch(lane, call, size.maxOutputTokens) };
    }
    engine.queue.giveBack(ticket.claims);
    return asShared(result, lane);
  } catch (error) {
    engine.queue.giveBack(ticket.claims);
    throw error;
  }
}

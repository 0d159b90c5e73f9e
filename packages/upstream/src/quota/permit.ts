import type { Signal } from '@tokenweir/common';
import type { Call, Clock, Refusal } from '@tokenweir/core';
import { type Door, type MeteredLease, refusal } from '@tokenweir/core/internal';
import type { CallSize } from '@tokenweir/llm';
import type { Deployment } from '../deployment.js';
import type { AdaptiveLimiter, Dispatches } from './adaptive-limiter.js';

/** Room for one attempt at a provider. */
export interface Permit {
  /** Its lease on the target's configured limits. */
  readonly lease: MeteredLease;
  readonly dispatches: Dispatches;
}

/** To the caller, a provider's quota is a shared limit, however it is kept here. */
function asShared({ code, limit, retryAfterMs }: Refusal, deployment: Deployment): Refusal {
  const sharedCode = code === 'queue_full' ? code : 'rate_limit_local_timeout';
  return refusal(sharedCode, `${deployment.id} has no room for now.`, limit, retryAfterMs);
}

/** Waits until `deadline` for the target's configured limits, and then for those that were learned, if they are short. */
export async function permitFor(
  { door, clock, adaptiveLimiter }: { door: Door; clock: Clock; adaptiveLimiter: AdaptiveLimiter },
  deployment: Deployment,
  call: Call & CallSize,
  deadline: number,
  abortable: { readonly signal: Signal | undefined },
): Promise<Permit | Refusal> {
  const { plan } = deployment.target;
  const leftMs = (): number => Math.max(deadline - clock.now(), 0);
  // Nothing is counted or announced until both have agreed, as a full deployment is no refusal while others remain.
  const ticket = await door.admit(plan, call, leftMs(), abortable);
  if (ticket.refusal) return ticket.refusal;

  let lease: MeteredLease | undefined;
  try {
    for (const { entry, room } of ticket.meters) deployment.noteRoom(room / entry.quota.size, ticket.decidedAt);
    const expected = adaptiveLimiter.callFor(deployment, call, ticket.call.usualReplyTokens);
    if (adaptiveLimiter.mustPace(deployment, ticket.decidedAt)) {
      const refusal = await adaptiveLimiter.pace(expected, leftMs(), abortable);
      if (refusal) return asShared(refusal, deployment);
      ticket.decide(undefined, ticket.meters, clock.now());
    }
    lease = door.open(ticket);
    lease.expectEnd();
    if (plan.shadows) lease.observe(plan.shadows);
    return { lease, dispatches: adaptiveLimiter.dispatch(deployment, expected, call.maxOutputTokens) };
  } finally {
    if (!lease) door.release(ticket);
  }
}

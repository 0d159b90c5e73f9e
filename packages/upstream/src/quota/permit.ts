import type { Call, Refusal } from '@tokenweir/core';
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

/** Waits up to the call's `maxWait` for the target's configured limits, and then for those that were learned. */
export async function permitFor(
  { door, adaptiveLimiter }: { door: Door; adaptiveLimiter: AdaptiveLimiter },
  deployment: Deployment,
  call: Call & CallSize,
): Promise<Permit | Refusal> {
  // Nothing is counted or announced until both have agreed, as a full deployment is no refusal while others remain.
  const { plan } = deployment.target;
  const { clock } = adaptiveLimiter.limiter;
  const ticket = await door.admit(plan, call, door.maxWaitOf(call), call);
  if (ticket.refusal) return ticket.refusal;

  let lease: MeteredLease | undefined;
  try {
    for (const { entry, room } of ticket.meters) deployment.noteRoom(room / entry.quota.size, ticket.decidedAt);
    const expected = adaptiveLimiter.callFor(deployment, call);
    const leftMs = Math.max(ticket.deadline - clock.now(), 0);
    const learned = await adaptiveLimiter.door.admit(adaptiveLimiter.plan, expected, leftMs, call);
    if (learned.refusal) return asShared(learned.refusal, deployment);
    adaptiveLimiter.door.open(learned).settle();
    lease = door.open(ticket.decide(undefined, ticket.meters, clock.now()));
    lease.expectEnd();
    if (plan.shadows) lease.observe(plan.shadows);
    return { lease, dispatches: adaptiveLimiter.dispatch(deployment, expected, call.maxOutputTokens) };
  } finally {
    if (!lease) door.release(ticket);
  }
}

import type { Call, Refusal } from '@tokenweir/core';
import { type CallSize, type Engine, MeteredLease, refusal } from '@tokenweir/core/internal';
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
  { engine, adaptiveLimiter }: { engine: Engine; adaptiveLimiter: AdaptiveLimiter },
  deployment: Deployment,
  call: Call & CallSize,
): Promise<Permit | Refusal> {
  // Nothing is counted or announced until both have agreed, as a full deployment is no refusal while others remain.
  const decision = await engine.admit(call, deployment.target.limits, engine.maxWaitOf(call), call);
  if (decision.refusal) return decision.refusal;
  const { arrivedAt, deadline } = decision.request;

  let lease: MeteredLease | undefined;
  try {
    for (const { entry, room } of decision.meters) deployment.noteRoom(room / entry.quota.size, decision.decidedAt);
    const expected = adaptiveLimiter.callFor(deployment, call);
    const learned = adaptiveLimiter.engine;
    const leftMs = Math.max(deadline - engine.clock.now(), 0);
    const result = learned.conclude(await learned.admit(expected, learned.registry.general, leftMs, call));
    if (!(result instanceof MeteredLease)) return asShared(result, deployment);
    result.settle();
    lease = engine.conclude({ ...decision, waitedMs: engine.clock.now() - arrivedAt }) as MeteredLease;
    return { lease, dispatches: adaptiveLimiter.dispatch(deployment, expected, call.maxOutputTokens) };
  } finally {
    if (!lease) engine.scheduler.release(decision);
  }
}

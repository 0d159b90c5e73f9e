import type { Call } from '@tokenweir/core';
import type { Door, MeteredLease, Plan } from '@tokenweir/core/internal';
import type { CallSize } from '@tokenweir/llm';
import type { Description } from './caller.js';
import { capIgnoredBy } from './cap.js';
import type { Inspection } from './inspection.js';
import { checkEstimate } from './options.js';

const NO_SIZE: CallSize = {};

/** Whether a request's body can matter to any limit of the plan. */
export function readsBody(plan: Plan, { estimate }: Description): boolean {
  return estimate === false ? plan.readsModel : plan.readsSize;
}

/** The call that a request stands for under `plan`. `earlier` is its lease on the same limiter, if it has one. */
export function callFor(
  door: Door,
  plan: Plan | undefined,
  { key, labels, priority, weight, estimate }: Description,
  inspection: Inspection | undefined,
  earlier: MeteredLease | undefined,
): Call & CallSize {
  if (estimate === false) return { key, labels, priority, weight, model: inspection?.model, estimate };
  const given = checkEstimate(estimate);
  // The earlier size stands, unless there is a better one: this gate's own `estimate`, or a first count of the body.
  const isCounted = earlier && (!inspection || (inspection.countsTokens && earlier.first.call.countedTokens > 0));
  if (inspection && plan?.countsUsage) inspection.countsTokens = true;
  const size: CallSize =
    isCounted && !given
      ? earlier.first.size
      : (inspection?.estimate(given, capIgnoredBy(door.events, inspection), door.pricing) ?? given ?? NO_SIZE);
  const { model, provider, inputTokens, maxOutputTokens, hints } = size;
  return { key, labels, priority, weight, model, provider, inputTokens, maxOutputTokens, hints };
}

import type { Call } from '@tokenweir/core';
import { type Door, type MeteredLease, modelsOfRoute, type Plan } from '@tokenweir/core/internal';
import type { CallSize } from '@tokenweir/llm';
import type { Description } from './caller.js';
import { capIgnoredBy } from './cap.js';
import type { Inspection } from './inspection.js';
import { checkEstimate } from './options.js';
import { modelBehind } from './route-names.js';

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
  if (estimate === false) {
    const hints = plan?.models && inspection?.modelHints;
    return { key, labels, priority, weight, model: inspection?.model, estimate, hints };
  }
  const given = checkEstimate(estimate);
  // The earlier size stands, unless there is a better one: this gate's own `estimate`, or a first count of the body.
  const isCounted = earlier && (!inspection || (inspection.countsTokens && earlier.first.call.countedTokens > 0));
  // An earlier gate has taken a route's name for its first model, which this plan may not allow.
  const isRerouted =
    plan?.models && !plan.isShadow && inspection?.model && modelsOfRoute(inspection.model, door.pricing);
  const behind = (name: string): string => modelBehind(name, door.pricing, plan, { key, labels });
  if (inspection && plan?.countsUsage) inspection.countsTokens = true;
  const size: CallSize =
    isCounted && !given && !isRerouted
      ? earlier.first.size
      : (inspection?.estimate(given, capIgnoredBy(door.events, inspection), behind) ?? given ?? NO_SIZE);
  const { model, provider, inputTokens, maxOutputTokens, hints } = size;
  return { key, labels, priority, weight, model, provider, inputTokens, maxOutputTokens, hints };
}

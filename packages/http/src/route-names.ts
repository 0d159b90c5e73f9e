import { processWide } from '@tokenweir/common';
import type { Call } from '@tokenweir/core';
import { callerOf, modelsOfRoute, type Plan, type RouteTable } from '@tokenweir/core/internal';
import type { Pricing } from '@tokenweir/llm';

/** The routes of those upstreams of this process that have a proxy. */
export const proxiedRoutes: Set<RouteTable> = processWide('proxied routes', new Set());

/**
 * The model to price a request for `name` as, which is the first of its route that `plan` allows. The middleware runs before
 * a proxy, and cannot tell whether one follows. So a name that has a price of its own keeps it, and no proxy can make
 * another route's calls cheaper.
 */
export function modelBehind(name: string, pricing: Pricing, plan: Plan | undefined, who: Call): string {
  const models = modelsOfRoute(name, pricing, proxiedRoutes);
  if (!models) return name;
  const rules = plan?.isShadow ? undefined : plan?.models;
  return models.find((model) => rules?.allows(callerOf(who), model, pricing) ?? true) ?? name;
}

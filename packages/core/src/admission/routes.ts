import { processWide } from '@tokenweir/common';
import { canonicalModel, type Pricing } from '@tokenweir/llm';

/** The models of each of an upstream's routes, by its canonical name. A route that is named after one of its models is left out. */
export type RouteTable = ReadonlyMap<string, readonly string[]>;

/** The tables of this process's upstreams. A limiter cannot tell which of them a call will go through. */
export const upstreamRoutes: Set<RouteTable> = processWide('upstream routes', new Set());

/** The models that `name` stands for, if it is a route's. A name with a price is a real model's, which may reach a provider as it is. */
export function modelsOfRoute(
  name: string,
  pricing: Pricing,
  tables: ReadonlySet<RouteTable> = upstreamRoutes,
): readonly string[] | undefined {
  for (const table of tables) {
    const models = table.get(canonicalModel(name));
    if (models) return pricing.hasPrice(name) ? undefined : models;
  }
  return undefined;
}

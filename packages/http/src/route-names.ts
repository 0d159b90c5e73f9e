import { processWide } from '@tokenweir/common';
import { canonicalModel, type Pricing } from '@tokenweir/llm';

/** For each proxy of this process: the model that each of its routes tries first, by the route's canonical name. */
export const routeTables: Set<ReadonlyMap<string, string>> = processWide('routeTables', new Set());

/**
 * The model to price a request for `name` as. The middleware runs before a proxy, and cannot tell whether one follows. So
 * a name that has a price of its own keeps it, and no proxy can make another route's calls cheaper.
 */
export function modelBehind(name: string, pricing: Pricing): string {
  for (const table of routeTables) {
    const model = table.get(canonicalModel(name));
    if (model !== undefined && !pricing.hasPrice(name)) return model;
  }
  return name;
}

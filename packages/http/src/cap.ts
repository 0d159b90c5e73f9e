import type { MeteredLease, Outcome } from '@tokenweir/core/internal';
import { LRUCache } from 'lru-cache';

/** Some providers overshoot a cap by a few tokens. A reply that is longer than this many times its cap never got it. */
const OVERSHOOT = 1.1;

/** The routes of one limiter that have turned out not to forward the parsed body, so that a cap written there is lost. */
const routesByLimiter = new WeakMap<object, LRUCache<string, true>>();

export function forwardsBody(engine: object, route: () => string): boolean {
  return routesByLimiter.get(engine)?.has(route()) !== true;
}

/** Checks a reply against the cap that was written into its request's body. */
export function checkCap(lease: MeteredLease, outputTokens: number, route: () => string): void {
  const { engine, request } = lease;
  // `upstream` writes the cap itself. Hosted tools run the model several times, each with the whole cap.
  if (request.loweredCap === undefined || lease.hasUsedUpstream || request.hints.excessTokens === Infinity) return;
  if (outputTokens <= request.sentCap * OVERSHOOT) return;
  const routes = routesByLimiter.get(engine) ?? new LRUCache({ max: 1000 });
  routesByLimiter.set(engine, routes.set(route(), true));
  const message =
    `${route()} sent a reply that was longer than the cap in its parsed body, so its caps will no longer be lowered. ` +
    'Forward the parsed body, or call the provider through upstream.fetchFor().';
  engine.events.warn({ code: 'cap_ignored', message }, route());
}

/** The output that a reply surely had. */
export function outputOf(outcome: Outcome): number {
  if (outcome.kind === 'reported') return outcome.usage.outputTokens;
  // Output that is only estimated has to be far over.
  return outcome.kind === 'unreported' ? outcome.outputTokens / 2 : 0;
}

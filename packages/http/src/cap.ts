import type { Engine, MeteredLease, Outcome } from '@tokenweir/core/internal';
import { limitsOf } from '@tokenweir/llm';
import { LRUCache } from 'lru-cache';

/** Some providers overshoot a cap by a few tokens. A reply that is longer than this many times its cap never got it. */
const OVERSHOOT = 1.1;

/** The cap that a route has been seen to ignore: one that was written into the parsed body, or the client's own too. */
export type IgnoredCap = 'written' | 'stated';

const routesByLimiter = new WeakMap<Engine, LRUCache<string, IgnoredCap>>();

export function capIgnoredBy(engine: Engine, route: () => string): IgnoredCap | undefined {
  return routesByLimiter.get(engine)?.get(route());
}

const ADVICE: Readonly<Record<IgnoredCap, string>> = {
  written: 'its caps will no longer be lowered. Forward the parsed body, or call the provider through upstream',
  stated: "budgets will hold for it as if it had none. Give the cap that you send in the middleware's estimate",
};

/** Checks a reply against the cap in its request's body, which a budget has relied on. */
export function checkCap(lease: MeteredLease, outputTokens: number, route: () => string): void {
  const { engine, request } = lease;
  // `upstream` holds for its own calls. Hosted tools run the model several times, each with the whole cap.
  // Some models reason beyond any cap.
  if (lease.hasUsedUpstream || request.hints.excessTokens === Infinity || limitsOf(request.caller.model).reasonsPastCap)
    return;
  if (outputTokens <= request.sentCap * OVERSHOOT) return;
  const ignored = request.loweredCap === undefined ? 'stated' : 'written';
  const routes = routesByLimiter.get(engine) ?? new LRUCache({ max: 1000 });
  routesByLimiter.set(engine, routes.set(route(), ignored));
  const message = `${route()} sent a reply that was longer than the cap in its body, so ${ADVICE[ignored]}.`;
  engine.events.warn({ code: 'cap_ignored', message }, route());
}

/** The output that a reply surely had. */
export function outputOf(outcome: Outcome): number {
  if (outcome.kind === 'reported') return outcome.usage.outputTokens;
  // Output that is only estimated has to be far over.
  return outcome.kind === 'unreported' ? outcome.outputTokens / 2 : 0;
}

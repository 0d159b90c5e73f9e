import type { Door, MeteredLease } from '@tokenweir/core/internal';
import { limitsOf, type Outcome } from '@tokenweir/llm';
import { LRUCache } from 'lru-cache';

/** Some providers overshoot a cap by a few tokens. A reply that is longer than this many times its cap never got it. */
const OVERSHOOT = 1.1;

/** The cap that a route has been seen to ignore: one that was written into the parsed body, or the client's own too. */
export type IgnoredCap = 'written' | 'stated';

/** What names a request's route. */
interface Routed {
  readonly route: string;
}

/** By a limiter's events. */
const routesByLimiter = new WeakMap<Door['events'], LRUCache<string, IgnoredCap>>();

export function capIgnoredBy(events: Door['events'], request: Routed): IgnoredCap | undefined {
  return routesByLimiter.get(events)?.get(request.route);
}

const ADVICE: Readonly<Record<IgnoredCap, string>> = {
  written: 'its caps will no longer be lowered. Forward the parsed body, or call the provider through upstream',
  stated: "budgets will hold for it as if it had none. Give the cap that you send in the middleware's estimate",
};

/** Checks a reply against the cap in its request's body, which a budget has relied on. */
export function checkCap({ first, events, hasSeenCall }: MeteredLease, outputTokens: number, request: Routed): void {
  if (outputTokens <= first.sentCap * OVERSHOOT) return;
  // `upstream` holds for its own calls. Hosted tools run the model several times, each with the whole cap.
  // Some models reason beyond any cap.
  const { hints, caller } = first.call;
  if (hasSeenCall || hints.excessTokens === Infinity || limitsOf(caller.model).reasonsPastCap) return;
  const { route } = request;
  const ignored = first.loweredCap === undefined ? 'stated' : 'written';
  const routes = routesByLimiter.get(events) ?? new LRUCache({ max: 1000 });
  routesByLimiter.set(events, routes.set(route, ignored));
  const message = `${route} sent a reply that was longer than the cap in its body, so ${ADVICE[ignored]}.`;
  events.warn({ code: 'cap_ignored', message }, route);
}

/** The output that a reply surely had. */
export function outputOf(outcome: Outcome): number {
  if (outcome.kind === 'reported') return outcome.usage.outputTokens;
  // Output that is only estimated has to be far over.
  return outcome.kind === 'unreported' ? outcome.outputTokens / 2 : 0;
}

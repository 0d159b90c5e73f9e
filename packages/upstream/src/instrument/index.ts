import { countInstrument } from '@tokenweir/core/context';
import {
  type Dispatcher,
  enforcers,
  HAS_DISPATCHERS,
  installInterception,
  intercept,
  interceptGlobalDispatchers,
} from '@tokenweir/wire';
import { WRAPPED_FETCH } from '../transports.js';
import { createEnforcer } from './enforcer.js';

/**
 * Meters every model call that this process makes through the global `fetch`, against the lease of the running code.
 * Returns a function that stops it.
 *
 * @example
 * instrument();
 * app.use(rateLimit({ estimate: false, limits: [{ tokens: 40_000 }] }));
 */
export function instrument(): () => void {
  if (!HAS_DISPATCHERS) {
    throw new Error(
      "tokenweir: instrument() needs Node's own fetch. Give your clients upstream.fetchFor(lease) instead.",
    );
  }
  const enforcer = createEnforcer();
  installInterception();
  enforcers.push(enforcer);
  countInstrument(1);

  // A client may bring a dispatcher of its own, which can be seen only here.
  const { fetch } = globalThis;
  const interceptingFetch: typeof fetch = (input, init) => {
    interceptGlobalDispatchers();
    const own = init?.dispatcher as Dispatcher | undefined;
    const dispatcher = own && intercept(own);
    return fetch(input, dispatcher === own ? init : ({ ...init, dispatcher } as RequestInit));
  };
  globalThis.fetch = Object.assign(interceptingFetch, fetch, { [WRAPPED_FETCH]: fetch });

  return () => {
    if (!enforcers.includes(enforcer)) return;
    enforcers.splice(enforcers.indexOf(enforcer), 1);
    countInstrument(-1);
    if (globalThis.fetch === interceptingFetch) globalThis.fetch = fetch;
  };
}

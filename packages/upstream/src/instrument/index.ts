import { contextWatchers, currentContext, enableContext, runWith } from '@tokenweir/core/context';
import { hasPayer } from './call.js';
import { dispatchMetered, mayBeModelCall } from './dispatch.js';
import { type Dispatcher, withDispatch } from './undici.js';

/** Where Node's `fetch` finds its dispatcher: up to Node 24, and from Node 26. */
const GLOBAL_DISPATCHERS = [Symbol.for('undici.globalDispatcher.1'), Symbol.for('undici.globalDispatcher.2')];

/**
 * Meters every model call that this process makes through the global `fetch`, against the lease of the running code.
 * Returns a function that stops it.
 *
 * @example
 * instrument();
 * app.use(rateLimit({ estimate: false, limits: [{ tokens: 40_000 }] }));
 */
export function instrument(): () => void {
  if ('Bun' in globalThis || 'Deno' in globalThis || !process.versions.undici) {
    throw new Error(
      "tokenweir: instrument() needs Node's own fetch. Give your clients upstream.fetchFor(lease) instead.",
    );
  }
  enableContext();
  const watched = new WeakMap<Dispatcher, Dispatcher>();
  let isOn = true;

  /** The dispatcher stays the app's own, with its proxy and its settings. Only its `dispatch` is wrapped. */
  function watch(dispatcher: Dispatcher): Dispatcher {
    const known = watched.get(dispatcher);
    if (known) return known;
    const dispatch = dispatcher.dispatch.bind(dispatcher);
    // A dispatcher may pass a request to another, or retry it in the context that opened its connection.
    // Neither must find a lease.
    const sendOn: Dispatcher['dispatch'] = (options, handler) =>
      runWith({ lease: undefined }, () => dispatch(options, handler));
    const result = withDispatch(dispatcher, (options, handler) => {
      const context = isOn ? currentContext() : undefined;
      if (!hasPayer(context)) return dispatch(options, handler);
      if (!mayBeModelCall(options)) return sendOn(options, handler);
      dispatchMetered(sendOn, options, handler, context);
      return true;
    });
    watched.set(dispatcher, result).set(result, result);
    return result;
  }

  // The app may set another dispatcher at any time, so this is done again for each request.
  function watchGlobals(): void {
    for (const symbol of GLOBAL_DISPATCHERS) {
      const dispatcher: Dispatcher | undefined = Reflect.get(globalThis, symbol);
      if (dispatcher && watch(dispatcher) !== dispatcher) Reflect.set(globalThis, symbol, watch(dispatcher));
    }
  }
  // Node makes its dispatcher when any part of `fetch` is first used.
  new Headers();
  watchGlobals();
  contextWatchers.add(watchGlobals);

  // A client may bring a dispatcher of its own, which can be seen only here.
  const { fetch } = globalThis;
  const watchingFetch: typeof fetch = (input, init) => {
    if (isOn) watchGlobals();
    const own = init?.dispatcher as Dispatcher | undefined;
    const dispatcher = isOn && own ? watch(own) : own;
    return fetch(input, dispatcher === own ? init : ({ ...init, dispatcher } as RequestInit));
  };
  globalThis.fetch = Object.assign(watchingFetch, fetch);

  return () => {
    isOn = false;
    contextWatchers.delete(watchGlobals);
    if (globalThis.fetch === watchingFetch) globalThis.fetch = fetch;
  };
}

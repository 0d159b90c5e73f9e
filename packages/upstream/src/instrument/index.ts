import { contextWatchers, currentContext, enableContext } from '@tokenweir/core/internal';
import { hasPayer } from './call.js';
import { dispatchMetered, mayBeModelCall } from './dispatch.js';
import type { Dispatcher } from './undici.js';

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
  const watched = new WeakSet<Dispatcher>();
  let isOn = true;

  /** The dispatcher stays the app's own, with its proxy and its settings. Only its `dispatch` is wrapped. */
  function watch(dispatcher: Dispatcher | undefined): void {
    if (!dispatcher || watched.has(dispatcher)) return;
    watched.add(dispatcher);
    const dispatch = dispatcher.dispatch.bind(dispatcher);
    dispatcher.dispatch = (options, handler) => {
      const context = isOn ? currentContext() : undefined;
      if (!hasPayer(context) || !mayBeModelCall(options)) return dispatch(options, handler);
      dispatchMetered(dispatch, options, handler, context);
      return true;
    };
  }

  // The app may set another dispatcher at any time, so this is done again for each request.
  function watchGlobals(): void {
    for (const symbol of GLOBAL_DISPATCHERS) watch(Reflect.get(globalThis, symbol));
  }
  // Node makes its dispatcher when any part of `fetch` is first used.
  new Headers();
  watchGlobals();
  contextWatchers.add(watchGlobals);

  // A client may bring a dispatcher of its own, which can be seen only here.
  const { fetch } = globalThis;
  const watchingFetch: typeof fetch = (input, init) => {
    if (isOn) watch(init?.dispatcher as Dispatcher | undefined);
    return fetch(input, init);
  };
  globalThis.fetch = Object.assign(watchingFetch, fetch);

  return () => {
    isOn = false;
    contextWatchers.delete(watchGlobals);
    if (globalThis.fetch === watchingFetch) globalThis.fetch = fetch;
  };
}

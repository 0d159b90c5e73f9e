/** Intercepts the requests that `fetch` gives a dispatcher, and sends others through one. */

import { types } from 'node:util';
import { asBuffer, processWide, sharedSymbol } from '@tokenweir/common';
import { uncompressed } from './decoding.js';
import { type Interest, interestIn, unseen } from './interception.js';
import { joined, type RequestMessage, type Transport } from './message.js';
import {
  answer,
  asNewer,
  type Dispatcher,
  type DispatchOptions,
  type Handler,
  isNewer,
  receiverFor,
  tap,
} from './undici.js';

/** Where Node's `fetch` finds its dispatcher: up to Node 24, and from Node 26. */
const GLOBAL_DISPATCHERS = [Symbol.for('undici.globalDispatcher.1'), Symbol.for('undici.globalDispatcher.2')] as const;
const IS_NEWER = Number.parseInt(process.versions.undici ?? '', 10) >= 8;
const OWN_DISPATCHER = GLOBAL_DISPATCHERS[IS_NEWER ? 1 : 0];

/** Bun and Deno have a `fetch` of their own, with no dispatcher. */
export const HAS_DISPATCHERS: boolean =
  !('Bun' in globalThis || 'Deno' in globalThis) && Boolean(process.versions.undici);

/** Marks the options of a request that has been seen to. A retry may be made in the context that opened its connection. */
const IS_SEEN = sharedSymbol('seen request');

const LARGE_BODY_LENGTH = 256 * 1024;

const intercepted = processWide('intercepted dispatchers', new WeakMap<Dispatcher, Dispatcher>());

export function globalDispatcher(): Dispatcher {
  // Node makes its dispatcher when any part of `fetch` is first used.
  if (!(OWN_DISPATCHER in globalThis)) new Headers();
  return Reflect.get(globalThis, OWN_DISPATCHER);
}

/** undici keeps a body until its response has ended. This one is empty once it has been sent. */
function* readOnce(chunks: NonNullable<RequestMessage['body']>[]): Generator<string | Buffer> {
  yield chunks.pop()!;
}

/** Sends with a dispatcher. `options` are further ones of undici's, such as timeouts. */
export function transportOf(
  dispatch: Dispatcher['dispatch'],
  options: Partial<DispatchOptions>,
  isOfNewerKind: boolean = IS_NEWER,
): Transport {
  return uncompressed(({ url, method, headers, body }, sink) => {
    const pathStart = url.indexOf('/', 'https://'.length);
    const own = { origin: url.slice(0, pathStart), path: url.slice(pathStart), method, headers, body, [IS_SEEN]: true };
    const all: DispatchOptions = Object.assign({}, options, own);
    if (body && body.length > LARGE_BODY_LENGTH) {
      const length = String(Buffer.byteLength(body));
      Object.assign(all, { headers: { ...headers, 'content-length': length }, body: readOnce([body]) });
    }
    const receiver = receiverFor(sink, isOfNewerKind);
    unseen(() => dispatch(all, receiver));
    return receiver;
  });
}

/** The app may set another dispatcher at any time, so this is done again for each of its requests. */
export function interceptGlobalDispatchers(): void {
  for (const symbol of GLOBAL_DISPATCHERS) {
    const dispatcher: Dispatcher | undefined = Reflect.get(globalThis, symbol);
    if (dispatcher && intercept(dispatcher) !== dispatcher) Reflect.set(globalThis, symbol, intercept(dispatcher));
  }
}

/** The dispatcher stays the app's own, with its proxy and its settings. Only its `dispatch` is wrapped. */
export function intercept(dispatcher: Dispatcher): Dispatcher {
  const known = intercepted.get(dispatcher);
  if (known) return known;
  const sendOn = dispatcher.dispatch.bind(dispatcher);
  function dispatch(options: DispatchOptions, handler: Handler): boolean {
    if (IS_SEEN in options) return sendOn(options, handler);
    const interest = interestIn(options.method, options.path, () => headersOf(options)['content-type'] ?? '');
    if (!interest || !isReadable(options)) return sendOn(options, handler);
    dispatchWith(interest, sendOn, options, handler).catch((error) =>
      asNewer(handler).onResponseError(undefined, error),
    );
    return true;
  }
  // From undici 7, `compose()` makes a proxy whose `dispatch` cannot be set, so that needs a stand-in.
  const result = types.isProxy(dispatcher)
    ? new Proxy(dispatcher, { get: (target, key) => (key === 'dispatch' ? dispatch : Reflect.get(target, key)) })
    : Object.assign(dispatcher, { dispatch });
  intercepted.set(dispatcher, result).set(result, result);
  return result;
}

/** undici's own methods take other kinds of headers and bodies than `fetch` gives, and may leave out the origin. */
function isReadable({ origin, headers, body }: DispatchOptions): boolean {
  const isBytes = !body || typeof body === 'string' || body instanceof Uint8Array || Symbol.asyncIterator in body;
  return Boolean(origin) && isBytes && !(Symbol.iterator in Object(headers));
}

function headersOf({ headers: given }: DispatchOptions): Record<string, string> {
  const headers: Record<string, string> = {};
  for (const name in given) if (given[name] !== undefined) headers[name.toLowerCase()] = String(given[name]);
  return headers;
}

async function bodyOf({ body }: DispatchOptions): Promise<RequestMessage['body']> {
  if (!body || typeof body === 'string') return body || undefined;
  if (body instanceof Uint8Array) return asBuffer(body);
  const chunks: Buffer[] = [];
  for await (const chunk of body) chunks.push(Buffer.from(chunk));
  return joined(chunks);
}

async function dispatchWith(
  interest: Interest,
  sendOn: Dispatcher['dispatch'],
  options: DispatchOptions,
  handler: Handler,
): Promise<void> {
  const { origin, path, method } = options;
  const body = await bodyOf(options);
  const url = (typeof origin === 'string' ? origin.replace(/\/$/, '') : origin!.origin) + path;
  const request = { url, method, headers: headersOf(options), body };
  if ('watcher' in interest) {
    tap(handler, interest.watcher.watchCall(request));
  } else {
    const forward = await interest.enforcer.hold(request, interest.context);
    if (forward)
      return answer(handler, (departure) => forward(transportOf(sendOn, options, isNewer(handler)), departure));
  }
  unseen(() => sendOn(Object.assign({}, options, { body, [IS_SEEN]: true }), handler));
}

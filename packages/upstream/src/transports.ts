import { asBuffer, deferred, sharedSymbol } from '@tokenweir/common';
import {
  type Dispatcher,
  type Flow,
  globalDispatcher,
  HAS_DISPATCHERS,
  type ResponseSink,
  type Transport,
  transportOf,
  unseen,
  withoutEncoding,
} from '@tokenweir/wire';

/** Marks the options of a request that an upstream is sending. */
const IS_SENT = sharedSymbol('sent by upstream');
/** A `fetch` that only adds interception to another has that one here. */
export const WRAPPED_FETCH: symbol = sharedSymbol('wrapped fetch');

/** Any other option needs `fetch` itself. */
const PLAIN_OPTIONS = new Set(['method', 'headers', 'body', 'signal', 'dispatcher']);
/** What `fetch` adds to a request. */
const USUAL_HEADERS = { accept: '*/*', 'user-agent': 'node' };
/** A reasoning model may be silent for longer than undici's five minutes. */
const NO_TIMEOUTS = { headersTimeout: 0, bodyTimeout: 0 };

const nodesOwn = new WeakMap<object, boolean>();

/** Whether it is Node's own `fetch`, as opposed to a test's mock or a framework's wrapper. */
function isNodesOwn(send: typeof fetch): boolean {
  const inner = Reflect.get(send, WRAPPED_FETCH);
  if (inner) return isNodesOwn(inner);
  if (!nodesOwn.has(send))
    nodesOwn.set(send, HAS_DISPATCHERS && /lazyUndici|internal\/deps\/undici/.test(String(send)));
  return nodesOwn.get(send)!;
}

/** Chooses how an upstream sends. Node's dispatcher is used directly, unless a `fetch` has been given or put in place. */
export class Transports {
  readonly #given: typeof fetch | undefined;
  readonly #original = globalThis.fetch;

  constructor(given: typeof fetch | undefined) {
    this.#given = given;
  }

  /** `init` has the caller's further options, such as a `dispatcher`. */
  forFetch(init: RequestInit): Transport {
    const send = this.#given ?? (isNodesOwn(this.#original) ? globalThis.fetch : this.#original);
    const isPlain =
      Object.keys(init).every((name) => PLAIN_OPTIONS.has(name)) && (!init.body || init.method === 'POST');
    if (this.#given || !isPlain || !isNodesOwn(send)) return fetchTransport(send, init);
    return dispatcherTransport(init.dispatcher as Dispatcher | undefined);
  }

  /** An app may put `upstream.fetch` in the place of the global one. The upstream's own requests then come back to it. */
  sendOwn(input: string | URL | Request, init: RequestInit | undefined): Promise<Response> | undefined {
    return init && IS_SENT in init ? this.#original(input, init) : undefined;
  }
}

function dispatcherTransport(own: Dispatcher | undefined): Transport {
  const dispatcher = own ?? globalDispatcher();
  const transport = transportOf((options, handler) => dispatcher.dispatch(options, handler), own ? {} : NO_TIMEOUTS);
  return ({ url, method, headers, body }, sink) =>
    transport({ url, method, headers: Object.assign({}, USUAL_HEADERS, headers), body }, sink);
}

/** Redirects are not followed, or the key would go with them. */
function fetchTransport(send: typeof fetch, { body: _body, ...init }: RequestInit): Transport {
  return ({ url, method, headers, body }, sink) => {
    const controller = new AbortController();
    const { signal } = controller;
    const flow = new FetchFlow(controller);
    const options: RequestInit = { ...init, method, body, signal, redirect: 'manual', [IS_SENT]: true };
    const request = async (): Promise<Response> =>
      unseen(() => send(url, { ...options, headers: new Headers(headers) }));
    request()
      .then((response) => flow.read(response, sink))
      .catch((error) => sink.fail(error));
    return flow;
  };
}

class FetchFlow implements Flow {
  readonly #controller: AbortController;
  #reader: ReadableStreamDefaultReader<Uint8Array> | undefined;
  #resume: (() => void) | undefined;

  constructor(controller: AbortController) {
    this.#controller = controller;
  }

  async read({ status, statusText, headers: given, body }: Response, sink: ResponseSink): Promise<void> {
    const headers: Record<string, string | string[]> = Object.fromEntries(given);
    if (headers['set-cookie']) headers['set-cookie'] = given.getSetCookie();
    this.#reader = body?.getReader();
    this.#controller.signal.throwIfAborted();
    // `fetch` has decompressed the body already.
    sink.head({ status, statusText, headers: headers['content-encoding'] ? withoutEncoding(headers) : headers });
    for (let next = await this.#reader?.read(); next?.value; next = await this.#reader!.read()) {
      if (sink.write(asBuffer(next.value))) continue;
      const { promise, resolve } = deferred<void>();
      this.#resume = resolve;
      await promise;
    }
    sink.end();
  }

  resume(): void {
    this.#resume?.();
  }

  cancel(reason?: unknown): void {
    this.#controller.abort(reason);
    this.#reader?.cancel(reason).catch(() => {});
    this.resume();
  }
}

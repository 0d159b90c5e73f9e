/**
 * The interface between Node's `fetch` and its dispatcher. A handler has one set of methods up to Node 24 and another from
 * Node 26, and each side here speaks whichever `fetch` does.
 */

import { types } from 'node:util';
import { type Deferred, deferred, processWide } from '@tokenweir/common';
import { type ChunkSource, isArriving, pump, type ResponseMessage } from '@tokenweir/http';
import { ChunkQueue, type Sender } from '../transports/chunk-queue.js';
import { type ArrivingResponse, joined } from '../transports/transport.js';

export interface DispatchOptions {
  readonly origin?: string | URL;
  readonly path: string;
  readonly method: string;
  readonly headers?: Readonly<Record<string, string>>;
  readonly body?: AsyncIterable<Uint8Array> | Uint8Array | string | null;
}

interface Controller extends Sender {
  /** `fetch` aborts a response that redirects it, and this tells it that the error which follows is its own. */
  aborted: boolean;
  pause(): void;
  /** `fetch` takes the names of a response's headers from these. */
  rawHeaders?: Buffer[];
}

interface OlderHandler {
  onConnect(abort: Sender['abort']): void;
  onHeaders(status: number, rawHeaders: Buffer[], resume: () => void, statusText: string): unknown;
  onData(chunk: Buffer): boolean | undefined;
  onComplete(trailers: []): void;
  onError(error: unknown): void;
}

interface NewerHandler {
  onRequestStart(controller: Controller): void;
  onResponseStart(
    controller: Controller,
    status: number,
    headers: ResponseMessage['headers'],
    statusText?: string,
  ): void;
  onResponseData(controller: Controller, chunk: Buffer): void;
  onResponseEnd(controller: Controller, trailers: object): void;
  onResponseError(controller: Controller | undefined, error: unknown): void;
}

export type Handler = OlderHandler | NewerHandler;

export interface Dispatcher {
  dispatch(options: DispatchOptions, handler: Handler): boolean;
}

const standIns = processWide('stand-in dispatchers', new WeakSet<Dispatcher>());

/**
 * Gives the dispatcher with another `dispatch`. From undici 7, `compose()` makes a proxy whose `dispatch` cannot be set,
 * so the result is then a stand-in for it.
 */
export function withDispatch(dispatcher: Dispatcher, dispatch: Dispatcher['dispatch']): Dispatcher {
  if (!types.isProxy(dispatcher) || standIns.has(dispatcher)) return Object.assign(dispatcher, { dispatch });
  // A later `instrument()` sets the `dispatch` of this stand-in, rather than making another.
  const own = { dispatch };
  const holderOf = (key: string | symbol): object => (key === 'dispatch' ? own : dispatcher);
  const standIn = new Proxy(dispatcher, {
    get: (_target, key) => Reflect.get(holderOf(key), key),
    set: (_target, key, value) => Reflect.set(holderOf(key), key, value),
  });
  standIns.add(standIn);
  return standIn;
}

function isNewer(handler: Handler): handler is NewerHandler {
  return 'onRequestStart' in handler;
}

/** undici's own methods take other kinds of headers and bodies than `fetch` gives, and may leave out the origin. */
export function isReadable({ origin, headers, body }: DispatchOptions): boolean {
  const isBytes = !body || typeof body === 'string' || body instanceof Uint8Array || Symbol.asyncIterator in body;
  return Boolean(origin) && isBytes && !(Symbol.iterator in Object(headers));
}

export async function bodyOf({ body }: DispatchOptions): Promise<string | Buffer | undefined> {
  if (!body || typeof body === 'string') return body || undefined;
  const chunks: Buffer[] = [];
  for await (const chunk of body instanceof Uint8Array ? [body] : body) chunks.push(Buffer.from(chunk));
  return joined(chunks);
}

function parseHeaders(raw: readonly Buffer[]): ResponseMessage['headers'] {
  const headers: ResponseMessage['headers'] = {};
  for (let index = 0; index < raw.length; index += 2) {
    const name = raw[index]!.toString('latin1').toLowerCase();
    const value = raw[index + 1]!.toString('latin1');
    headers[name] = Object.hasOwn(headers, name) ? [headers[name]!, value].flat() : value;
  }
  return headers;
}

function rawHeadersOf(headers: ResponseMessage['headers']): Buffer[] {
  const raw: Buffer[] = [];
  for (const name in headers) {
    const values = headers[name] ?? [];
    for (const value of Array.isArray(values) ? values : [values]) {
      raw.push(Buffer.from(name, 'latin1'), Buffer.from(value, 'latin1'));
    }
  }
  return raw;
}

/** Dispatches a request with a handler of the same kind as `like`, and gives its response. */
export function exchange(
  dispatch: (handler: Handler) => void,
  like: Handler,
  signal: AbortSignal,
): Promise<ArrivingResponse> {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const sender: Sender = { resume() {}, abort() {} };
    const body = new ChunkQueue(sender);
    function onStart(abort: Sender['abort']): void {
      sender.abort = abort;
      if (signal.aborted) abort(signal.reason);
    }
    function onHead(
      status: number,
      headers: ResponseMessage['headers'],
      statusText: string | undefined,
      resume: () => void,
    ): void {
      sender.resume = resume;
      if (status >= 200) resolve({ status, statusText, headers, body });
    }
    function onError(error: unknown): void {
      reject(error);
      body.fail(error);
    }
    signal.addEventListener('abort', () => {
      onError(signal.reason);
      sender.abort(signal.reason);
    });

    const newer = (): NewerHandler => ({
      onRequestStart: (controller) =>
        onStart((reason) => controller.abort(reason ?? new Error('The response was cancelled.'))),
      onResponseStart: (controller, status, headers, text) => onHead(status, headers, text, () => controller.resume()),
      onResponseData: (controller, chunk) => body.push(chunk) || controller.pause(),
      onResponseEnd: () => body.end(),
      onResponseError: (_controller, error) => onError(error),
    });
    const older = (): OlderHandler => ({
      onConnect: onStart,
      onHeaders: (status, raw, resume, text) => onHead(status, parseHeaders(raw), text, resume),
      onData: (chunk) => body.push(chunk),
      onComplete: () => body.end(),
      onError,
    });
    dispatch(isNewer(like) ? newer() : older());
  });
}

/** Shows an older handler as a newer one. */
function asNewer(handler: Handler): NewerHandler {
  if (isNewer(handler)) return handler;
  return {
    onRequestStart: (controller) => handler.onConnect(controller.abort),
    onResponseStart: ({ rawHeaders = [], resume }, status, _headers, statusText = '') =>
      handler.onHeaders(status, rawHeaders, resume, statusText),
    onResponseData: (controller, chunk) => handler.onData(chunk) === false && controller.pause(),
    onResponseEnd: () => handler.onComplete([]),
    onResponseError: (_controller, error) => handler.onError(error),
  };
}

/** Gives `fetch` the response that `produce` makes. The signal aborts if `fetch` gives up. It never rejects. */
export async function answer(
  given: Handler,
  produce: (signal: AbortSignal) => Promise<ResponseMessage>,
): Promise<void> {
  const handler = asNewer(given);
  const aborter = new AbortController();
  let source: ChunkSource | undefined;
  let paused: Deferred<void> | undefined;
  const controller: Controller = {
    aborted: false,
    rawHeaders: undefined,
    pause() {
      paused ??= deferred();
    },
    resume() {
      paused?.resolve();
      paused = undefined;
    },
    abort(reason) {
      controller.aborted = true;
      aborter.abort(reason);
      source?.cancel(reason);
      controller.resume();
    },
  };
  function write(chunk: Buffer): Promise<void> | undefined {
    handler.onResponseData(controller, chunk);
    return paused?.promise;
  }

  try {
    handler.onRequestStart(controller);
    const { status, statusText, headers, body } = await produce(aborter.signal);
    source = isArriving(body) ? body : undefined;
    aborter.signal.throwIfAborted();
    controller.rawHeaders = rawHeadersOf(headers);
    handler.onResponseStart(controller, status, headers, statusText);
    if (isArriving(body)) await pump(body, { write });
    else if (body?.length) write(body);
    aborter.signal.throwIfAborted();
    handler.onResponseEnd(controller, {});
  } catch (error) {
    source?.cancel(error);
    handler.onResponseError(controller, error);
  }
}

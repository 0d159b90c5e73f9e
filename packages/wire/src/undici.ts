/**
 * The interface between Node's `fetch` and its dispatcher. A handler has one set of methods up to Node 24 and another from
 * Node 26.
 */

import type { IncomingHttpHeaders } from 'node:http';
import { Departure } from '@tokenweir/common';
import { type BodySource, type Flow, isArriving, type ResponseMessage, type ResponseSink } from './message.js';

export interface DispatchOptions {
  readonly origin?: string | URL;
  readonly path: string;
  readonly method: string;
  readonly headers?: Readonly<Record<string, string>>;
  readonly body?: AsyncIterable<Uint8Array> | Uint8Array | string | null;
  readonly headersTimeout?: number;
  readonly bodyTimeout?: number;
}

interface Controller {
  /** `fetch` aborts a response that redirects it, and this tells it that the error which follows is its own. */
  aborted: boolean;
  /** `fetch` takes the names of a response's headers from these. */
  rawHeaders?: Buffer[];
  abort(reason?: unknown): void;
  pause(): void;
  resume(): void;
}

interface OlderHandler {
  onConnect(abort: Controller['abort']): void;
  onHeaders(status: number, rawHeaders: Buffer[], resume: () => void, statusText: string): unknown;
  onData(chunk: Buffer): boolean | undefined;
  onComplete(trailers: []): void;
  onError(error: unknown): void;
}

interface NewerHandler {
  onRequestStart(controller: Controller): void;
  onResponseStart(controller: Controller, status: number, headers: IncomingHttpHeaders, statusText?: string): void;
  onResponseData(controller: Controller, chunk: Buffer): void;
  onResponseEnd(controller: Controller, trailers: object): void;
  onResponseError(controller: Controller | undefined, error: unknown): void;
}

export type Handler = OlderHandler | NewerHandler;

export interface Dispatcher {
  dispatch(options: DispatchOptions, handler: Handler): boolean;
}

function parseHeaders(raw: readonly Buffer[]): IncomingHttpHeaders {
  const headers: IncomingHttpHeaders = {};
  for (let index = 0; index < raw.length; index += 2) {
    const name = raw[index]!.toString('latin1').toLowerCase();
    const value = raw[index + 1]!.toString('latin1');
    headers[name] = Object.hasOwn(headers, name) ? [headers[name]!, value].flat() : value;
  }
  return headers;
}

function rawHeadersOf(headers: IncomingHttpHeaders): Buffer[] {
  const raw: Buffer[] = [];
  for (const name in headers) {
    const values = headers[name] ?? [];
    for (const value of Array.isArray(values) ? values : [values]) {
      raw.push(Buffer.from(name, 'latin1'), Buffer.from(value, 'latin1'));
    }
  }
  return raw;
}

/** A handler that passes a response to a sink. */
class Receiver implements OlderHandler, Flow {
  protected readonly sink: ResponseSink;
  #abort: Controller['abort'] | undefined;
  protected onResume: (() => void) | undefined;
  #cancellation: unknown;

  constructor(sink: ResponseSink) {
    this.sink = sink;
  }

  resume(): void {
    this.onResume?.();
  }

  cancel(reason: unknown = new Error('The response was cancelled.')): void {
    this.#cancellation = reason;
    this.#abort?.(reason);
  }

  onConnect(abort: Controller['abort']): void {
    this.#abort = abort;
    if (this.#cancellation !== undefined) abort(this.#cancellation);
  }

  onHeaders(status: number, raw: Buffer[], resume: () => void, statusText: string): boolean {
    this.onResume = resume;
    if (status >= 200) this.sink.head({ status, statusText, headers: parseHeaders(raw) });
    return true;
  }

  onData(chunk: Buffer): boolean {
    return this.sink.write(chunk);
  }

  onComplete(): void {
    this.sink.end();
  }

  onError(error: unknown): void {
    this.sink.fail(error);
  }
}

class NewerReceiver extends Receiver implements NewerHandler {
  onRequestStart(controller: Controller): void {
    this.onResume = controller.resume.bind(controller);
    this.onConnect((reason) => controller.abort(reason));
  }

  onResponseStart(_controller: Controller, status: number, headers: IncomingHttpHeaders, statusText?: string): void {
    if (status >= 200) this.sink.head({ status, statusText, headers });
  }

  onResponseData(controller: Controller, chunk: Buffer): void {
    if (!this.sink.write(chunk)) controller.pause();
  }

  onResponseEnd(): void {
    this.sink.end();
  }

  onResponseError(_controller: Controller | undefined, error: unknown): void {
    this.sink.fail(error);
  }
}

export function isNewer(handler: Handler): handler is NewerHandler {
  return 'onRequestStart' in handler;
}

export function receiverFor(sink: ResponseSink, isOfNewerKind: boolean): Handler & Flow {
  return isOfNewerKind ? new NewerReceiver(sink) : new Receiver(sink);
}

type Methods = Record<string, (...args: unknown[]) => unknown>;

const OLDER_EVENTS = ['onHeaders', 'onData', 'onComplete', 'onError'];
const NEWER_EVENTS = ['onResponseStart', 'onResponseData', 'onResponseEnd', 'onResponseError'];

/** Shows `sink` all that the handler gets. The handler gets it unchanged, and alone sets the pace. */
export function tap(handler: Handler, sink: ResponseSink): void {
  const methods = handler as unknown as Methods;
  const receiver = receiverFor(sink, isNewer(handler)) as unknown as Methods;
  for (const name of isNewer(handler) ? NEWER_EVENTS : OLDER_EVENTS) {
    const method = methods[name];
    const tapped = function (this: unknown, ...args: unknown[]): unknown {
      receiver[name]!(...args);
      return method?.apply(this, args);
    };
    methods[name] = tapped;
  }
}

/** Shows an older handler as a newer one. */
export function asNewer(handler: Handler): NewerHandler {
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

/** Gives `fetch` the response that `produce` makes. The departure tells if `fetch` gives up. It never rejects. */
export async function answer(
  given: Handler,
  produce: (departure: Departure) => Promise<ResponseMessage>,
): Promise<void> {
  const handler = asNewer(given);
  const departure = new Departure();
  let source: BodySource | undefined;
  let isPaused = false;
  const controller: Controller = {
    aborted: false,
    rawHeaders: undefined,
    pause() {
      isPaused = true;
    },
    resume() {
      isPaused = false;
      source?.resume();
    },
    abort(reason) {
      controller.aborted = true;
      departure.abort(reason);
    },
  };
  function write(chunk: Buffer): boolean {
    handler.onResponseData(controller, chunk);
    return !isPaused;
  }
  const end = (): void => handler.onResponseEnd(controller, {});
  const fail = (error: unknown): void => handler.onResponseError(controller, error);

  try {
    handler.onRequestStart(controller);
    const { status, statusText, headers, body } = await produce(departure);
    source = isArriving(body) ? body : undefined;
    if (departure.aborted) throw departure.reason;
    controller.rawHeaders = rawHeadersOf(headers);
    handler.onResponseStart(controller, status, headers, statusText);
    if (isArriving(body)) return body.pipe({ write, end, fail });
    if (body?.length) write(body);
    if (departure.aborted) throw departure.reason;
    end();
  } catch (error) {
    source?.cancel(error);
    fail(error);
  }
}

import { setImmediate as nextTurn } from 'node:timers/promises';
import { andThen, Departure, type MaybePromise, sharedSymbol } from '@tokenweir/common';
import type { Clock, Lease, Refusal } from '@tokenweir/core';
import type { Chunk } from '@tokenweir/llm';
import { type ResponseMessage, toResponse } from '@tokenweir/wire';
import type { FrameworkRequest } from '../adapter.js';
import { BodyReader } from '../body/body-reader.js';
import type { BodyReading } from '../body/reading.js';
import { type Body, type Ending, type Exchange, GRACE_MS } from '../exchange.js';
import { Head } from '../node/head.js';
import { isDestroyed, type RawResponse } from '../node/raw.js';
import { isAnswerTo } from '../refusal.js';
import { isStandIn, nodeMessagesOf, wholeOf } from './hono-server.js';
import { bodyOf, discard, type RequestSource, RequestView, withJson } from './request.js';
import { noResponse, withBody, withHeaders, withRefusal } from './response.js';
import { type StreamObserver, StreamTap } from './tap.js';

const WHOLE_REPLY_TYPE = /^application\/json/i;

/**
 * Names a request's latest exchange, since one limited handler may pass its request on to another. In a `WeakMap`, each
 * request would outlive the quick collections.
 */
const EXCHANGE = sharedSymbol('exchange');

type Claims = Record<symbol, WebExchange | undefined>;

/** A `Request` of the Fetch standard, and the `Response` to it. */
export class WebExchange implements Exchange, StreamObserver {
  readonly source: RequestSource;
  readonly view: FrameworkRequest;
  /** The status of a refusal, and then its response. */
  refusal: { readonly status: number; response?: Response } | undefined;
  /** It is called whenever the exchange has ended. The response's body does not end before it has resolved. */
  afterEnding: (() => MaybePromise<unknown>) | undefined;
  /** Whether the handler has returned or thrown. */
  headersSent = false;
  isWatched = false;
  /** Node's own response, under Hono's server. It tells when the client leaves, and takes the limit headers. */
  readonly #outgoing: RawResponse | undefined;
  #head: Head | undefined;
  /** The headers that are to be set on the `Response`. */
  #limitHeaders: Record<string, string> | undefined;
  #otherHeaders: Record<string, string> | undefined;
  #callRefusal: Refusal | undefined;
  #requestBody: 'untouched' | 'being read' | 'read' = 'untouched';

  #clock!: Clock;
  #onEnding!: (ending: Ending) => void;
  /** Stops listening for the client to leave, or ends the grace that follows. */
  #stopWaiting: (() => void) | undefined;
  #departure: Departure | undefined;
  /** It is set if the response's body is to be read. */
  #onBegin: (() => void) | undefined;
  #body: BodyReader | undefined;
  #tap: StreamTap | undefined;
  #status: number | undefined;
  #isAnsweredElsewhere = false;
  /** When the response ended, or was cut. */
  #closedAt: number | undefined;
  /** Whether the client will not get the whole response. It has left, or has had another, or the body has failed. */
  #wasCut = false;

  static of(request: Request): WebExchange | undefined {
    return (request as unknown as Claims)[EXCHANGE];
  }

  constructor(source: RequestSource) {
    this.source = source;
    this.view = new RequestView(source);
    this.#outgoing = nodeMessagesOf(source.request, source.bindings)?.outgoing;
    this.#claimRequest();
  }

  get method(): string {
    return this.source.request.method;
  }

  get hasConnection(): boolean {
    return this.source.peerAddress !== undefined;
  }

  get peerAddress(): string | undefined {
    return this.source.peerAddress;
  }

  get isOver(): boolean {
    if (this.#closedAt !== undefined) return true;
    return this.#outgoing ? isDestroyed(this.#outgoing) : this.source.request.signal.aborted;
  }

  get departure(): Departure {
    this.#departure ??= new Departure();
    if (this.#wasCut) this.#departure.abort();
    return this.#departure;
  }

  watch(clock: Clock, onEnding: (ending: Ending) => void): void {
    this.#clock = clock;
    this.#onEnding = onEnding;
    this.isWatched = true;
    const onClose = (): void => this.#onClose();
    if (this.isOver) {
      this.#wasCut = this.#isUnfinished;
      queueMicrotask(onClose);
    } else if (this.#outgoing) {
      this.#outgoing.on('close', onClose);
    } else {
      const { signal } = this.source.request;
      signal.addEventListener('abort', onClose);
      const stopListening = (): void => signal.removeEventListener('abort', onClose);
      this.#stopWaiting = stopListening;
      // A response that was passed on unwatched will never be seen to end, so it is taken to have ended.
      if (this.headersSent) queueMicrotask(() => onEnding(this.#ending(undefined)));
    }
  }

  requestHeader(name: string): string | undefined {
    return this.source.request.headers.get(name) ?? undefined;
  }

  endingSoFar(): MaybePromise<Ending> {
    return andThen(this.#body?.read(), (reader) => ({ ...this.#ending(reader), wasCut: true }));
  }

  readRequest(_parsed: unknown, reading: BodyReading): MaybePromise<Body> {
    this.#requestBody = 'being read';
    const body = bodyOf(this.source, reading);
    const onRead = (): void => {
      this.#requestBody = 'read';
    };
    if (body instanceof Promise) body.then(onRead, onRead);
    else onRead();
    return body;
  }

  noteChangedBody(body: unknown): void {
    this.source.request = withJson(this.source.request, body);
    this.#claimRequest();
  }

  readResponse(onBegin: () => void): void {
    this.#onBegin = onBegin;
  }

  ignoreResponse(): void {
    this.#onBegin = undefined;
  }

  send(message: ResponseMessage | undefined): Response {
    this.#discardRequest();
    return message ? toResponse(message) : noResponse();
  }

  setHeader(name: string, value: string): void {
    this.#otherHeaders ??= {};
    this.#otherHeaders[name] = value;
  }

  setLimitHeaders(headers: Record<string, string> | undefined): void {
    if (headers && this.#outgoing) this.#head ??= new Head(this.#outgoing);
    if (this.#head) this.#head.setLimitHeaders(headers);
    else this.#limitHeaders = headers;
  }

  setCallRefusal(refusal: Refusal | undefined): void {
    this.#callRefusal = refusal;
  }

  /** A handler is done when it gives its response, which `respond` sees. */
  onHandlerDone(): void {}

  follow(): void {}

  /** Gives the response to send in place of the handler's. The exchange ends with its body. */
  respond(handlers: Response, lease: Lease): MaybePromise<Response> {
    const refusal = this.#callRefusal;
    const given = refusal && isAnswerTo(refusal, handlers.status) ? withRefusal(handlers, refusal) : handlers;
    if (this.refusal) this.#discardRequest();
    // A body that is read only for listeners gets one turn to catch up with a handler that answers at once.
    if (this.#requestBody === 'being read') return nextTurn().then(() => this.#respond(given, lease));
    return this.#respond(given, lease);
  }

  /** Ends the exchange of a handler that threw, for which the server will answer 500. */
  fail(): MaybePromise<unknown> {
    this.headersSent = true;
    if (!this.isWatched) return this.afterEnding?.();
    if (!this.#wasCut && !this.#outgoing?.headersSent) this.#status = 500;
    return this.onEnd(false);
  }

  onChunk(chunk: Chunk): void {
    if (chunk.length > 0) this.#body?.write(chunk);
  }

  /** It runs a second time if a handler answers after its grace. The lease then keeps whichever ending says more. */
  onEnd(wasCut: boolean): MaybePromise<unknown> {
    this.#stopWaiting?.();
    this.#wasCut ||= wasCut;
    this.#closedAt ??= this.#clock.now();
    const ended = andThen(this.#body?.read(), (reader) => {
      if (!wasCut) reader?.end();
      this.#onEnding(this.#ending(reader));
      return this.afterEnding?.();
    });
    if (this.#wasCut) this.#departure?.abort();
    return ended;
  }

  #respond(given: Response, lease: Lease): MaybePromise<Response> {
    this.headersSent = true;
    if (!this.isWatched) {
      return andThen(this.afterEnding?.(), () => withHeaders(given, this.#limitHeaders, this.#otherHeaders));
    }
    const whole = this.method === 'HEAD' ? undefined : wholeOf(given);
    if (this.#outgoing?.headersSent || (!whole && (isStandIn(given) || given.body?.locked))) {
      // The handler writes its reply by itself, or earlier middleware has sent another. Either way it is not seen here.
      this.#isAnsweredElsewhere = true;
      const isStillOpen = this.#outgoing && !this.isOver;
      return isStillOpen ? given : andThen(this.onEnd(false), () => given);
    }

    const response = withHeaders(given, this.#limitHeaders, this.#otherHeaders);
    // A status that comes after the client left says nothing of what the provider did.
    if (!this.#wasCut) this.#status = response.status;
    if (this.#onBegin && (whole || response.body)) {
      const header = whole?.header ?? ((name: string) => response.headers.get(name) ?? undefined);
      this.#body = new BodyReader(header, () => this.#clock.now());
    }
    this.#onBegin?.();
    if (whole) this.onChunk(whole.body);
    else if (response.body) return this.#passOn(response, lease);
    return andThen(this.onEnd(false), () => response);
  }

  /** Gives a response whose body is shown to the reader as it goes by. */
  async #passOn(response: Response, lease: Lease): Promise<Response> {
    if (this.method === 'HEAD') {
      response.body!.cancel().catch(() => {});
      await this.onEnd(false);
      return withBody(response, null);
    }
    const tap = new StreamTap(response.body!, this, this.#clock, lease);
    this.#tap = tap;
    if (!this.#wasCut) return withBody(response, (await tap.body()) ?? null);

    // Nobody will read this body. A whole reply has been paid for and has its usage, while a stream can still be stopped.
    const isWhole = this.#body && WHOLE_REPLY_TYPE.test(response.headers.get('content-type') ?? '');
    const rest = isWhole ? await tap.body() : tap.cut();
    if (rest instanceof ReadableStream) await rest.pipeTo(new WritableStream()).catch(() => {});
    return noResponse();
  }

  /** Whether a connection that has closed did so before all of the handler's own reply had gone. */
  get #isUnfinished(): boolean {
    // The server also ends a response whose client has left. Node takes the socket only from one that has all gone.
    const hasGone = this.#outgoing?.writableEnded && !this.#outgoing.socket;
    return !this.headersSent || this.#tap !== undefined || !hasGone;
  }

  #onClose(): void {
    if (this.#closedAt !== undefined) return;
    this.#closedAt = this.#clock.now();
    this.#wasCut = this.#isUnfinished;
    const cut = (): unknown => (this.#tap ? this.#tap.cut() : this.onEnd(this.#wasCut));
    this.#stopWaiting?.();
    if (this.headersSent) cut();
    else this.#stopWaiting = this.#clock.setTimer(cut, GRACE_MS, { background: true });
    if (this.#wasCut) this.#departure?.abort();
  }

  #ending(reader: Ending['reader']): Ending {
    const status = this.#status;
    const isUnseen = status === undefined && (this.#isAnsweredElsewhere || this.#outgoing?.headersSent);
    return { status, wasCut: this.#wasCut, isUnseen, reader, at: this.#closedAt ?? this.#clock.now() };
  }

  #claimRequest(): void {
    (this.source.request as unknown as Claims)[EXCHANGE] = this;
  }

  /** A server no longer throws away a body that has been peeked at. */
  #discardRequest(): void {
    if (this.#requestBody !== 'untouched') discard(this.source).catch(() => {});
  }
}

import { setImmediate as nextTurn } from 'node:timers/promises';
import { andThen, asBuffer, type MaybePromise, sharedSymbol } from '@tokenweir/common';
import type { Clock, Lease } from '@tokenweir/core';
import type { Chunk } from '@tokenweir/llm';
import type { FrameworkRequest } from '../adapter.js';
import { BodyReader } from '../body/body-reader.js';
import type { BodyReading } from '../body/reading.js';
import { type Body, type Ending, type Exchange, GRACE_MS } from '../exchange.js';
import { PROVIDER_HEADERS } from '../headers.js';
import { type ResponseMessage, toResponse } from '../message.js';
import { isDestroyed } from '../node/raw.js';
import { DirectResponse } from './direct-response.js';
import { bodyOf, discard, type RequestSource, viewOf, withJson } from './request.js';
import { type StreamObserver, StreamTap } from './tap.js';

/** The status by which nginx and others log a request whose client has left. */
export const CLIENT_LEFT = 499;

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
  /** Aborts when the client leaves. On Deno it also aborts once the response has gone. Node's messages need none. */
  readonly #requestSignal: AbortSignal | undefined;
  readonly #direct: DirectResponse | undefined;
  readonly #headers: Record<string, string> = {};
  #limitHeaders: Record<string, string> | undefined;
  #clock!: Clock;
  #onEnding!: (ending: Ending) => void;
  #controller: AbortController | undefined;
  #isReadingRequest = false;
  #hasPeeked = false;
  /** It is set if the response's body is to be read. */
  #onBegin: (() => void) | undefined;
  #body: BodyReader | undefined;
  #tap: StreamTap | undefined;
  #hasResponded = false;
  /** Whether earlier middleware, such as a timeout, has answered in place of the handler. */
  #isOvertaken = false;
  /** Whether the client will not get the whole response. It has left, or the body has failed. */
  #hasLeft: boolean;
  #status: number | undefined;
  #closedAt: number | undefined;
  #cancelGrace: (() => void) | undefined;

  static of(request: Request): WebExchange | undefined {
    return (request as unknown as Claims)[EXCHANGE];
  }

  constructor(source: RequestSource) {
    this.source = source;
    this.#claimRequest();
    this.view = viewOf(source);
    const messages = source.nodeMessages?.();
    this.#requestSignal = messages ? undefined : source.request.signal;
    this.#hasLeft = messages ? isDestroyed(messages.outgoing) : source.request.signal.aborted;
    const writable = source.writableMessages;
    if (!writable) return;
    // A request that the app makes itself may come after the server's response has closed, and is still to be served.
    if (isDestroyed(writable.outgoing)) this.#hasLeft ||= source.hasResponse!();
    else this.#direct = new DirectResponse(writable, source);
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

  get headersSent(): boolean {
    return this.#hasResponded;
  }

  get isOver(): boolean {
    return this.#hasLeft || this.#closedAt !== undefined;
  }

  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    if (this.#hasLeft) this.#controller.abort();
    return this.#controller.signal;
  }

  watch(clock: Clock, onEnding: (ending: Ending) => void): void {
    this.#clock = clock;
    this.#onEnding = onEnding;
    this.#requestSignal?.addEventListener('abort', this.#onAbort);
    this.#direct?.watch(clock, (ending) => {
      onEnding(ending);
      this.afterEnding?.();
    });
    this.#direct?.onClose(() => this.#onClose(this.#direct!));
  }

  endingSoFar(): MaybePromise<Ending> {
    if (this.#isWritingDirectly) return this.#direct!.endingSoFar();
    const at = this.#closedAt ?? this.#clock.now();
    return andThen(this.#body?.read(), (reader) => ({ status: this.#status, wasCut: true, reader, at }));
  }

  readRequest(_parsed: unknown, reading: BodyReading): MaybePromise<Body> {
    this.#isReadingRequest = true;
    const onPeek = (): void => {
      this.#hasPeeked = true;
    };
    return andThen(bodyOf(this.source, reading, onPeek), (body) => {
      this.#isReadingRequest = false;
      return body;
    });
  }

  noteChangedBody(body: unknown): void {
    this.source.request = withJson(this.source.request, body);
    this.#claimRequest();
  }

  readResponse(onBegin: () => void): void {
    this.#onBegin = onBegin;
    this.#direct?.readResponse(onBegin);
  }

  ignoreResponse(): void {
    this.#onBegin = undefined;
    this.#direct?.ignoreResponse();
  }

  send(message: ResponseMessage | undefined): Response {
    if (this.#hasPeeked) discard(this.source.request).catch(() => {});
    return message ? toResponse(message) : new Response(null, { status: CLIENT_LEFT });
  }

  setHeader(name: string, value: string): void {
    this.#headers[name] = value;
    if (!this.refusal) this.#direct?.setHeader(name, value);
  }

  setLimitHeaders(headers: Record<string, string> | undefined): void {
    this.#limitHeaders = headers;
    this.#direct?.setLimitHeaders(headers);
  }

  /** A handler is done when it gives its response, which `respond` sees. */
  onHandlerDone(): void {}

  /** Gives the response to send in place of the handler's. The exchange ends with its body. */
  async respond(response: Response, lease: Lease): Promise<Response> {
    // A body that is read only for listeners gets one turn to catch up with a handler that answers at once.
    if (this.#isReadingRequest) await nextTurn();
    const { status } = response;
    this.#hasResponded = true;
    if (this.refusal && this.#hasPeeked) discard(this.source.request).catch(() => {});
    if (this.#hasAnsweredDirectly(response)) {
      this.#endWithDirectResponse();
      return response;
    }
    this.#direct?.dismiss();
    if (this.#isOvertaken) {
      // The framework has dropped the handler's reply. This is the other one, which has been sent.
      await this.onEnd(true);
      return response;
    }
    // A status that comes after the client left says nothing of what the provider did.
    if (!this.#hasLeft) this.#status = status;
    // The headers of a response from `fetch` cannot be changed.
    const headers = this.#withOwnHeaders(new Headers(response.headers));
    this.#onBegin?.();
    const whole = this.#hasLeft || this.method === 'HEAD' ? undefined : this.source.wholeBodyOf?.(response);
    if (this.#onBegin && (whole !== undefined || response.body)) {
      this.#body = new BodyReader(
        (name) => headers.get(name) ?? undefined,
        () => this.#clock.now(),
      );
    }
    if (whole !== undefined) {
      this.onChunk(typeof whole === 'string' ? whole : asBuffer(whole));
      await this.onEnd(false);
      headers.delete('transfer-encoding');
      return new Response(whole, { status, headers });
    }

    const { statusText, body } = response;
    if (this.#hasLeft) {
      await this.#readLate(body, headers, lease);
      return new Response(null, { status: CLIENT_LEFT });
    }
    if (body && this.method !== 'HEAD') {
      this.#tap = new StreamTap(body, this, this.#clock, lease);
      const tapped = await this.#tap.body();
      // A server states the length of bytes, which HTTP forbids beside this header.
      if (!(tapped instanceof ReadableStream)) headers.delete('transfer-encoding');
      return new Response(tapped, { status, statusText, headers });
    }
    body?.cancel().catch(() => {});
    await this.onEnd(false);
    // A response that upgrades to a WebSocket cannot be copied.
    return status < 200 ? response : new Response(null, { status, statusText, headers });
  }

  /** Ends the exchange of a handler that threw, for which the server will answer 500. */
  fail(): MaybePromise<unknown> {
    this.#hasResponded = true;
    if (this.#hasAnsweredDirectly(undefined)) return this.#endWithDirectResponse();
    this.#direct?.dismiss();
    if (!this.#hasLeft) this.#status = 500;
    return this.onEnd(false);
  }

  onChunk(chunk: Chunk): void {
    if (chunk.length > 0) this.#body?.write(chunk);
  }

  /** It runs a second time if a handler answers after its grace. The lease then keeps whichever ending says more. */
  onEnd(wasCut: boolean): MaybePromise<unknown> {
    this.#requestSignal?.removeEventListener('abort', this.#onAbort);
    this.#cancelGrace?.();
    if (this.#hasResponded) this.#direct?.release();
    this.#hasLeft ||= wasCut;
    this.#closedAt ??= this.#clock.now();
    const at = this.#closedAt;
    const ended = andThen(this.#body?.read(), (reader) => {
      if (!wasCut) reader?.end();
      this.#onEnding({ status: this.#status, wasCut: this.#hasLeft, reader, at });
      return this.afterEnding?.();
    });
    if (this.#hasLeft) this.#controller?.abort();
    return ended;
  }

  /** Whether the handler is writing to Node's response itself. Before there is any `Response`, nothing else would. */
  get #isWritingDirectly(): boolean {
    const direct = this.#direct;
    if (!direct) return false;
    return direct.isUsed || (direct.hasBegun && !this.#hasResponded && !this.source.hasResponse!());
  }

  /** Whether the handler's reply is what it wrote to Node's response, given what it returned, if anything. */
  #hasAnsweredDirectly(given: Response | undefined): boolean {
    if (!this.#direct) return false;
    if (given && this.source.isStandIn!(given)) return true;
    return this.#direct.hasBegun && !this.#isOvertaken && (!given || given.status >= 400 || given.body === null);
  }

  #endWithDirectResponse(): void {
    this.#cancelGrace?.();
    this.#direct!.use();
  }

  #onClose(direct: DirectResponse): void {
    if (this.#isWritingDirectly) {
      this.#closedAt = this.#clock.now();
      this.#hasLeft = direct.signal.aborted;
      this.#endWithDirectResponse();
      if (this.#hasLeft) this.#controller?.abort();
    } else {
      this.#isOvertaken = direct.headersSent && !this.#hasResponded && this.source.hasResponse!();
      if (this.#isOvertaken || !direct.hasAnsweredAnother) this.#onAbort();
    }
  }

  #claimRequest(): void {
    (this.source.request as unknown as Claims)[EXCHANGE] = this;
  }

  #withOwnHeaders(headers: Headers): Headers {
    if (this.#limitHeaders) for (const name of PROVIDER_HEADERS) headers.delete(name);
    for (const [name, value] of Object.entries({ ...this.#limitHeaders, ...this.#headers })) headers.set(name, value);
    return headers;
  }

  /** Nobody will read this body. A whole reply has been paid for and has its usage, while a stream can still be stopped. */
  async #readLate(body: Response['body'], headers: Headers, lease: Lease): Promise<void> {
    if (!body) return void (await this.onEnd(true));
    this.#tap = new StreamTap(body, this, this.#clock, lease);
    if (!this.#body || !WHOLE_REPLY_TYPE.test(headers.get('content-type') ?? '')) return this.#tap.cut();
    const rest = await this.#tap.body();
    if (rest instanceof ReadableStream) await rest.pipeTo(new WritableStream()).catch(() => {});
  }

  readonly #onAbort = (): void => {
    if (this.isOver) return;
    this.#hasLeft = true;
    this.#closedAt = this.#clock.now();
    if (this.#tap) this.#tap.cut();
    else
      this.#cancelGrace = this.#clock.setTimer(() => (this.#tap ? this.#tap.cut() : this.onEnd(true)), GRACE_MS, {
        background: true,
      });
    this.#controller?.abort();
  };
}

import { Socket } from 'node:net';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { andThen, Departure, type MaybePromise } from '@tokenweir/common';
import type { Clock, Refusal } from '@tokenweir/core';
import type { Chunk } from '@tokenweir/llm';
import { isArriving, type ResponseMessage } from '@tokenweir/wire';
import { BodyReader } from '../body/body-reader.js';
import type { BodyReading } from '../body/reading.js';
import { type Body, type Ending, type Exchange, GRACE_MS } from '../exchange.js';
import { bodyOf } from './body.js';
import { Head } from './head.js';
import { discard, overwrite } from './peek.js';
import { isDestroyed, isUpgrade, type RawRequest, type RawResponse } from './raw.js';
import { send } from './send.js';
import { type BodyObserver, tapBody } from './tap.js';

/** A request to one of Node's HTTP/1 or HTTP/2 servers, and its response. */
export class NodeExchange implements Exchange, BodyObserver {
  readonly #request: RawRequest;
  readonly #response: RawResponse;
  isWatched = false;
  #clock!: Clock;
  #onEnding!: (ending: Ending) => void;
  #head: Head | undefined;
  #departure: Departure | undefined;
  #body: BodyReader | undefined;
  #isTapped = false;
  #hasPeeked = false;
  #isReadingRequest = false;
  /** It is set if the response's body is to be read. */
  #onBegin: (() => void) | undefined;
  #hasLeft = false;
  #isClosed = false;
  #handler: Promise<unknown> | undefined;
  #isHandlerDone = false;
  #status: number | undefined;
  /** What had been written to the connection before this response, if the response has the connection to itself. */
  #bytesBeforeReply = Infinity;
  #closedAt = 0;
  #cancelGrace: (() => void) | undefined;

  constructor(request: RawRequest, response: RawResponse) {
    this.#request = request;
    this.#response = response;
  }

  get method(): string | undefined {
    return this.#request.method;
  }

  get hasConnection(): boolean {
    return this.#request.socket instanceof Socket;
  }

  get peerAddress(): string | undefined {
    return this.#request.socket?.remoteAddress;
  }

  get headersSent(): boolean {
    return this.#response.headersSent;
  }

  get isOver(): boolean {
    return (
      this.#isClosed || isDestroyed(this.#response) || (isUpgrade(this.#request) && this.#request.socket.destroyed)
    );
  }

  get departure(): Departure {
    this.#departure ??= new Departure();
    if (this.#hasLeft) this.#departure.abort();
    return this.#departure;
  }

  watch(clock: Clock, onEnding: (ending: Ending) => void): void {
    this.#clock = clock;
    this.#onEnding = onEnding;
    this.isWatched = true;
    if (!('stream' in this.#response)) this.#bytesBeforeReply = this.#response.socket?.bytesWritten ?? Infinity;
    const onClose = (): void => this.#onClose();
    if (this.isOver) {
      this.#hasLeft = !this.#response.writableEnded;
      queueMicrotask(onClose);
    } else {
      // Only the response's event means the same on both protocols. Those of the request also fire on healthy
      // connections. An upgrade's response is a stand-in, which may have no connection.
      (isUpgrade(this.#request) ? this.#request.socket : this.#response).on('close', onClose);
    }
  }

  requestHeader(name: string): string | undefined {
    return this.#request.headers[name]?.toString();
  }

  endingSoFar(): MaybePromise<Ending> {
    const status = this.#response.headersSent && !this.#isClosed ? this.#response.statusCode : this.#status;
    const at = this.#isClosed ? this.#closedAt : this.#clock.now();
    return andThen(this.#body?.read(), (reader) => ({ status, wasCut: true, reader, at }));
  }

  readRequest(parsed: unknown, reading: BodyReading): MaybePromise<Body> {
    const body = bodyOf(this.#request, parsed, reading);
    if (!(body instanceof Promise)) return body;
    this.#hasPeeked = true;
    this.#isReadingRequest = true;
    // An HTTP/2 response does not close until its request has been read, so its end has to be watched for.
    this.#tap();
    return body.finally(() => {
      this.#isReadingRequest = false;
    });
  }

  noteChangedBody(body: unknown): void {
    const { headers, readableDidRead } = this.#request;
    const json = Buffer.from(JSON.stringify(body));
    if (this.#hasPeeked && !readableDidRead) {
      overwrite(this.#request, json);
    } else if (headers['content-length'] !== undefined && headers['content-encoding'] === undefined) {
      headers['content-length'] = String(json.length);
    }
  }

  setHeader(name: string, value: string): void {
    if (!this.#response.headersSent) this.#response.setHeader(name, value);
  }

  setLimitHeaders(headers: Record<string, string> | undefined): void {
    if (headers) this.#head ??= new Head(this.#response);
    this.#head?.setLimitHeaders(headers);
  }

  setCallRefusal(refusal: Refusal | undefined): void {
    if (refusal) this.#head ??= new Head(this.#response);
    if (this.#head) this.#head.callRefusal = refusal;
  }

  readResponse(onBegin: () => void): void {
    this.#onBegin = onBegin;
    // Its headers say how to read the body.
    this.#head ??= new Head(this.#response);
    this.#tap();
  }

  ignoreResponse(): void {
    this.#onBegin = undefined;
  }

  async send(message: ResponseMessage | undefined): Promise<undefined> {
    if (this.#hasPeeked) discard(this.#request);
    if (message && !this.isOver) await send(this.#response, message);
    else if (isArriving(message?.body)) message.body.cancel();
    this.onHandlerDone();
  }

  onChunk(chunk: Chunk): void {
    if (!this.#onBegin) return;
    if (!this.#body) this.#onBegin();
    this.#body ??= new BodyReader(
      (name) => this.#head!.get(name),
      () => this.#clock.now(),
    );
    this.#body.write(chunk);
  }

  onEnd(): void {
    this.#isHandlerDone = true;
    if (this.#hasPeeked) discard(this.#request);
    if (this.#isClosed && this.#hasLeft) this.#conclude();
  }

  /** The promise is looked at only if the client leaves. */
  follow(handler: Promise<unknown>): void {
    this.#handler = handler;
  }

  onHandlerDone(): void {
    this.#isHandlerDone = true;
    // This is deferred, so that the framework first writes what the handler returned, which may hold the usage.
    if (this.#cancelGrace) process.nextTick(() => this.#cancelGrace && this.#conclude());
  }

  /** Whether the reply has gone straight to the connection, so that the response says nothing of its handler. */
  get #hasAnsweredOnSocket(): boolean {
    return isUpgrade(this.#request) || this.#request.socket?.bytesWritten > this.#bytesBeforeReply;
  }

  #tap(): void {
    if (!this.#isTapped) tapBody(this.#response, this);
    this.#isTapped = true;
  }

  #onClose(): void {
    const response = this.#response;
    this.#isClosed = true;
    this.#closedAt = this.#clock.now();
    this.#hasLeft ||= !response.writableEnded;
    // A status that is set after the client left says nothing of what the provider did.
    if (response.headersSent || !this.#hasLeft) this.#status = response.statusCode;
    if (this.#status !== undefined || this.#isHandlerDone || this.#hasAnsweredOnSocket) {
      this.#conclude();
    } else {
      this.#tap();
      const onDone = (): void => this.onHandlerDone();
      response.on('pipe', onDone);
      this.#handler?.then(onDone, onDone);
      this.#cancelGrace = this.#clock.setTimer(() => this.#conclude(), GRACE_MS, { background: true });
    }
    if (this.#hasLeft) this.#departure?.abort();
  }

  #conclude(): void {
    this.#cancelGrace?.();
    this.#cancelGrace = undefined;
    const reading = this.#body?.read();
    // A body that is read only for listeners gets one turn to catch up with a handler that answers at once.
    andThen(this.#isReadingRequest && !this.#hasLeft ? nextTurn().then(() => reading) : reading, (reader) => {
      if (!this.#hasLeft || this.#response.writableEnded) reader?.end();
      const isUnseen = this.#status === undefined && this.#hasAnsweredOnSocket;
      this.#onEnding({ status: this.#status, wasCut: this.#hasLeft, isUnseen, reader, at: this.#closedAt });
    });
  }
}

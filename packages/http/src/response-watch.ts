import { then } from '@tokenweir/common';
import type { Clock } from '@tokenweir/core/internal';
import type { Chunk } from '@tokenweir/llm';
import type { RawResponse } from './adapter.js';
import { BodyReader } from './body-reader.js';
import type { Ending } from './settlement.js';
import { type BodyObserver, tapBody } from './tap.js';

/** How long a handler keeps its slot after the client has left. */
const GRACE_MS = 30_000;

type OnEnding = (ending: Ending) => void;

/**
 * Follows one response, and says how it ended. If the client leaves part-way and the handler still writes the rest,
 * it says so a second time, since the rest may hold the usage.
 */
export class ResponseWatch implements BodyObserver {
  /** A `Content-Encoding` that went straight to `writeHead`, where `getHeader` does not see it. */
  encoding: unknown;
  readonly #response: RawResponse;
  readonly #clock: Clock;
  readonly #onEnding: OnEnding;
  #controller: AbortController | undefined;
  #body: BodyReader | undefined;
  #isTapped = false;
  #readsBody = false;
  #hasLeft: boolean;
  #isClosed = false;
  #isHandlerDone = false;
  #status: number | undefined;
  #cancelGrace: (() => void) | undefined;

  constructor(response: RawResponse, clock: Clock, onEnding: OnEnding) {
    this.#response = response;
    this.#clock = clock;
    this.#onEnding = onEnding;
    this.#hasLeft = response.destroyed || ('stream' in response && response.stream.destroyed);
    // The one signal that holds on both protocols. Those of the request fire on healthy ones too.
    response.on('close', () => this.#onClose());
  }

  /** Whether the response can no longer be sent, because the client left or something else has answered. */
  get isOver(): boolean {
    return this.#hasLeft || this.#isClosed;
  }

  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    if (this.#hasLeft) this.#controller.abort();
    return this.#controller.signal;
  }

  readBody(): void {
    this.#readsBody = true;
    this.#tap();
  }

  onChunk(chunk: Chunk): void {
    if (!this.#readsBody) return;
    this.#body ??= new BodyReader(this.encoding ?? this.#response.getHeader('content-encoding'));
    this.#body.write(chunk);
  }

  onEnd(): void {
    this.#isHandlerDone = true;
    if (this.#hasLeft) this.#conclude();
  }

  onHandlerDone(): void {
    this.#isHandlerDone = true;
    // Deferred, so that the framework first writes what the handler returned, which may hold the usage.
    if (this.#cancelGrace) process.nextTick(() => this.#cancelGrace && this.#conclude());
  }

  #tap(): void {
    if (!this.#isTapped) tapBody(this.#response, this);
    this.#isTapped = true;
  }

  #onClose(): void {
    const response = this.#response;
    this.#isClosed = true;
    this.#hasLeft = !response.writableEnded;
    // A status that is set after the client left says nothing of what the provider did.
    if (response.headersSent || !this.#hasLeft) this.#status = response.statusCode;
    if (this.#status !== undefined || this.#isHandlerDone) {
      this.#conclude();
    } else {
      this.#tap();
      response.on('pipe', () => this.onHandlerDone());
      this.#cancelGrace = this.#clock.setTimer(() => this.#conclude(), GRACE_MS, { background: true });
    }
    if (this.#hasLeft) this.#controller?.abort();
  }

  #conclude(): void {
    this.#cancelGrace?.();
    this.#cancelGrace = undefined;
    then(this.#body?.read(), (reader) => {
      if (!this.#hasLeft || this.#response.writableEnded) reader?.end();
      this.#onEnding({ status: this.#status, wasCut: this.#hasLeft, reader });
    });
  }
}

import type { Clock } from '@tokenweir/core';
import { type BodySink, type BodySource, isArriving, type ResponseMessage } from '@tokenweir/wire';

/** Well below the 60 s or so after which a CDN or a load balancer cuts a silent response. */
export const KEEP_ALIVE_MS = 2000;
const COMMENT = Buffer.from(': keep-alive\n\n');

/**
 * An event stream that has begun before it is known which target will serve it. It sends comments until `follow` gives it
 * the answer, so that failover need not mean silence.
 */
export class KeepAlive implements BodySource {
  readonly #clock: Clock;
  #sink: BodySink | undefined;
  #answer: ResponseMessage | undefined;
  #cancelTimer: (() => void) | undefined;
  #isCancelled = false;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  follow(answer: ResponseMessage): void {
    this.#answer = answer;
    if (this.#isCancelled) this.cancel();
    else this.#send();
  }

  pipe(sink: BodySink): void {
    this.#sink = sink;
    this.#send();
  }

  resume(): void {
    if (isArriving(this.#answer?.body)) this.#answer.body.resume();
  }

  cancel(reason?: unknown): void {
    this.#isCancelled = true;
    this.#cancelTimer?.();
    if (isArriving(this.#answer?.body)) this.#answer.body.cancel(reason);
  }

  #send(): void {
    const sink = this.#sink;
    const { status = 0, body } = this.#answer ?? {};
    this.#cancelTimer?.();
    if (!sink) return;
    if (!this.#answer) {
      sink.write(COMMENT);
      this.#cancelTimer = this.#clock.setTimer(() => this.#send(), KEEP_ALIVE_MS, { background: true });
    } else if (isArriving(body)) {
      body.pipe(sink);
    } else {
      // It is too late for a status. The providers' clients all throw on an event with an error.
      const asError = (): string => `event: error\ndata: ${String(body).replace(/[\r\n]+/g, ' ')}\n\n`;
      if (body) sink.write(status >= 400 ? Buffer.from(asError()) : body);
      sink.end();
    }
  }
}

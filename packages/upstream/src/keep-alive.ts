import type { Clock } from '@tokenweir/core';
import { fields, items, parseJson } from '@tokenweir/llm';
import { type BodySink, type BodySource, isArriving, type ResponseMessage } from '@tokenweir/wire';

/** Well below the 60 s or so after which a CDN or a load balancer cuts a silent response. */
export const KEEP_ALIVE_MS = 2000;
const COMMENT = Buffer.from(': keep-alive\n\n');

/**
 * It is too late for a status. OpenAI's and Anthropic's clients throw on the first of these events. Google's throws only on
 * the second, which has no name, and has the status as its code.
 */
function errorEvents(status: number, body: string): Buffer {
  const error = { message: body, ...fields(fields(items(parseJson(body))[0]).error) };
  const named = JSON.stringify({ type: 'error', error });
  const unnamed = JSON.stringify({ error: { ...error, code: status } });
  return Buffer.from(`event: error\ndata: ${named}\n\ndata: ${unnamed}\n\n`);
}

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
      if (body) sink.write(status >= 400 ? errorEvents(status, String(body)) : body);
      sink.end();
    }
  }
}

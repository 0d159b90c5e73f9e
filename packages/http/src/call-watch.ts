import { andThen } from '@tokenweir/common';
import type { Clock } from '@tokenweir/core';
import type { WatchedCall } from '@tokenweir/core/internal';
import { FAILED } from '@tokenweir/llm';
import {
  ProviderRequest,
  ReplyReading,
  type RequestMessage,
  type ResponseHead,
  type ResponseSink,
  TappedReply,
} from '@tokenweir/wire';

/** One request that a handler has made, and its reply so far. */
class SeenCall implements ResponseSink {
  /** Takes the reply as it is on the wire. */
  readonly reply: TappedReply = new TappedReply(this);
  isOver = false;
  /** Whether it is to be charged. That is settled when the handler's response ends. */
  isCounted = false;
  /** Whether it is a stream that ran to its end with no usage, because the app did not ask for any. */
  lacksUsage = false;
  readonly #reading: ReplyReading;
  readonly #onEnd: (call: SeenCall) => void;
  /** It is dropped at the end, as it has the prompt. */
  #request: ProviderRequest | undefined;
  #result: WatchedCall | undefined;

  constructor(message: RequestMessage, clock: Clock, onEnd: (call: SeenCall) => void) {
    this.#reading = new ReplyReading(() => clock.now());
    this.#onEnd = onEnd;
    const parsed = andThen(ProviderRequest.from(message), (request) => {
      this.#request = request;
    });
    if (parsed instanceof Promise) parsed.catch(() => {});
  }

  /** It is `undefined` for a request that has turned out to be no model call. */
  get soFar(): WatchedCall | undefined {
    return this.isOver ? this.#result : this.#describe(true);
  }

  head(head: ResponseHead): void {
    this.#reading.begin(head);
  }

  write(chunk: Buffer): boolean {
    if (this.#reading.status! < 300) this.#reading.reader.write(chunk);
    return true;
  }

  end(): void {
    this.#finish(false, true);
  }

  /** A provider bills for a call that the app has given up on, but not for a connection that has failed. */
  fail(error: unknown): void {
    const isGivenUp = /Abort|Timeout/.test(String((error as Error | undefined)?.name));
    this.#finish(true, isGivenUp || this.#reading.status !== undefined);
  }

  #finish(wasCut: boolean, isBegun: boolean): void {
    if (this.isOver) return;
    if (this.#request) this.#reading.end(this.#request.kind);
    const result = this.#describe(wasCut);
    this.#result = result && !isBegun ? { ...result, outcome: FAILED } : result;
    this.lacksUsage = !wasCut && this.#result?.outcome.kind === 'unreported' && this.#request!.lacksUsage;
    this.#request = undefined;
    this.isOver = true;
    this.#onEnd(this);
  }

  #describe(wasCut: boolean): WatchedCall | undefined {
    const request = this.#request;
    if (!request?.isModelCall) return undefined;
    const size = request.uncountedSize;
    const outcome = this.#reading.outcome(request.kind, wasCut, size.maxOutputTokens ?? Infinity);
    const trip = { status: this.#reading.status, durationMs: this.#reading.elapsedMs };
    const isInputKnown =
      outcome.kind === 'failed' || (outcome.kind === 'reported' && outcome.usage.inputTokens !== undefined);
    try {
      return {
        size: isInputKnown ? size : request.sizeFor(request.model, undefined, request.url.origin),
        outcome,
        trip,
      };
    } catch {
      // A body that is nested too deeply to count must not fail the app's own call.
      return { size, outcome, trip };
    }
  }
}

export interface WatchListener {
  /** The calls to charge have changed since `close` gave them. */
  onChange(calls: readonly WatchedCall[]): void;
  /** A model call has failed, which costs nothing. */
  onFailure(call: WatchedCall): void;
  /** A model call has ended too late to be charged. */
  onLateCall(): void;
}

/** The model calls that one request's handler is seen to make. */
export class CallWatch {
  readonly #clock: Clock;
  readonly #listener: WatchListener;
  readonly #calls: SeenCall[] = [];
  #isClosed = false;

  constructor(clock: Clock, listener: WatchListener) {
    this.#clock = clock;
    this.#listener = listener;
  }

  /** Whether a call to charge is a stream that the app has not asked for its usage. */
  get lacksUsage(): boolean {
    return this.#calls.some((call) => call.isCounted && call.lacksUsage);
  }

  add(message: RequestMessage): ResponseSink {
    const call = new SeenCall(message, this.#clock, (ended) => this.#onEnd(ended));
    if (!this.#isClosed) this.#calls.push(call);
    return call.reply;
  }

  /**
   * Gives the calls to charge, now that the response has ended. They are those that have shown their usage or ended, or all
   * that have begun if the client left. Any other may be a neighbour's, which a shared queue has run in this context.
   */
  close(hasClientLeft: boolean): readonly WatchedCall[] {
    if (!this.#isClosed) {
      for (const call of this.#calls) {
        call.reply.catchUp();
        call.isCounted = hasClientLeft || call.isOver || call.soFar?.outcome.kind === 'reported';
      }
    }
    this.#isClosed = true;
    return this.#counted();
  }

  #counted(): WatchedCall[] {
    return this.#calls.flatMap((call) => (call.isCounted && call.soFar) || []);
  }

  #onEnd(call: SeenCall): void {
    const { soFar } = call;
    if (soFar?.outcome.kind === 'failed' && (call.isCounted || !this.#isClosed)) this.#listener.onFailure(soFar);
    if (call.isCounted) this.#listener.onChange(this.#counted());
    else if (this.#isClosed && soFar) this.#listener.onLateCall();
  }
}

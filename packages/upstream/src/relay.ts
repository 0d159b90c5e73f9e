import { type Deferred, deferred, type Signal } from '@tokenweir/common';
import type { Clock } from '@tokenweir/core';
import { FAILED, type Outcome, type ResponseReader } from '@tokenweir/llm';
import {
  type BodySink,
  type BodySource,
  type CallKind,
  type Flow,
  joined,
  ReplyReading,
  type RequestMessage,
  type ResponseHead,
  type ResponseMessage,
  type ResponseSink,
  type Transport,
  withoutEncoding,
} from '@tokenweir/wire';
import { Alarm } from './alarm.js';
import { isWorthReadingOn, LINGER_MS, LONGEST_READ_MS } from './leaving.js';
import type { Room } from './room.js';
import { usageChunkFilter } from './usage-chunk.js';

/** Replies of these types are passed on as they come, whatever the request asked for. */
const STREAMED_TYPES = /event-?stream|ndjson|octet-stream|^(audio|video)\//i;
/** A stream that nobody has read for this long is given up, or it would keep its holds for ever. */
const ABANDONED_MS = 5 * 60_000;
/** The provider is paused once this many bytes have come while the caller is not reading. */
const HIGH_WATER_BYTES = 64 * 1024;

export interface RelayOptions {
  readonly clock: Clock;
  readonly kind: CallKind;
  readonly room: Room;
  /** Tells when the caller gives up. */
  readonly signal: Signal | undefined;
  /** How long the provider may send nothing of use. */
  readonly timeoutMs: number;
  /** When a stream is passed on. Until then, an error in it can still be hidden by another attempt. */
  readonly passesAt: 'head' | 'first bytes' | 'first output';
  /** Whether the provider was asked for usage that the caller did not ask for. */
  readonly hidesUsage: boolean;
  readonly observer?: RelayObserver | undefined;
}

export interface RelayObserver {
  /** `isHeld` says that it is of a stream which is not being passed on yet. */
  onHead(head: ResponseHead, isHeld: boolean): void;
  /** Called when a stream has begun, and when any accepted reply has ended or been cut. */
  onRead(reader: ResponseReader): void;
  /** Called when a stream that was passed on is over. It `hasFailed` if that was the provider's doing. */
  onStreamEnd(hasFailed: boolean): void;
}

/**
 * Carries one attempt's reply from its provider to its caller, and ends its room with what the provider will bill. The
 * proxy, `upstream.fetch` and `instrument()` all send with it.
 */
export class Relay implements ResponseSink, BodySource {
  readonly reader: ResponseReader;
  hasTimedOut = false;
  readonly #options: RelayOptions;
  readonly #reading: ReplyReading;
  readonly #alarm: Alarm;
  readonly #response: Deferred<ResponseMessage> = deferred();
  // These are bound, because V8 makes an arrow function that is stored in a field old at once, and all that it refers to.
  readonly #onAbort = this.#heedSignal.bind(this);
  readonly #onSilence = this.#timeOut.bind(this);
  /** The caller is waiting for the response, has been given its stream, or has left. */
  #caller: 'waiting' | 'reading' | 'gone' = 'waiting';
  #flow: Flow | undefined;
  #head: ResponseHead | undefined;
  #isStream = false;
  #isRead = false;
  #filter: ReturnType<typeof usageChunkFilter> | undefined;
  /** The chunks of this turn of the event loop, and those that have been read but have no sink yet. */
  #arrived: Buffer[] = [];
  #held: Buffer[] = [];
  #sink: BodySink | undefined;
  /** Whether the caller has taken all that it wants for now, and what has come since. */
  #isPaused = false;
  #bytesAhead = 0;
  /** Why the caller left. */
  #left: unknown;
  #ending: 'complete' | { readonly error: unknown } | undefined;

  constructor(options: RelayOptions) {
    const { clock, room } = options;
    this.#options = options;
    this.#reading = new ReplyReading(() => clock.now());
    this.reader = this.#reading.reader;
    this.#alarm = new Alarm(clock);
    room.watch(() => this.#outcome(true));
  }

  /**
   * Resolves with a whole reply, a whole error, or a stream that has begun. It rejects if the connection fails before that,
   * or the caller gives up. However that goes, the room is ended, now or when the reply is.
   */
  send(request: RequestMessage | Promise<RequestMessage>, transport: Transport): Promise<ResponseMessage> {
    const { signal } = this.#options;
    const start = (message: RequestMessage): void => {
      try {
        if (!this.#ending) this.#flow = transport(message, this);
      } catch (error) {
        this.fail(error);
      }
    };
    signal?.addEventListener('abort', this.#onAbort);
    if (signal?.aborted) this.#onAbort();
    else this.#awaitProvider();
    if (request instanceof Promise) request.then(start, (error) => this.fail(error));
    else start(request);
    return this.#response.promise;
  }

  /** Gives back the room of an attempt that will not be sent after all. */
  giveUp(): void {
    this.#options.room.end(FAILED);
  }

  /** Whether the request was handed to the transport. */
  get isSent(): boolean {
    return this.#flow !== undefined;
  }

  head(given: ResponseHead): void {
    if (this.#ending) return;
    const { kind, room, hidesUsage, passesAt, observer } = this.#options;
    const { status, statusText, headers } = given;
    const type = headers['content-type'] ?? '';
    const isOk = status < 300;
    const mayHaveUsage = isOk && (kind.isPaid || kind.isReplay);
    this.#isRead = mayHaveUsage || (isOk && kind.mayStore && /json/i.test(type));
    // A call that has made something, such as a batch, must not fail here, or it would be made again.
    const isPassedAtOnce = status < 400 && !mayHaveUsage;
    this.#isStream = isPassedAtOnce || (isOk && (kind.isStreamed || STREAMED_TYPES.test(type)));
    this.#head = { status, statusText, headers: isPassedAtOnce ? headers : withoutEncoding(headers) };
    if (hidesUsage && isOk && /event-stream/i.test(type)) this.#filter = usageChunkFilter();
    this.#reading.begin(given);
    room.trip.status = status;
    // What is free keeps no room while its body is read.
    if (isPassedAtOnce) room.end(FAILED);
    const isPassed = isPassedAtOnce || (this.#isStream && passesAt === 'head');
    observer?.onHead(this.#head, this.#isStream && !isPassed);
    if (isPassed) this.#passStream();
  }

  /** A provider's events often arrive together, and are then read and written as one. */
  write(chunk: Buffer): boolean {
    if (!this.#ending && this.#arrived.push(chunk) === 1 && this.#isStream) queueMicrotask(() => this.#flush());
    if (!this.#isStream) this.#awaitProvider();
    if (this.#isPaused) this.#bytesAhead += chunk.length;
    return this.#bytesAhead < HIGH_WATER_BYTES;
  }

  end(): void {
    this.#finish('complete');
  }

  fail(error: unknown): void {
    this.#finish({ error });
  }

  pipe(sink: BodySink): void {
    this.#sink = sink;
    const held = this.#held.splice(0);
    this.#setPaused(held.length > 0 && !sink.write(joined(held)));
    if (this.#ending || this.#caller === 'gone') this.#tellSink();
  }

  resume(): void {
    if (this.#sink) this.#setPaused(false);
  }

  cancel(reason?: unknown): void {
    this.#sink = undefined;
    this.#leave(reason);
  }

  #heedSignal(): void {
    this.#leave(this.#options.signal!.reason);
  }

  #timeOut(): void {
    this.hasTimedOut = true;
    this.#stop({ error: new DOMException(`No answer in ${this.#options.timeoutMs} ms.`, 'TimeoutError') });
  }

  #awaitProvider(): void {
    if (this.#caller !== 'gone' && !this.#isPaused) this.#alarm.set(this.#options.timeoutMs, this.#onSilence);
  }

  /** Time that is spent waiting for the caller is no silence of the provider's. */
  #setPaused(isPaused: boolean): void {
    if (isPaused === this.#isPaused || this.#ending) return;
    this.#isPaused = isPaused;
    if (isPaused) {
      this.#alarm.set(ABANDONED_MS, () =>
        this.#leave(new Error('The stream was cancelled, as nobody had read it for five minutes.')),
      );
    } else {
      const wasHeldBack = this.#bytesAhead >= HIGH_WATER_BYTES;
      this.#bytesAhead = 0;
      this.#awaitProvider();
      if (wasHeldBack) this.#flow?.resume();
    }
  }

  #flush(): void {
    if (this.#arrived.length === 0) return;
    const { reader } = this;
    const { progress } = reader;
    const chunk = joined(this.#arrived);
    this.#arrived = [];
    if (this.#isRead) reader.write(chunk);
    if (!this.#isRead || reader.progress > progress) this.#awaitProvider();
    this.#show(this.#filter ? this.#filter(chunk) : chunk);
    if (this.#caller !== 'waiting' || !this.#isStream || this.#ending) return;
    if (reader.openingError) this.#stop('complete');
    else if (reader.hasOutput || this.#options.passesAt === 'first bytes') this.#passStream();
  }

  #show(chunk: Buffer): void {
    if (chunk.length === 0 || this.#caller === 'gone') return;
    if (!this.#sink) this.#held.push(chunk);
    else if (!this.#sink.write(chunk)) this.#setPaused(true);
  }

  #passStream(): void {
    if (this.#caller !== 'waiting') return;
    this.#caller = 'reading';
    this.#setPaused(true);
    if (this.#isRead) this.#options.observer?.onRead(this.reader);
    this.#resolve(this);
  }

  #resolve(body: ResponseMessage['body']): void {
    const { status, statusText, headers } = this.#head!;
    const mayHaveBody = status !== 204 && status !== 205 && status !== 304;
    this.#response.resolve({ status, statusText, headers, body: mayHaveBody ? body : undefined });
  }

  /** The caller hears at once that it has left. The provider is read on for as long as that tells its bill. */
  #leave(error: unknown = new Error('The response was cancelled.')): void {
    if (this.#caller === 'gone' || this.#ending) return;
    const { kind, room } = this.#options;
    const wasWaiting = this.#caller === 'waiting';
    this.#caller = 'gone';
    this.#held = [];
    this.#left = error;
    if (!this.isSent || !kind.isPaid || this.#reading.status! >= 300 || !room.isCounted) {
      this.#stop({ error });
    } else {
      this.#alarm.set(LINGER_MS, () => this.#readOnOrStop(error));
      this.#setPaused(false);
    }
    if (wasWaiting) this.#response.reject(error);
    else this.#tellSink();
  }

  #readOnOrStop(error: unknown): void {
    const isWhole = !this.#isStream && !this.#options.kind.isStreamed;
    if (!isWhole && !isWorthReadingOn(this.#options.room.size, this.reader)) this.#stop({ error });
    else this.#alarm.set(LONGEST_READ_MS - LINGER_MS, () => this.#stop({ error }));
  }

  /** Ends the reply here, and tells the provider to stop. */
  #stop(ending: 'complete' | { readonly error: unknown }): void {
    this.#finish(ending);
    this.#flow?.cancel(ending === 'complete' ? undefined : ending.error);
  }

  #finish(ending: 'complete' | { readonly error: unknown }): void {
    if (this.#ending) return;
    const { kind, room, signal, observer } = this.#options;
    const { reader } = this;
    const isCut = ending !== 'complete';
    this.#ending = ending;
    this.#flush();
    if (this.#filter && !isCut) this.#show(this.#filter(undefined));
    this.#alarm.stop();
    signal?.removeEventListener('abort', this.#onAbort);
    this.#reading.end(kind);
    if (this.#isRead) observer?.onRead(reader);

    // A provider bills for a call that it has begun on, but not for a connection that has failed.
    const isBegun = this.#head !== undefined || (this.isSent && (this.hasTimedOut || this.#caller === 'gone'));
    const outcome = isBegun ? this.#outcome(isCut) : FAILED;
    const isLost =
      this.#caller === 'waiting' && (isCut || this.#head!.status >= 400 || reader.openingError !== undefined);
    room.trip.durationMs = this.#reading.elapsedMs;
    if (isLost) room.lose(outcome);
    else room.end(outcome);
    if (kind.isPaid && this.isSent) room.noteSent(outcome);

    if (this.#caller !== 'waiting')
      observer?.onStreamEnd(this.#caller === 'reading' && (isCut || reader.openingError !== undefined));
    if (this.#caller === 'reading') this.#tellSink();
    else if (this.#caller === 'waiting' && isCut) this.#response.reject(ending.error);
    else if (this.#caller === 'waiting') this.#resolve(joined(this.#held.splice(0)));
  }

  #tellSink(): void {
    const sink = this.#sink;
    const ending = this.#ending;
    this.#sink = undefined;
    if (this.#caller === 'gone') sink?.fail(this.#left);
    else if (ending === 'complete') sink?.end();
    else sink?.fail(ending!.error);
  }

  #outcome(wasCut: boolean): Outcome {
    const { kind, room } = this.#options;
    return this.#reading.outcome(kind, wasCut, room.size.maxOutputTokens ?? Infinity);
  }
}

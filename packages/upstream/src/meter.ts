import type { Clock } from '@tokenweir/core';
import type { ResponseMessage } from '@tokenweir/http';
import { FAILED, notePoll, type Outcome, outcomeOf, ResponseReader } from '@tokenweir/llm';
import type { StallTimer } from './failover/stall-timer.js';
import { MeteredBody } from './metered-body.js';
import type { CallKind } from './request.js';
import type { Reservation } from './reservation.js';
import { type ArrivingResponse, withoutEncoding } from './transports/transport.js';

/** Replies of these types are passed on as they come, whatever the request asked for. */
const STREAMED_TYPES = /event-?stream|ndjson|octet-stream|^(audio|video)\//i;

export interface MeterOptions {
  readonly clock: Clock;
  readonly kind: CallKind;
  readonly reservation: Reservation;
  /** Whether the provider was asked for usage that the caller did not ask for. */
  readonly hidesUsage: boolean;
  readonly stallTimer?: StallTimer | undefined;
  /** Whether a stream is held back until its first event, so that another target can still take over. */
  readonly waitsForEvent?: boolean;
  /** Whether a stream is given to the caller as soon as its head has come. */
  readonly passesHead?: boolean;
  /** Called when a reply has come whole. */
  readonly onReply?: (outcome: Outcome) => void;
  /** Called when a stream has begun, and when any reply has ended or been cut. */
  readonly onRead?: ((reader: ResponseReader) => void) | undefined;
}

/** Follows one request to a provider, and ends its reservation with what the provider will bill for it. */
export class Meter {
  readonly reader: ResponseReader;
  readonly #options: MeterOptions;
  readonly #askedAt: number;
  /** Whether the caller has been given the response. */
  #isDelivered = false;

  constructor(options: MeterOptions) {
    const { clock, reservation } = options;
    this.#options = options;
    this.reader = new ResponseReader(() => clock.now());
    this.#askedAt = clock.now();
    reservation.watch(() => this.#outcome(true));
    options.stallTimer?.startWaiting();
  }

  /**
   * The response to give the caller. By default it resolves once the first bytes of a stream, or all of any other reply,
   * have come. A stream that opens with an error ends there.
   */
  async receive(response: ArrivingResponse): Promise<ResponseMessage> {
    const { clock, kind, stallTimer, hidesUsage, waitsForEvent, passesHead, onRead } = this.#options;
    const { reader } = this;
    const isOk = response.status < 300;
    const isError = response.status >= 400;
    const type = response.headers['content-type'] ?? '';
    const mayHaveUsage = isOk && (kind.isPaid || kind.isReplay);
    const mayNameStored = isOk && onRead !== undefined && kind.mayStore && /json/i.test(type);
    const isUntouched = !isError && !mayHaveUsage && response.headers['content-encoding'] === undefined;
    const headers = isUntouched ? { ...response.headers } : withoutEncoding(response.headers);
    // What is free keeps no room while its body is read. A reservation ends only once.
    if (!kind.isPaid) this.#options.reservation.end(FAILED);
    if (!response.body || !(isError || mayHaveUsage || mayNameStored)) {
      this.#end(isOk, false);
      return { ...response, headers };
    }

    reader.header = (name) => headers[name];
    const body = new MeteredBody(response.body, {
      clock,
      reader,
      stallTimer,
      hidesUsage: hidesUsage && isOk && /event-stream/i.test(type),
      onEnd: (wasCut) => this.#end(isOk, wasCut),
    });
    const isStream = isOk && (kind.isStreamed || STREAMED_TYPES.test(type));
    // A call that has made something, such as a batch, must not fail here, or it would be made again.
    const isPassedAtOnce = (isStream && passesHead) || (isOk && !mayHaveUsage);
    if (!isPassedAtOnce) await body.readAhead(() => isStream && (!waitsForEvent || reader.progress > 0));
    this.#isDelivered = true;
    if (!isPassedAtOnce && (!isStream || reader.openingError)) return { ...response, headers, body: body.takeAhead() };
    onRead?.(reader);
    return { ...response, headers, body: body.handOver() };
  }

  /** Ends a request that got no response. A provider bills for a call that it has begun on, even if its caller has left. */
  fail(wasAborted: boolean): void {
    this.#end(wasAborted, true);
  }

  #end(isAccepted: boolean, wasCut: boolean): void {
    const { kind, reservation, stallTimer, onReply, onRead } = this.#options;
    stallTimer?.cancel();
    const isBilled = isAccepted && kind.isPaid && !(this.reader.openingError && !this.reader.usage());
    const outcome = isBilled ? this.#outcome(wasCut) : FAILED;
    if (isAccepted && kind.isReplay) notePoll(this.reader);
    if (isAccepted) onRead?.(this.reader);
    if (isAccepted && !wasCut) onReply?.(outcome);
    if (stallTimer?.signal.aborted && !this.#isDelivered) reservation.abandon(outcome);
    else reservation.end(outcome);
  }

  #outcome(wasCut: boolean): Outcome {
    const { clock, kind, reservation } = this.#options;
    const { reader } = this;
    const cap = reservation.sentCap;
    return outcomeOf({
      reader,
      usage: reader.usage(),
      isProviders: true,
      isStream: kind.isStreamed || reader.isEventStream,
      isBackground: kind.isBackground,
      isBatch: kind.isBatch,
      wasCut,
      askedAt: this.#askedAt,
      endedAt: clock.now(),
      outputSeen: () => (cap === 0 ? 0 : Math.min(reader.outputTokens(), cap)),
    });
  }
}

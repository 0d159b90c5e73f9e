import type { Signal } from '@tokenweir/common';
import type { LimiterEvents } from '@tokenweir/core';
import { CAP_HEADER } from '@tokenweir/http';
import type { ResponseReader } from '@tokenweir/llm';
import { isArriving, type ResponseHead, type ResponseMessage, type Transport } from '@tokenweir/wire';
import type { AddressedRequest } from './addressed-request.js';
import type { Candidate } from './candidates.js';
import { type Failure, failureOf, isMistake } from './failover/failure.js';
import type { Dispatches } from './quota/adaptive-limiter.js';
import { Relay, type RelayObserver } from './relay.js';
import type { Room } from './room.js';
import type { Settings } from './settings.js';

/** A candidate that has room for one attempt. */
export interface Ready {
  readonly candidate: Candidate;
  readonly room: Room;
  readonly dispatches: Dispatches;
  /** Leaves the probing of a rested deployment to the next call, if this attempt was to do it. */
  readonly releaseProbe: () => void;
}

export interface AttemptOptions {
  readonly kind: LimiterEvents['attempt']['kind'];
  readonly transport: Transport;
  readonly signal: Signal | undefined;
  /** How long the provider may be silent. */
  readonly timeoutMs: number;
  /** Whether another candidate could take over. */
  readonly hasAlternative: boolean;
  /** Called with the head of a stream that is being held back for that. */
  readonly onHeld: ((head: ResponseHead) => void) | undefined;
}

/** A response to pass on, or a failure with the provider's answer or the connection's error. */
export type AttemptResult =
  | { readonly failure: undefined; readonly response: ResponseMessage }
  | {
      readonly failure: Failure;
      readonly response?: ResponseMessage;
      readonly error?: unknown;
      readonly hasTimedOut?: boolean;
    };

const FLAKY: Failure = { kind: 'flaky' };

/** A client's text may be long, or have half of a surrogate pair, which `encodeURI` throws on. */
function asHeader(text: string): string {
  return /^[\w.:/-]{0,200}$/.test(text) ? text : encodeURI(Buffer.from(text.slice(0, 200)).toString());
}

/** One try at a target. It keeps nothing of the request, so that a long stream does not keep the prompt in memory. */
export class Attempt implements RelayObserver {
  readonly #settings: Settings;
  readonly #ready: Ready;
  readonly #options: AttemptOptions;
  #onRead: AddressedRequest['onRead'];
  #status: number | undefined;
  #openingError: string | undefined;
  #isReported = false;

  constructor(settings: Settings, ready: Ready, options: AttemptOptions) {
    this.#settings = settings;
    this.#ready = ready;
    this.#options = options;
  }

  /** It rejects only if the caller gives up, or the request cannot be sent at all. */
  async send(addressed: AddressedRequest): Promise<AttemptResult> {
    const { clock } = this.#settings;
    const { candidate, room, releaseProbe } = this.#ready;
    const { transport, signal, timeoutMs, hasAlternative } = this.#options;
    const { target } = candidate.deployment;
    const relay = new Relay({
      clock,
      kind: addressed.request.kind,
      room,
      signal,
      timeoutMs,
      passesAt: hasAlternative ? 'first output' : 'first bytes',
      hidesUsage: addressed.borrowsUsage(target),
      observer: this,
    });
    this.#onRead = addressed.onRead;
    try {
      const response = await relay.send(addressed.to(target, candidate.model, room.loweredCap), transport);
      if (isArriving(response.body)) return { failure: undefined, response };
      const error = response.status >= 400 ? String(response.body) : relay.reader.openingError;
      const failure = error === undefined ? undefined : failureOf(response, error, clock.now());
      this.#report(failure !== undefined);
      return { failure, response };
    } catch (error) {
      // Any error from a target's key function is that target's failure, and another target may still serve.
      if (signal?.aborted || (relay.isSent && isMistake(error))) {
        this.#isReported = true;
        releaseProbe();
        throw error;
      }
      this.#report(true);
      return { failure: FLAKY, error, hasTimedOut: relay.hasTimedOut };
    }
  }

  onHead(head: ResponseHead, isHeld: boolean): void {
    const { candidate, room, dispatches } = this.#ready;
    const { status, headers } = head;
    this.#status = status;
    this.#settings.adaptiveLimiter.learn(candidate.deployment, dispatches, headers);
    headers['x-tokenweir-target'] = asHeader(candidate.deployment.target.name);
    headers['x-tokenweir-model'] = asHeader(candidate.model ?? '');
    if (room.loweredCap !== undefined) headers[CAP_HEADER] = String(room.loweredCap);
    if (isHeld) this.#options.onHeld?.(head);
  }

  onRead(reader: ResponseReader): void {
    this.#settings.storedState?.noteReply(this.#ready.candidate.deployment.target, reader);
    this.#openingError = reader.openingError;
    this.#onRead?.(reader);
  }

  /** It is too late to try elsewhere, but a target that keeps cutting its streams has to rest. */
  onStreamEnd(hasFailed: boolean): void {
    if (this.#status === undefined || this.#status >= 400) return;
    const now = this.#settings.clock.now();
    const error = this.#openingError;
    // An error in place of the output may be the client's own, which must not rest the target.
    const cause = error === undefined ? FLAKY : failureOf({ status: 200, headers: {}, body: undefined }, error, now);
    const failure = hasFailed ? cause : undefined;
    if (failure) this.#ready.candidate.deployment.noteFailure(failure, false, now);
    this.#report(failure !== undefined);
  }

  #report(failed: boolean): void {
    if (this.#isReported) return;
    this.#isReported = true;
    const { deployment, model } = this.#ready.candidate;
    const { events } = this.#settings.door;
    if (!failed) deployment.noteSuccess();
    if (events.listeners.attempt.length === 0) return;
    events.emit('attempt', {
      target: deployment.target.name,
      model,
      kind: this.#options.kind,
      status: this.#status,
      failed,
    });
  }
}

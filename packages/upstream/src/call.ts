import { LimitError, type Refusal } from '@tokenweir/core';
import type { UpstreamCall } from '@tokenweir/core/internal';
import { type CallSize, FAILED } from '@tokenweir/llm';
import type { AddressedRequest } from './addressed-request.js';
import { type AttemptResult, attempt, type Ready } from './attempt.js';
import type { Caller } from './caller.js';
import type { Candidate } from './candidates.js';
import type { Failure } from './failover/failure.js';
import { defaultTimeoutMs } from './failover/timeout.js';
import { permitFor } from './quota/permit.js';
import { Reservation, sizeAsSent } from './reservation.js';
import type { Settings } from './settings.js';
import { type DelayedSignal, delayedSignal, sleep } from './signals.js';
import type { Transport } from './transports/transport.js';

const FIRST_BACKOFF_MS = 500;
const LONGEST_BACKOFF_MS = 8000;
/** A provider that asks for a longer wait is taken to be out for now. */
const LONGEST_WAIT_MS = 60_000;

/** Sees one call through: chooses where to send it, waits for room, and retries or fails over. */
export class ProviderCall {
  readonly #settings: Settings;
  readonly #addressed: AddressedRequest;
  readonly #caller: Caller;
  readonly #candidates: Set<Candidate>;
  /** Waiting for room ends then. Once the call has been sent, it is the deadline for retries. */
  #deadline: number;
  #refusal: Refusal | undefined;

  constructor(settings: Settings, addressed: AddressedRequest, caller: Caller, candidates: readonly Candidate[]) {
    this.#settings = settings;
    this.#addressed = addressed;
    this.#caller = caller;
    this.#candidates = new Set(candidates);
    this.#deadline = settings.clock.now() + caller.maxWaitMs;
  }

  /** Gives the attempt that succeeded, or else the failure that says most, or else why none could be made. */
  async run(transport: Transport): Promise<AttemptResult | Refusal> {
    const { clock, maxAttempts, deadlineMs, door, balancer } = this.#settings;
    let failed: AttemptResult | undefined;
    let previous: Candidate | undefined;
    for (let attempts = 0; attempts < maxAttempts; attempts++) {
      const ready = await this.#next();
      if (!ready) break;
      const { candidate, reservation } = ready;
      const { deployment, model, conversation } = candidate;
      const { target } = deployment;
      const sentAt = clock.now();
      if (attempts === 0) this.#deadline = sentAt + deadlineMs;
      if (candidate.tries++ === 0) target.retryBudget.earn();
      if (conversation) balancer!.noteSent(conversation, target);
      if (reservation.loweredCap !== undefined) this.#caller.announceCap(reservation.loweredCap);

      const hasAlternative = this.#candidates.size > 1 && attempts + 1 < maxAttempts;
      const timeoutMs = this.#timeoutMs(ready, hasAlternative);
      const grace = this.#graceFor(ready);
      const options = { transport, signal: grace?.signal ?? this.#caller.call.signal, timeoutMs, hasAlternative };
      const result = await attempt(this.#settings, this.#addressed, ready, options).finally(grace?.cancel);
      const kind = !previous ? 'first' : previous === candidate ? 'retry' : 'failover';
      const status = result.response?.status;
      door.events.emit('attempt', { target: target.name, model, kind, status, failed: result.failure !== undefined });
      if (!result.failure) {
        deployment.noteSuccess();
        return result;
      }
      // A default timeout may be longer than the deadline, and is there only so that the call can go elsewhere.
      if (result.hasTimedOut && this.#settings.attemptTimeoutMs === undefined) this.#deadline += clock.now() - sentAt;
      this.#noteFailure(candidate, result.failure);
      // That a fallback lacks something says less than why it was needed.
      if (!failed || result.failure.kind !== 'missing') failed = result;
      previous = candidate;
      if (clock.now() >= this.#deadline || this.#caller.call.signal?.aborted) break;
    }
    return failed ?? this.#refusal!;
  }

  /**
   * A provider bills for a whole reply even if its client has left, and only the reply says how much. So the proxy waits
   * for it, or a client could pass its budget by hanging up.
   */
  #graceFor(ready: Ready): DelayedSignal | undefined {
    const { isProxied, request } = this.#addressed;
    const { signal } = this.#caller.call;
    if (!isProxied || !request.kind.isPaid || request.kind.isStreamed || !signal || signal.aborted) return undefined;
    return delayedSignal(signal, this.#settings.clock, () => this.#defaultTimeoutMs(ready));
  }

  #timeoutMs(ready: Ready, hasAlternative: boolean): number {
    return this.#settings.attemptTimeoutMs ?? (hasAlternative ? this.#defaultTimeoutMs(ready) : Infinity);
  }

  #defaultTimeoutMs({ candidate, reservation: { sentCap } }: Ready): number {
    const size = { ...this.#sizeAt(candidate), maxOutputTokens: sentCap < Infinity ? sentCap : undefined };
    return defaultTimeoutMs(size, this.#addressed.request.kind.isStreamed);
  }

  #sizeAt({ deployment: { target }, model }: Candidate): CallSize {
    const { request } = this.#addressed;
    return request.sizeFor(model ?? request.model, target.provider, target.baseURL);
  }

  /** The first candidate that has room now, or else the one that will have it soonest. */
  async #next(): Promise<Ready | undefined> {
    const { clock } = this.#settings;
    while (this.#candidates.size > 0) {
      const now = clock.now();
      const awake = [...this.#candidates].filter(({ deployment }) => !deployment.isResting(now));
      const choices = (awake.length > 0 ? awake : [...this.#candidates]).sort((a, b) => a.tries - b.tries);
      let soonest: { candidate: Candidate; at: number } | undefined;
      for (const candidate of choices) {
        let at = candidate.notBefore;
        if (at <= now && choices.length > 1) {
          if (!this.#payForRetry(candidate)) continue;
          const result = await this.#reserve(candidate, 0, true);
          if ('reservation' in result) return result;
          at = now + (result.retryAfterMs ?? Infinity);
        }
        if (!soonest || at < soonest.at) soonest = { candidate, at };
      }

      if (!soonest || !this.#payForRetry(soonest.candidate)) continue;
      const { candidate } = soonest;
      if (candidate.notBefore > now) await sleep(clock, candidate.notBefore - now, this.#caller.call.signal);
      const result = await this.#reserve(candidate, Math.max(this.#deadline - clock.now(), 0));
      if ('reservation' in result) return result;
      this.#refusal ??= result;
      this.#candidates.delete(candidate);
    }
    return undefined;
  }

  /** Takes a retry from the target's budget if the candidate needs one. If there is none, it drops the candidate and returns false. */
  #payForRetry(candidate: Candidate): boolean {
    const { needsRetryBudget, deployment } = candidate;
    candidate.needsRetryBudget = false;
    if (!needsRetryBudget || deployment.target.retryBudget.take(this.#settings.clock.now())) return true;
    this.#candidates.delete(candidate);
    return false;
  }

  /** The caller's own limits come first, so that one who is over them takes nothing of the provider's quota. */
  async #reserve(candidate: Candidate, maxWaitMs: number, canTryAnother = false): Promise<Ready | Refusal> {
    const { clock, door } = this.#settings;
    const size = this.#sizeAt(candidate);
    const giveUpAt = clock.now() + maxWaitMs;
    const releaseProbe = candidate.deployment.claimProbe(clock.now());
    let calls: readonly UpstreamCall[] = [];
    function giveUp(): void {
      releaseProbe();
      for (const call of calls) call.end(FAILED);
    }
    try {
      calls = await this.#caller.beginCall(size, maxWaitMs, canTryAnother);
      const asSent = this.#caller.callOf(sizeAsSent(size, calls), Math.max(giveUpAt - clock.now(), 0));
      const permit = await permitFor(this.#settings, candidate.deployment, asSent);
      if ('lease' in permit) {
        const reservation = new Reservation(size, calls, permit);
        return { candidate, reservation, dispatches: permit.dispatches, releaseProbe };
      }
      giveUp();
      return this.#candidates.size === 1 ? door.refuseOutright(asSent, permit) : permit;
    } catch (error) {
      giveUp();
      if (error instanceof LimitError) return error;
      throw error;
    }
  }

  #noteFailure(candidate: Candidate, failure: Failure): void {
    const { clock, adaptiveLimiter } = this.#settings;
    const { kind, retryAfterMs } = failure;
    const now = clock.now();
    const isLong = (retryAfterMs ?? 0) > LONGEST_WAIT_MS;
    const backoffMs =
      Math.min(FIRST_BACKOFF_MS * 2 ** (candidate.tries - 1), LONGEST_BACKOFF_MS) * (0.5 + Math.random() / 2);
    const waitMs = retryAfterMs ?? backoffMs;
    candidate.deployment.noteFailure(failure, isLong, now);
    if (kind === 'busy' && !isLong) adaptiveLimiter.pause(candidate.deployment, waitMs);
    else candidate.notBefore = now + waitMs;

    const isFutile = kind === 'unfit' || kind === 'missing' || isLong || now + waitMs > this.#deadline;
    if (isFutile) this.#candidates.delete(candidate);
    // Retries after a 429 are paced by the pause, and need no budget.
    candidate.needsRetryBudget = kind === 'flaky';
    if (kind !== 'broke') return;
    for (const other of this.#candidates)
      if (other.deployment.target === candidate.deployment.target) this.#candidates.delete(other);
  }
}

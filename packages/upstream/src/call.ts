import type { Refusal } from '@tokenweir/core';
import type { CallSize } from '@tokenweir/llm';
import type { ResponseHead, Transport } from '@tokenweir/wire';
import type { AddressedRequest } from './addressed-request.js';
import { Attempt, type AttemptResult, type Ready } from './attempt.js';
import type { Caller } from './caller.js';
import type { Candidate } from './candidates.js';
import type { Failure } from './failover/failure.js';
import { defaultTimeoutMs } from './failover/timeout.js';
import { permitFor } from './quota/permit.js';
import { Room } from './room.js';
import type { Settings } from './settings.js';
import { sleep } from './sleep.js';

const FIRST_BACKOFF_MS = 500;
const LONGEST_BACKOFF_MS = 8000;
/** A provider that asks for a longer wait is taken to be out for now. */
const LONGEST_WAIT_MS = 60_000;

/** That a fallback lacks something says less than why it was needed, unless the prompt is too long for the same model. */
function saysMore({ kind }: Failure, isOfSameModel: boolean): boolean {
  return kind === 'short' ? isOfSameModel : kind !== 'missing' && kind !== 'forbidden';
}

/** Sees one call through: chooses where to send it, waits for room, and retries or fails over. */
export class ProviderCall {
  readonly #settings: Settings;
  readonly #addressed: AddressedRequest;
  readonly #caller: Caller;
  readonly #candidates: Set<Candidate>;
  /** Waiting for room ends then. Once the call has been sent, it is the deadline for retries. */
  #deadline: number;
  #refusal: Refusal | undefined;
  /** That of the latest attempt, or of the one whose failure is the answer. */
  #room: Room | undefined;

  constructor(settings: Settings, addressed: AddressedRequest, caller: Caller, candidates: readonly Candidate[]) {
    this.#settings = settings;
    this.#addressed = addressed;
    this.#caller = caller;
    this.#candidates = new Set(candidates);
    this.#deadline = settings.clock.now() + caller.maxWaitMs;
  }

  /**
   * Gives the attempt that succeeded, or else the failure that says most, or else why none could be made. `onHeld` gets the
   * head of a stream that is held back in case another target has to take over.
   */
  async run(transport: Transport, onHeld?: (head: ResponseHead) => void): Promise<AttemptResult | Refusal> {
    const { clock, maxAttempts, deadlineMs, attemptTimeoutMs, balancer } = this.#settings;
    const caller = this.#caller;
    let failed: { result: AttemptResult; model: string | undefined; room: Room } | undefined;
    let previous: Candidate | undefined;
    const forbidding: Candidate[] = [];
    try {
      for (let attempts = 0; attempts < maxAttempts; attempts++) {
        const ready = await this.#next();
        if (!ready) break;
        const { candidate, room } = ready;
        const { deployment, conversation } = candidate;
        this.#room = room;
        const sentAt = clock.now();
        if (attempts === 0) this.#deadline = sentAt + deadlineMs;
        if (candidate.tries++ === 0) deployment.target.retryBudget.earn();
        if (conversation) balancer!.noteSent(conversation, deployment.target);

        const { isStreamed } = this.#addressed.request.kind;
        const hasAlternative = this.#candidates.size > 1 && attempts + 1 < maxAttempts;
        const timeoutMs = attemptTimeoutMs ?? (hasAlternative ? defaultTimeoutMs(room.size, isStreamed) : Infinity);
        const kind = !previous ? 'first' : previous === candidate ? 'retry' : 'failover';
        const options = { kind, transport, signal: caller.signal, timeoutMs, hasAlternative, onHeld } as const;
        caller.announceCap(room);
        const result = await new Attempt(this.#settings, ready, options).send(this.#addressed);
        if (!result.failure) {
          // A request that no target allows is its client's fault, and must rest none of them.
          if (result.response.status < 400) for (const each of forbidding) each.deployment.noteFault(clock.now());
          return result;
        }
        if (result.failure.kind === 'forbidden') forbidding.push(candidate);
        // A default timeout may be longer than the deadline, and is there only so that the call can go elsewhere.
        if (result.hasTimedOut && attemptTimeoutMs === undefined) this.#deadline += clock.now() - sentAt;
        this.#noteFailure(candidate, result.failure);
        if (!failed || saysMore(result.failure, candidate.model === failed.model))
          failed = { result, model: candidate.model, room };
        previous = candidate;
        if (clock.now() >= this.#deadline || caller.signal?.aborted) break;
      }
      if (failed) this.#room = failed.room;
      return failed?.result ?? this.#refusal!;
    } finally {
      // The caller's room is kept from one attempt to the next. One that is still running ends it.
      if (!this.#room || this.#room.isLost) caller.release();
      this.#room?.noteLast();
    }
  }

  #sizeAt({ deployment: { target }, model }: Candidate): CallSize {
    const { request } = this.#addressed;
    const { provider, baseURL, discount } = target;
    const size = request.sizeFor(model ?? request.model, provider, baseURL);
    return discount ? { ...size, hints: { ...size.hints!, discount } } : size;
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
          if ('room' in result) return result;
          at = now + (result.retryAfterMs ?? Infinity);
        }
        if (!soonest || at < soonest.at) soonest = { candidate, at };
      }

      if (!soonest || !this.#payForRetry(soonest.candidate)) continue;
      const { candidate } = soonest;
      if (candidate.notBefore > now) await sleep(clock, candidate.notBefore - now, this.#caller.signal);
      const result = await this.#reserve(candidate, Math.max(this.#deadline - clock.now(), 0));
      if ('room' in result) return result;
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
    const caller = this.#caller;
    const size = this.#sizeAt(candidate);
    const now = clock.now();
    const releaseProbe = candidate.deployment.claimProbe(now);
    let ready: Ready | undefined;
    try {
      const calls = await caller.reserve(size, maxWaitMs, canTryAnother);
      if ('ok' in calls) return calls;
      const asSent = caller.callOf(new Room(size, calls).size);
      const permit = await permitFor(this.#settings, candidate.deployment, asSent, now + maxWaitMs, caller);
      if ('ok' in permit) return this.#candidates.size === 1 ? door.refuseOutright(asSent, permit) : permit;
      const atTarget = {
        target: candidate.deployment.target.name,
        quota: permit.lease,
        requestedModel: this.#addressed.request.model,
      };
      ready = { candidate, room: new Room(size, calls, atTarget), dispatches: permit.dispatches, releaseProbe };
      return ready;
    } finally {
      if (!ready) releaseProbe();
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

    const isFutile = (kind !== 'busy' && kind !== 'flaky') || isLong || now + waitMs > this.#deadline;
    if (isFutile) this.#candidates.delete(candidate);
    // Retries after a 429 are paced by the pause, and need no budget.
    candidate.needsRetryBudget = kind === 'flaky';
    for (const other of this.#candidates) {
      const isBroke = kind === 'broke' && other.deployment.target === candidate.deployment.target;
      const isRetryOfTooLong = kind === 'short' && other.model === candidate.model && other.tries > 0;
      if (isBroke || isRetryOfTooLong) this.#candidates.delete(other);
    }
  }
}

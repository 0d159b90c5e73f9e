import { type Clock, LimitError, type Refusal } from '@tokenweir/core';
import { FAILED, type UpstreamCall } from '@tokenweir/core/internal';
import { refusalResponse } from '@tokenweir/http';
import { type AttemptResult, attempt, type Candidate } from './attempt.js';
import type { Caller } from './caller.js';
import type { Failure } from './failure.js';
import { permitFor } from './quota.js';
import type { ProviderRequest } from './request.js';
import { Reservation, sizeAsSent } from './reservation.js';
import type { Settings } from './settings.js';

const FIRST_BACKOFF_MS = 500;
const LONGEST_BACKOFF_MS = 8000;
/** A provider that asks for a longer wait is taken to be out for now. */
const LONGEST_WAIT_MS = 60_000;

interface Ready {
  readonly candidate: Candidate;
  readonly reservation: Reservation;
}

function sleep(clock: Clock, delayMs: number, signal: AbortSignal | undefined): Promise<void> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const cancel = clock.setTimer(() => resolve(signal?.removeEventListener('abort', onAbort)), delayMs);
    function onAbort(): void {
      cancel();
      reject(signal?.reason);
    }
    signal?.addEventListener('abort', onAbort, { once: true });
  });
}

/** Sees one call through: chooses where to send it, waits for room, and retries or fails over. */
export class ProviderCall {
  readonly #settings: Settings;
  readonly #request: ProviderRequest;
  readonly #caller: Caller;
  readonly #candidates: Set<Candidate>;
  /** Waiting for room ends then. Once the call has been sent, it is the deadline for retries. */
  #deadline: number;
  #refusal: Refusal | undefined;

  constructor(settings: Settings, request: ProviderRequest, caller: Caller, candidates: readonly Candidate[]) {
    this.#settings = settings;
    this.#request = request;
    this.#caller = caller;
    this.#candidates = new Set(candidates);
    this.#deadline = settings.clock.now() + caller.maxWaitMs;
  }

  async run(): Promise<Response> {
    const { clock, maxAttempts, deadlineMs, engine } = this.#settings;
    let failed: (AttemptResult & { readonly candidate: Candidate }) | undefined;
    for (let attempts = 0; attempts < maxAttempts; attempts++) {
      const ready = await this.#next();
      if (!ready) break;
      const { candidate, reservation } = ready;
      const { deployment, model } = candidate;
      if (attempts === 0) this.#deadline = clock.now() + deadlineMs;
      candidate.tries++;
      if (reservation.loweredCap !== undefined) this.#caller.announceCap(reservation.loweredCap);
      const result = await attempt(this.#settings, this.#request, candidate, reservation, this.#caller.call.signal);
      const kind = !failed ? 'first' : failed.candidate === candidate ? 'retry' : 'failover';
      engine.events.emit('attempt', { target: deployment.target.name, model, kind, status: result.response?.status });
      if (!result.failure) {
        deployment.noteSuccess();
        return result.response;
      }
      this.#noteFailure(candidate, result.failure);
      // That a fallback lacks the model says less than why it was needed.
      if (!failed || result.response?.status !== 404) failed = { ...result, candidate };
      if (clock.now() >= this.#deadline) break;
    }
    return failed ? finalAnswer(failed) : refusalResponse(this.#refusal!, this.#request.url);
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
          const result = await this.#reserve(candidate, 0, true);
          if ('reservation' in result) return result;
          at = now + (result.retryAfterMs ?? Infinity);
        }
        if (!soonest || at < soonest.at) soonest = { candidate, at };
      }

      const { candidate } = soonest!;
      if (candidate.notBefore > now) await sleep(clock, candidate.notBefore - now, this.#caller.call.signal);
      const result = await this.#reserve(candidate, Math.max(this.#deadline - clock.now(), 0));
      if ('reservation' in result) return result;
      this.#refusal ??= result;
      this.#candidates.delete(candidate);
    }
    return undefined;
  }

  /** The caller's own limits come first, so that one who is over them takes nothing of the provider's quota. */
  async #reserve(candidate: Candidate, maxWaitMs: number, hasAlternative = false): Promise<Ready | Refusal> {
    const { clock, engine } = this.#settings;
    const size = this.#request.sizeFor(candidate.deployment.target, candidate.model);
    const giveUpAt = clock.now() + maxWaitMs;
    candidate.deployment.noteAttempt(clock.now());
    let calls: readonly UpstreamCall[] = [];
    try {
      calls = await this.#caller.beginCall(size, maxWaitMs, hasAlternative);
      const permit = await permitFor(
        this.#settings,
        candidate.deployment,
        sizeAsSent(size, calls),
        this.#caller.call,
        Math.max(giveUpAt - clock.now(), 0),
      );
      if ('lease' in permit) return { candidate, reservation: new Reservation(calls, permit) };
      for (const call of calls) call.end(FAILED);
      return this.#candidates.size === 1 ? engine.refuseOutright({ ...this.#caller.call, ...size }, permit) : permit;
    } catch (error) {
      for (const call of calls) call.end(FAILED);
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

    if (kind === 'unfit' || isLong || now + waitMs > this.#deadline) this.#candidates.delete(candidate);
    if (kind !== 'broke') return;
    for (const other of this.#candidates)
      if (other.deployment.target === candidate.deployment.target) this.#candidates.delete(other);
  }
}

/** The last failure, marked so that the client does not begin the retries over again, or sleep for a day. */
function finalAnswer(result: AttemptResult): Response {
  if (!result.response) throw 'error' in result ? result.error : undefined;
  result.response.headers.set('x-should-retry', 'false');
  return result.response;
}

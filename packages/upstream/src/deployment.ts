import { type CallSize, DEFAULT_OUTPUT_TOKENS } from '@tokenweir/llm';
import { CircuitBreaker } from './failover/circuit-breaker.js';
import type { Failure } from './failover/failure.js';
import type { QuotaUnit } from './quota/provider-headers.js';
import { QuotaEstimator } from './quota/quota-estimator.js';
import type { Target } from './target.js';

/** A target that is out of credit, or whose key is bad, rests for this long. */
const BROKE_REST_MS = 60_000;
const MINUTE_MS = 60_000;

/** One model at one target, and what has been learned of it. */
export class Deployment {
  readonly id: string;
  readonly target: Target;
  /** It is `''` for calls that name no model. */
  readonly model: string;
  readonly estimators: Readonly<Record<QuotaUnit, QuotaEstimator>> = {
    requests: new QuotaEstimator(),
    tokens: new QuotaEstimator(),
    inputTokens: new QuotaEstimator(),
    outputTokens: new QuotaEstimator(),
  };
  /** When its latest pause ends. */
  resumesAt: number = -Infinity;
  /** The largest recent call, which a learned limit must always be able to take. */
  largestCall = 1;
  /** Whether the provider has been seen to count the whole output cap. */
  chargesCap = false;
  /** Whether its latest call had to take its turn under the learned limits. */
  isPaced = false;
  #room = 1;
  #roomSeenAt = 0;
  readonly #breaker = new CircuitBreaker();

  constructor(id: string, target: Target, model: string) {
    this.model = model;
    this.id = id;
    this.target = target;
  }

  /** A resting deployment is tried only when nothing else is left. */
  isResting(now: number): boolean {
    return now < this.restsUntil;
  }

  get restsUntil(): number {
    return Math.max(this.#breaker.restsUntil, this.target.restsUntil);
  }

  expectedOutput({ maxOutputTokens = Infinity }: CallSize, usualReplyTokens: number): number {
    if (this.chargesCap && maxOutputTokens < Infinity) return maxOutputTokens;
    return Math.min(Math.ceil(usualReplyTokens || DEFAULT_OUTPUT_TOKENS), maxOutputTokens);
  }

  /** Makes this call the probe of any rest that is over. Returns a function to call if it is not sent after all. */
  claimProbe(now: number): () => void {
    const { target } = this;
    const { restsUntil } = target;
    const releaseProbe = this.#breaker.claimProbe(now);
    const probesTarget = restsUntil > 0 && now >= restsUntil;
    if (probesTarget) target.restsUntil = now + BROKE_REST_MS;
    return () => {
      releaseProbe?.();
      if (probesTarget && target.restsUntil === now + BROKE_REST_MS) target.restsUntil = restsUntil;
    };
  }

  /** The share of its tightest quota that is left. What was used is taken to come back within a minute. */
  roomAt(now: number): number {
    return Math.min(this.#room + (now - this.#roomSeenAt) / MINUTE_MS, 1);
  }

  noteRoom(share: number, now: number): void {
    this.#room = Math.max(Math.min(share, this.roomAt(now)), 0) || 0;
    this.#roomSeenAt = now;
  }

  noteSuccess(): void {
    this.#breaker.noteSuccess();
    this.target.retryBudget.earn();
    this.target.restsUntil = 0;
  }

  /** `isLong` says that the provider asked for a wait of over a minute. */
  noteFailure({ kind }: Failure, isLong: boolean, now: number): void {
    const { target } = this;
    if (kind === 'broke') {
      target.restsUntil = now + BROKE_REST_MS;
      target.warn(
        "has refused its key, or is disabled or out of credit. Its calls go to other targets, or fail. Check its key and the account's billing",
      );
    } else if (kind === 'forbidden') {
      target.warn('does not allow a call, which goes to another target or fails. Check the permissions of its key');
    } else if (isLong) {
      this.#breaker.trip(now);
    } else if (kind === 'flaky') {
      this.noteFault(now);
    }
  }

  /** Counts toward a rest. */
  noteFault(now: number): void {
    this.#breaker.noteFailure(now);
    if (this.#breaker.isOpen(now))
      this.target.warn(
        "keeps failing, so for a while its calls go to other targets, or fail. Check the provider's status. upstream.status() names the models",
      );
  }
}

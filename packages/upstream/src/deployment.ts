import type { CallSize } from '@tokenweir/core/internal';
import { DEFAULT_OUTPUT_TOKENS } from '@tokenweir/llm';
import { CircuitBreaker } from './circuit-breaker.js';
import type { Failure } from './failure.js';
import type { QuotaUnit } from './provider-headers.js';
import { QuotaEstimator } from './quota-estimator.js';
import type { Target } from './target.js';

/** A target that is out of credit, or whose key is bad, rests for this long. */
const BROKE_REST_MS = 60_000;

/** One model at one target, and what has been learned of it. */
export class Deployment {
  readonly id: string;
  readonly target: Target;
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
  #meanOutput: number | undefined;
  readonly #breaker = new CircuitBreaker();

  constructor(id: string, target: Target) {
    this.id = id;
    this.target = target;
  }

  /** A resting deployment is tried only when nothing else is left. */
  isResting(now: number): boolean {
    return this.#breaker.isOpen(now) || now < this.target.restsUntil;
  }

  expectedOutput({ maxOutputTokens = Infinity }: CallSize): number {
    if (this.chargesCap && maxOutputTokens < Infinity) return maxOutputTokens;
    return Math.min(Math.ceil(this.#meanOutput ?? DEFAULT_OUTPUT_TOKENS), maxOutputTokens);
  }

  noteAttempt(now: number): void {
    this.#breaker.noteAttempt(now);
    if (this.target.restsUntil > 0 && now >= this.target.restsUntil) this.target.restsUntil = now + BROKE_REST_MS;
  }

  noteSuccess(): void {
    this.#breaker.noteSuccess();
    this.target.restsUntil = 0;
  }

  noteOutput(tokens: number): void {
    this.#meanOutput = this.#meanOutput === undefined ? tokens : this.#meanOutput * 0.9 + tokens * 0.1;
  }

  /** `isLong` says that the provider asked for a wait of over a minute. */
  noteFailure({ kind }: Failure, isLong: boolean, now: number): void {
    if (kind === 'broke') this.target.restsUntil = now + BROKE_REST_MS;
    if (isLong) this.#breaker.trip(now);
    else if (kind === 'flaky') this.#breaker.noteFailure(now);
  }
}

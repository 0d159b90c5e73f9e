import type { Size } from '@tokenweir/core/internal';
import { DEFAULT_OUTPUT_TOKENS } from '@tokenweir/llm';
import type { Failure } from './failure.js';
import { Gauge } from './gauge.js';
import type { GaugeUnit } from './provider-headers.js';
import type { Target } from './target.js';

const FAILURES_BEFORE_REST = 5;
const FIRST_REST_MS = 5000;
const LONGEST_REST_MS = 30_000;
const BROKE_REST_MS = 60_000;

/** One model at one target, and what has been learned of it. */
export class Lane {
  readonly id: string;
  readonly target: Target;
  readonly gauges: Readonly<Record<GaugeUnit, Gauge>> = {
    requests: new Gauge(),
    tokens: new Gauge(),
    inputTokens: new Gauge(),
    outputTokens: new Gauge(),
  };
  /** When its latest pause ends. */
  resumesAt: number = -Infinity;
  /** The largest recent call, which a learned limit must always be able to take. */
  largestCall = 1;
  /** Whether the provider has been seen to count the whole output cap. */
  chargesCap = false;
  #meanOutput: number | undefined;
  #failures = 0;
  #restsUntil = 0;

  constructor(id: string, target: Target) {
    this.id = id;
    this.target = target;
  }

  /** A resting lane is tried only when nothing else is left. */
  isResting(now: number): boolean {
    return now < this.#restsUntil || now < this.target.restsUntil;
  }

  expectedOutput({ maxOutputTokens = Infinity }: Size): number {
    if (this.chargesCap && maxOutputTokens < Infinity) return maxOutputTokens;
    return Math.min(Math.ceil(this.#meanOutput ?? DEFAULT_OUTPUT_TOKENS), maxOutputTokens);
  }

  /** After a rest one call is the probe, and the rest goes on for the others until it has succeeded. */
  noteAttempt(now: number): void {
    if (this.#failures >= FAILURES_BEFORE_REST && now >= this.#restsUntil) this.#rest(now);
    if (this.target.restsUntil > 0 && now >= this.target.restsUntil) this.target.restsUntil = now + BROKE_REST_MS;
  }

  noteSuccess(): void {
    this.#failures = 0;
    this.#restsUntil = 0;
    this.target.restsUntil = 0;
  }

  noteOutput(tokens: number): void {
    this.#meanOutput = this.#meanOutput === undefined ? tokens : this.#meanOutput * 0.9 + tokens * 0.1;
  }

  /** `isLong` if the provider asked for a longer wait than anyone would sit out. */
  noteFailure({ kind }: Failure, isLong: boolean, now: number): void {
    if (kind === 'broke') this.target.restsUntil = now + BROKE_REST_MS;
    if (isLong) this.#failures = Math.max(this.#failures, FAILURES_BEFORE_REST);
    else if (kind === 'flaky' && now >= this.#restsUntil) this.#failures++;
    if (this.#failures >= FAILURES_BEFORE_REST && now >= this.#restsUntil) this.#rest(now);
  }

  #rest(now: number): void {
    this.#restsUntil = now + Math.min(FIRST_REST_MS * 2 ** (this.#failures++ - FAILURES_BEFORE_REST), LONGEST_REST_MS);
  }
}

import { nameOf } from '@tokenweir/common';
import type { Usage } from '@tokenweir/llm';
import type { CallFacts } from '../call-facts.js';
import { countsTokens } from '../limits/options.js';
import type { MeterStatus } from '../meters/entry.js';
import { ByKey, Lesson } from './by-key.js';

// The values here were chosen on the workloads of `npm run bench:quota`, with other seeds than it reports on.

/** Averages are trusted once they have this many calls behind them. */
const MIN_CALLS = 3;
/** An average reflects about this many of the latest calls. */
const MEMORY = 30;
const STALE_MS = 3 * 60_000;
/** A learned hold is between these multiples of the mean output. */
const LEAST_HOLD = 0.7;
const MOST_HOLD = 10;
/** The margin on input is this many times the typical error of its estimate. */
const ERRORS_HELD = 5;
/** The share of a fully used limit that holds should take up. A bucket needs some left over, or its refill is lost. */
const HELD_SHARE = { bucket: 0.815, sliding: 1 };

/** One finished call. */
interface Observation {
  readonly estimatedInput: number;
  readonly usage: Usage;
  readonly durationMs: number;
  readonly endedAt: number;
}

/** What like calls have used lately, as moving averages. */
export class RecentUsage extends Lesson {
  calls = 0;
  outputTokens = 0;
  #tokens = 0;
  #durationMs = 0;
  #updatedAt = 0;

  /** The mean square of the input estimate's relative error. */
  #squaredError = 0;

  learn({ estimatedInput, usage: { inputTokens, outputTokens }, durationMs, endedAt }: Observation): void {
    this.#discountIfStale(endedAt);
    this.#updatedAt = endedAt;
    const weight = 1 / Math.min(++this.calls, MEMORY);
    // An overestimate shows that estimates are inexact too, but a large one, as from an allowance, is no risk.
    const error = Math.min(Math.max(inputTokens / Math.max(estimatedInput, 1) - 1, -0.1), 1);
    this.#squaredError += (error ** 2 - this.#squaredError) * weight;
    this.outputTokens += (outputTokens - this.outputTokens) * weight;
    this.#tokens += (inputTokens + outputTokens - this.#tokens) * weight;
    this.#durationMs += (durationMs - this.#durationMs) * weight;
  }

  /** After a pause the traffic may be different, so the averages count as only a few calls' worth. */
  #discountIfStale(now: number): void {
    if (now - this.#updatedAt > STALE_MS) this.calls = Math.min(this.calls, MIN_CALLS);
  }

  isTrusted(now: number): boolean {
    this.#discountIfStale(now);
    return this.calls >= MIN_CALLS;
  }

  /** The tokens to hold in case the input estimate is too low. It is 0 while estimates are exact. */
  marginFor(inputTokens: number): number {
    return Math.ceil(inputTokens * Math.min(ERRORS_HELD * Math.sqrt(this.#squaredError), 1));
  }

  /**
   * The largest hold that does not keep a limit from being used in full. By Little's law, a limit at its full rate has
   * `amount / period × duration / tokens` calls in flight, and between them they may hold `HELD_SHARE` of the amount.
   * Quick calls thus hold several times what they use, which is the margin for when the traffic changes.
   */
  holdFor(kind: keyof typeof HELD_SHARE, ms: number): number {
    const affordable = (HELD_SHARE[kind] * ms * this.#tokens) / Math.max(this.#durationMs, 1);
    const hold = Math.min(Math.max(affordable, LEAST_HOLD * this.outputTokens), MOST_HOLD * this.outputTokens);
    // The hold is larger while there are few calls to go on.
    return Math.ceil(hold * (1 + 2 / this.calls));
  }
}

/** Holds are learned only once a limit has less than this share of its size left. Until then their size does not matter. */
const PRESSURE_ROOM = 0.95;

export function isUnderPressure(meters: readonly MeterStatus[]): boolean {
  for (const { entry, room } of meters) {
    if (room < entry.quota.size * PRESSURE_ROOM && countsTokens(entry.quota.unit)) return true;
  }
  return false;
}

/** The recent usage of all keys. A key's call counts only if the last two came from others, so no key can sway it. */
class SharedUsage extends RecentUsage {
  #lastKey: string | undefined;
  #keyBefore: string | undefined;

  learnFrom(key: string, observation: Observation): void {
    if (key === this.#lastKey || key === this.#keyBefore) return;
    this.#keyBefore = this.#lastKey;
    this.#lastKey = key;
    this.learn(observation);
  }
}

/** Learns what calls with the same model and output cap really use: for each key, and for keys that are new. */
export class HoldEstimator {
  readonly #own = new ByKey(() => new RecentUsage());
  /** It has the model in the place of the key. */
  readonly #common = new ByKey(() => new SharedUsage(), 100, 32);
  #hasLearned = false;

  recentUsage({ caller: { key, model }, maxOutputTokens: cap }: CallFacts, now: number): RecentUsage | undefined {
    if (!this.#hasLearned) return undefined;
    const own = this.#own.find(key, model, cap);
    const common = this.#common.find(model ?? '', model, cap);
    const isOwnTrusted = own?.isTrusted(now);
    if (!common?.isTrusted(now)) return isOwnTrusted ? own : undefined;
    // The one with more calls behind it is used, unless this key's replies are much longer than most.
    return own && (own.calls > common.calls || own.outputTokens > 3 * common.outputTokens) ? own : common;
  }

  learn(
    { caller: { key, model }, maxOutputTokens: cap, inputTokens }: CallFacts,
    usage: Usage,
    durationMs: number,
    now: number,
  ): void {
    // A call that failed says nothing of how long replies are.
    if (usage.outputTokens === 0 && cap !== 0) return;
    this.#hasLearned = true;
    const observation = { estimatedInput: inputTokens, usage, durationMs, endedAt: now };
    this.#own.use(key, model, cap).learn(observation);
    this.#common.use(model ?? '', model, cap).learnFrom(nameOf(key), observation);
  }
}

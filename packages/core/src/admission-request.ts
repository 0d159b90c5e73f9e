import { invalid } from '@tokenweir/common';
import { DEFAULT_OUTPUT_TOKENS, type Hints, NO_HINTS } from '@tokenweir/llm';
import { type Call, type Caller, type Priority, priorityOf, providerOf, quantity, weightOf } from './call.js';
import type { Engine } from './engine.js';
import { BudgetHolds, isOnBudget } from './lease/budget-holds.js';
import type { RecentUsage } from './lease/hold-estimator.js';
import { sizeEntry } from './lease/hold-size.js';
import type { LimitSet } from './limits/limit.js';
import { checkSpelling } from './limits/spelling.js';
import { type LimitEntry, type MeterStatus, onKnownTerms, type Reading } from './meters/entry.js';
import type { Refusal } from './refusal.js';

/** What is known of a call's size before it is made. */
export interface CallSize extends Pick<Call, 'model' | 'provider' | 'inputTokens' | 'maxOutputTokens'> {
  hints?: Hints;
}

/** The answer to an admission request. */
export interface Decision {
  readonly request: AdmissionRequest;
  /** It is `undefined` if the request's entries were reserved. */
  readonly refusal: Refusal | undefined;
  /** The store's last reading. There is none for a request that was refused without one. */
  readonly meters: readonly MeterStatus[];
  readonly decidedAt: number;
  readonly waitedMs: number;
  /** For a request that was queued: corrects its key's fair share by the tokens that it really used. */
  readonly correctShare: ((tokens: number) => void) | undefined;
}

const UNESTIMATED: Hints = { ...NO_HINTS, isUnestimated: true, isFree: true, isModelUnconfirmed: true };

/** A lower rank is served first. The further calls of open leases come before every priority. */
export const FURTHER_CALL_RANK = 0;
export const RANKS = 5;
const RANK_OF: Readonly<Record<Priority, number>> = { critical: 1, high: 2, normal: 3, low: 4 };

/**
 * A checked call and the entries that it needs, from its arrival until it is admitted or refused.
 *
 * `maxOutputTokens` is the cap that the call states, and `sentCap` the one that the provider gets. Both are totals over
 * its replies. `loweredCap` and `allowedOutput` are for each reply, as they go into a request's cap field.
 */
export class AdmissionRequest {
  limitSets: readonly LimitSet[];
  /** The caller as the last of its limit sets knows it. */
  caller: Caller;
  /** The model as the call spells it, and its host. Those decide the price. */
  modelId: string | undefined;
  provider: string | undefined;
  /** The input as it was given or counted, and as it is expected to be after what has been learned of such counts. */
  countedTokens: number;
  inputTokens: number;
  maxOutputTokens: number | undefined;
  hints: Hints;
  readonly priority: Priority;
  rank: number;
  readonly weight: number;
  readonly bytes: number;
  readonly arrivedAt: number;
  /** How long after its arrival it may still be admitted. */
  maxWaitMs: number;
  /** What like calls have used lately, if that is known. */
  recentUsage: RecentUsage | undefined;
  /** The usual length of like replies, or 0. It is fixed at admission, so that the order of later reports cannot matter. */
  usualReplyTokens: number;
  /** What it needs of each real limit that covers it. Shadow limits are tried after admission. */
  entries: readonly LimitEntry[];
  /** Whether it is a further call of an open lease. Those carry on while the limiter drains. */
  isUnderLease = false;
  /** Whether it was admitted before, and a route has had it queue again. */
  isRepeat = false;
  hasQueued = false;
  /** It is there only if a budget covers the call. */
  budgets: BudgetHolds | undefined;
  readonly engine: Engine;

  /** `ofLease` is for a further call, and is what its lease knows of the budgets. */
  constructor(
    engine: Engine,
    call: Call & CallSize,
    sets: readonly LimitSet[],
    arrivedAt: number,
    maxWaitMs: number,
    ofLease?: BudgetHolds,
  ) {
    this.engine = engine;
    this.limitSets = sets;
    this.caller = sets[sets.length - 1]!.caller;
    this.modelId = call.model;
    this.provider = providerOf(call.provider);
    this.countedTokens = quantity('inputTokens', call.inputTokens) ?? 0;
    this.maxOutputTokens = quantity('maxOutputTokens', call.maxOutputTokens);
    if (call.estimate) throw invalid('estimate', 'false, or left out', call.estimate);
    this.hints = call.estimate === false ? UNESTIMATED : (call.hints ?? NO_HINTS);
    this.inputTokens = this.hints.textKind ? engine.calibration.correct(this) : this.countedTokens;
    // What was added is a guess, which must not make the call too large.
    if (this.inputTokens > this.countedTokens)
      this.hints = { ...this.hints, guessedTokens: this.inputTokens - this.countedTokens };
    this.priority = priorityOf(call.priority);
    this.rank = RANK_OF[this.priority];
    this.weight = weightOf(call.weight);
    this.bytes = quantity('bytes', call.bytes) ?? 0;
    this.arrivedAt = arrivedAt;
    this.maxWaitMs = maxWaitMs;
    this.budgets = ofLease && new BudgetHolds(this, ofLease);
    this.recentUsage = this.lookUpUsage(arrivedAt);
    this.usualReplyTokens = engine.usualReplies.of(this)?.outputTokens ?? 0;
    this.entries = this.entriesOn('real');
  }

  get deadline(): number {
    return this.arrivedAt + this.maxWaitMs;
  }

  get size(): CallSize {
    const { modelId, provider, countedTokens, maxOutputTokens } = this;
    const hints = this.hints.textKind ? { ...this.hints, guessedTokens: 0 } : this.hints;
    return { model: modelId, provider, inputTokens: countedTokens, maxOutputTokens, hints };
  }

  /** The cap of each reply, if a budget has lowered it and it can be written into the request. */
  get loweredCap(): number | undefined {
    return this.hints.canWriteCap ? this.budgets?.cap : undefined;
  }

  /** The cap over all its replies that the provider gets, or `Infinity` if it gets none. */
  get sentCap(): number {
    const { loweredCap } = this;
    return loweredCap === undefined ? (this.maxOutputTokens ?? Infinity) : loweredCap * this.hints.replies;
  }

  /** The most that each reply should use. It is `undefined` if there is no cap and no budget needs one. */
  get allowedOutput(): number | undefined {
    return this.budgets?.cap ?? (this.maxOutputTokens && Math.floor(this.maxOutputTokens / this.hints.replies));
  }

  /** The best guess at what it will use. A hold is larger, to be safe. */
  get expectedTokens(): number {
    const output = Math.round(this.recentUsage?.outputTokens ?? DEFAULT_OUTPUT_TOKENS);
    return this.inputTokens + Math.min(output, this.maxOutputTokens ?? Infinity);
  }

  /** Its entries on the real limits or on the shadow ones. It throws if an amount function does. */
  entriesOn(kind: 'real' | 'shadow'): readonly LimitEntry[] {
    let entries: LimitEntry[] | undefined;
    for (const { caller, limits } of this.limitSets) {
      for (const limit of limits) {
        if (limit.isShadow !== (kind === 'shadow')) continue;
        if (limit.labels.length > 0) checkSpelling(limit, caller.labels);
        if (limit.covers?.(caller) === false) continue;
        const scope = limit.scopeOf(caller);
        const own = limit.quotasFor(caller).map((quota) => sizeEntry(this, limit, caller, scope, quota));
        if (entries) entries.push(...own);
        else entries = own;
      }
    }
    return this.withBudgetHolds(entries ?? []);
  }

  /** Sizes its entries again, by the caller's present plan and by what has been learned since it came. */
  resize(now: number): void {
    this.recentUsage = this.lookUpUsage(now);
    this.usualReplyTokens = this.engine.usualReplies.of(this)?.outputTokens ?? 0;
    this.entries = this.resized(this.entries);
  }

  /** Sizes its holds by what a reading shows its budgets to have left. Returns whether they may have changed. */
  fitTo(reading: Reading): boolean {
    if (!this.budgets?.learn(reading)) return false;
    this.entries = this.budgets.size(this.entries);
    return true;
  }

  /** Takes on the identity and size of a later request for the same call, which may know more. */
  adopt(later: AdmissionRequest): void {
    const { caller, modelId, provider, countedTokens, inputTokens, maxOutputTokens, hints, usualReplyTokens } = later;
    Object.assign(this, {
      caller,
      modelId,
      provider,
      countedTokens,
      inputTokens,
      maxOutputTokens,
      hints,
      usualReplyTokens,
    });
    // With no estimate, only its calls will queue for tokens, so a route can still give them their place.
    if (hints.isUnestimated) Object.assign(this, { priority: later.priority, weight: later.weight });
    // The tighter of the two sets of budgets decides the cap.
    if (!this.budgets || (later.budgets?.cap ?? Infinity) < (this.budgets.cap ?? Infinity))
      this.budgets = later.budgets;
  }

  /** Works out its entries afresh, after the limits have changed. */
  followLimits(): void {
    this.limitSets = this.engine.registry.upToDate(this.limitSets);
    this.entries = this.entriesOn('real');
  }

  /** Whether the holds that are in its way can be expected to come back. A new call holds nothing, so they can. */
  canWaitForHolds(_status: MeterStatus): boolean {
    return true;
  }

  decided(
    refusal: Refusal | undefined,
    meters: readonly MeterStatus[],
    now: number,
    correctShare?: Decision['correctShare'],
  ): Decision {
    const explained = refusal && this.budgets ? this.budgets.explain(refusal) : refusal;
    const waitedMs = Math.round(now - this.arrivedAt);
    return { request: this, refusal: explained, meters, decidedAt: now, waitedMs, correctShare };
  }

  protected lookUpUsage(now: number): RecentUsage | undefined {
    return this.engine.holdEstimator.recentUsage(this.caller, this.maxOutputTokens, now);
  }

  protected resized(entries: readonly LimitEntry[]): readonly LimitEntry[] {
    const { registry } = this.engine;
    if (!this.recentUsage && entries.every(({ limit }) => limit.isUniform && limit === registry.latest(limit))) {
      return this.withBudgetHolds(entries);
    }
    const resized = entries.flatMap((entry) => {
      const limit = registry.latest(entry.limit);
      const quota = limit.quotasIfAny(entry.caller).find(({ unit }) => unit === entry.quota.unit);
      if (quota) return sizeEntry(this, limit, entry.caller, entry.scope, quota);
      return limit === entry.limit ? onKnownTerms(entry) : [];
    });
    return this.withBudgetHolds(resized);
  }

  /** Holds on budgets are sized together, because the tightest budget sets the cap for all. */
  protected withBudgetHolds(entries: readonly LimitEntry[]): readonly LimitEntry[] {
    if (!this.engine.hasBudgets || !entries.some(isOnBudget)) return entries;
    this.budgets ??= new BudgetHolds(this, undefined);
    return this.budgets.size(entries);
  }
}

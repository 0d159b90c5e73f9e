import { DEFAULT_OUTPUT_TOKENS } from '@tokenweir/llm';
import type { Priority } from '../call.js';
import type { CallFacts } from '../call-facts.js';
import type { HoldEstimator, RecentUsage } from '../learning/hold-estimator.js';
import type { LimitEntry, MeterStatus, Reading } from '../meters/entry.js';
import type { Refusal } from '../refusal.js';
import { BudgetHolds, isOnBudget } from './budget-holds.js';
import type { Plan } from './plan.js';

/** A lower rank is served first. The further calls of open leases come before every priority. */
export const RANKS = 5;
const FURTHER_CALL_RANK = 0;
const RANK_OF: Readonly<Record<Priority, number>> = { critical: 1, high: 2, normal: 3, low: 4 };

const NO_METERS: readonly MeterStatus[] = [];

/** What a call takes over from the open lease that it is made under. */
export interface UnderLease {
  /** The lease's latest reading, which shows what its budgets had left. */
  readonly meters: readonly MeterStatus[];
  /** Whether the lease has queued for tokens, so that its calls need not do so again. */
  readonly goesFirst: boolean;
}

/** A call's claim to room under a plan, from its arrival until it is admitted or refused. */
export class Ticket {
  plan: Plan;
  readonly call: CallFacts;
  readonly rank: number;
  readonly arrivedAt: number;
  /** How long after its arrival it may still be admitted. */
  readonly maxWaitMs: number;
  /** A call under a lease takes no request or slot, and carries on while the limiter drains. */
  readonly isUnderLease: boolean;
  /** The memory that it takes up while it waits. */
  bytes = 0;
  /** Whether it was admitted before, and a route has had it queue again. */
  isRepeat = false;
  hasQueued = false;
  /** It is there if the call's models are not allowed. No store is then asked for room. */
  prohibition: Refusal | undefined;
  /** What it needs of each meter. */
  entries: readonly LimitEntry[];
  /** It is there only if a budget covers the call. */
  budgets: BudgetHolds | undefined = undefined;

  /** `decide` sets these. With no refusal, the entries were reserved. `meters` is the store's last reading, if any. */
  refusal: Refusal | undefined = undefined;
  meters: readonly MeterStatus[] = NO_METERS;
  waitedMs = 0;
  /** For a ticket that was queued: corrects its key's fair share by the tokens that it really used. */
  correctShare: ((tokens: number) => void) | undefined = undefined;

  readonly #holds: HoldEstimator | undefined;
  #recent: RecentUsage | undefined;

  /** Without `holds`, it holds its whole cap. It throws if a function of a limit does. */
  constructor(
    plan: Plan,
    call: CallFacts,
    arrivedAt: number,
    maxWaitMs: number,
    holds?: HoldEstimator,
    lease?: UnderLease,
  ) {
    this.plan = plan;
    this.call = call;
    this.rank = lease?.goesFirst ? FURTHER_CALL_RANK : RANK_OF[call.priority];
    this.arrivedAt = arrivedAt;
    this.maxWaitMs = maxWaitMs;
    this.isUnderLease = lease !== undefined;
    this.#holds = holds;
    this.#recent = holds?.recentUsage(call, arrivedAt);
    this.prohibition = plan.prohibitionOf(call);
    this.entries = this.#size(lease?.meters);
  }

  get deadline(): number {
    return this.arrivedAt + this.maxWaitMs;
  }

  get decidedAt(): number {
    return this.arrivedAt + this.waitedMs;
  }

  /** The best guess at what it will use. A hold is larger, to be safe. */
  get expectedTokens(): number {
    const output = Math.round(this.#recent?.outputTokens ?? DEFAULT_OUTPUT_TOKENS);
    return this.call.inputTokens + Math.min(output, this.call.maxOutputTokens ?? Infinity);
  }

  /** Sizes its entries again, by the caller's present amounts and by what has been learned since it came. */
  resize(now: number): void {
    this.#recent = this.#holds?.recentUsage(this.call, now);
    this.entries = this.#withBudgetHolds(this.plan.resize(this.entries, this.call, this.#recent));
  }

  /** Sizes its holds by what a reading shows its budgets to have left. Returns whether they may have changed. */
  fitTo(reading: Reading): boolean {
    if (!this.budgets?.learn(reading)) return false;
    this.entries = this.budgets.size(this.entries);
    return true;
  }

  /** Works out its entries afresh, after the limits have changed. */
  followLimits(): void {
    this.plan = this.plan.current();
    this.prohibition = this.plan.prohibitionOf(this.call);
    this.entries = this.#size();
  }

  /** Finds out whether a waiting call's models are still allowed. If a function throws, its earlier answer stands. */
  checkModels(): void {
    try {
      this.prohibition = this.plan.current().prohibitionOf(this.call);
    } catch {
      // New calls get the error.
    }
  }

  decide(refusal: Refusal | undefined, meters: readonly MeterStatus[], now: number): this {
    this.refusal = refusal && this.budgets ? this.budgets.explain(refusal) : refusal;
    this.meters = meters;
    this.waitedMs = now - this.arrivedAt;
    return this;
  }

  /** A forbidden call is not sized, as its model may have no price, and its caller no plan. */
  #size(seen?: readonly MeterStatus[]): readonly LimitEntry[] {
    if (this.prohibition) return [];
    return this.#withBudgetHolds(this.plan.size(this.call, this.#recent, this.isUnderLease), seen);
  }

  /** Holds on budgets are sized together, because the tightest budget sets the cap for all. */
  #withBudgetHolds(entries: readonly LimitEntry[], seen?: readonly MeterStatus[]): readonly LimitEntry[] {
    if (!this.plan.hasHardStop || !entries.some(isOnBudget)) return entries;
    this.budgets ??= new BudgetHolds(this.call, seen);
    return this.budgets.size(entries);
  }
}

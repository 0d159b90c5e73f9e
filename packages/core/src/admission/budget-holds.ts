import type { CallFacts } from '../call-facts.js';
import { UNITS, type Unit } from '../limits/options.js';
import { isLifetime } from '../limits/period.js';
import { marginUnitOf } from '../meters/account.js';
import { type LimitEntry, type MeterStatus, type Reading, usedOf } from '../meters/entry.js';
import type { Refusal } from '../refusal.js';
import { type WorstCase, worstCaseOf } from './worst-case.js';

/** A lowered cap makes a call cost this share of what is left, so that four can run at once. Unseen use gets as much. */
const SHARE = 1 / 4;
/** A cap is not lowered below this while the budget can pay for it. */
const AMPLE_CAP = 8192;
/** Sums on a very large budget are rounded by up to this share of its size. */
const ROUNDING = 2 ** -48;

/** Whether the meter is a hard stop that output can pass: a budget in dollars, or a lifetime balance of tokens. */
export function isOnBudget({ limit, quota: { unit } }: LimitEntry): boolean {
  if (!limit.isHardStop) return false;
  return (
    unit === 'usd' || ((unit === 'tokens' || unit === 'outputTokens') && isLifetime(limit.period) && !limit.chargeCap)
  );
}

const meterIdOf = ({ limit, quota }: LimitEntry): number => limit.id * UNITS.length + quota.index;
const markupOn = ({ limit, quota }: LimitEntry): number => (quota.unit === 'usd' ? limit.markup : 1);

/**
 * Sizes a call's holds on its budgets. A budget holds the worst case, and a cap that it cannot afford is lowered.
 *
 * The sizes depend on what is left, which is the budget less its settled spend. Only the store knows that. So the first
 * sizes suppose that nothing is spent, and each reading of the store corrects them.
 */
export class BudgetHolds {
  /** The cap that the budgets can pay for, if that is less than the call could use. */
  cap: number | undefined;
  readonly #call: CallFacts;
  /** The settled spend of each budget, by its meter's id, where that is known to matter. */
  #spent: Map<number, number> | undefined;
  /** The worst case in the unit that was last asked for. Nearly every call is asked for only one. */
  #worst: WorstCase | undefined;
  #worstUnit: Unit | undefined;
  /** At the latest sizing: the largest cap that every budget could pay for, and the least that the call accepts. */
  #fittingCap = Infinity;
  #leastCap = 0;

  /** `seen` is a recent reading of the caller's meters, if there is one. */
  constructor(call: CallFacts, seen: readonly MeterStatus[] | undefined) {
    this.#call = call;
    if (seen) for (const status of seen) if (isOnBudget(status.entry)) this.#noteSpent(status);
  }

  /** The same entries, with those on budgets sized by what is known now. */
  size(entries: readonly LimitEntry[]): readonly LimitEntry[] {
    this.#chooseCap(entries);
    return entries.map((entry) => {
      const worst = this.#worstOn(entry);
      return worst ? this.#sized(entry, worst) : entry;
    });
  }

  /** Learns what is left from a reading. Returns whether the entries need sizing again. */
  learn({ outcome, meters }: Reading): boolean {
    let needsSizing = false;
    for (const status of meters) {
      const worst = this.#worstOn(status.entry);
      if (!worst) continue;
      const before = this.#leftOf(status.entry);
      const left = leftAfter(usedOf(status), status.entry);
      // What has been reserved can shrink, but cannot grow without asking again.
      if (outcome === 'reserved' ? left >= before : left === before) continue;
      // With this much left the call holds its whole worst case, so changes above it do not affect the sizes.
      if (Math.min(left, before) >= (costWith(worst.cap, worst) + worst.unseen) / SHARE) continue;
      this.#noteSpent(status);
      needsSizing = true;
    }
    return needsSizing;
  }

  /** Adds to a refusal the cap that would fit, if the call's own is what is too much. */
  explain(refusal: Refusal): Refusal {
    const fitting = this.#fittingCap;
    if (refusal.code !== 'insufficient_quota' || this.#call.maxOutputTokens === undefined) return refusal;
    if (fitting < 1 || fitting >= this.#leastCap) return refusal;
    return { ...refusal, message: `${refusal.message} An output cap of ${fitting} tokens would fit.` };
  }

  #noteSpent(status: MeterStatus): void {
    this.#spent ??= new Map();
    this.#spent.set(meterIdOf(status.entry), usedOf(status));
  }

  /** It is `undefined` unless the entry is on a budget that the call has to pay. */
  #worstOn(entry: LimitEntry): WorstCase | undefined {
    if (!isOnBudget(entry)) return undefined;
    if (this.#worstUnit !== entry.quota.unit) this.#worst = worstCaseOf(this.#call, entry.quota.unit);
    this.#worstUnit = entry.quota.unit;
    return this.#worst;
  }

  /** The tightest budget sets the cap for all. */
  #chooseCap(entries: readonly LimitEntry[]): void {
    this.cap = undefined;
    this.#fittingCap = Infinity;
    for (const entry of entries) {
      const worst = entry.limit.isShadow ? undefined : this.#worstOn(entry);
      if (!worst) continue;
      const left = this.#leftOf(entry);
      const cap = this.#capWithin(left, worst);
      if (cap < worst.cap) this.cap = Math.min(cap, worst.mostLoweredCap, this.cap ?? Infinity);
      this.#fittingCap = Math.min(this.#fittingCap, capFor(left, worst));
      this.#leastCap = worst.leastCap;
    }
  }

  #leftOf(entry: LimitEntry): number {
    return leftAfter(this.#spent?.get(meterIdOf(entry)) ?? 0, entry);
  }

  /** The cap to serve the call with. If that is more than `left` can pay for, the store will refuse it. */
  #capWithin(left: number, worst: WorstCase): number {
    const affordable = capFor(left, worst);
    const isKept = worst.keepsCap && affordable >= worst.cap;
    const shareCap = Math.max(capFor(left * SHARE, worst), Math.min(AMPLE_CAP, affordable));
    // A cap that cannot be written is only advice, so the call holds as much of its worst case as there is.
    const cap = this.#call.hints.canWriteCap && !isKept ? shareCap : affordable;
    return Math.max(Math.min(cap, worst.cap), worst.leastCap);
  }

  /** All of it is held, input too, so that the meter shows only what has been settled. */
  #sized(entry: LimitEntry, worst: WorstCase): LimitEntry {
    const { limit, caller, scope, quota } = entry;
    const { canWriteCap, replies } = this.#call.hints;
    const markup = markupOn(entry);
    // A shadow budget lowers no cap and holds nobody up. It holds the least, and so refuses only what a real one would.
    const left = limit.isShadow ? 0 : this.#leftOf(entry);
    // A written cap is the same for all budgets. Without one, each holds what it can of the worst case.
    const cap = canWriteCap && !limit.isShadow ? (this.cap ?? worst.cap) : this.#capWithin(left, worst);
    const known = costWith(cap, worst);
    const unseen = Math.floor(Math.max(Math.min(worst.unseen, left * SHARE, left - known), 0));
    const hold = Math.round((known + unseen) * markup);
    return {
      limit,
      caller,
      scope,
      quota,
      charge: 0,
      hold,
      // A process that dies is charged the hold less this margin, which leaves the usual cost.
      margin: quota.unit === marginUnitOf(limit.units) ? Math.max(hold - Math.round(worst.usual * markup), 0) : 0,
      need: Math.max(hold, 1),
      leastNeed: Math.max(Math.round(costWith(worst.leastCap, worst) * markup), 1),
      outputTokens: Math.ceil(cap * replies),
      opens: 1,
      reserved: undefined,
      refundOf: undefined,
    };
  }
}

/** What a budget can still pay for, which is before its markup. */
function leftAfter(spent: number, entry: LimitEntry): number {
  const { size } = entry.quota;
  return Math.floor((size - spent - Math.floor(size * ROUNDING)) / markupOn(entry));
}

function costWith(cap: number, { input, perToken }: WorstCase): number {
  return Math.round(input + cap * perToken);
}

/** The largest cap that `amount` pays for, beside the input. */
function capFor(amount: number, { input, perToken }: WorstCase): number {
  return perToken === 0 ? Infinity : Math.floor((amount - input) / perToken);
}

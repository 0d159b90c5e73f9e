import type { AdmissionRequest } from '../admission-request.js';
import { type LimitEntry, type Reading, usedOf } from '../meters/entry.js';
import type { Refusal } from '../refusal.js';
import { type WorstCase, worstCaseOf } from './worst-case.js';

/** A lowered cap makes a call cost this share of what is left, so that four can run at once. Unseen use gets as much. */
const SHARE = 1 / 4;
/** A cap is not lowered below this while the budget can pay for it. */
const AMPLE_CAP = 8192;
/** Sums on a very large budget are rounded by up to this share of its size. */
const ROUNDING = 2 ** -48;

export function isOnBudget({ limit, quota }: LimitEntry): boolean {
  return limit.isBudget && quota.unit === 'usd';
}

/**
 * Sizes a call's holds on its budgets. A budget holds the worst case, and a cap that it cannot afford is lowered.
 *
 * The sizes depend on what is left, which is the budget less its settled spend. Only the store knows that. So the first
 * sizes suppose that nothing is spent, and each reading of the store corrects them.
 */
export class BudgetHolds {
  /** The cap that the budgets can pay for, if that is less than the call could use. */
  cap: number | undefined;
  readonly #call: AdmissionRequest;
  /** The settled spend of each budget, by the limit's id, as of the latest reading. */
  readonly #spent: Map<number, number>;
  /** Those of the call's lease, which passes on what it knows to its further calls. */
  readonly #ofLease: BudgetHolds | undefined;
  #worst: WorstCase | undefined;
  /** What the tightest budget had left at the latest sizing. */
  #leastLeft = Infinity;

  constructor(call: AdmissionRequest, ofLease: BudgetHolds | undefined) {
    this.#call = call;
    this.#ofLease = ofLease;
    this.#spent = ofLease ? new Map(ofLease.#spent) : new Map();
  }

  /** The same entries, with those on budgets sized by what is known now. */
  size(entries: readonly LimitEntry[]): readonly LimitEntry[] {
    const worst = worstCaseOf(this.#call);
    this.#worst = worst;
    if (!worst) return entries;
    const real = entries.filter((entry) => isOnBudget(entry) && !entry.limit.isShadow);
    if (real.length > 0) {
      this.#leastLeft = Math.min(...real.map((entry) => this.#leftOf(entry)));
      const cap = this.#capWithin(this.#leastLeft, worst);
      this.cap = cap < worst.cap ? cap : undefined;
    }
    return entries.map((entry) => (isOnBudget(entry) ? this.#sized(entry, worst) : entry));
  }

  /** Learns what is left from a reading, for this call and for its lease's next. Returns whether the entries need sizing again. */
  learn({ outcome, meters }: Reading): boolean {
    if (!this.#worst) return false;
    const { input, unseen, perToken, cap } = this.#worst;
    // With this much left the call holds its whole worst case, so changes above it do not affect the sizes.
    const ampleLeft = (input + unseen + perToken * cap) / SHARE;
    let needsSizing = false;
    for (const status of meters) {
      const { entry, room, held } = status;
      if (!isOnBudget(entry)) continue;
      const before = this.#leftOf(entry);
      const spent = usedOf(status);
      if (this.#ofLease) this.#ofLease.#spent.set(entry.limit.id, spent);
      // What has been reserved can shrink, but cannot grow without asking again.
      if (outcome === 'reserved' && room + held >= entry.limit.priceOf(before)) continue;
      this.#spent.set(entry.limit.id, spent);
      const left = this.#leftOf(entry);
      needsSizing ||= left !== before && Math.min(left, before) < ampleLeft;
    }
    return needsSizing;
  }

  /** Adds to a refusal the cap that would fit, if the call's own is what is too much. */
  explain(refusal: Refusal): Refusal {
    if (!this.#worst || (refusal.code !== 'request_too_large' && refusal.code !== 'insufficient_quota')) return refusal;
    const fitting = capFor(this.#leastLeft, this.#worst);
    if (this.#call.maxOutputTokens === undefined || fitting < 1 || fitting >= this.#worst.leastCap) return refusal;
    return { ...refusal, message: `${refusal.message} An output cap of ${fitting} tokens would fit.` };
  }

  /** The cost that the budget can still pay for, which is before its markup. */
  #leftOf({ limit, quota: { size } }: LimitEntry): number {
    return Math.floor((size - (this.#spent.get(limit.id) ?? 0) - Math.floor(size * ROUNDING)) / limit.markup);
  }

  /** The cap to serve the call with. If that is more than `left` can pay for, the store will refuse it. */
  #capWithin(left: number, worst: WorstCase): number {
    const { maxOutputTokens, hints } = this.#call;
    const affordable = capFor(left, worst);
    const isStatedCapAffordable = maxOutputTokens !== undefined && affordable >= worst.cap;
    const shareCap = Math.max(capFor(left * SHARE, worst), Math.min(AMPLE_CAP, affordable));
    // A cap that cannot be written is only advice, so the call holds as much of its worst case as there is.
    const cap = hints.canWriteCap && !isStatedCapAffordable ? shareCap : affordable;
    return Math.max(Math.min(cap, worst.cap), worst.leastCap);
  }

  #sized(entry: LimitEntry, worst: WorstCase): LimitEntry {
    const { limit } = entry;
    const { canWriteCap, replies } = this.#call.hints;
    // A shadow budget lowers no cap and holds nobody up. It holds the least, and so refuses only what a real one would.
    const left = limit.isShadow ? 0 : this.#leftOf(entry);
    // A written cap is the same for all budgets. Without one, each holds what it can of the worst case.
    const cap = canWriteCap && !limit.isShadow ? (this.cap ?? worst.cap) : this.#capWithin(left, worst);
    const known = costWith(cap, worst);
    const hold = limit.priceOf(known + Math.floor(Math.max(Math.min(worst.unseen, left * SHARE, left - known), 0)));
    return {
      ...entry,
      hold,
      // A process that dies is charged the hold less this margin, which leaves the usual cost.
      margin: Math.max(hold - limit.priceOf(worst.usual), 0),
      need: Math.max(hold, 1),
      leastNeed: Math.max(limit.priceOf(costWith(worst.leastCap, worst)), 1),
      outputTokens: Math.ceil(cap * replies),
    };
  }
}

function costWith(cap: number, { input, perToken }: WorstCase): number {
  return Math.round(input + cap * perToken);
}

/** The largest cap that `money` pays for, beside the input. */
function capFor(money: number, { input, perToken }: WorstCase): number {
  return perToken === 0 ? Infinity : Math.floor((money - input) / perToken);
}

import type { AdmissionRequest } from '../admission-request.js';
import { UNITS, type Unit } from '../limits/options.js';
import { isLifetime } from '../limits/period.js';
import { marginUnitOf } from '../meters/account.js';
import { type LimitEntry, type Reading, usedOf } from '../meters/entry.js';
import type { Refusal } from '../refusal.js';
import { type WorstCase, worstCaseOf } from './worst-case.js';

/** A lowered cap makes a call cost this share of what is left, so that four can run at once. Unseen use gets as much. */
const SHARE = 1 / 4;
/** A cap is not lowered below this while the budget can pay for it. */
const AMPLE_CAP = 8192;
/** Sums on a very large budget are rounded by up to this share of its size. */
const ROUNDING = 2 ** -48;

/** Whether the meter is a hard stop that output can pass: a budget in dollars, or a lifetime balance of tokens. */
export function isOnBudget({ limit, quota: { unit, period } }: LimitEntry): boolean {
  if (unit === 'usd') return limit.isBudget;
  return (unit === 'tokens' || unit === 'outputTokens') && isLifetime(period) && !limit.chargeCap;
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
  readonly #call: AdmissionRequest;
  /** The settled spend of each budget, by its meter's id, as of the latest reading. */
  readonly #spent: Map<number, number>;
  /** Those of the call's lease, which passes on what it knows to its further calls. */
  readonly #ofLease: BudgetHolds | undefined;
  #worst: { [Name in Unit]?: WorstCase } = {};
  /** At the latest sizing: the largest cap that every budget could pay for, and the least that the call accepts. */
  #fittingCap = Infinity;
  #leastCap = 0;

  constructor(call: AdmissionRequest, ofLease: BudgetHolds | undefined) {
    this.#call = call;
    this.#ofLease = ofLease;
    this.#spent = ofLease ? new Map(ofLease.#spent) : new Map();
  }

  /** The same entries, with those on budgets sized by what is known now. */
  size(entries: readonly LimitEntry[]): readonly LimitEntry[] {
    this.#worst = {};
    const budgets = entries.filter(isOnBudget);
    for (const { quota } of budgets) this.#worst[quota.unit] ??= worstCaseOf(this.#call, quota.unit);
    const real = budgets.filter(({ limit, quota }) => !limit.isShadow && this.#worst[quota.unit]);
    if (real.length > 0) this.#chooseCap(real);
    return entries.map((entry) => {
      const worst = isOnBudget(entry) ? this.#worst[entry.quota.unit] : undefined;
      return worst ? this.#sized(entry, worst) : entry;
    });
  }

  /** Learns what is left from a reading, for this call and for its lease's next. Returns whether the entries need sizing again. */
  learn({ outcome, meters }: Reading): boolean {
    let needsSizing = false;
    for (const status of meters) {
      const { entry } = status;
      const worst = isOnBudget(entry) ? this.#worst[entry.quota.unit] : undefined;
      if (!worst) continue;
      const before = this.#leftOf(entry);
      const spent = usedOf(status);
      if (this.#ofLease) this.#ofLease.#spent.set(meterIdOf(entry), spent);
      // What has been reserved can shrink, but cannot grow without asking again.
      if (outcome === 'reserved' && entry.quota.size - spent >= Math.round(before * markupOn(entry))) continue;
      this.#spent.set(meterIdOf(entry), spent);
      const left = this.#leftOf(entry);
      // With this much left the call holds its whole worst case, so changes above it do not affect the sizes.
      const ampleLeft = (costWith(worst.cap, worst) + worst.unseen) / SHARE;
      needsSizing ||= left !== before && Math.min(left, before) < ampleLeft;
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

  /** The tightest budget sets the cap for all. */
  #chooseCap(entries: readonly LimitEntry[]): void {
    this.cap = undefined;
    this.#fittingCap = Infinity;
    for (const entry of entries) {
      const worst = this.#worst[entry.quota.unit]!;
      const left = this.#leftOf(entry);
      const cap = this.#capWithin(left, worst);
      if (cap < worst.cap) this.cap = Math.min(cap, worst.mostLoweredCap, this.cap ?? Infinity);
      this.#fittingCap = Math.min(this.#fittingCap, capFor(left, worst));
      this.#leastCap = worst.leastCap;
    }
  }

  /** What the budget can still pay for, which is before its markup. */
  #leftOf(entry: LimitEntry): number {
    const { size } = entry.quota;
    return Math.floor(
      (size - (this.#spent.get(meterIdOf(entry)) ?? 0) - Math.floor(size * ROUNDING)) / markupOn(entry),
    );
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
    const { limit, quota } = entry;
    const { canWriteCap, replies } = this.#call.hints;
    const priceOf = (cost: number): number => Math.round(cost * markupOn(entry));
    // A shadow budget lowers no cap and holds nobody up. It holds the least, and so refuses only what a real one would.
    const left = limit.isShadow ? 0 : this.#leftOf(entry);
    // A written cap is the same for all budgets. Without one, each holds what it can of the worst case.
    const cap = canWriteCap && !limit.isShadow ? (this.cap ?? worst.cap) : this.#capWithin(left, worst);
    const known = costWith(cap, worst);
    const hold = priceOf(known + Math.floor(Math.max(Math.min(worst.unseen, left * SHARE, left - known), 0)));
    return {
      ...entry,
      charge: 0,
      hold,
      // A process that dies is charged the hold less this margin, which leaves the usual cost.
      margin: quota.unit === marginUnitOf(limit.units) ? Math.max(hold - priceOf(worst.usual), 0) : 0,
      need: Math.max(hold, 1),
      leastNeed: Math.max(priceOf(costWith(worst.leastCap, worst)), 1),
      outputTokens: Math.ceil(cap * replies),
    };
  }
}

function costWith(cap: number, { input, perToken }: WorstCase): number {
  return Math.round(input + cap * perToken);
}

/** The largest cap that `amount` pays for, beside the input. */
function capFor(amount: number, { input, perToken }: WorstCase): number {
  return perToken === 0 ? Infinity : Math.floor((amount - input) / perToken);
}

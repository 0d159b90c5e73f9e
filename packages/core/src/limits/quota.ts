import type { Unit } from './options.js';
import { isLifetime, type Period } from './period.js';

/** One amount of a limit, as it stands for one caller. */
export interface Quota {
  readonly unit: Unit;
  /** The unit's place in its limit's `units`. */
  readonly index: number;
  /** What is allowed per period. */
  readonly amount: number;
  /** The most that can be in use at once: the burst, or else the amount. */
  readonly size: number;
  /** The amount per millisecond. Only a bucket drains at this rate, so only there does it follow the terms. */
  readonly rate: number;
  /** The limit's period, with the caller's anchor. */
  readonly period: Period;
  /** On a balance: what had been used before its latest grant. */
  readonly usedBefore: number;
  /** The terms that it allows for, and the quota that the limit's options give without them. */
  readonly terms: Terms | undefined;
  readonly base: Quota | undefined;
}

/** Amounts in the meters' units. */
export type MeterAmounts = { readonly [Name in Unit]?: number };

/** The override of one account, and the sum of its grants. It is plain data, and times are in milliseconds since 1970. */
export interface Terms {
  /** A number that changes whenever they do. */
  readonly version: number;
  /** When the store may forget the terms and their grants' ids. Without it, they are kept for ever. */
  readonly keepUntil?: number;
  readonly override?: { readonly amounts: MeterAmounts; readonly until?: number };
  /** What grants add to the size of each meter. On a balance, also what had been used before the latest of them. */
  readonly credits?: { readonly amounts: MeterAmounts; readonly usedBefore: MeterAmounts };
  /** Until when its ids have to be remembered. All of its grants have ended by then. */
  readonly idsUntil?: number;
  /** Terms in format 2 have these in place of `credits` and `idsUntil`, unless they are a balance's. */
  readonly topUps?: MeterAmounts;
  readonly topUpIdsUntil?: number;
}

/** It stands for `Infinity`, which JSON lacks. */
export const FOR_EVER: number = Number.MAX_SAFE_INTEGER;

export function quotaOf(unit: Unit, index: number, amount: number, size: number, period: Period): Quota {
  return {
    unit,
    index,
    amount,
    size,
    rate: amount / period.ms,
    period,
    usedBefore: 0,
    terms: undefined,
    base: undefined,
  };
}

/**
 * The same terms, with another sum of grants in one unit. A reading is not saved, so a store may make the same change
 * twice. The version follows from the sum, so that it comes out the same each time.
 */
export function withGranted(terms: Terms, unit: Unit, granted: number): Terms {
  const before = sumsOf(terms);
  return {
    ...terms,
    version: terms.version + (granted - (before[unit] ?? 0)),
    credits: { amounts: { ...before, [unit]: granted }, usedBefore: terms.credits?.usedBefore ?? {} },
    idsUntil: idsUntilOf(terms),
    topUps: undefined,
  };
}

export function idsUntilOf({ idsUntil, credits, topUpIdsUntil }: Partial<Terms> = {}): number | undefined {
  return idsUntil ?? (credits ? FOR_EVER : topUpIdsUntil);
}

export function overrideAt(now: number, { override }: Partial<Terms> = {}): MeterAmounts {
  return override && now < (override.until ?? Infinity) ? override.amounts : {};
}

export function sumsOf({ credits, topUps }: Partial<Terms> = {}): MeterAmounts {
  return credits?.amounts ?? topUps ?? {};
}

/** What grants add to the size of a meter. */
export function grantedIn(period: Period, unit: Unit, terms: Terms | undefined): number {
  return period.kind === 'calendar' ? (sumsOf(terms)[unit] ?? 0) : 0;
}

/** The same quota under other terms. An override replaces its amount and scales its burst, and grants come on top. */
export function withTerms(quota: Quota, terms: Terms | undefined, now: number): Quota {
  const base = quota.base ?? quota;
  if (!terms) return base;
  const { unit, index, period } = base;
  const amount = (overrideAt(now, terms)[unit] ?? base.amount) + grantedIn(period, unit, terms);
  const size = base.size === base.amount ? amount : base.size * (amount / base.amount);
  const rate = period.kind === 'bucket' ? amount / period.ms : base.rate;
  const usedBefore = (isLifetime(period) && terms.credits?.usedBefore[unit]) || 0;
  return { unit, index, amount, size, rate, period, usedBefore: usedBefore < size ? usedBefore : 0, terms, base };
}

/** The share of a quota that `used` is. Of a balance, it is the share of what there was after the latest grant. */
export function shareOf({ size, usedBefore }: Quota, used: number): number {
  return (used - usedBefore) / (size - usedBefore);
}

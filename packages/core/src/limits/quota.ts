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

/** The override and the grants of one account. It is plain data, and times are in milliseconds since 1970. */
export interface Terms {
  /** A number above 0 that is new with each change. */
  readonly version: number;
  /** When the store may forget the terms and their grants' ids. Without it, they are kept for ever. */
  readonly keepUntil?: number;
  readonly override?: { readonly amounts: MeterAmounts; readonly until?: number };
  /** The sum of the grants in the account's present period. */
  readonly topUps?: MeterAmounts;
  /** Until when the ids of its top-ups have to be remembered. */
  readonly topUpIdsUntil?: number;
  /** The sum of the grants on a lifetime limit, and what had been used before the last of them. */
  readonly credits?: { readonly amounts: MeterAmounts; readonly usedBefore: MeterAmounts };
}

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

/** The terms that follow these when their period ends. Every store has to arrive at the same version. */
export function withoutTopUps(terms: Terms): Terms {
  return { ...terms, version: terms.version + 1, topUps: undefined };
}

export function overrideAt(now: number, { override }: Partial<Terms> = {}): MeterAmounts {
  return override && now < (override.until ?? Infinity) ? override.amounts : {};
}

/** What has been granted for the present period. */
export function grantedIn(period: Period, { topUps, credits }: Partial<Terms> = {}): MeterAmounts {
  if (isLifetime(period)) return credits?.amounts ?? {};
  return (period.kind === 'calendar' && topUps) || {};
}

/** The same quota under other terms. An override replaces its amount and scales its burst, and grants come on top. */
export function withTerms(quota: Quota, terms: Terms | undefined, now: number): Quota {
  const base = quota.base ?? quota;
  if (!terms) return base;
  const { unit, index, period } = base;
  const amount = (overrideAt(now, terms)[unit] ?? base.amount) + (grantedIn(period, terms)[unit] ?? 0);
  const size = base.size === base.amount ? amount : base.size * (amount / base.amount);
  const rate = period.kind === 'bucket' ? amount / period.ms : base.rate;
  const usedBefore = (isLifetime(period) && terms.credits?.usedBefore[unit]) || 0;
  return { unit, index, amount, size, rate, period, usedBefore: usedBefore < size ? usedBefore : 0, terms, base };
}

/** The share of a quota that `used` is. Of a balance, it is the share of what there was after the latest grant. */
export function shareOf({ size, usedBefore }: Quota, used: number): number {
  return (used - usedBefore) / (size - usedBefore);
}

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
  /** The amount per millisecond. */
  readonly rate: number;
  /** The limit's period, with the caller's anchor. */
  readonly period: Period;
  /** The terms that it allows for, and the quota that the limit's options give without them. */
  readonly terms: Terms | undefined;
  readonly base: Quota | undefined;
}

/** Amounts in the meters' units, and the time at which they stop counting, if they ever do. */
export interface TimedAmounts {
  readonly amounts: { readonly [Name in Unit]?: number };
  readonly until?: number;
}

/** The override and the grants of one account. It is plain data. A store keeps all of it, and reads only the first two fields. */
export interface Terms {
  /** A number above 0 that is new with each change. */
  readonly version: number;
  /** When the store may forget the terms and their grants' ids. Without it, they are kept for ever. */
  readonly keepUntil?: number;
  readonly override?: TimedAmounts;
  /** The sum of the grants in the latest period that had any. */
  readonly granted?: TimedAmounts;
}

export function quotaOf(unit: Unit, index: number, amount: number, size: number, period: Period): Quota {
  return { unit, index, amount, size, rate: amount / period.ms, period, terms: undefined, base: undefined };
}

/** What has been granted for the present period. A lifetime's grants do not pass to a limit that has since become monthly. */
export function grantedAt(now: number, period: Period, terms: Terms | undefined): TimedAmounts['amounts'] {
  const { amounts = {}, until = isLifetime(period) ? Infinity : 0 } = terms?.granted ?? {};
  return now < until ? amounts : {};
}

/** The same quota under other terms. An override replaces its amount and scales its burst, and grants come on top. */
export function withTerms(quota: Quota, terms: Terms | undefined, now: number): Quota {
  const base = quota.base ?? quota;
  if (!terms) return base;
  const { unit, index, period } = base;
  const { override } = terms;
  const overridden = override && now < (override.until ?? Infinity) ? override.amounts[unit] : undefined;
  const amount = (overridden ?? base.amount) + (grantedAt(now, period, terms)[unit] ?? 0);
  const size = base.size === base.amount ? amount : base.size * (amount / base.amount);
  return { unit, index, amount, size, rate: amount / period.ms, period, terms, base };
}

import type { Duration } from '@tokenweir/common';
import type { Caller, Labels } from '../call.js';

export const UNITS = ['requests', 'tokens', 'inputTokens', 'outputTokens', 'usd', 'concurrency'] as const;
/** What an amount counts. */
export type Unit = (typeof UNITS)[number];

/** A number, or a function of the call for per-tenant plans. A function may give `Infinity` for no limit. */
export type AmountOption = number | ((call: Caller) => number);

/** A `Date`, ISO text such as `'2027-01-31'`, or milliseconds since 1970. */
export type DateOption = Date | string | number;

/** Text in which `*` stands for anything, or a list of which any one may match. */
export type Pattern = string | number | boolean | readonly (string | number | boolean)[];

/** The name of a model, in which `*` stands for anything, or a list of such names. */
export type ModelNames = string | readonly string[];

export interface LimitOptions {
  /** Its identity in stores, headers and metrics. Required with a file or Redis store. */
  name?: string;
  requests?: AmountOption;
  /** Input plus output. */
  tokens?: AmountOption;
  inputTokens?: AmountOption;
  outputTokens?: AmountOption;
  usd?: AmountOption;
  /** Calls in flight at once. `per` does not apply to it. */
  concurrency?: AmountOption;
  /** A duration, or the calendar period `'day'`, `'week'`, `'month'` or `'lifetime'`. Default `'1m'`, but `usd` requires it. */
  per?: Duration;
  /** For a calendar period. Default `'UTC'`. */
  timeZone?: string;
  /** For a calendar period: a date, or a function of the call that gives one. Periods start on its anniversaries. */
  anchor?: DateOption | ((call: Caller) => DateOption | Labels[string]);
  /** A factor on the cost that `usd` counts, such as 1.5 to sell at half as much again. Default 1. */
  markup?: number;
  /** Shares of a calendar limit that raise a `threshold` event. Default `[0.5, 0.8, 0.95, 1]`. */
  alertAt?: readonly number[];
  /**
   * `'bucket'` refills continuously. `'sliding'` admits no more than the amount in any span of `per`. The default is
   * `'sliding'` for `usd` over more than an hour, and otherwise `'bucket'`.
   */
  window?: 'bucket' | 'sliding';
  /** Bucket sizes, where they differ from the amounts. */
  burst?: { [Name in Exclude<Unit, 'concurrency'>]?: AmountOption };
  /** Who shares it: `'key'` (the default), `'all'`, `'model'`, a label's name, or a list of these. */
  by?: string | readonly string[];
  /** Which calls it covers, by `model`, `key` or a label's name. Every field must match. */
  when?: Readonly<Record<string, Pattern>>;
  /** The only models that its callers may use, or a function of the call that gives them. It needs no amount beside it. */
  models?: ModelNames | ((call: Caller) => ModelNames | null | undefined);
  /** Charges the whole output cap and returns none of it, as some providers count. Default `false`. */
  chargeCap?: boolean;
  /** Whether cache reads count towards token amounts. Default `true`. */
  countCached?: boolean;
  /** Reports what does not fit as `refuse` events with `shadow: true`, and holds up nobody. Default `false`. */
  shadow?: boolean;
}

export const LIMIT_FIELDS: readonly (keyof LimitOptions)[] = [
  'name',
  ...UNITS,
  'per',
  'timeZone',
  'anchor',
  'markup',
  'alertAt',
  'window',
  'burst',
  'by',
  'when',
  'models',
  'chargeCap',
  'countCached',
  'shadow',
];

export function countsTokens(unit: Unit): boolean {
  return unit === 'tokens' || unit === 'inputTokens' || unit === 'outputTokens';
}

/** Whether the unit measures what calls use, as opposed to how many there are. */
export function countsUsage(unit: Unit): boolean {
  return unit !== 'requests' && unit !== 'concurrency';
}

const PICODOLLARS_PER_USD = 1e12;

/** Meters count money in whole picodollars. */
export function inMeterUnits(unit: Unit, amount: number): number {
  return unit === 'usd' ? Math.round(amount * PICODOLLARS_PER_USD) : amount;
}

export function inOwnUnits(unit: Unit, amount: number): number {
  return unit === 'usd' ? amount / PICODOLLARS_PER_USD : amount;
}

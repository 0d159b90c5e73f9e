import type { Unit } from '../limits/options.js';
import type { Period } from '../limits/period.js';
import type { Terms } from '../limits/quota.js';
import type { Credit } from './credit.js';

/**
 * The meters of one limit for one scope. It is plain data, which a store may keep as JSON.
 *
 * The figures are in one flat array, because V8 allocates each fractional field of an object separately, and there is
 * an account for every key. State files hold this array, so a change to it needs a new format version:
 *
 *     [updatedAt, open, ...four cells for each unit, ...a sliding window's log]
 *
 * In this folder, a `meter` is the index of the first of a unit's four cells.
 */
export interface Account {
  units: readonly Unit[];
  period: Period;
  cells: number[];
  /** The part of what it holds in its `marginUnitOf` that is for the worst case only. Accounts in format 1 have none. */
  margin?: number;
  /** Its override and the sum of its grants. Most accounts have none. */
  terms?: Terms;
  /** The digests of the ids of its grants and adjustments. */
  grantIds?: string[];
  /** The credit of each meter that has had a grant, or is overspent. */
  credit?: { [Name in Unit]?: Credit };
  /** In a store that several processes share: what each of them holds, by its id. */
  holders?: Record<string, Holder>;
}

/** One process's part of an account's open reservations, holds and margin. */
export interface Holder {
  open: number;
  readonly held: { [Name in Unit]?: number };
  margin: number;
  /** When it was taken for dead, the account's time at which its calls were charged, and how much of that can be undone. */
  forfeit?: { readonly at: number; readonly chargedAt: number; readonly charges: Holder['held'] };
}

/** The time up to which the meters have drained. It never goes back, so a clock that does creates no capacity. */
export const UPDATED_AT = 0;
/** The number of reservations that have not been closed. */
export const OPEN = 1;
export const FIRST_METER = 2;

export const USED = 0;
export const HELD = 1;
/** The amount per millisecond, as of the last change. */
export const RATE = 2;
/** In a bucket, this is everything that has ever left `USED`, by draining or by refund. */
export const OUTFLOW = 3;
/** In a calendar period, the same cell is the highest threshold that has been announced. */
export const ALERTED = 3;
export const METER_CELLS = 4;

/** The rounding error that is forgiven when amounts are compared. */
export const TOLERANCE = 1e-8;

/** The share from which a budget that refuses a call counts as used up. */
export const NEARLY_SPENT = 0.95;

/** An account with nothing used or held. */
export function createAccount({ units, period }: Pick<Account, 'units' | 'period'>, now: number): Account {
  const cells = new Array<number>(FIRST_METER + units.length * METER_CELLS).fill(0);
  cells[UPDATED_AT] = now;
  return { units, period, cells };
}

/** The meter for `unit`, or -1 if the account has none. It is at `likelyIndex` unless the limit has changed. */
export function meterOf({ units }: Account, unit: Unit, likelyIndex = 0): number {
  const index = units[likelyIndex] === unit ? likelyIndex : units.indexOf(unit);
  return index === -1 ? -1 : FIRST_METER + index * METER_CELLS;
}

export function unitAt({ units }: Account, meter: number): Unit {
  return units[(meter - FIRST_METER) / METER_CELLS]!;
}

/** The index just past the last meter. */
export function endOfMeters({ units }: Account): number {
  return FIRST_METER + units.length * METER_CELLS;
}

/** An account has one margin. It is in dollars if the account counts those, and otherwise in the tokens that a cap bounds. */
export function marginUnitOf(units: readonly Unit[]): Unit | undefined {
  return units.includes('usd') ? 'usd' : units.find((unit) => unit === 'tokens' || unit === 'outputTokens');
}

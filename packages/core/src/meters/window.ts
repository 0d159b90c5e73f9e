import type { Draw } from '../claim.js';
import { type Account, UPDATED_AT, USED } from './account.js';

export interface Charge {
  readonly at: number;
  readonly amount: number;
}

/** For windows that do not know when each part was charged. */
export function asOneCharge(account: Account, meter: number): Charge[] {
  return account[meter + USED]! > 0 ? [{ at: account[UPDATED_AT]!, amount: account[meter + USED]! }] : [];
}

/** How used capacity comes back. Except in `advance`, the account is up to date. */
export interface Window {
  /** Lets the time pass from the account's `UPDATED_AT` until `now`. */
  advance(account: Account, now: number): void;
  /** Notes that `amount` was added to the meter's `USED`. */
  noteCharge(account: Account, meter: number, amount: number): void;
  /** How much of `amount` can be refunded, because the draw's charge would still be on the meter. A credit has no draw. */
  takeBack(account: Account, meter: number, amount: number, draw?: Draw): number;
  /** What makes up the meter's `USED`, for moving it to another window. */
  chargesOn(account: Account, meter: number): Charge[];
  /** How long until `excess` has left the meter's `USED`, which is at least that much. */
  msToDrain(account: Account, meter: number, excess: number, rate: number): number;
}

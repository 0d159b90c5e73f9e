import type { Draw } from '../claim.js';
import type { Account } from './account.js';

/** How used capacity comes back. Except in `advance`, the account is up to date. */
export interface Window {
  /** Lets the time pass from the account's `UPDATED_AT` until `now`. */
  advance(account: Account, now: number): void;
  /** Notes that `amount` was added to the meter's `USED`. */
  noteCharge(account: Account, meter: number, amount: number): void;
  /** How much of `amount` can be refunded, because the draw's charge would still be on the meter. */
  takeBack(account: Account, meter: number, amount: number, draw: Draw): number;
  /** How long until `excess` has left the meter's `USED`, which is at least that much. */
  msToDrain(account: Account, meter: number, excess: number, rate: number): number;
}

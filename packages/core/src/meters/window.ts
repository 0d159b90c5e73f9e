import type { Account } from './account.js';
import type { LimitEntry } from './entry.js';

/** How used capacity comes back. Every method but `advance` expects an account that is up to date. */
export interface Window {
  /** Lets the time pass from the account's `UPDATED_AT` until `now`. */
  advance(account: Account, now: number): void;
  /** Adds `amount` to what the meter has used. */
  charge(account: Account, meter: number, amount: number): void;
  /** Takes up to `amount` off the meter, which stops at 0. A refund returns only the part of its charge that is still there. */
  refund(account: Account, meter: number, amount: number, refundOf: LimitEntry['refundOf']): void;
  /** The time until `excess` has left the meter, which has used at least that much. */
  msToDrain(account: Account, meter: number, excess: number, rate: number): number;
}

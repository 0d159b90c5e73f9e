import type { Draw } from '../claim.js';
import { type Account, FIRST_METER, METER_CELLS, OUTFLOW, RATE, UPDATED_AT, USED } from './account.js';
import { asOneCharge, type Window } from './window.js';

/** What was used drains at a steady rate. */
export class Bucket implements Window {
  advance(account: Account, now: number): void {
    const elapsed = now - account[UPDATED_AT]!;
    for (let meter = FIRST_METER; meter < account.length; meter += METER_CELLS) {
      const drained = Math.min(account[meter + USED]!, elapsed * account[meter + RATE]!);
      account[meter + USED]! -= drained;
      account[meter + OUTFLOW]! += drained;
    }
  }

  noteCharge(): void {}

  readonly chargesOn: Window['chargesOn'] = asOneCharge;

  /**
   * A charge is still on the meter up to the lowest level that the meter has had since. That level is not kept, but
   * it has two lower bounds: the charge less all draining since, and the level just after it less all outflow since.
   */
  takeBack(account: Account, meter: number, amount: number, draw?: Draw): number {
    if (!draw) return amount;
    const undrained = draw.charged - (account[UPDATED_AT]! - draw.chargedAt) * account[meter + RATE]!;
    return Math.min(amount, Math.max(undrained, draw.mark - account[meter + OUTFLOW]!, 0));
  }

  msToDrain(_account: Account, _meter: number, excess: number, rate: number): number {
    return excess / rate;
  }
}

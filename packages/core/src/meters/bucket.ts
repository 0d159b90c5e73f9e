import type { Quota } from '../limits/quota.js';
import { type Account, FIRST_METER, METER_CELLS, meterOf, OUTFLOW, RATE, UPDATED_AT, USED } from './account.js';
import type { Window } from './window.js';

/** What was used drains at a steady rate. */
export const bucket: Window = {
  advance({ cells }, now) {
    const elapsed = now - cells[UPDATED_AT]!;
    for (let meter = FIRST_METER; meter < cells.length; meter += METER_CELLS) {
      const drained = Math.min(cells[meter + USED]!, elapsed * cells[meter + RATE]!);
      cells[meter + USED]! -= drained;
      cells[meter + OUTFLOW]! += drained;
    }
  },

  charge({ cells }, meter, amount) {
    cells[meter + USED]! += amount;
  },

  /**
   * A charge is still on the meter up to the lowest level that the meter has had since. That level is not kept, but it
   * has two lower bounds. One is the charge less all draining since. The other is the level just after the charge, less
   * all outflow since.
   */
  refund({ cells }, meter, amount, refundOf) {
    let refund = Math.min(amount, cells[meter + USED]!);
    if (refundOf) {
      const undrained = refundOf.charge - (cells[UPDATED_AT]! - refundOf.at) * cells[meter + RATE]!;
      refund = Math.min(refund, Math.max(undrained, refundOf.mark - cells[meter + OUTFLOW]!, 0));
    }
    cells[meter + USED]! -= refund;
    cells[meter + OUTFLOW]! += refund;
  },

  msToDrain: (_account, _meter, excess, rate) => excess / rate,
};

/** When an override of a bucket ends, the bucket is left full at most. At the lower rate, a debt could take months to drain. */
export function forgiveOverride(account: Account, { unit, size, rate, period }: Quota): void {
  const { cells } = account;
  const meter = meterOf(account, unit);
  const excess = cells[meter + USED]! - size;
  if (period.kind !== 'bucket' || rate === 0 || rate >= cells[meter + RATE]! || excess <= 0) return;
  cells[meter + USED] = size;
  cells[meter + OUTFLOW]! += excess;
}

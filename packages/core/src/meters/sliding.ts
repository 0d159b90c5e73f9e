import { type Account, endOfMeters, FIRST_METER, METER_CELLS, UPDATED_AT, USED } from './account.js';
import type { Window } from './window.js';

/** Charges in the same 1/120 of the period share a row of the log, and leave with the last of them. */
const SLOTS = 120;

/** A row of the log is a time, followed by one amount for each meter. The oldest row is first. */
const rowLength = ({ units }: Account): number => 1 + units.length;
const columnOf = (meter: number): number => 1 + (meter - FIRST_METER) / METER_CELLS;

/** The charges that make up what the meter has used, oldest first. */
export function loggedCharges(account: Account, meter: number): { at: number; amount: number }[] {
  const { cells } = account;
  const charges = [];
  for (let row = endOfMeters(account); row < cells.length; row += rowLength(account)) {
    charges.push({ at: cells[row]!, amount: cells[row + columnOf(meter)]! });
  }
  return charges;
}

/** Each charge leaves one period after it was made. */
export const sliding: Window = {
  advance(account, now) {
    const { cells, period } = account;
    const firstRow = endOfMeters(account);
    let row = firstRow;
    for (; row < cells.length && cells[row]! + period.ms <= now; row += rowLength(account)) {
      // The last row empties the meters exactly, whatever rounding has left.
      const isLast = row + rowLength(account) === cells.length;
      for (let meter = FIRST_METER; meter < firstRow; meter += METER_CELLS) {
        cells[meter + USED] = isLast ? 0 : cells[meter + USED]! - cells[row + columnOf(meter)]!;
      }
    }
    if (row > firstRow) cells.splice(firstRow, row - firstRow);
  },

  charge(account, meter, amount) {
    const { cells, period } = account;
    const now = cells[UPDATED_AT]!;
    const slotOf = (time: number): number => Math.floor((time * SLOTS) / period.ms);
    let row = cells.length - rowLength(account);
    if (row < endOfMeters(account) || slotOf(cells[row]!) !== slotOf(now)) {
      row = cells.length;
      cells.push(now, ...account.units.map(() => 0));
    }
    cells[row] = now;
    cells[row + columnOf(meter)]! += amount;
    cells[meter + USED]! += amount;
  },

  refund(account, meter, amount, refundOf) {
    const { cells, period } = account;
    if (refundOf && refundOf.at + period.ms <= cells[UPDATED_AT]!) return;
    const most = Math.min(amount, cells[meter + USED]!);
    let taken = 0;
    // A refund begins at its own charge. A credit begins at the latest, so that it does not expire with an old one.
    const [first, last] = [endOfMeters(account), cells.length - rowLength(account)];
    const step = refundOf ? rowLength(account) : -rowLength(account);
    for (let row = refundOf ? first : last; row >= first && row <= last && taken < most; row += step) {
      if (refundOf && cells[row]! < refundOf.at) continue;
      const part = Math.min(most - taken, cells[row + columnOf(meter)]!);
      cells[row + columnOf(meter)]! -= part;
      taken += part;
    }
    cells[meter + USED]! -= taken;
  },

  msToDrain(account, meter, excess) {
    const { cells, period } = account;
    let left = excess;
    for (let row = endOfMeters(account); row < cells.length; row += rowLength(account)) {
      left -= cells[row + columnOf(meter)]!;
      if (left <= 0) return cells[row]! + period.ms - cells[UPDATED_AT]!;
    }
    return period.ms;
  },
};

import type { CalendarPeriod } from '../limits/calendar.js';
import { type Span, spanAt } from '../limits/calendar.js';
import { type Account, ALERTED, FIRST_METER, METER_CELLS, UPDATED_AT, USED, unitAt } from './account.js';
import { closePeriod, refundLastPeriod, removeEnded, upgradeSums } from './grants.js';
import type { Window } from './window.js';

function spanOf({ period, cells }: Account, time = cells[UPDATED_AT]!): Span {
  return spanAt(period as CalendarPeriod, time);
}

/** Forgets what was used, and the top-ups that it was used from. */
export function startPeriod(account: Account): void {
  const { cells } = account;
  upgradeSums(account);
  if (account.credit) closePeriod(account);
  for (let meter = FIRST_METER; meter < cells.length; meter += METER_CELLS) {
    cells[meter + USED] = 0;
    cells[meter + ALERTED] = 0;
  }
}

/** Everything comes back at once, when the day, week or month ends. */
export const calendar: Window = {
  advance(account, now) {
    if (account.credit) removeEnded(account, now);
    if (account.cells[UPDATED_AT]! < spanOf(account, now).start) startPeriod(account);
  },

  charge({ cells }, meter, amount) {
    cells[meter + USED]! += amount;
  },

  refund(account, meter, amount, refundOf) {
    const { cells } = account;
    if (refundOf && refundOf.at < spanOf(account).start)
      return refundLastPeriod(account, unitAt(account, meter), amount);
    cells[meter + USED] = Math.max(cells[meter + USED]! - amount, 0);
    // A meter that an operator has emptied raises its alerts afresh.
    if (!refundOf && cells[meter + USED] === 0) cells[meter + ALERTED] = 0;
  },

  msToDrain: (account) => spanOf(account).end - account.cells[UPDATED_AT]!,
};

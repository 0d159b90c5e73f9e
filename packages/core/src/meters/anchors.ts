import type { CalendarPeriod } from '../limits/calendar.js';
import { spanAt } from '../limits/calendar.js';
import type { Period } from '../limits/period.js';
import { type Account, UPDATED_AT } from './account.js';
import { startPeriod } from './calendar.js';

/**
 * The period that an account is to have, when its caller comes with another anchor. Calls that began earlier, and other
 * processes, may go on giving the old one. So the later anchor wins, and an earlier one waits until the period has ended.
 * An anchor inside the present period is a new subscription, which starts afresh.
 */
export function followAnchor(account: Account, given: Period, now: number): Period {
  const own = account.period as CalendarPeriod;
  const { anchor = -Infinity } = given as CalendarPeriod;
  if (own.anchor === undefined || anchor === own.anchor) return given;

  const updatedAt = account.cells[UPDATED_AT]!;
  const { start, end } = spanAt(own, updatedAt);
  if (now < end && anchor < own.anchor) return own;
  if (now >= end || (anchor > start && anchor <= now)) startPeriod(account);
  account.cells[UPDATED_AT] = Math.max(updatedAt, now);
  return given;
}

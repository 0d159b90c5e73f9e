import { invalid, oneOf, toMilliseconds } from '@tokenweir/common';
import { anchored, type CalendarPeriod, isTimeZone } from './calendar.js';
import type { LimitOptions } from './options.js';

const HOUR_MS = 3_600_000;
export const DAY_MS: number = 24 * HOUR_MS;
const USUAL_LENGTHS: Record<CalendarPeriod['unit'], number> = {
  day: DAY_MS,
  week: 7 * DAY_MS,
  month: 30 * DAY_MS,
  // JSON has no infinity.
  lifetime: Number.MAX_SAFE_INTEGER,
};

/** How a limit forgets what was used. It is plain data, because stores save it. */
export type Period = { readonly kind: 'bucket' | 'sliding'; readonly ms: number } | CalendarPeriod;

export function isLifetime(period: Period): boolean {
  return period.kind === 'calendar' && period.unit === 'lifetime';
}

export function anchorOf(period: Period): number | undefined {
  return period.kind === 'calendar' ? period.anchor : undefined;
}

/** Whether a limit on money over this period is a budget. The debt of a shorter one is soon waited out. */
export function isBudgetPeriod(ms: number): boolean {
  return ms > HOUR_MS;
}

/** The period of a limit. It has no anchor if that depends on the caller. */
export function periodOf(options: LimitOptions, path: string): Period {
  const { per = '1m', usd, window, timeZone, anchor, alertAt } = options;
  if (usd !== undefined && options.per === undefined) {
    throw invalid(`${path}.per`, "given for a limit in usd, such as 'month' or '1h'", undefined);
  }
  const unit = typeof per === 'string' ? per.trim().toLowerCase() : '';
  if (unit === 'day' || unit === 'week' || unit === 'month') return calendarPeriodOf(unit, options, path);
  requireAbsent({ timeZone, anchor }, "unless per is 'day', 'week' or 'month'", path);
  if (unit === 'lifetime') return calendarPeriodOf(unit, options, path);
  requireAbsent({ alertAt }, "unless per is 'day', 'week', 'month' or 'lifetime'", path);

  const expected = "a duration above 0 such as '10s', '1m' or '1h', or 'day', 'week', 'month' or 'lifetime'";
  const ms = toMilliseconds(`${path}.per`, per, expected);
  // '1M' could be meant as a month, and would be read as a minute.
  if (ms === 0 || ms === Infinity || /\d\s*M$/.test(String(per).trim())) throw invalid(`${path}.per`, expected, per);
  // A bucket starts full and then refills, so it would allow twice a budget in its first period.
  const usual = usd !== undefined && isBudgetPeriod(ms) ? 'sliding' : 'bucket';
  return { kind: oneOf(`${path}.window`, window ?? usual, ['bucket', 'sliding']), ms };
}

function calendarPeriodOf(unit: CalendarPeriod['unit'], options: LimitOptions, path: string): CalendarPeriod {
  const { window, anchor } = options;
  requireAbsent({ window }, 'with a calendar period', path);
  const zone = options.timeZone ?? 'UTC';
  if (typeof zone !== 'string' || !isTimeZone(zone.trim())) {
    throw invalid(`${path}.timeZone`, "a time zone such as 'Asia/Tokyo'", zone);
  }
  const period: CalendarPeriod = { kind: 'calendar', ms: USUAL_LENGTHS[unit], unit, timeZone: zone.trim() };
  return anchor === undefined || typeof anchor === 'function' ? period : anchored(period, `${path}.anchor`, anchor);
}

function requireAbsent(fields: Record<string, unknown>, condition: string, path: string): void {
  for (const [name, value] of Object.entries(fields)) {
    if (value !== undefined) throw invalid(`${path}.${name}`, `left out ${condition}`, value);
  }
}

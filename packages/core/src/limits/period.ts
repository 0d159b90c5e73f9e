import { invalid, oneOf, toMilliseconds } from '@tokenweir/common';
import { loadTemporal } from '@tokenweir/lazy';
import type { Temporal } from 'temporal-polyfill';
import type { LimitOptions } from './options.js';

const HOUR_MS = 3_600_000;
export const DAY_MS: number = 24 * HOUR_MS;
const USUAL_LENGTHS: Record<'day' | 'week' | 'month', number> = { day: DAY_MS, week: 7 * DAY_MS, month: 30 * DAY_MS };

export interface CalendarPeriod {
  readonly kind: 'calendar';
  /** Its usual length, which sets the rate that is reported for it. */
  readonly ms: number;
  readonly unit: keyof typeof USUAL_LENGTHS;
  readonly timeZone: string;
}

/** How a limit forgets what was used. It is plain data, because stores save it. */
export type Period = { readonly kind: 'bucket' | 'sliding'; readonly ms: number } | CalendarPeriod;

export interface Span {
  readonly start: number;
  readonly end: number;
}

/** The library is loaded only if there is a calendar limit. */
const temporal = (): typeof Temporal => loadTemporal().Temporal;

function dateAt(time: number, timeZone: string): Temporal.PlainDate {
  return temporal().Instant.fromEpochMilliseconds(Math.floor(time)).toZonedDateTimeISO(timeZone).toPlainDate();
}

function isTimeZone(name: string): boolean {
  try {
    dateAt(0, name);
    return true;
  } catch (error) {
    if (error instanceof RangeError) return false;
    throw error;
  }
}

const latestSpans = new WeakMap<CalendarPeriod, Span>();

/** The day, week (from Monday) or month that `time` is in. */
export function spanAt(period: CalendarPeriod, time: number): Span {
  let span = latestSpans.get(period);
  if (!span || time < span.start || time >= span.end) {
    const { unit, timeZone } = period;
    const date = dateAt(time, timeZone);
    const dayOfPeriod = { day: 1, week: date.dayOfWeek, month: date.day }[unit];
    const first = date.subtract({ days: dayOfPeriod - 1 });
    const next = first.add({ [`${unit}s`]: 1 });
    span = {
      start: first.toZonedDateTime(timeZone).epochMilliseconds,
      end: next.toZonedDateTime(timeZone).epochMilliseconds,
    };
    latestSpans.set(period, span);
  }
  return span;
}

/** Whether a limit on money over this period is a budget. The debt of a shorter one is soon waited out. */
export function isBudgetPeriod(ms: number): boolean {
  return ms > HOUR_MS;
}

export function periodOf(options: LimitOptions, path: string): Period {
  const { per = '1m', usd, window, timeZone, alertAt } = options;
  if (usd !== undefined && options.per === undefined) {
    throw invalid(`${path}.per`, "given for a limit in usd, such as 'month' or '1h'", undefined);
  }
  const unit = typeof per === 'string' ? per.trim().toLowerCase() : '';
  if (unit === 'day' || unit === 'week' || unit === 'month') {
    if (window !== undefined) throw invalid(`${path}.window`, 'left out with a calendar period', window);
    const zone = timeZone ?? 'UTC';
    if (typeof zone !== 'string' || !isTimeZone(zone.trim())) {
      throw invalid(`${path}.timeZone`, "a time zone such as 'Asia/Tokyo'", zone);
    }
    return { kind: 'calendar', ms: USUAL_LENGTHS[unit], unit, timeZone: zone.trim() };
  }

  for (const [name, value] of Object.entries({ timeZone, alertAt })) {
    if (value !== undefined) throw invalid(`${path}.${name}`, "left out unless per is 'day', 'week' or 'month'", value);
  }
  const expected = "a duration above 0 such as '10s', '1m' or '1h', or 'day', 'week' or 'month'";
  const ms = toMilliseconds(`${path}.per`, per, expected);
  // '1M' could be meant as a month, and would be read as a minute.
  if (ms === 0 || ms === Infinity || /\d\s*M$/.test(String(per).trim())) throw invalid(`${path}.per`, expected, per);
  // A bucket starts full and then refills, so it would allow twice a budget in its first period.
  const usual = usd !== undefined && isBudgetPeriod(ms) ? 'sliding' : 'bucket';
  return { kind: oneOf(`${path}.window`, window ?? usual, ['bucket', 'sliding']), ms };
}

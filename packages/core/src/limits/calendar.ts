/** Where calendar periods begin and end. */

import type { Temporal } from '@js-temporal/polyfill';
import { invalid } from '@tokenweir/common';
import { loadTemporal } from '@tokenweir/lazy';
import type { CalendarPeriod } from './period.js';

export interface Span {
  readonly start: number;
  /** It is `Infinity` for a lifetime. */
  readonly end: number;
}

/** This was a Monday and the first of a month, so its anniversaries are the calendar's own periods. */
const DEFAULT_ANCHOR = '2001-01-01T00:00';
const MEAN_MONTH_MS = (365.2425 / 12) * 86_400_000;
const LIFETIME: Span = { start: 0, end: Infinity };
/** A smaller timestamp would be before 1974, and is surely in seconds. */
const MIN_TIMESTAMP_MS = 1e11;
const HAS_OFFSET = /:\d\d(?:[.,]\d+)?(?:z|[+-]\d\d(?::?\d\d)?)(?:\[.*\])?$/i;

/** The library is loaded only if there is a calendar limit. */
const temporal = (): typeof Temporal => loadTemporal().Temporal;

function wallTimeAt(time: number, timeZone: string): Temporal.PlainDateTime {
  return temporal().Instant.fromEpochMilliseconds(Math.floor(time)).toZonedDateTimeISO(timeZone).toPlainDateTime();
}

/** Temporal throws a `RangeError` for any text or number that it cannot use. */
function unlessInvalid<Result>(read: () => Result): Result | undefined {
  try {
    return read();
  } catch (error) {
    if (error instanceof RangeError) return undefined;
    throw error;
  }
}

export function isTimeZone(name: string): boolean {
  return unlessInvalid(() => wallTimeAt(0, name)) !== undefined;
}

/** The time of a date that a user has given. Text without an offset is a wall-clock time in `timeZone`. */
export function timeOf(name: string, date: unknown, timeZone: string): number {
  const time = unlessInvalid(() => {
    if (typeof date !== 'string') return date instanceof Date ? date.getTime() : date;
    const text = date.trim();
    const { Instant, PlainDateTime } = temporal();
    return (HAS_OFFSET.test(text) ? Instant.from(text) : PlainDateTime.from(text).toZonedDateTime(timeZone))
      .epochMilliseconds;
  });
  const isInSeconds = typeof date === 'number' && date < MIN_TIMESTAMP_MS;
  if (typeof time === 'number' && !isInSeconds && new Date(time).getUTCFullYear() <= 9999) return time;
  throw invalid(name, "a Date, ISO text such as '2027-01-31', or milliseconds since 1970 (not seconds)", date);
}

/** The same period, starting on the anniversaries of `date`. */
export function anchored(period: CalendarPeriod, name: string, date: unknown): CalendarPeriod {
  const { kind, ms, unit, timeZone } = period;
  return { kind, ms, unit, timeZone, anchor: timeOf(name, date, timeZone) };
}

const latestSpans = new WeakMap<CalendarPeriod, Span>();

/** The day, week, month or lifetime that `time` is in. */
export function spanAt(period: CalendarPeriod, time: number): Span {
  let span = latestSpans.get(period);
  if (!span || time < span.start || time >= span.end) {
    span = period.unit === 'lifetime' ? LIFETIME : findSpan(period, time);
    latestSpans.set(period, span);
  }
  return span;
}

function findSpan({ unit, ms, timeZone, anchor }: CalendarPeriod, time: number): Span {
  const first = anchor === undefined ? temporal().PlainDateTime.from(DEFAULT_ANCHOR) : wallTimeAt(anchor, timeZone);
  // Each start is counted from the anchor, so that a short month does not move the later ones.
  const startOf = (count: number): number =>
    first.add({ [`${unit}s`]: count }).toZonedDateTime(timeZone).epochMilliseconds;

  let count = Math.floor(
    (time - (anchor ?? Date.parse(`${DEFAULT_ANCHOR}Z`))) / (unit === 'month' ? MEAN_MONTH_MS : ms),
  );
  let [start, end] = [startOf(count), startOf(count + 1)];
  while (time < start) [start, end] = [startOf(--count), start];
  while (time >= end) [start, end] = [end, startOf(++count + 1)];
  return { start, end };
}

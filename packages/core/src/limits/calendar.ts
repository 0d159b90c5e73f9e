/** Where calendar periods begin and end. */

import { invalid } from '@tokenweir/common';
import { loadLuxon } from '@tokenweir/lazy';
import type { DateTime, Zone } from 'luxon';

/** A lifetime is a calendar period that never ends. */
export interface CalendarPeriod {
  readonly kind: 'calendar';
  /** Its usual length, which sets the rate that is reported for it. */
  readonly ms: number;
  readonly unit: 'day' | 'week' | 'month' | 'lifetime';
  readonly timeZone: string;
  /** The time on whose anniversaries the periods start. Without one they follow the calendar. */
  readonly anchor?: number;
}

export interface Span {
  readonly start: number;
  /** It is `Infinity` for a lifetime. */
  readonly end: number;
}

/** This was a Monday and the first of a month, so its anniversaries are the calendar's own periods. */
const DEFAULT_ANCHOR = Date.UTC(2001, 0, 1);
const MEAN_MONTH_MS = (365.2425 / 12) * 86_400_000;
const LIFETIME: Span = { start: 0, end: Infinity };
/** A smaller timestamp would be before 1974, and is surely in seconds. */
const MIN_TIMESTAMP_MS = 1e11;
const HAS_OFFSET = /T.*[Z+-]/;
/** Luxon would also take a year alone, or a time of today. */
const HAS_DAY = /^\d{4}-?\d\d-?\d\d(T|$)/;

/** The library is loaded only if there is a calendar limit. Its own look-up would take names such as `local` too. */
function zoneNamed(name: string): Zone {
  const { FixedOffsetZone, IANAZone } = loadLuxon();
  if (name === 'UTC') return FixedOffsetZone.utcInstance;
  const [, hours, minutes = '00'] = /^([+-](?:[01]\d|2[0-3]))(?::?([0-5]\d))?$/.exec(name) ?? [];
  return hours ? FixedOffsetZone.parseSpecifier(`UTC${hours}:${minutes}`) : IANAZone.create(name);
}

/** What the zone's clocks show at that time. It is held as a time in UTC, which no change of the clocks disturbs. */
function wallTimeAt(time: number, timeZone: string): DateTime {
  const { DateTime } = loadLuxon();
  return DateTime.fromMillis(Math.floor(time), { zone: zoneNamed(timeZone) }).toUTC(0, { keepLocalTime: true });
}

/** Of a wall time that comes twice, this is the first. One that the clocks skip is moved on by as much as they skip. */
function timeAt(wallTime: DateTime, timeZone: string): number {
  const times = wallTime.setZone(zoneNamed(timeZone), { keepLocalTime: true }).getPossibleOffsets();
  return Math.min(...times.map((each) => each.toMillis()));
}

export function isTimeZone(name: string): boolean {
  return zoneNamed(name).isValid;
}

function timeIn(text: string, timeZone: string): number {
  const iso = text
    .trim()
    .toUpperCase()
    .replace(' ', 'T')
    .replace(/\[.*\]$/, '');
  const parsed = loadLuxon().DateTime.fromISO(iso, { zone: 'utc' });
  if (!parsed.isValid || !HAS_DAY.test(iso)) return NaN;
  return HAS_OFFSET.test(iso) ? parsed.toMillis() : timeAt(parsed, timeZone);
}

/** The time of a date that a user has given. Text without an offset is a wall-clock time in `timeZone`. */
export function timeOf(name: string, date: unknown, timeZone: string, otherForms = ''): number {
  const time = typeof date === 'string' ? timeIn(date, timeZone) : date instanceof Date ? date.getTime() : date;
  const isInSeconds = typeof date === 'number' && date < MIN_TIMESTAMP_MS;
  const year = typeof time === 'number' ? new Date(time).getUTCFullYear() : NaN;
  if (!isInSeconds && year >= 0 && year <= 9999) return time as number;
  throw invalid(
    name,
    `${otherForms}a Date, ISO text such as '2027-01-31', or milliseconds since 1970 (not seconds)`,
    date,
  );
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
  const first = anchor === undefined ? wallTimeAt(DEFAULT_ANCHOR, 'UTC') : wallTimeAt(anchor, timeZone);
  // Each start is counted from the anchor, so that a short month does not move the later ones.
  const startOf = (count: number): number => timeAt(first.plus({ [`${unit}s`]: count }), timeZone);

  let count = Math.floor((time - (anchor ?? DEFAULT_ANCHOR)) / (unit === 'month' ? MEAN_MONTH_MS : ms));
  let [start, end] = [startOf(count), startOf(count + 1)];
  while (time < start) [start, end] = [startOf(--count), start];
  while (time >= end) [start, end] = [end, startOf(++count + 1)];
  return { start, end };
}

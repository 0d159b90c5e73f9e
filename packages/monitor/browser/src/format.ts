import type { LimitSummary, Meter } from '../../src/dashboard/meters.js';

type Rounding = 'floor' | 'halfExpand';

const UNIT_NAMES: Readonly<Record<string, string>> = {
  inputTokens: 'input tokens',
  outputTokens: 'output tokens',
  concurrency: 'at once',
};
const DURATIONS = [
  ['day', 86_400_000],
  ['hour', 3_600_000],
  ['minute', 60_000],
  ['second', 1000],
  ['millisecond', 1],
] as const;

export function whole(value: number): string {
  return Math.floor(value).toLocaleString('en-US');
}

/** For axes and legends, such as 12.6K. */
export function compact(value: number): string {
  return value.toLocaleString('en-US', { notation: 'compact', maximumSignificantDigits: 3 });
}

export function dollars(value: number, roundingMode: Rounding = 'halfExpand'): string {
  if (value > 0 && value < 0.0001) return '<$0.0001';
  const maximumFractionDigits = value < 1 ? 4 : 2;
  return value.toLocaleString('en-US', { style: 'currency', currency: 'USD', maximumFractionDigits, roundingMode });
}

export function unitName(unit: string): string {
  return UNIT_NAMES[unit] ?? unit;
}

/** It is rounded down, so that a meter with room left never reads as full. */
export function amount(unit: Meter['unit'], value: number): string {
  return unit === 'usd' ? dollars(value, 'floor') : whole(value);
}

export function percent(share: number): string {
  return share > 0 && share < 0.01 ? '<1%' : `${Math.floor(share * 100 + 1e-9)}%`;
}

/** Such as "a minute" or "in 30 days". */
export function per(ms: number): string {
  const [name, length] = DURATIONS.find(([, each]) => ms % each === 0) ?? DURATIONS[4];
  return ms === length ? `${name === 'hour' ? 'an' : 'a'} ${name}` : `in ${whole(ms / length)} ${name}s`;
}

export function periodOf({ calendar, perMs }: LimitSummary): string {
  return perMs === undefined ? (calendar === 'lifetime' ? 'in all' : `a ${calendar}`) : per(perMs);
}

/** Such as "850 ms", "42 s" or "3 min". */
export function duration(ms: number): string {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 120_000) return `${Number((ms / 1000).toPrecision(ms < 10_000 ? 2 : 3))} s`;
  return ms < 7_200_000 ? `${Math.floor(ms / 60_000)} min` : `${Math.floor(ms / 3_600_000)} h`;
}

export function dateTime(time: number | string): string {
  return new Date(time).toLocaleString([], { month: 'short', day: 'numeric', hour: '2-digit', minute: '2-digit' });
}

export function timeOfDay(time: number | string): string {
  return new Date(time).toTimeString().slice(0, 8);
}

/** Works out figures from the records of calls. */

import type { CallRecord } from './traffic.js';

/** It includes `from` and excludes `to`. */
export interface Span {
  readonly from: number;
  readonly to: number;
}

export function sum(values: readonly number[]): number {
  return values.reduce((total, value) => total + value, 0);
}

export function isWithin(time: number, { from, to }: Span): boolean {
  return time >= from && time < to;
}

export function secondsOf({ from, to }: Span): number {
  return (to - from) / 1000;
}

export function callsOf(records: readonly CallRecord[], key: string): CallRecord[] {
  return records.filter((record) => record.key === key);
}

export function admittedIn(records: readonly CallRecord[], span: Span): CallRecord[] {
  return records.filter(({ admittedAt }) => isWithin(admittedAt, span));
}

export function waitingAt(records: readonly CallRecord[], time: number): CallRecord[] {
  return records.filter(({ arrivedAt, admittedAt, refusedAt }) =>
    isWithin(time, { from: arrivedAt, to: Math.min(admittedAt, refusedAt) }),
  );
}

/** The longest time in the span without an admission, in milliseconds. */
export function longestGapMs(records: readonly CallRecord[], span: Span): number {
  const times = [span.from, ...admissionTimes(records, span), span.to];
  return Math.max(...times.slice(1).map((time, index) => time - times[index]!));
}

/**
 * The time from the start of the span to the first admission from which calls get through at 90% of `perSecond`: over
 * the next 100 ms, the next second, and the rest of the span. It is `Infinity` if there is none before the last second.
 */
export function msUntilFullRate(records: readonly CallRecord[], span: Span, perSecond: number): number {
  const times = admissionTimes(records, span);
  const isFull = (part: Span): boolean =>
    times.filter((time) => isWithin(time, part)).length >= 0.9 * perSecond * secondsOf(part);
  const first = times.find(
    (from) => from + 1000 <= span.to && [from + 100, from + 1000, span.to].every((to) => isFull({ from, to })),
  );
  return (first ?? Infinity) - span.from;
}

/** The total length of the 50 ms intervals in which any call was refused. Several calls must arrive in each. */
export function refusalMs(records: readonly CallRecord[]): number {
  const refused = records.filter(({ refusal }) => refusal);
  return 50 * new Set(refused.map(({ refusedAt }) => Math.floor(refusedAt / 50))).size;
}

function admissionTimes(records: readonly CallRecord[], span: Span): number[] {
  return admittedIn(records, span)
    .map(({ admittedAt }) => admittedAt)
    .sort((a, b) => a - b);
}

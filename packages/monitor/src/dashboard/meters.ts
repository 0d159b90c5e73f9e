/** Meters as the page shows them. */

import type { ListedMeter, MeterReport, Status } from '@tokenweir/core';
import type { CallerRecord, Owner } from './callers.js';
import type { Recorder } from './recorder.js';
import { HISTORY_SECONDS } from './timeline.js';

/** A rate counts as refusing for this long after it has. */
const RATE_REFUSAL_MS = 10_000;

const NEARLY_SPENT = 0.95;
const DAY_MS = 86_400_000;

export type LimitSummary = Status['limits'][number];

/** Times are in milliseconds since 1970. */
export interface Meter {
  readonly limit: LimitSummary;
  readonly scope: string;
  readonly unit: MeterReport['unit'];
  readonly used: number;
  readonly held: number;
  readonly capacity: number;
  readonly isShadow: boolean;
  readonly isSpent: boolean;
  readonly isOverridden: boolean;
  /** When all that is used has come back. It is `undefined` if that is never, or if nothing is used of a duration. */
  readonly resetsAt: number | undefined;
  readonly runsOutAt: number | undefined;
}

/** The first that applies is given. The docs explain each. */
export type State = 'notApplied' | 'spent' | 'full' | 'refusing' | 'runsOut' | 'nearlySpent' | 'lasts' | 'hasRoom';

export interface MeterRow extends Meter {
  /** The keys and labels that it is kept for. */
  readonly owners: readonly Owner[];
  readonly state: State;
}

export function meterOf(report: MeterReport | ListedMeter, limit: LimitSummary, now: number): Meter {
  const { scope, unit, used, held, capacity, shadow, resetMs, resetsAt, runsOutAt } = report;
  return {
    limit,
    scope,
    unit,
    used,
    held,
    capacity,
    isShadow: shadow,
    isSpent: 'isSpent' in report ? report.isSpent : used >= capacity,
    isOverridden: 'isOverridden' in report && report.isOverridden,
    resetsAt: resetsAt?.getTime() ?? (resetMs > 0 && resetMs < Infinity ? now + resetMs : undefined),
    runsOutAt: runsOutAt?.getTime(),
  };
}

/** Whether the page lists it with the budgets. That is any meter that takes long to come back, in any unit. */
export function isListedAsBudget({ limit: { perMs = Infinity, isBudget }, unit }: Meter): boolean {
  return unit !== 'concurrency' && (perMs > DAY_MS || (isBudget && unit === 'usd'));
}

export function isNearlySpent({ used, capacity }: Meter): boolean {
  return used >= NEARLY_SPENT * capacity;
}

function shareOf({ used, held, capacity }: Meter): number {
  return capacity > 0 ? (used + held) / capacity : 1;
}

/** Spent meters come first, and then the others by the share that is used and held. A shadow limit's come last. */
export function fullnessOf(meter: Meter): number {
  return Math.min(shareOf(meter), 999) + (meter.isSpent ? 1000 : 0) - (meter.isShadow ? 2000 : 0);
}

/** A scope of several fields is a JSON list of their values, unless it has been hashed or the limit has changed. */
export function ownersOf({ limit: { by }, scope }: Meter): Owner[] {
  if (by.length < 2) return by.map((field) => ({ field, value: scope }));
  try {
    const values: string[] = JSON.parse(scope);
    return values.length === by.length ? by.map((field, index) => ({ field, value: String(values[index]) })) : [];
  } catch {
    return [];
  }
}

export function rowOf(meter: Meter, recorder: Recorder, now: number): MeterRow {
  const owners = ownersOf(meter);
  const records =
    meter.limit.by.length === 0 ? [recorder.everyone] : owners.map((owner) => recorder.callers.find(owner));
  return {
    ...meter,
    owners,
    state: stateOf(
      meter,
      records.some((record) => isRefusing(meter, record?.refusal, now)),
    ),
  };
}

function isRefusing(meter: Meter, refusal: CallerRecord['refusal'], now: number): boolean {
  if (refusal?.limit !== meter.limit.name) return false;
  // Another process may have topped a budget up since, so an old refusal says nothing.
  const isRecent = now - refusal.at < (refusal.isForMoney ? HISTORY_SECONDS * 1000 : RATE_REFUSAL_MS);
  // A refusal does not say which of a limit's meters was short.
  const isSole = refusal.isForMoney && meter.limit.by.length < 2 && isListedAsBudget(meter);
  return isRecent && (isSole || shareOf(meter) >= 0.5);
}

function stateOf(meter: Meter, isRefusing: boolean): State {
  const isBudget = isListedAsBudget(meter);
  if (meter.isSpent) return isBudget ? 'spent' : 'full';
  if (isRefusing) return 'refusing';
  if (meter.runsOutAt !== undefined) return 'runsOut';
  if (isBudget && isNearlySpent(meter)) return 'nearlySpent';
  // Only a period with an end has a forecast.
  return isBudget && meter.limit.calendar !== undefined && meter.resetsAt !== undefined ? 'lasts' : 'hasRoom';
}

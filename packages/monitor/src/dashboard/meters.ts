/** Meters as the page shows them. */

import type { ListedMeter, MeterReport, Status } from '@tokenweir/core';
import type { Owner } from './callers.js';
import type { Recorder } from './recorder.js';
import { HISTORY_SECONDS } from './timeline.js';

/** A rate counts as refusing for this long after it has. */
const RATE_REFUSAL_MS = 10_000;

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
  /** When all that is used has come back. It is `undefined` if that is never, or if nothing is used of a duration. */
  readonly resetsAt: number | undefined;
  readonly runsOutAt: number | undefined;
}

export interface MeterRow extends Meter {
  /** The keys and labels that it is kept for. */
  readonly owners: readonly Owner[];
  /** Whether it has been refusing its owner's requests in this process. */
  readonly isRefusing: boolean;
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
    resetsAt: resetsAt?.getTime() ?? (resetMs > 0 && resetMs < Infinity ? now + resetMs : undefined),
    runsOutAt: runsOutAt?.getTime(),
  };
}

/** Whether it takes long to come back, as opposed to a rate. */
export function isBudget({ limit, unit }: Meter): boolean {
  return unit !== 'concurrency' && (limit.calendar !== undefined || (limit.isBudget && unit === 'usd'));
}

/** Spent meters come first, and then the others by the share that is used and held. */
export function fullnessOf({ used, held, capacity, isSpent }: Meter): number {
  return (isSpent ? 1000 : 0) + (capacity > 0 ? Math.min((used + held) / capacity, 999) : 1);
}

/** A scope of several fields is a JSON list of their values, unless it has been hashed. */
export function ownersOf({ limit: { by }, scope }: Meter): Owner[] {
  const values: string[] = by.length === 1 ? [scope] : scope.startsWith('[') ? JSON.parse(scope) : [];
  return values.map((value, index) => ({ field: by[index]!, value }));
}

export function rowOf(meter: Meter, recorder: Recorder, now: number): MeterRow {
  const owners = ownersOf(meter);
  const [only] = owners;
  const record = meter.limit.by.length === 0 ? recorder.everyone : owners.length === 1 && recorder.callers.find(only!);
  const refusal = record && record.refusal?.limit === meter.limit.name ? record.refusal : undefined;
  // Another process may have topped a budget up since, so an old refusal says nothing.
  const isRecent =
    refusal !== undefined && now - refusal.at < (refusal.isForMoney ? HISTORY_SECONDS * 1000 : RATE_REFUSAL_MS);
  // A refusal does not say which of a limit's meters was short.
  const isLikelyShort = refusal?.isForMoney ? isBudget(meter) : fullnessOf(meter) >= 0.5;
  return { ...meter, owners, isRefusing: isRecent && isLikelyShort };
}

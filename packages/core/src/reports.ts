/** What a limiter says about itself. */

import type { Priority } from './call.js';
import { Reach } from './limits/by.js';
import type { CalendarPeriod } from './limits/calendar.js';
import { type Span, spanAt } from './limits/calendar.js';
import type { Limit } from './limits/limit.js';
import { inOwnUnits, type Unit } from './limits/options.js';
import { grantedIn } from './limits/quota.js';
import { type MeterStatus, usedOf } from './meters/entry.js';
import { resetsAt, runsOutAt } from './thresholds.js';

/** A shared store's clock may differ from the limiter's by this much. */
const MAX_SKEW_MS = 60_000;

/** Counts for this process, since the limiter was created. */
export interface Stats {
  readonly admitted: number;
  readonly refused: number;
  /** The calls that are waiting now. */
  readonly queued: number;
  /** The leases that are open now. */
  readonly active: number;
  /** The mean over all admitted calls. */
  readonly meanWaitMs: number;
}

export interface Status {
  /** The calls that are waiting now, by priority. Further calls of open leases are under `'follow-up'`. */
  readonly queued: Readonly<Record<Priority | 'follow-up', number>>;
  readonly store: { readonly isShared: boolean; readonly isUp: boolean };
  /** Every limit that has an amount, those of routes included. */
  readonly limits: readonly {
    readonly name: string;
    /** Whether it is `by` only `'all'` or `'model'`. */
    readonly isForEveryone: boolean;
    /** The fields that it is shared by. There are none for `'all'`. */
    readonly by: readonly string[];
    /** It has either a duration or a calendar period. */
    readonly perMs: number | undefined;
    readonly calendar: CalendarPeriod['unit'] | undefined;
    readonly isBudget: boolean;
    /** It is empty if any of the amounts is a function. */
    readonly amounts: { readonly [Name in Unit]?: number };
  }[];
}

/** What is left of one amount of one limit. */
export interface Remaining {
  readonly limit: string;
  readonly unit: Unit;
  /** The amount for this caller, with its override and its grants. */
  readonly capacity: number;
  /** What has been charged. It is above `capacity` in debt. */
  readonly used: number;
  /** What is set aside for calls that are running. */
  readonly held: number;
  /** Holds are deducted, and it is never below 0. */
  readonly remaining: number;
  /** What is left of the grants. It is a part of `remaining`, but holds are not deducted. */
  readonly credit: number;
  /** The time until everything used so far has come back. It is `Infinity` on a lifetime limit. */
  readonly resetMs: number;
  /** For a day, week or month: when the period ends. */
  readonly resetsAt: Date | undefined;
}

export interface MeterReport extends Remaining {
  /** The fields that the limit is shared by, and their value for this meter. Both are empty for `by: 'all'`. */
  readonly by: readonly string[];
  readonly scope: string;
  /** What is used and held together. It is above `capacity` in debt. */
  readonly taken: number;
  readonly shadow: boolean;
  /** When it runs out at the pace so far, if that is before its period ends. Holds mostly come back, and do not count. */
  readonly runsOutAt: Date | undefined;
}

export function summaryOf({ name, by, reach, period, isBudget, fixedQuotas = [] }: Limit): Status['limits'][number] {
  return {
    name,
    isForEveryone: reach === Reach.everyone,
    by,
    perMs: period.kind === 'calendar' ? undefined : period.ms,
    calendar: period.kind === 'calendar' ? period.unit : undefined,
    isBudget,
    amounts: Object.fromEntries(fixedQuotas.map(({ unit, amount }) => [unit, inOwnUnits(unit, amount)])),
  };
}

export function remainingOf(status: MeterStatus, now: number): Remaining {
  const { entry, room, held, resetMs, drawn = 0, excess = 0 } = status;
  const { unit, size, period, terms } = entry.quota;
  const span = spanOf(status, now);
  return {
    limit: entry.limit.name,
    unit,
    capacity: inOwnUnits(unit, size + excess),
    used: inOwnUnits(unit, Math.max(usedOf(status) + excess, 0)),
    held: inOwnUnits(unit, held),
    remaining: inOwnUnits(unit, Math.max(room, 0)),
    credit: inOwnUnits(unit, Math.max(grantedIn(period, unit, terms) - drawn, 0)),
    resetMs,
    resetsAt: span && resetsAt(span),
  };
}

/** An account keeps its period to the end when its caller comes with an earlier anchor. Then only the store knows that end. */
function spanOf({ entry: { limit, quota }, resetMs }: MeterStatus, now: number): Span | undefined {
  if (quota.period.kind !== 'calendar' || quota.unit === 'concurrency') return undefined;
  const span = spanAt(quota.period, now);
  const endsElsewhere = limit.hasAnchorFunction && resetMs > 0 && Math.abs(now + resetMs - span.end) > MAX_SKEW_MS;
  return endsElsewhere ? { start: now + resetMs - quota.period.ms, end: now + resetMs } : span;
}

export function reportOf(status: MeterStatus, now: number, scope: string = status.entry.scope): MeterReport {
  const { limit, quota } = status.entry;
  const span = spanOf(status, now);
  return Object.assign(remainingOf(status, now), {
    by: limit.by,
    scope,
    taken: inOwnUnits(quota.unit, quota.size + (status.excess ?? 0) - status.room),
    shadow: limit.isShadow,
    runsOutAt: span && runsOutAt(usedOf(status), quota.size, span, now),
  });
}

import type { Caller, Limiter, MeterReport } from '@tokenweir/core';
import { HISTORY_SECONDS, noTotals, PRIORITIES, type Recorder, Second, type Totals } from './recorder.js';

const TOP = 8;

export interface Series {
  readonly label: string;
  readonly values: number[];
  /** A limit, drawn dashed. */
  readonly isLimit?: boolean;
}

export interface Meter {
  readonly limit: string;
  readonly scope: string;
  readonly unit: string;
  /** Holds included. */
  readonly used: number;
  readonly capacity: number;
  readonly isShadow: boolean;
  readonly isCalendar: boolean;
  /** For calendar limits other than lifetimes, in milliseconds since the epoch. */
  readonly resetsAt?: number;
  readonly runsOutAt?: number;
}

/** Everything that the page shows. */
export interface Snapshot {
  readonly pid: number;
  readonly store: { readonly isShared: boolean; readonly isUp: boolean };
  readonly queued: number;
  readonly active: number;
  readonly totals: Totals;
  /** Seconds since the epoch. */
  readonly times: number[];
  readonly charts: Record<'tokens' | 'refusals' | 'queue' | 'waits' | 'estimates', Series[]>;
  readonly keys: [string, Totals][];
  readonly models: [string, Totals][];
  readonly rates: Meter[];
  readonly budgets: Meter[];
}

function addTo(sum: Totals, { tokens, usd, served, refused, cause }: Totals): Totals {
  return {
    tokens: sum.tokens + tokens,
    usd: sum.usd + usd,
    served: sum.served + served,
    refused: sum.refused + refused,
    cause: cause || sum.cause,
  };
}

/** The heaviest users, and those who were refused most. */
function top(maps: Map<string, Totals>[]): [string, Totals][] {
  const sums = new Map<string, Totals>();
  for (const map of maps) for (const [name, totals] of map) sums.set(name, addTo(sums.get(name) ?? noTotals(), totals));
  const by = (field: 'tokens' | 'refused'): [string, Totals][] =>
    [...sums].sort(([, a], [, b]) => b[field] - a[field] || b.served - a.served);
  return [
    ...new Map([
      ...by('tokens').slice(0, TOP),
      ...by('refused')
        .filter(([, { refused }]) => refused > 0)
        .slice(0, TOP / 2),
    ]),
  ];
}

function meterOf({ limit, scope, unit, taken, capacity, shadow, resetMs, resetsAt, runsOutAt }: MeterReport): Meter {
  return {
    limit,
    scope,
    unit,
    used: taken,
    capacity,
    isShadow: shadow,
    isCalendar: resetsAt !== undefined || resetMs === Infinity,
    resetsAt: resetsAt?.getTime(),
    runsOutAt: runsOutAt?.getTime(),
  };
}

/** The shared meters and those of recent callers, the fullest first. */
async function readMeters(limiter: Limiter, callers: Caller[]): Promise<Meter[]> {
  const readings = await Promise.allSettled([
    limiter.meters().then((reports) => reports.filter(({ by }) => by.length === 0)),
    ...callers.map((caller) => limiter.meters(caller)),
  ]);
  const reports = readings.flatMap((reading) => (reading.status === 'fulfilled' ? reading.value : []));
  return [...new Map(reports.map((each) => [JSON.stringify([each.limit, each.scope, each.unit]), each])).values()]
    .map(meterOf)
    .sort((a, b) => b.used / (b.capacity || 1) - a.used / (a.capacity || 1));
}

export async function snapshotOf(limiter: Limiter, recorder: Recorder): Promise<Snapshot> {
  const meters = await readMeters(limiter, [...recorder.callers.values()]);
  const now = Math.floor(limiter.clock.now() / 1000);
  const recorded = new Map(recorder.seconds.map((second) => [second.at, second]));
  const shown = Math.min(Math.max(now - (recorder.seconds[0]?.at ?? now) + 2, 30), HISTORY_SECONDS);
  const history = Array.from({ length: shown + 60 }, (_, index) => now - shown - 59 + index).map(
    (at) => recorded.get(at) ?? new Second(at),
  );
  const seconds = history.slice(60);

  /** For each second shown, the sum over the `span` seconds up to it. */
  const rolling = (span: number, read: (second: Second) => number): number[] =>
    seconds.map((_, index) =>
      history.slice(index + 61 - span, index + 61).reduce((sum, second) => sum + read(second), 0),
    );
  const keys = top(seconds.map((second) => second.keys));
  const causes = [...new Set(seconds.flatMap(({ refusals }) => [...refusals.keys()]))];
  const { limits, store } = limiter.status();
  const { queued, active } = limiter.stats();
  const tokenLimits = limits.flatMap(({ name, isForEveryone, perMs, amounts: { tokens } }) => {
    if (tokens === undefined || perMs === undefined) return [];
    const values = seconds.map(() => (tokens * 60_000) / perMs);
    return { label: `Limit ${name}${isForEveryone ? '' : ' (each)'}`, values, isLimit: true };
  });

  return {
    pid: process.pid,
    store,
    queued,
    active,
    totals: seconds.reduce((sum, { all }) => addTo(sum, all), noTotals()),
    times: seconds.map(({ at }) => at),
    charts: {
      tokens: [
        { label: 'All keys', values: rolling(60, ({ all }) => all.tokens) },
        ...keys.slice(0, 2).map(([key]) => ({
          label: key.slice(0, 40) || '(no key)',
          values: rolling(60, (second) => second.keys.get(key)?.tokens ?? 0),
        })),
        ...tokenLimits,
      ],
      refusals: causes.map((label) => ({
        label,
        values: rolling(10, ({ refusals }) => (refusals.get(label) ?? 0) / 10),
      })),
      queue: PRIORITIES.map((label, index) => ({ label, values: seconds.map(({ queued }) => queued[index]!) })),
      waits: PRIORITIES.map((label, index) => {
        const counts = rolling(10, ({ admitted }) => admitted[index]!);
        return {
          label,
          values: rolling(10, ({ waitedMs }) => waitedMs[index]!).map((sum, at) => sum / (counts[at] || 1)),
        };
      }),
      estimates: [
        { label: 'Estimated', values: rolling(60, ({ estimatedInput }) => estimatedInput) },
        { label: 'Real', values: rolling(60, ({ realInput }) => realInput) },
      ],
    },
    keys,
    models: top(seconds.map(({ models }) => models)),
    rates: meters.filter(({ isCalendar }) => !isCalendar).slice(0, TOP),
    budgets: meters.filter(({ isCalendar }) => isCalendar).slice(0, TOP),
  };
}

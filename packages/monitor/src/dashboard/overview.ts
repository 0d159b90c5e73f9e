import { type Totals, totalsOf } from './activity.js';
import { type Charts, chartsOf } from './charts.js';
import type { Top } from './heavy-hitters.js';
import type { MeterList } from './meter-list.js';
import { type Meter, type MeterRow, rowOf } from './meters.js';
import type { BudgetCounts } from './ranking.js';
import { type FromStore, type Provenance, provenanceOf, type Sources } from './sources.js';
import { HISTORY_SECONDS } from './timeline.js';

const PAGE_SIZE = 10;
const KEYS_CHARTED = 2;

export interface Page {
  readonly rows: MeterRow[];
  /** Pages count from 1. */
  readonly number: number;
  readonly pages: number;
  readonly total: number;
}

export interface Overview extends Provenance {
  readonly queued: number;
  readonly active: number;
  readonly totals: Totals;
  readonly keys: Top;
  readonly models: Top;
  readonly charts: Charts;
  readonly meters: FromStore & {
    readonly budgets: Page;
    readonly rates: Page;
    readonly counts: BudgetCounts | undefined;
    readonly firstToRunOut: MeterRow | undefined;
  };
}

export async function overviewOf(sources: Sources, pages: { budgets: number; rates: number }): Promise<Overview> {
  const { limiter, recorder, ranking } = sources;
  const second = Math.floor(limiter.clock.now() / 1000);
  const [{ reading, problem }, keys, models] = await Promise.all([
    ranking.current(),
    recorder.keys.top(second),
    recorder.models.top(second),
  ]);
  const provenance = provenanceOf(sources);
  const row = (meter: Meter): MeterRow => rowOf(meter, recorder, provenance.now);

  function pageOf(meters: MeterList | undefined, wanted: number): Page {
    const total = meters?.length ?? 0;
    const count = Math.max(Math.ceil(total / PAGE_SIZE), 1);
    const number = Math.min(Math.max(Math.floor(wanted) || 1, 1), count);
    const rows = meters?.slice((number - 1) * PAGE_SIZE, number * PAGE_SIZE).map(row) ?? [];
    return { rows, number, pages: count, total };
  }

  const { queued, active } = limiter.stats();
  const charted = keys.rows.filter(([, { tokens }]) => tokens > 0).slice(0, KEYS_CHARTED);
  return {
    ...provenance,
    queued,
    active,
    totals: totalsOf(recorder.timeline.upTo(second, HISTORY_SECONDS)),
    keys,
    models,
    charts: chartsOf(
      recorder,
      limiter.status().limits,
      charted.map(([key]) => key),
      second,
    ),
    meters: {
      asOf: reading?.at,
      problem,
      budgets: pageOf(reading?.budgets, pages.budgets),
      rates: pageOf(reading?.rates, pages.rates),
      counts: reading?.counts,
      firstToRunOut: reading?.firstToRunOut && row(reading.firstToRunOut),
    },
  };
}

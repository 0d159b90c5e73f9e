import type { JSX } from 'preact';
import { useMemo, useState } from 'preact/hooks';
import type { Owner } from '../../../src/dashboard/callers.js';
import type { HistoryView, Spend } from '../../../src/dashboard/history.js';
import { urlOf, useView } from '../data.js';
import { dollars, whole } from '../format.js';
import { Chart } from '../parts/chart.js';
import { OwnerLink } from '../parts/names.js';
import { Panel } from '../parts/panel.js';
import { Table } from '../parts/table.js';

const REFRESH_MS = 15_000;
/** The server keeps an answer for a minute. */
const STALE_MS = 90_000;
const RANGES = [7, 30, 90];

/** The ledger's days are dates with no zone, which are drawn as days in UTC. */
const dayText = (seconds: number): string =>
  new Date(seconds * 1000).toLocaleDateString([], { month: 'short', day: 'numeric', timeZone: 'UTC' });

function SpendTable({ field, spends }: { field: 'key' | 'model'; spends: readonly Spend[] }): JSX.Element {
  const rows = spends.map(({ name, calls, usd }) => ({
    id: name,
    cells: [<OwnerLink owner={{ field, value: name }} />, whole(calls), dollars(usd)],
  }));
  return (
    <Table headings={[field === 'key' ? 'Top keys' : 'Top models', 'Calls', 'Cost']} rows={rows} empty="No calls." />
  );
}

export function HistoryPanel({ owner }: { owner?: Owner }): JSX.Element {
  const [days, setDays] = useState(30);
  const parameters = { ...owner, days };
  const { data, error, localTime } = useView<HistoryView>('history', parameters, REFRESH_MS);
  const times = useMemo(() => data?.days.map(({ name }) => Date.parse(name) / 1000) ?? [], [data]);
  const series = useMemo(() => [{ label: 'Cost', values: data?.days.map(({ usd }) => usd) ?? [] }], [data]);
  const source = {
    covers: 'The ledger, all processes',
    asOf: data && localTime(data.asOf),
    problem: error,
    staleMs: STALE_MS,
  };
  return (
    <Panel title="Spend history" source={source} choice={`${days} ${times.length}`} class="full">
      {data && (
        <>
          <div class="controls">
            <span class="summary">
              <b>{dollars(data.days.reduce((sum, { usd }) => sum + usd, 0))}</b> in {data.days.length} days, by{' '}
              {data.timeZone} time
            </span>
            {RANGES.map((range) => (
              <button key={range} type="button" aria-pressed={range === days} onClick={() => setDays(range)}>
                {range} days
              </button>
            ))}
            <a href={urlOf('csv', parameters)}>Download CSV</a>
          </div>
          <div class="columns">
            <div>
              <Chart
                label="cost by day"
                times={times}
                series={series}
                timeText={dayText}
                valueText={dollars}
                barSeconds={86_400}
              />
            </div>
            <SpendTable field="model" spends={data.models} />
            {owner?.field !== 'key' && <SpendTable field="key" spends={data.keys} />}
          </div>
        </>
      )}
    </Panel>
  );
}

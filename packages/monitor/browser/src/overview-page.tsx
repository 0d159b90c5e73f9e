import type { JSX } from 'preact';
import type { Charts } from '../../src/dashboard/charts.js';
import type { Overview } from '../../src/dashboard/overview.js';
import type { UpstreamView } from '../../src/dashboard/upstream-health.js';
import { useView } from './data.js';
import { timeOfDay } from './format.js';
import { Outlook, Traffic } from './panels/headlines.js';
import { HistoryPanel } from './panels/history.js';
import { MetersPanel } from './panels/meters.js';
import { TopPanel } from './panels/top.js';
import { UpstreamPanel } from './panels/upstream.js';
import { Chart } from './parts/chart.js';
import { fromProcess, fromStore, Panel } from './parts/panel.js';
import { Status } from './parts/status.js';
import type { Pages } from './route.js';

const REFRESH_MS = 2000;

const secondText = (seconds: number): string => timeOfDay(seconds * 1000);

export function OverviewPage({ pages, hasLedger }: { pages: Pages; hasLedger: boolean }): JSX.Element {
  const loaded = useView<Overview & { upstream?: UpstreamView }>('', pages, REFRESH_MS);
  if (!loaded.data)
    return (
      <main>
        <Status loaded={loaded} />
      </main>
    );
  const { keys, models, meters, charts, upstream } = loaded.data;
  const [own, stored] = [fromProcess(loaded), fromStore(loaded, meters)];

  const chart = (name: keyof Charts['series'], title: string): JSX.Element => (
    <Panel title={title} source={own}>
      <Chart label={title} times={charts.times} series={charts.series[name]} timeText={secondText} />
    </Panel>
  );
  return (
    <main>
      <Status loaded={loaded} />
      <div class="panels">
        <Traffic loaded={loaded} />
        <Outlook loaded={loaded} />
        {chart('tokens', 'Tokens a minute')}
        {chart('refusals', 'Refusals a second')}
        <TopPanel title="Top keys" field="key" top={keys} source={own} />
        <MetersPanel title="Budgets" list="budgets" page={meters.budgets} source={stored} />
        {hasLedger && <HistoryPanel />}
        <MetersPanel title="Rate limits" list="rates" page={meters.rates} source={stored} />
        <TopPanel title="Top models" field="model" top={models} source={own} />
        {chart('queue', 'Calls waiting')}
        {chart('waits', 'Mean wait in milliseconds')}
        {chart('estimates', 'Input tokens a minute')}
        {upstream && <UpstreamPanel upstream={upstream} source={own} />}
      </div>
    </main>
  );
}

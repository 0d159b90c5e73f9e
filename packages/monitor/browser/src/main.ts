// The dashboard in the browser. Keys and model names come from clients, so they only ever become text nodes.
import type UPlot from 'uplot';
import type { Totals } from '../../src/dashboard/recorder.js';
import type { Meter, Series, Snapshot } from '../../src/dashboard/snapshot.js';

declare const uPlot: typeof UPlot;

const REFRESH_MS = 2000;
const CHART_HEIGHT = 170;
const COLOURS = ['#1f9e96', '#e07b2a', '#6c7ce0', '#d4508f', '#8a9a2b', '#9b6bd3'];

type Content = string | Node;

const find = (selector: string): HTMLElement => document.querySelector(selector)!;
const themed = (name: string) => (): string => getComputedStyle(document.body).getPropertyValue(name);
const count = (value: number): string =>
  value.toLocaleString('en-US', { notation: 'compact', maximumFractionDigits: 1 });
const dollars = (value: number): string =>
  `$${value.toLocaleString('en-US', { maximumFractionDigits: value < 1 ? 4 : 2 })}`;
const date = (time: number): string =>
  new Date(time).toLocaleString([], { month: 'short', day: 'numeric', hour: '2-digit', minute: '2-digit' });

function element(tag: string, className: string, ...children: Content[]): HTMLElement {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

const flagged = (isBad: boolean, text: string): Content => element('span', isBad ? 'bad' : '', text);

function showTable(id: string, headings: string[], rows: Content[][]): void {
  const row = (tag: string, cells: Content[]): HTMLElement =>
    element('tr', '', ...cells.map((cell) => element(tag, '', cell)));
  const table = element('table', '', row('th', headings), ...rows.map((cells) => row('td', cells)));
  find(`#${id}`).replaceChildren(rows.length > 0 ? table : element('p', 'empty', 'Nothing yet.'));
}

function showTotals(id: string, heading: string, entries: [string, Totals][]): void {
  const rows = entries.map(([name, { tokens, usd, served, refused, cause }]) => [
    name || '(none)',
    count(tokens),
    dollars(usd),
    count(served),
    flagged(refused > 0, refused > 0 ? `${count(refused)} (${cause})` : '0'),
  ]);
  showTable(id, [heading, 'Tokens', 'Cost', 'Served', 'Refused'], rows);
}

function meterCells({ limit, scope, unit, used, capacity, isShadow }: Meter): Content[] {
  const bar = Object.assign(element('progress', used >= 0.8 * capacity ? 'bad' : ''), {
    max: capacity || 1,
    value: used,
    ariaLabel: 'Share used',
  });
  const amounts =
    unit === 'usd' ? `${dollars(used)} of ${dollars(capacity)}` : `${count(used)} of ${count(capacity)} ${unit}`;
  return [`${limit}${scope && `: ${scope}`}${isShadow ? ' (shadow)' : ''}`, bar, amounts];
}

const charts = new Map<string, { readonly plot: UPlot; readonly labels: string }>();

function showChart(id: string, times: number[], series: Series[]): void {
  const box = find(`#${id}`);
  const data: UPlot.AlignedData = [times, ...series.map(({ values }) => values)];
  const labels = JSON.stringify(series.map(({ label }) => label));
  // Until it is pointed at, the legend shows the latest values.
  const latest =
    (index: number) =>
    (plot: UPlot, value: number | null): string =>
      count(value ?? plot.data[index + 1]?.at(-1) ?? 0);
  const known = charts.get(id);
  if (known?.labels === labels) {
    known.plot.setData(data);
    return;
  }
  known?.plot.destroy();
  const axis = { stroke: themed('--muted'), grid: { stroke: themed('--rule'), width: 1 }, ticks: { show: false } };
  const options: UPlot.Options = {
    width: box.clientWidth,
    height: CHART_HEIGHT,
    cursor: { drag: { x: false } },
    scales: { y: { range: (_plot, _least, most) => [0, (most || 1) * 1.1] } },
    axes: [
      {
        ...axis,
        size: 26,
        space: 80,
        values: (_plot, ticks) => ticks.map((tick) => new Date(tick * 1000).toTimeString().slice(0, 8)),
      },
      { ...axis, size: 46, values: (_plot, ticks) => ticks.map(count) },
    ],
    series: [
      {},
      ...series.map(({ label, isLimit }, index) => ({
        label,
        stroke: COLOURS[index % COLOURS.length],
        width: 2,
        dash: isLimit ? [6, 4] : [],
        points: { show: false },
        value: latest(index),
      })),
    ],
  };
  charts.set(id, { plot: new uPlot(options, data, box), labels });
}

function show({ pid, store, queued, active, totals, times, keys, models, rates, budgets, ...rest }: Snapshot): void {
  const [firstOut] = budgets.flatMap(({ runsOutAt }) => runsOutAt ?? []).sort((a, b) => a - b);
  const [busiest] = keys;
  const headlines: [string, Content][] = [
    [
      'Busiest key',
      busiest ? `${busiest[0] || '(none)'} ${Math.round((100 * busiest[1].tokens) / (totals.tokens || 1))}%` : 'none',
    ],
    ['Served', count(totals.served)],
    ['Refused', flagged(totals.refused > 0, count(totals.refused))],
    ['Waiting / running now', `${count(queued)} / ${count(active)}`],
    ['Spent', dollars(totals.usd)],
    ['First budget runs out', firstOut ? flagged(true, date(firstOut)) : 'none will'],
  ];
  find('dl').replaceChildren(
    ...headlines.map(([name, value]) => element('div', '', element('dt', '', name), element('dd', '', value))),
  );
  setStatus(`The last five minutes of process ${pid}.${store.isUp ? '' : ' The store is not working.'}`, !store.isUp);
  for (const label of document.querySelectorAll('.source'))
    label.textContent = store.isShared ? 'shared store, all processes' : "this process's store";

  showTotals('keys', 'Key', keys);
  showTotals('models', 'Model', models);
  showTable('rates', ['Limit', 'Share', 'Used and held'], rates.map(meterCells));
  const outlook = ({ runsOutAt, resetsAt }: Meter): Content =>
    resetsAt === undefined
      ? 'does not reset'
      : flagged(Boolean(runsOutAt), runsOutAt ? `runs out ${date(runsOutAt)}` : `lasts to ${date(resetsAt)}`);
  showTable(
    'budgets',
    ['Budget', 'Share', 'Used and held', 'At this pace'],
    budgets.map((meter) => [...meterCells(meter), outlook(meter)]),
  );
  for (const [id, series] of Object.entries(rest.charts)) showChart(id, times, series);
}

/** Left alone while unchanged, or a screen reader would repeat it. */
function setStatus(text: string, isBad: boolean): void {
  if (find('#status').textContent !== text) find('#status').replaceChildren(flagged(isBad, text));
}

const pause = find('button');
pause.addEventListener('click', () => {
  pause.ariaPressed = String(pause.ariaPressed !== 'true');
  pause.textContent = pause.ariaPressed === 'true' ? 'Resume' : 'Pause';
});
addEventListener('resize', () => {
  for (const [id, { plot }] of charts) plot.setSize({ width: find(`#${id}`).clientWidth, height: CHART_HEIGHT });
});

const dataUrl = new URL(location.pathname + location.search, location.origin);
dataUrl.searchParams.set('data', '');

async function refresh(): Promise<void> {
  try {
    if (pause.ariaPressed === 'true' || (document.hidden && charts.size > 0)) return;
    const response = await fetch(dataUrl, { signal: AbortSignal.timeout(10_000) });
    if (!response.ok) throw new Error(`The server answered ${response.status}.`);
    show(await response.json());
  } catch (error) {
    setStatus(`Not up to date. ${(error as Error).message}`, true);
  } finally {
    setTimeout(refresh, REFRESH_MS);
  }
}

await refresh();

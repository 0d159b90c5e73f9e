import type { JSX } from 'preact';
import type { Meter, MeterRow, State } from '../../../src/dashboard/meters.js';
import type { Page } from '../../../src/dashboard/overview.js';
import { amount, dateTime, percent, periodOf, unitName, whole } from '../format.js';
import { OwnerLink } from '../parts/names.js';
import { Panel, type Source } from '../parts/panel.js';
import { Table } from '../parts/table.js';
import { type Pages, showPage } from '../route.js';

const NEARLY_FULL = 0.8;
const STATE_NAMES: Readonly<Record<State, string>> = {
  notApplied: 'Not on its latest call',
  spent: 'Spent',
  full: 'Full',
  refusing: 'Refusing calls',
  runsOut: 'Runs out',
  nearlySpent: 'Nearly spent',
  lasts: 'Lasts at this pace',
  hasRoom: 'Has room',
};
const CALM_STATES: readonly State[] = ['notApplied', 'lasts', 'hasRoom'];

function Name({ row: { limit, scope, owners, isShadow } }: { row: MeterRow }): JSX.Element {
  const unnamed = limit.by.length === 0 ? 'Everyone' : <bdi>{scope}</bdi>;
  return (
    <>
      {owners.length === 0
        ? unnamed
        : owners.map((owner) => (
            <span key={owner.field}>
              <OwnerLink owner={owner} />{' '}
            </span>
          ))}
      <small>
        limit {limit.name}
        {isShadow && ' (shadow)'}
      </small>
    </>
  );
}

function Share({ meter: { used, held, capacity } }: { meter: Meter }): JSX.Element {
  const share = capacity > 0 ? (used + held) / capacity : 1;
  return (
    <span class="share">
      <progress class={share >= NEARLY_FULL ? 'bad' : undefined} value={share} aria-label="Share used and held" />{' '}
      {percent(share)}
    </span>
  );
}

/** A bucket's capacity is its burst, which may differ from what it allows in a period. */
export function Amounts({ meter: { limit, unit, used, held, capacity, isOverridden } }: { meter: Meter }): JSX.Element {
  const allowed = isOverridden ? undefined : limit.amounts[unit];
  const isBurst = limit.perMs !== undefined && !limit.isBudget && allowed !== undefined && allowed !== capacity;
  const name = unit === 'usd' ? '' : unitName(unit);
  const period = unit === 'concurrency' ? '' : periodOf(limit);
  return (
    <>
      {amount(unit, unit === 'concurrency' ? held : used)} of {amount(unit, capacity)}
      <small>{isBurst ? `${name}, on a limit of ${amount(unit, allowed)} ${period}` : `${name} ${period}`}</small>
      {isOverridden && <small>with an override</small>}
      {held > 0 && unit !== 'concurrency' && <small>{amount(unit, held)} held</small>}
    </>
  );
}

function StateCell({ row: { limit, unit, state, resetsAt, runsOutAt } }: { row: MeterRow }): JSX.Element {
  const resets = resetsAt === undefined ? '' : `${limit.calendar ? 'resets' : 'all back by'} ${dateTime(resetsAt)}`;
  return (
    <>
      <span class={CALM_STATES.includes(state) ? undefined : 'bad'}>
        {STATE_NAMES[state]} {state === 'runsOut' && dateTime(runsOutAt!)}
      </span>
      <small>{limit.calendar === 'lifetime' && unit !== 'concurrency' ? 'does not reset' : resets}</small>
    </>
  );
}

export function MeterTable({ rows, empty }: { rows: readonly MeterRow[]; empty: string }): JSX.Element {
  const cells = rows.map((row) => ({
    id: JSON.stringify([row.limit.name, row.scope, row.unit]),
    cells: [<Name row={row} />, <Share meter={row} />, <Amounts meter={row} />, <StateCell row={row} />],
  }));
  return <Table headings={['Whose', 'Share', 'Used', 'State']} rows={cells} empty={empty} />;
}

interface MetersProps {
  readonly title: string;
  readonly list: keyof Pages;
  readonly page: Page;
  readonly source: Source;
}

export function MetersPanel({ title, list, page: { rows, number, pages, total }, source }: MetersProps): JSX.Element {
  // A disabled button would lose the focus.
  const turn = (text: string, to: number): JSX.Element => (
    <button
      type="button"
      aria-disabled={to < 1 || to > pages || to === number}
      onClick={() => showPage(list, Math.min(Math.max(to, 1), pages))}
    >
      {text}
    </button>
  );
  return (
    <Panel title={title} source={source} choice={number}>
      <MeterTable rows={rows} empty="The store has none with anything used." />
      {pages > 1 && (
        <nav aria-label={`Pages of ${title}`}>
          <span class="summary">
            Page {whole(number)} of {whole(pages)}, with {whole(total)} in all
          </span>
          {turn('First', 1)}
          {turn('Previous', number - 1)}
          {turn('Next', number + 1)}
          {turn('Last', pages)}
        </nav>
      )}
    </Panel>
  );
}

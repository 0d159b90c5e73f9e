import type { JSX } from 'preact';
import { useEffect, useRef } from 'preact/hooks';
import type { CallerView } from '../../src/dashboard/caller-view.js';
import type { Owner } from '../../src/dashboard/callers.js';
import { type Loaded, useView } from './data.js';
import { dateTime, dollars, duration, whole } from './format.js';
import { Figure } from './panels/headlines.js';
import { HistoryPanel } from './panels/history.js';
import { MeterTable } from './panels/meters.js';
import { OwnerLink, OwnerName } from './parts/names.js';
import { fromProcess, fromStore, Panel } from './parts/panel.js';
import { Status } from './parts/status.js';
import { Table } from './parts/table.js';
import { callerUrl } from './route.js';

const REFRESH_MS = 2000;

function Requests({ loaded }: { loaded: Loaded<CallerView> }): JSX.Element {
  const { activity, recordingSince, owner } = loaded.data!;
  if (!activity) {
    return (
      <Panel title="Requests" source={fromProcess(loaded, recordingSince)}>
        <p class="muted">
          This process has no record of this caller, so its requests, waits and refusals are unknown.
          {owner.field !== 'key' && ' Those are recorded only for labels that a limit is shared by.'}
        </p>
      </Panel>
    );
  }
  const { served, refused, tokens, usd, waits, waitedMs, longestWaitMs, causes, firstSeenAt, lastSeenAt } = activity;
  const rows = causes.map(([cause, count]) => ({ id: cause, cells: [cause, whole(count)] }));
  return (
    <Panel title="Requests" source={fromProcess(loaded, firstSeenAt)}>
      <dl>
        <Figure name="Served">
          {whole(served)}
          <small>{whole(tokens)} tokens</small>
        </Figure>
        <Figure name="Refused" isBad={refused > 0}>
          {whole(refused)}
        </Figure>
        <Figure name="Had to wait">
          {whole(waits)}
          {waits > 0 && (
            <small>
              {duration(waitedMs / waits)} on average, {duration(longestWaitMs)} at most
            </small>
          )}
        </Figure>
        <Figure name="Cost">{dollars(usd)}</Figure>
        <Figure name="Latest">{dateTime(lastSeenAt)}</Figure>
      </dl>
      <Table headings={['Status and limit', 'Refusals']} rows={rows} empty="No refusals." />
    </Panel>
  );
}

/** A key's labels, or a label's keys. */
function Related({ view: { labels, keys } }: { view: CallerView }): JSX.Element {
  const owners = [
    ...Object.entries(labels).flatMap(([field, value]) => (value === undefined ? [] : { field, value: String(value) })),
    ...keys.some.map((value) => ({ field: 'key', value })),
  ];
  return (
    <ul class="related" aria-label="Keys and labels that it was last seen with">
      {owners.map((owner) => (
        <li key={callerUrl(owner)}>
          <OwnerLink owner={owner} />
        </li>
      ))}
      {keys.count > keys.some.length && <li>and {whole(keys.count - keys.some.length)} more keys</li>}
    </ul>
  );
}

export function CallerPage({ owner, hasLedger }: { owner: Owner; hasLedger: boolean }): JSX.Element {
  const loaded = useView<CallerView>('caller', { ...owner }, REFRESH_MS);
  const view = loaded.data;
  const heading = useRef<HTMLHeadingElement>(null);
  // The link that led here has gone, so the keyboard carries on from the heading.
  useEffect(() => heading.current!.focus(), []);
  return (
    <main>
      <Status loaded={loaded} />
      <a href="#overview">Back to the overview</a>
      <h2 ref={heading} class="caller" tabIndex={-1}>
        {view ? <OwnerName owner={view.owner} /> : 'A caller'}
      </h2>
      {view && (
        <>
          <Related view={view} />
          <div class="panels">
            <Panel title="Limits" source={fromStore(loaded, view.meters)}>
              <MeterTable rows={view.meters.rows} empty="The store has nothing under this name." />
              {view.meters.gaps.map((gap) => (
                <p key={gap} class="muted">
                  {gap}
                </p>
              ))}
            </Panel>
            <Requests loaded={loaded} />
            {hasLedger && <HistoryPanel owner={view.owner} />}
          </div>
        </>
      )}
    </main>
  );
}

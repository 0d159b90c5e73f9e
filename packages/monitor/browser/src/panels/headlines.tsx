import type { ComponentChildren, JSX } from 'preact';
import type { Overview } from '../../../src/dashboard/overview.js';
import type { Loaded } from '../data.js';
import { dateTime, dollars, percent, whole } from '../format.js';
import { OwnerLink } from '../parts/names.js';
import { fromProcess, fromStore, Panel } from '../parts/panel.js';

export function Figure({
  name,
  isBad,
  children,
}: {
  name: string;
  isBad?: boolean;
  children: ComponentChildren;
}): JSX.Element {
  return (
    <div>
      <dt>{name}</dt>
      <dd class={isBad ? 'bad' : undefined}>{children}</dd>
    </div>
  );
}

export function Traffic({ loaded }: { loaded: Loaded<Overview> }): JSX.Element {
  const { totals, keys, queued, active } = loaded.data!;
  const [busiest] = keys.rows.toSorted(([, one], [, other]) => other.served + other.refused - one.served - one.refused);
  const requests = totals.served + totals.refused;
  return (
    <Panel title="Traffic" source={fromProcess(loaded)}>
      <dl>
        <Figure name="Served">{whole(totals.served)}</Figure>
        <Figure name="Refused" isBad={totals.refused > 0}>
          {whole(totals.refused)}
        </Figure>
        <Figure name="Waiting / running">
          {whole(queued)} / {whole(active)}
        </Figure>
        <Figure name="Cost">{dollars(totals.usd)}</Figure>
        {busiest && requests > 0 && (
          <Figure name="Most requests">
            <OwnerLink owner={{ field: 'key', value: busiest[0] }} />{' '}
            {percent(Math.min((busiest[1].served + busiest[1].refused) / requests, 1))}
          </Figure>
        )}
      </dl>
    </Panel>
  );
}

/** An old reading says nothing of a budget that has been spent since, so it is not summed up. */
export function Outlook({ loaded }: { loaded: Loaded<Overview> }): JSX.Element {
  const { meters } = loaded.data!;
  const { counts, firstToRunOut, problem } = meters;
  const isKnown = counts !== undefined && !problem;
  return (
    <Panel title="Outlook" source={fromStore(loaded, meters)}>
      <dl>
        <Figure name="Budgets spent" isBad={isKnown && counts.spent > 0}>
          {isKnown ? `${whole(counts.spent)} of ${whole(counts.all)}` : 'unknown'}
          {isKnown && counts.nearlySpent > 0 && <small>and {whole(counts.nearlySpent)} nearly</small>}
        </Figure>
        <Figure name="Next to run out" isBad={isKnown && firstToRunOut !== undefined}>
          {!isKnown ? 'unknown' : firstToRunOut ? dateTime(firstToRunOut.runsOutAt!) : 'none forecast'}
          {isKnown && firstToRunOut && (
            <small>
              {firstToRunOut.limit.name}{' '}
              {firstToRunOut.owners.map((owner) => (
                <OwnerLink key={owner.field} owner={owner} />
              ))}
            </small>
          )}
        </Figure>
      </dl>
    </Panel>
  );
}

import type { JSX } from 'preact';
import type { Totals } from '../../../src/dashboard/activity.js';
import type { Owner } from '../../../src/dashboard/callers.js';
import { whole } from '../format.js';
import { callerUrl } from '../route.js';

/** `bdi` keeps a name that is written right to left from turning round the text beside it. */
export function OwnerName({ owner: { field, value } }: { owner: Owner }): JSX.Element {
  const name = value.trim() === '' ? <i>(no {field})</i> : <bdi>{value}</bdi>;
  return field === 'key' || field === 'model' || value.trim() === '' ? (
    name
  ) : (
    <>
      <span class="field">{field}</span> {name}
    </>
  );
}

/** A model has no view of its own. */
export function OwnerLink({ owner }: { owner: Owner }): JSX.Element {
  const name = <OwnerName owner={owner} />;
  return owner.field === 'model' ? name : <a href={callerUrl(owner)}>{name}</a>;
}

export function Causes({ causes }: { causes: Totals['causes'] }): JSX.Element {
  return (
    <>
      {causes.map(([cause, count]) => (
        <small key={cause}>
          {whole(count)} × {cause}
        </small>
      ))}
    </>
  );
}

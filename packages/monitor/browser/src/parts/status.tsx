import type { JSX } from 'preact';
import { useContext } from 'preact/hooks';
import type { Provenance } from '../../../src/dashboard/sources.js';
import { IsPaused, type Loaded } from '../data.js';
import { Age } from './panel.js';

const TIME_ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;

/** Stays in view, and says whether the page is live. The age is outside the live region, or it would be read out each second. */
export function Status({ loaded: { data, error, localTime } }: { loaded: Loaded<Provenance> }): JSX.Element {
  const isPaused = useContext(IsPaused);
  const storeProblem = data?.store.isShared ? 'The store is not answering.' : 'The store cannot save.';
  const problems = [
    isPaused && 'Paused.',
    error && `Not up to date. ${error}`,
    data?.store.isUp === false && storeProblem,
  ];
  const text = problems.filter(Boolean).join(' ');
  return (
    <p class={text ? 'status alarm' : 'status'}>
      <span role="status">{text || (data ? '' : 'Loading.')}</span>{' '}
      {data && (
        <span>
          The figures from process {data.pid} are <Age asOf={localTime(data.now)} />. Times are in {TIME_ZONE}.
        </span>
      )}
    </p>
  );
}

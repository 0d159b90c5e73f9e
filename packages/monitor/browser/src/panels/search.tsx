import type { JSX } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import type { SearchResults } from '../../../src/dashboard/search.js';
import { queryOf, useView } from '../data.js';
import { OwnerLink } from '../parts/names.js';
import { Age } from '../parts/panel.js';
import { callerUrl } from '../route.js';

const TYPING_MS = 200;
const REFRESH_MS = 5000;

interface ResultsProps {
  readonly text: string;
  /** Whether the reader has pressed Enter, which opens the first result. */
  readonly isSubmitted: boolean;
  readonly onChosen: () => void;
}

function Results({ text, isSubmitted, onChosen }: ResultsProps): JSX.Element {
  const { data, query, error, localTime } = useView<SearchResults>('search', { text }, REFRESH_MS);
  const results = query === queryOf({ text }) ? data : undefined;
  useEffect(() => {
    if (!isSubmitted || !results?.owners[0]) return;
    location.hash = callerUrl(results.owners[0]);
    onChosen();
  }, [isSubmitted, results, onChosen]);

  const count = results?.owners.length;
  const summary = count === 0 ? 'Nobody found.' : `${results?.hasMore ? 'The first ' : ''}${count} found.`;
  const isStoreRead = results?.asOf !== undefined && !results.problem;
  return (
    <div class="results">
      <p role="status">{error ?? (results ? summary : 'Searching.')}</p>
      <ul>
        {results?.owners.map((owner) => (
          // biome-ignore lint/a11y/useKeyWithClickEvents: the link inside raises the click for the keyboard too
          <li key={callerUrl(owner)} onClick={onChosen}>
            <OwnerLink owner={owner} />
          </li>
        ))}
      </ul>
      {results && (
        <p class={isStoreRead ? 'muted' : 'bad'}>
          {isStoreRead ? (
            <>
              This process's callers, and a reading of the store that is <Age asOf={localTime(results.asOf)} />.
            </>
          ) : (
            `${results.problem ?? 'The store is still being read.'} Callers that only it knows may be missing.`
          )}
        </p>
      )}
    </div>
  );
}

/** The text stays out of the URL, as it may be an API key. */
export function Search(): JSX.Element {
  const [typed, setTyped] = useState('');
  const [text, setText] = useState('');
  const [isSubmitted, setSubmitted] = useState(false);
  useEffect(() => {
    const timer = setTimeout(setText, TYPING_MS, typed.trim());
    return () => clearTimeout(timer);
  }, [typed]);

  function type(next: string): void {
    setTyped(next);
    setSubmitted(false);
    if (next === '') setText('');
  }

  function submit(event: Event): void {
    event.preventDefault();
    setText(typed.trim());
    setSubmitted(true);
  }

  return (
    <search>
      <form onSubmit={submit}>
        <input
          type="search"
          aria-label="Find a caller by key or label"
          placeholder="Find a caller by key or label"
          autocomplete="off"
          spellcheck={false}
          maxLength={1000}
          value={typed}
          onInput={({ currentTarget }) => type(currentTarget.value)}
        />
      </form>
      {text !== '' && <Results text={text} isSubmitted={isSubmitted} onChosen={() => type('')} />}
    </search>
  );
}

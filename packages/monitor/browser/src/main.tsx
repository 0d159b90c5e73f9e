// The dashboard in the browser. Keys, labels and model names come from clients, so they only ever become text nodes.
import { type JSX, render } from 'preact';
import { useState } from 'preact/hooks';
import { CallerPage } from './caller-page.js';
import { IsPaused } from './data.js';
import { OverviewPage } from './overview-page.js';
import { Search } from './panels/search.js';
import { callerUrl, useRoute } from './route.js';

const root = document.getElementById('app')!;
const hasLedger = 'ledger' in root.dataset;

function App(): JSX.Element {
  const [isPaused, setPaused] = useState(false);
  const route = useRoute();
  return (
    <IsPaused.Provider value={isPaused}>
      <header>
        <h1>
          <a href="#overview">tokenweir</a>
        </h1>
        <Search />
        <button type="button" onClick={() => setPaused(!isPaused)}>
          {isPaused ? 'Resume' : 'Pause'}
        </button>
      </header>
      {route.owner ? (
        <CallerPage key={callerUrl(route.owner)} owner={route.owner} hasLedger={hasLedger} />
      ) : (
        <OverviewPage pages={route.pages} hasLedger={hasLedger} />
      )}
    </IsPaused.Provider>
  );
}

render(<App />, root);

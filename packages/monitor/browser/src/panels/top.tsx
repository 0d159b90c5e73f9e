import type { JSX } from 'preact';
import type { Top } from '../../../src/dashboard/heavy-hitters.js';
import { dollars, whole } from '../format.js';
import { Causes, OwnerLink } from '../parts/names.js';
import { Panel, type Source } from '../parts/panel.js';
import { Table } from '../parts/table.js';

interface TopProps {
  readonly title: string;
  readonly field: 'key' | 'model';
  readonly top: Top;
  readonly source: Source;
}

export function TopPanel({ title, field, top, source }: TopProps): JSX.Element {
  const rows = top.rows.map(([value, { served, refused, askedTokens, tokens, usd, causes }]) => ({
    id: value,
    cells: [
      <OwnerLink owner={{ field, value }} />,
      <>
        {whole(served + refused)}
        <small>{whole(askedTokens)} input tokens</small>
      </>,
      <>
        {whole(served)}
        <small>{whole(tokens)} tokens</small>
      </>,
      <>
        <span class={refused > 0 ? 'bad' : undefined}>{whole(refused)}</span>
        <Causes causes={causes} />
      </>,
      dollars(usd),
    ],
  }));
  return (
    <Panel title={title} source={source}>
      <Table
        headings={[field === 'key' ? 'Key' : 'Model', 'Asked', 'Served', 'Refused', 'Cost']}
        rows={rows}
        empty="No requests."
      />
      {!top.isExact && <p class="muted">There were too many to count exactly, so these figures may be a little low.</p>}
    </Panel>
  );
}

import type { ComponentChildren, JSX } from 'preact';

export interface Row {
  /** Keeps a row's elements when the order changes. */
  readonly id: string;
  readonly cells: readonly ComponentChildren[];
}

interface TableProps {
  readonly headings: readonly string[];
  readonly rows: readonly Row[];
  /** What to say if there are no rows. */
  readonly empty: string;
}

/** In a narrow panel each row is stacked, with the headings beside its cells. */
export function Table({ headings, rows, empty }: TableProps): JSX.Element {
  if (rows.length === 0) return <p class="muted">{empty}</p>;
  return (
    <table class={headings.length > 3 ? 'stacks' : undefined}>
      <thead>
        <tr>
          {headings.map((heading) => (
            <th key={heading} scope="col">
              {heading}
            </th>
          ))}
        </tr>
      </thead>
      <tbody>
        {rows.map(({ id, cells: [name, ...cells] }) => (
          <tr key={id}>
            <th scope="row">{name}</th>
            {cells.map((cell, index) => (
              <td key={headings[index + 1]} data-heading={headings[index + 1]}>
                <div>{cell}</div>
              </td>
            ))}
          </tr>
        ))}
      </tbody>
    </table>
  );
}

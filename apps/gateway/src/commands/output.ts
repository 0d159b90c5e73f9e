/** Results go to standard output, and remarks to standard error. */

import Table from 'cli-table3';

export interface Column<Row> {
  readonly title: string;
  readonly cell: (row: Row) => string | null | undefined;
  readonly align?: 'right';
}

const BORDERS = ['top', 'bottom', 'left', 'right', 'mid'].flatMap((edge) => [
  edge,
  `${edge}-left`,
  `${edge}-mid`,
  `${edge}-right`,
]);
const NO_BORDERS = { ...Object.fromEntries(BORDERS.map((name) => [name, ''])), middle: '  ' };

export const formatCount = (count: number): string => count.toLocaleString('en-US');

/** An amount of under a dollar keeps three digits, so that a cheap call does not show as $0.00. */
export function formatUsd(usd: number): string {
  const decimals = usd > 0 && usd < 1 ? 2 - Math.floor(Math.log10(usd)) : 2;
  return `$${usd.toLocaleString('en-US', { minimumFractionDigits: 2, maximumFractionDigits: Math.min(decimals, 9) })}`;
}

export const formatTime = (time: string): string => `${new Date(time).toISOString().slice(0, 19)}Z`;

export function remark(text: string): void {
  console.error(text);
}

export function printJson(value: unknown): void {
  console.log(JSON.stringify(value, null, 2));
}

export function printTable<Row>(rows: readonly Row[], columns: readonly Column<Row>[]): void {
  const table = new Table({
    head: columns.map(({ title }) => title.toUpperCase()),
    colAligns: columns.map(({ align }) => align ?? 'left'),
    chars: NO_BORDERS,
    style: { head: [], border: [], 'padding-left': 0, 'padding-right': 0 },
  });
  // A client chooses the name of its model, and a terminal would obey any control characters in that.
  for (const row of rows) table.push(columns.map(({ cell }) => (cell(row) ?? '-').replace(/\p{Cc}/gu, '\ufffd')));
  console.log(table.toString().replace(/ +$/gm, ''));
}

/** The statement that answers a query, and the reading of its result. */

import type { Statement, TextRow } from '@tokenweir/sql';
import { Clauses } from './clauses.js';
import type { CheckedQuery, Field } from './query.js';

/** The totals of one group. It has the fields that the query went `by`, and each is `null` for calls that had none. */
export interface Totals {
  key?: string;
  model?: string | null;
  provider?: string | null;
  target?: string | null;
  source?: 'reported' | 'estimated';
  /** Such as `'2027-01-15'`. */
  day?: string;
  /** Such as `'2027-01'`. */
  month?: string;
  /** The values are text, whatever type they were given as. */
  labels?: Record<string, string | null>;
  /** Calls that failed are not counted. */
  calls: number;
  /** All input, including cache reads and writes. */
  inputTokens: number;
  outputTokens: number;
  cacheReadTokens: number;
  cacheWriteTokens: number;
  usd: number;
  /** The dollars as decimal text, with none of the rounding of a JavaScript number. */
  exactUsd: string;
}

/** The columns that are summed. */
export const SUMS = [
  'calls',
  'input_tokens',
  'output_tokens',
  'cache_read_tokens',
  'cache_write_tokens',
  'usd',
] as const;

export const READ_TIMEOUT_MS = 60_000;
const PERIOD_FORMATS = { day: 'YYYY-MM-DD', month: 'YYYY-MM' };

/** The result's column for the group at this place in `by`. */
export function groupColumn(index: number): string {
  return `group_${index}`;
}

/** A condition on the sums. A group whose calls have all been reversed is left out. */
export const IS_USED: string = SUMS.map((column) => `${column} <> 0`).join(' or ');

export const SUMS_AS_TEXT: readonly string[] = SUMS.map((column) => `trim_scale(${column})::text as ${column}`);

export function groupAsText({ kind, name }: Field, index: number): string {
  return kind === 'period' ? `to_char(${groupColumn(index)}, '${PERIOD_FORMATS[name]}')` : groupColumn(index);
}

/** Sums the matching rows of `calls` by group, in no order. */
export function sumsStatement(query: CheckedQuery, calls: string): Statement {
  const { groups, limit } = query;
  const clauses = new Clauses(query);
  const conditions = clauses.conditions();
  const name = limit === undefined ? undefined : clauses.parameter(limit, 'text');
  if (name) conditions.push(`charges ? ${name}`);
  const amountOf = (column: string): string => (name && column === 'usd' ? `(charges -> ${name})::numeric` : column);

  const names = groups.map((_, index) => groupColumn(index));
  const selected = [
    ...groups.map((field, index) => `${clauses.expressionOf(field)} as ${names[index]}`),
    ...SUMS.map((column) => `coalesce(sum(${amountOf(column)}), 0) as ${column}`),
  ];
  const text = `select ${selected.join(', ')} from ${calls}
    ${conditions.length > 0 ? `where ${conditions.join(' and ')}` : ''}
    ${names.length > 0 ? `group by ${names.join(', ')}` : ''}`;
  return { text, values: clauses.values };
}

export function totalsStatement(query: CheckedQuery): Statement {
  const { groups, top } = query;
  const sums = sumsStatement(query, 'tokenweir_calls');
  const names = groups.map((_, index) => groupColumn(index));
  const asText = [...groups.map((field, index) => `${groupAsText(field, index)} as ${names[index]}`), ...SUMS_AS_TEXT];
  const order = [...(top < Infinity ? ['usd desc'] : []), ...names].map((term) => `totals.${term}`);
  const text = `select ${asText.join(', ')} from (${sums.text}) as totals
    ${names.length > 0 ? `where ${IS_USED} order by ${order.join(', ')}` : ''}
    ${top < Number.MAX_SAFE_INTEGER ? `limit ${top}` : ''}`;
  return { text, values: sums.values, timeoutMs: READ_TIMEOUT_MS };
}

export function totalsOf(row: TextRow, groups: readonly Field[]): Totals {
  const entries = groups.map(({ kind, name }, index) => ({ kind, entry: [name, row[groupColumn(index)]] as const }));
  const labels = entries.filter(({ kind }) => kind === 'label').map(({ entry }) => entry);
  const others = entries.filter(({ kind }) => kind !== 'label').map(({ entry }) => entry);
  return {
    ...Object.fromEntries(others),
    ...(labels.length > 0 && { labels: Object.fromEntries(labels) as Totals['labels'] }),
    calls: Number(row.calls),
    inputTokens: Number(row.input_tokens),
    outputTokens: Number(row.output_tokens),
    cacheReadTokens: Number(row.cache_read_tokens),
    cacheWriteTokens: Number(row.cache_write_tokens),
    usd: Number(row.usd),
    exactUsd: row.usd!,
  };
}

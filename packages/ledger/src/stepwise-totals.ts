/**
 * Answers a query on PGlite in many short statements, with a turn of the event loop before each. A cursor would not help
 * there, since its first page needs all the sums. So the sums are built up in a temporary table, and read by its index.
 */

import { randomUUID } from 'node:crypto';
import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Database, TextRow } from '@tokenweir/sql';
import { Clauses } from './clauses.js';
import type { CheckedQuery } from './query.js';
import { groupAsText, groupColumn, IS_USED, READ_TIMEOUT_MS, SUMS, SUMS_AS_TEXT, sumsStatement } from './totals.js';

type Step = (text: string, values?: unknown[]) => Promise<TextRow[]>;

/** How much is done in one statement. */
export interface StepSize {
  /** Of the table, to sum. One holds 20 to 40 calls. */
  readonly blocks: number;
  /** Of the result, to read. */
  readonly rows: number;
}

/** A query has no reader to keep pace with, and takes steps of about this many calls. Smaller ones would slow it down. */
const QUERY_CALLS = 10_000;
const QUERY_STEP: StepSize = { blocks: 400, rows: 2000 };
/** An index entry may have about 2,700 bytes. Groups that share this many at their start are in the order of their hashes. */
const SORTED_BYTES = 2000;

const EXTENT = `select pg_current_xact_id()::xid::text as transaction,
  (pg_relation_size('tokenweir_calls') / current_setting('block_size')::integer)::text as blocks`;

/** Whether the table's indexes leave too many calls for one statement, which would keep all others waiting. */
export async function needsSteps(database: Database, query: CheckedQuery): Promise<boolean> {
  const filters = query.filters.filter(({ field }) => field.kind === 'column' && field.name === 'key');
  const clauses = new Clauses({ ...query, filters });
  const text = `select from tokenweir_calls where ${['true', ...clauses.conditions()].join(' and ')}
    offset ${QUERY_CALLS} limit 1`;
  return (await database.run({ text, values: clauses.values, timeoutMs: READ_TIMEOUT_MS })).length > 0;
}

/** Gives all the rows of `totalsStatement` at once. */
export async function allStepwiseTotals(database: Database, query: CheckedQuery): Promise<TextRow[]> {
  const rows: TextRow[] = [];
  for await (const page of stepwiseTotals(database, query, QUERY_STEP)) rows.push(...page);
  return rows;
}

/** Gives the rows of `totalsStatement`, in one page at least. */
export async function* stepwiseTotals(
  database: Database,
  query: CheckedQuery,
  { blocks, rows: pageSize }: StepSize,
  signal?: AbortSignal,
): AsyncGenerator<TextRow[]> {
  const step: Step = (text, values) => nextTurn().then(() => database.run({ text, values }, signal));
  const table = `pg_temp.tokenweir_${randomUUID().replaceAll('-', '')}`;
  const names = query.groups.map((_, index) => groupColumn(index));
  const columns = [...names.map((name) => `${name} text`), ...SUMS.map((column) => `${column} numeric`)];
  try {
    // Rows are read in the order of `place`. With `top`, they get a `rank` once their sums are final, and that comes first.
    await step(`create table ${table} (place bytea primary key, ${columns.join(', ')}, rank numeric)`);
    await step(`create index on ${table} (rank, place) where rank is not null`);
    await sumInto(table, query, blocks, step);
    if (query.top < Infinity) await rankBySpend(table, pageSize, step);
    yield* pagesOf(table, names, query.top, pageSize, step);
  } finally {
    // This fails only with the database, whose temporary tables go with it.
    await database.run({ text: `drop table if exists ${table}` }).catch(() => {});
  }
}

async function sumInto(table: string, query: CheckedQuery, blocks: number, step: Step): Promise<void> {
  const [extent] = await step(EXTENT);
  const texts = query.groups.map(groupAsText);
  const added = SUMS.map((column) => `${column} = totals.${column} + excluded.${column}`);
  for (let block = 0; block <= Number(extent!.blocks); block += blocks) {
    // Later rows are left out, as a correction could be seen by half. The offset keeps the planner off the table's indexes.
    const calls = `(select * from tokenweir_calls where ctid >= '(${block},0)' and ctid < '(${block + blocks},0)'
      and age(xmin) > age('${extent!.transaction}'::xid) offset 0) as calls`;
    const sums = sumsStatement(query, calls);
    await step(
      `insert into ${table} as totals select ${[placeOf(texts), ...texts, ...SUMS].join(', ')} from (${sums.text}) as sums
      on conflict (place) do update set ${added.join(', ')}`,
      sums.values,
    );
  }
}

/** Bytes that name a group, and sort as its texts do, with nulls last. No text has the byte 00 or ff. */
function placeOf(texts: readonly string[]): string {
  const parts = texts.map((text) => `coalesce(convert_to(${text}, 'UTF8'), '\\xff') || '\\x00'`);
  const bytes = [`''::bytea`, ...parts].join(' || ');
  return `substr(${bytes}, 1, ${SORTED_BYTES}) || sha256(${bytes})`;
}

async function rankBySpend(table: string, pageSize: number, step: Step): Promise<void> {
  const text = `with page as (select place from ${table} where place > $1::text::bytea order by place limit ${pageSize}),
    ranked as (update ${table} set rank = -usd where place = any(array(select place from page)))
    select place::text as last from page order by place desc limit 1`;
  let last: string | null | undefined = '';
  while (typeof last === 'string') last = (await step(text, [last]))[0]?.last;
}

async function* pagesOf(
  table: string,
  names: readonly string[],
  top: number,
  pageSize: number,
  step: Step,
): AsyncGenerator<TextRow[]> {
  const isRanked = top < Infinity;
  const order = isRanked ? 'rank, place' : 'place';
  const text = `select ${[...names, ...SUMS_AS_TEXT].join(', ')}, place::text as last_place, rank::text as last_rank
    from ${table} where (${order}) > (${isRanked ? '$3::text::numeric, ' : ''}$2::text::bytea)
    ${isRanked ? 'and rank is not null' : ''} ${names.length > 0 ? `and (${IS_USED})` : ''} order by ${order} limit $1`;
  let last: TextRow = { last_place: '', last_rank: '-Infinity' };
  for (let left = top; left > 0; left -= pageSize) {
    const rows = await step(text, [Math.min(left, pageSize), last.last_place, ...(isRanked ? [last.last_rank] : [])]);
    yield rows;
    if (rows.length < pageSize) return;
    last = rows.at(-1)!;
  }
}

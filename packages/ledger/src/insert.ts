import type { Database } from '@tokenweir/sql';
import { CALL_COLUMNS, type CallColumn, isCallLine } from './rows.js';

/** Reads a column from a call's row, which is `item`. */
function sqlOf({ type, fallback }: CallColumn, index: number): string {
  switch (type) {
    case 'text':
      return `item ->> ${index}`;
    case 'integer':
      return `(item ->> ${index})::bigint`;
    case 'decimal':
      return `(item -> ${index})::numeric`;
    case 'time':
      return `to_timestamp((item ->> ${index})::float8 / 1000)`;
    case 'json':
      return fallback ? `item -> ${index}` : `nullif(item -> ${index}, 'null')`;
  }
}

/** It takes a JSON list of calls, and one of changes. A row that is already there is left alone. */
const INSERT = `with changes as (
  insert into tokenweir_changes (
    event_id, at, kind, key, model, labels, limit_name, amounts, charges, grant_id, until, operator
  )
  select event_id, to_timestamp(at / 1000), kind, key, model, coalesce(labels, '{}'), limit_name, amounts, charges,
    grant_id, to_timestamp(until / 1000), operator
  from json_to_recordset($2::text::json) as fields (
    event_id text, at float8, kind text, key text, model text, labels jsonb, limit_name text, amounts jsonb,
    charges jsonb, grant_id text, until float8, operator text
  )
  on conflict (event_id) do nothing
)
insert into tokenweir_calls (${CALL_COLUMNS.map(({ name }) => name).join(', ')})
select ${CALL_COLUMNS.map(sqlOf).join(', ')} from jsonb_array_elements($1::text::jsonb) as item
on conflict (event_id, line) do nothing`;

/** The SQLSTATE classes that blame a row: bad data, a broken constraint, a value that is too large, and a trigger's exception. */
const ROW_ERROR = /^(22|23|54|P0)...$/;

export interface Rejection {
  readonly line: string;
  readonly cause: unknown;
}

/**
 * Inserts rows, each given as a line of JSON, and returns those that the database will not take. It finds them by halving
 * the batch, so that they do not keep the others out. It rejects if the database itself fails.
 */
export async function insert(database: Database, lines: readonly string[], signal: AbortSignal): Promise<Rejection[]> {
  const lists = [lines.filter(isCallLine), lines.filter((line) => !isCallLine(line))];
  try {
    await database.run({ text: INSERT, values: lists.map((list) => `[${list.join(',')}]`) }, signal);
    return [];
  } catch (cause) {
    if (!ROW_ERROR.test(String((cause as { code?: unknown })?.code))) throw cause;
    if (lines.length <= 1) return lines.map((line) => ({ line, cause }));
    const half = lines.length >> 1;
    const first = await insert(database, lines.slice(0, half), signal);
    return [...first, ...(await insert(database, lines.slice(half), signal))];
  }
}

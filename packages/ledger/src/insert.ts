import type { Database } from '@tokenweir/sql';

/** It takes a JSON list of rows. Only a change has a `kind`. A row that is already there is left alone. */
const INSERT = `with batch as (
  select * from json_to_recordset($1::text::json) as fields (
    event_id text, line integer, at float8, key text, model text, provider text, labels jsonb, calls numeric,
    input_tokens numeric, output_tokens numeric, cache_read_tokens numeric, cache_write_tokens numeric, usd numeric,
    source text, price_source text, response_id text, details jsonb, corrects text, corrected_at float8,
    kind text, limit_name text, amounts jsonb, grant_id text, until float8, operator text,
    corrects_row text, status smallint, duration_ms integer, target text, requested_model text, charges jsonb
  )
), changes as (
  insert into tokenweir_changes (
    event_id, at, kind, key, model, labels, limit_name, amounts, grant_id, until, operator, charges
  )
  select event_id, to_timestamp(at / 1000), kind, key, model, coalesce(labels, '{}'), limit_name, amounts, grant_id,
    to_timestamp(until / 1000), operator, charges
  from batch where kind is not null
  on conflict (event_id) do nothing
)
insert into tokenweir_calls (
  event_id, line, at, key, model, provider, labels, calls, input_tokens, output_tokens, cache_read_tokens,
  cache_write_tokens, usd, source, price_source, response_id, details, corrects, corrected_at,
  corrects_row, status, duration_ms, target, requested_model, charges
)
select event_id, coalesce(line, 0), to_timestamp(at / 1000), key, model, provider, coalesce(labels, '{}'),
  coalesce(calls, 1), input_tokens, output_tokens, coalesce(cache_read_tokens, 0), coalesce(cache_write_tokens, 0), usd,
  source, price_source, response_id, coalesce(details, '{}'), corrects, to_timestamp(corrected_at / 1000),
  corrects_row, status, duration_ms, target, requested_model, charges
from batch where kind is null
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
  try {
    await database.run({ text: INSERT, values: [`[${lines.join(',')}]`] }, signal);
    return [];
  } catch (cause) {
    if (!ROW_ERROR.test(String((cause as { code?: unknown })?.code))) throw cause;
    if (lines.length <= 1) return lines.map((line) => ({ line, cause }));
    const half = lines.length >> 1;
    const first = await insert(database, lines.slice(0, half), signal);
    return [...first, ...(await insert(database, lines.slice(half), signal))];
  }
}

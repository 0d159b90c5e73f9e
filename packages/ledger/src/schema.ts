import type { Database } from './database.js';

/**
 * The statements that bring the schema from each version to the next. Users' databases have run them, so a change to the
 * schema is a new entry, and never an edit.
 */
const MIGRATIONS = [
  // Columns of fixed width come first, and then those that totals read. PostgreSQL finds a column by passing those before it.
  `create table tokenweir_calls (
    at timestamptz not null,
    calls bigint not null,
    input_tokens bigint not null,
    output_tokens bigint not null,
    cache_read_tokens bigint not null,
    cache_write_tokens bigint not null,
    usd numeric not null,
    key text collate "C" not null,
    model text collate "C",
    provider text collate "C",
    labels jsonb not null,
    source text not null,
    price_source text not null,
    response_id text,
    details jsonb not null,
    event_id text collate "C" not null,
    line integer not null,
    corrects text collate "C",
    corrected_at timestamptz,
    primary key (event_id, line)
  );
  create index tokenweir_calls_at on tokenweir_calls (at);
  create index tokenweir_calls_key_at on tokenweir_calls (key, at);
  create table tokenweir_changes (
    at timestamptz not null,
    kind text not null,
    key text collate "C" not null,
    model text collate "C",
    labels jsonb not null,
    limit_name text,
    amounts jsonb not null,
    grant_id text,
    until timestamptz,
    event_id text collate "C" primary key
  );
  create index tokenweir_changes_key_at on tokenweir_changes (key, at);`,
];

/** Any number would do, as long as every release takes the same one. These are the bytes of "tokenwei". */
const LOCK_ID = '8390042714203710825';

/** It is one statement, and so one transaction. Processes that start together take turns, and the later ones find it done. */
const MIGRATE = `do $$ begin
  perform pg_advisory_xact_lock(${LOCK_ID});
  create table if not exists tokenweir_schema (version integer primary key);
  ${MIGRATIONS.map(
    (statements, index) => `if not exists (select from tokenweir_schema where version > ${index}) then
      ${statements}
      insert into tokenweir_schema values (${index + 1});
    end if;`,
  ).join('\n')}
end $$`;

/** Tables further down the `search_path` are another ledger's. */
const FIND_TABLE = `select to_regclass(quote_ident(current_schema()) || '.tokenweir_schema')::text as name`;

export class NewerSchemaError extends Error {
  constructor(version: number) {
    super(
      `The ledger's tables are at version ${version}, and this release knows only up to ${MIGRATIONS.length}. Upgrade tokenweir.`,
    );
  }
}

async function versionOf(database: Database, signal: AbortSignal): Promise<number> {
  const [table] = await database.run({ text: FIND_TABLE }, signal);
  if (!table?.name) return 0;
  const [row] = await database.run({ text: 'select max(version)::text as version from tokenweir_schema' }, signal);
  return Number(row?.version);
}

/** Creates or upgrades the tables. It only reads if they are up to date, so the role then needs no right to create any. */
export async function migrate(database: Database, signal: AbortSignal): Promise<void> {
  const version = await versionOf(database, signal);
  if (version > MIGRATIONS.length) throw new NewerSchemaError(version);
  if (version < MIGRATIONS.length) await database.run({ text: MIGRATE }, signal);
}

import type { Schema } from '@tokenweir/sql';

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

export const SCHEMA: Schema = { owner: 'ledger', versionTable: 'tokenweir_schema', migrations: MIGRATIONS };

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

/**
 * A column that is added with no default takes no rewrite of its table. Earlier rows thus have no `position`. A default
 * gives one to every later row, whichever release writes it. A role that may insert needs no further right for that.
 */
const REQUEST_LOG = `create sequence if not exists tokenweir_position;
  grant usage on sequence tokenweir_position to public;
  alter table tokenweir_calls
    add position bigint,
    add duration_ms integer,
    add status smallint,
    add charges jsonb,
    add target text collate "C",
    add requested_model text collate "C",
    add corrects_row text collate "C";
  alter table tokenweir_calls alter position set default nextval('tokenweir_position');
  alter table tokenweir_changes add position bigint, add charges jsonb, add operator text;
  alter table tokenweir_changes alter position set default nextval('tokenweir_position');`;

export const SCHEMA: Schema = {
  owner: 'ledger',
  versionTable: 'tokenweir_schema',
  migrations: MIGRATIONS,
  additions: [{ table: 'tokenweir_calls', column: 'position', statements: REQUEST_LOG }],
};

/**
 * The gateway's tables. Each change is one statement, which takes the next number from a counter's row. That row stays
 * locked until the commit, so changes become visible in the order of their numbers, and a reader can miss none.
 */

import { StartError } from '../errors.js';
import type { Sql } from '../storage/storage.js';
import type { KeyRecord, TeamRecord } from './records.js';

const VERSION = 1;

/** A role that cannot create tables can use them once they exist. */
const CREATE = `do $$ begin
  perform pg_advisory_xact_lock(hashtext('tokenweir_gateway'));
  if to_regclass('tokenweir_gateway') is not null then return; end if;
  create table if not exists tokenweir_gateway (
    is_only boolean primary key default true, version integer not null, last_change bigint not null);
  insert into tokenweir_gateway values (true, ${VERSION}, 0) on conflict do nothing;
  create table if not exists tokenweir_gateway_records (
    kind text, id text, fields jsonb not null, last_change bigint not null unique, primary key (kind, id));
  create table if not exists tokenweir_gateway_changes (
    id bigint primary key, at timestamptz not null default now(), action text not null, subject text not null,
    details jsonb not null, address text not null);
end $$`;

/** `$3` has the fields of a new record, and `$4` those that change. A change that alters nothing is not recorded. */
const SAVE = `with next as (update tokenweir_gateway set last_change = last_change + 1 returning last_change),
  saved as (
    insert into tokenweir_gateway_records as old
    select $1, $2, jsonb_strip_nulls($3::text::jsonb || $4::text::jsonb), last_change from next
    on conflict (kind, id) do update
      set fields = jsonb_strip_nulls(old.fields || $4::text::jsonb), last_change = excluded.last_change
      where old.fields <> jsonb_strip_nulls(old.fields || $4::text::jsonb)
    returning last_change, xmax = 0 as is_new)
  insert into tokenweir_gateway_changes (id, action, subject, details, address)
  select last_change, $1 || '.' || case when is_new then 'create' else $5 end, $2, $4::text::jsonb, $6 from saved
  returning action`;

export type Stored = { readonly lastChange: number } & (
  | { readonly kind: 'key'; readonly fields: KeyRecord }
  | { readonly kind: 'team'; readonly fields: TeamRecord }
);

export interface Edit {
  readonly kind: Stored['kind'];
  readonly id: string;
  /** What a record starts with if it is new. The log of changes leaves these out. */
  readonly initial: object;
  readonly patch: object;
  /** What the log calls it, unless it makes a record. */
  readonly action: 'update' | 'revoke';
  /** The address of the admin's request. */
  readonly address: string;
}

export interface LoggedChange {
  readonly id: number;
  readonly at: string;
  readonly action: string;
  readonly subject: string;
  readonly details: Record<string, unknown>;
  readonly address: string;
}

export class Tables {
  readonly #sql: Sql;

  constructor(sql: Sql) {
    this.#sql = sql;
  }

  async create(): Promise<void> {
    await this.#sql.query(CREATE).catch(({ message }: Error) => {
      throw new StartError(`The gateway's tables could not be made: ${message}`);
    });
    const [version] = await this.#read<number>('select to_json(version)::text as json from tokenweir_gateway');
    if (version! > VERSION)
      throw new StartError(`The gateway's tables are in version ${version}, from a newer release.`);
  }

  /** Resolves to whether it has made a record. */
  async save({ kind, id, initial, patch, action, address }: Edit): Promise<boolean> {
    const values = [kind, id, JSON.stringify(initial), JSON.stringify(patch), action, address];
    const { rows } = await this.#sql.query(SAVE, values);
    return (rows as { action: string }[])[0]?.action === `${kind}.create`;
  }

  /** Up to `count` records that have changed since the change with this number, in the order of their changes. */
  changedSince(lastChange: number, count: number): Promise<Stored[]> {
    return this.#read(
      `select json_build_object('kind', kind, 'fields', fields, 'lastChange', last_change)::text as json
      from tokenweir_gateway_records where last_change > $1 order by last_change limit $2`,
      [lastChange, count],
    );
  }

  /** The latest first. */
  changesBefore(id: number, count: number): Promise<LoggedChange[]> {
    return this.#read(
      'select to_json(changes)::text as json from tokenweir_gateway_changes as changes where id < $1 order by id desc limit $2',
      [id, count],
    );
  }

  async #read<Row>(text: string, values?: unknown[]): Promise<Row[]> {
    const { rows } = await this.#sql.query(text, values);
    return (rows as { json: string }[]).map(({ json }) => JSON.parse(json));
  }
}

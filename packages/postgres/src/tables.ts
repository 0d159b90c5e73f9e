/** The store's tables, and all the SQL for them. A time that is `undefined` stands for the server's. */

import type { Schema } from '@tokenweir/sql';
import { listOf, literal, type SafeJson } from './encoding.js';

/** An id, and a text for one of its columns. */
export type Cell = readonly [id: SafeJson, text: SafeJson];

/** A dead process's row is kept for this long, in case it comes back and has to ask whether its last batch was committed. */
export const RECEIPT_KEPT_MS = 86_400_000;
/** A new account is first looked at after this long, to see if it can go. */
const FIRST_DUE_MS = 60_000;

const timeAt = (now: number | undefined, laterMs = 0): string =>
  now === undefined
    ? `(clock_timestamp() + interval '${laterMs} ms')`
    : `to_timestamp(${Math.round(now + laterMs) / 1000})`;

export class Tables {
  readonly schema: Schema;
  readonly #accounts: string;
  readonly #processes: string;

  /** `prefix` has no quotes or dollar signs. */
  constructor(prefix: string) {
    this.#accounts = `"${prefix}_accounts"`;
    this.#processes = `"${prefix}_processes"`;
    // Calls change no indexed column, and pages have room to spare. So a row's old versions are reclaimed with no vacuum.
    const first = `create table ${this.#accounts} (
        due_at timestamptz not null default now(),
        id text collate "C" primary key,
        account text,
        grant_ids text
      ) with (fillfactor = 70, autovacuum_vacuum_scale_factor = 0.02);
      create index on ${this.#accounts} (due_at);
      create table ${this.#processes} (
        alive_until timestamptz not null,
        batches bigint not null,
        id text collate "C" primary key
      ) with (fillfactor = 50);`;
    this.schema = { owner: 'store', versionTable: `"${prefix}_store_schema"`, migrations: [first] };
  }

  /** Counts a batch, and says that its process is alive. It waits for any earlier transaction of that process to end. */
  countBatch(process: SafeJson, now: number | undefined, leaseMs: number): string {
    return `insert into ${this.#processes} as process values (${timeAt(now, leaseMs)}, 1, ${literal(process)})
      on conflict (id) do update set alive_until = excluded.alive_until, batches = process.batches + 1
      returning batches::text`;
  }

  /** Gives the server's time and that of its start, in milliseconds, and the ids of the processes that are alive. */
  presence(now: number | undefined): string {
    return `select floor(extract(epoch from clock_timestamp()) * 1000)::text as now, string_agg(id, ',') as alive,
      floor(extract(epoch from pg_postmaster_start_time()) * 1000)::text as started
      from ${this.#processes} where alive_until > ${timeAt(now)}`;
  }

  forgetProcesses(now: number | undefined): string {
    return `delete from ${this.#processes} where id in (
      select id from ${this.#processes} where alive_until < ${timeAt(now, -RECEIPT_KEPT_MS)} for update skip locked)`;
  }

  /**
   * Locks accounts in the order of `ids`. One that has no row gets an empty one, which locks it too. An update that is turned
   * down still locks its row, and writes no new version of it.
   */
  lock(ids: readonly SafeJson[], now: number): string {
    const due = `'${new Date(now + FIRST_DUE_MS).toISOString()}'`;
    return `insert into ${this.#accounts} (due_at, id) values ${ids.map((id) => `(${due}, ${literal(id)})`)}
      on conflict (id) do update set account = null where false`;
  }

  read(ids: readonly SafeJson[], withGrantIds: boolean): string {
    return `select ${columns(withGrantIds)} from ${this.#accounts} where id in (${listOf(ids)})`;
  }

  readPage(after: SafeJson, before: SafeJson, size: number, withGrantIds: boolean): string {
    return `select ${columns(withGrantIds)} from ${this.#accounts}
      where id > ${literal(after)} and id < ${literal(before)} order by id limit ${size}`;
  }

  /** Finds accounts whose scope is neither empty nor a digest. It reads the index on either side of the digests. */
  findUnhashed(after: SafeJson, before: SafeJson, size: number): string {
    const at = (scopeStart: string): string => literal(`${after}"${scopeStart}` as SafeJson);
    const between = (start: string, end: string): string =>
      `(select id from ${this.#accounts} where id > ${start} and id < ${end} and id <> ${at('"]')} order by id limit ${size})`;
    return `${between(literal(after), at('sha256:'))} union all ${between(at('sha256;'), literal(before))} limit ${size}`;
  }

  /** Locks and reads accounts that may have become empty. It passes over those that are in use. */
  takeDue(now: number | undefined, size: number): string {
    const dueBy = now === undefined ? 'now()' : timeAt(now);
    return `select id, account from ${this.#accounts} where due_at <= ${dueBy}
      order by due_at limit ${size} for update skip locked`;
  }

  /** Sets a column of rows that exist. Unlike an update with a join, this always goes by the index. */
  set(column: 'account' | 'grant_ids' | 'due_at', cells: readonly Cell[]): string {
    const value = (text: SafeJson): string => (column === 'due_at' ? timeAt(Number(text)) : literal(text));
    return `insert into ${this.#accounts} (id, ${column})
      values ${cells.map(([id, text]) => `(${literal(id)}, ${value(text)})`)}
      on conflict (id) do update set ${column} = excluded.${column}`;
  }

  remove(ids: readonly SafeJson[]): string {
    return `delete from ${this.#accounts} where id in (${listOf(ids)})`;
  }

  /** Keeps every other transaction from changing any account. */
  lockAll(): string {
    return `lock table ${this.#accounts} in exclusive mode`;
  }
}

function columns(withGrantIds: boolean): string {
  return withGrantIds ? 'id, account, grant_ids' : 'id, account';
}

import type { Database } from '@tokenweir/sql';
import type { Warnings } from './warnings.js';

/** A smaller table is read whole in a few milliseconds. */
const LEAST_BYTES = 4 * 1024 ** 2;

/** The tables that need their index and are not getting it. A build that was cut off leaves an index that is not valid. */
const UNINDEXED = `select name from unnest(array['tokenweir_calls', 'tokenweir_changes']) as name
  where pg_relation_size(name::regclass) > ${LEAST_BYTES}
    and not exists (select from pg_index where indexrelid = to_regclass(name || '_position') and indisvalid)
    and not exists (select from pg_stat_progress_create_index
      where datname = current_database() and (relid is null or relid = name::regclass))`;

/** Builds the feed's indexes once it needs them, so that a ledger with no feed does not pay for them. Writers go on meanwhile. */
export class FeedIndexes {
  readonly #database: Database;
  readonly #warnings: Warnings;
  readonly #signal: AbortSignal;
  /** By table. One that has failed stays, as a role that may not build an index would fail on every page. */
  readonly #builds = new Map<string, Promise<void>>();

  constructor(database: Database, warnings: Warnings, signal: AbortSignal) {
    this.#database = database;
    this.#warnings = warnings;
    this.#signal = signal;
  }

  async ensure(): Promise<void> {
    for (const row of await this.#database.run({ text: UNINDEXED })) {
      const table = row.name!;
      if (!this.#builds.has(table)) this.#builds.set(table, this.#build(table));
      await this.#builds.get(table);
    }
  }

  async #build(table: string): Promise<void> {
    const database = this.#database;
    const index = `${table}_position on ${table} (position) where position is not null`;
    try {
      if (database.isEmbedded) {
        await database.run({ text: `create index if not exists ${index}`, timeoutMs: Infinity });
      } else {
        await database.runAlone(`drop index concurrently if exists ${table}_position`, this.#signal);
        await database.runAlone(`create index concurrently ${index}`, this.#signal);
      }
      this.#builds.delete(table);
    } catch (cause) {
      this.#signal.throwIfAborted();
      this.#warnings.notIndexed(`create index concurrently ${index}`, cause);
    }
  }
}

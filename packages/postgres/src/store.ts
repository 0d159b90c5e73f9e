import { invalid } from '@tokenweir/common';
import {
  type Amendment,
  type AmendOutcome,
  type Limit,
  LimitError,
  type ScopedAccount,
  type Store,
  type StoreHost,
  UNAVAILABLE,
} from '@tokenweir/core/store';
import { type RemoteSettings, RemoteStore } from '@tokenweir/remote';
import type { Database } from '@tokenweir/sql';
import { Row } from './accounts.js';
import { boundsOf, idOf, type SafeJson, scopeIn } from './encoding.js';
import { Pipeline } from './pipeline.js';
import { Session } from './session.js';
import type { Tables } from './tables.js';

const LIST_PAGE_SIZE = 250;
/** With the longest scope, an id then fits in an index however many of its characters are escaped. */
const MAX_NAME_LENGTH = 200;

export class PostgresStore extends RemoteStore<Pipeline> implements Store<true> {
  readonly #database: Database;
  readonly #tables: Tables;
  readonly #settings: RemoteSettings;
  #session!: Session;
  #pipeline!: Pipeline;

  constructor(database: Database, tables: Tables, settings: RemoteSettings) {
    super('PostgreSQL', settings.onStoreError);
    this.#database = database;
    this.#tables = tables;
    this.#settings = settings;
  }

  override open(host: StoreHost): void {
    super.open(host);
    this.#session = new Session(this.#database, this.#tables, host, this.#settings);
    this.#pipeline = this.addLink((listener) => new Pipeline(this.#session, listener));
  }

  override define(limits: readonly Limit[]): void {
    const long = limits.find(({ name }) => name.length > MAX_NAME_LENGTH);
    if (long) throw invalid("a limit's name", `at most ${MAX_NAME_LENGTH} characters for postgresStore()`, long.name);
    super.define(limits);
    for (const limit of limits) if (limit.hashesAllKeys) this.#pipeline.moveToHashed(limit);
  }

  async amend(amendment: Amendment): Promise<AmendOutcome> {
    return this.#pipeline.isDown ? 'unavailable' : this.#pipeline.amend(amendment);
  }

  async *list({ name }: Limit, scope: string | undefined, withGrantIds = false): AsyncGenerator<ScopedAccount[]> {
    // Operations take effect in order, so the answer to an empty question shows that the earlier ones are committed.
    if (this.#pipeline.isDown || !(await this.#pipeline.ask('inspect', []))) throw new LimitError(UNAVAILABLE);
    const { after, before } = boundsOf(name);
    let rows: Row[] = [];
    do {
      rows = await this.#read(
        scope === undefined
          ? this.#tables.readPage(rows.at(-1)?.id ?? after, before, LIST_PAGE_SIZE, withGrantIds)
          : this.#tables.read([idOf(name, scope)], withGrantIds),
      );
      yield rows.map(({ id, account }) => [scopeIn(id), account!]);
    } while (rows.length === LIST_PAGE_SIZE);
  }

  protected linkOf(): Pipeline {
    return this.#pipeline;
  }

  async #read(statement: string): Promise<Row[]> {
    let rows: Row[] = [];
    try {
      await this.#session.transact(async (run) => {
        const { results, presence } = await this.#session.ask(run, [statement]);
        rows = results[0]!.map((found) => new Row(found.id as SafeJson).load(found, presence));
        return undefined;
      });
    } catch (cause) {
      throw Object.assign(new LimitError(UNAVAILABLE), { cause });
    }
    return rows;
  }
}

import { randomBytes } from 'node:crypto';
import type { StoreHost } from '@tokenweir/core/store';
import type { RemoteSettings } from '@tokenweir/remote';
import { type Database, migrate, type RunScript, type TextRow } from '@tokenweir/sql';
import type { Presence, Row } from './accounts.js';
import { type SafeJson, toJson } from './encoding.js';
import type { Tables } from './tables.js';

/** An attempt is given at least this long before its connection is dropped, and another is made. */
const LEAST_ATTEMPT_MS = 5000;
/** Less than this could be shorter than a round trip. */
const LEAST_IDLE_MS = 250;
/** PostgreSQL's error code for a table that does not exist. */
const UNDEFINED_TABLE = '42P01';

const newId = (): string => randomBytes(9).toString('base64url');

/** This process as the database knows it. All of its transactions go through here. */
export class Session {
  readonly tables: Tables;
  readonly host: StoreHost;
  readonly settings: RemoteSettings;
  /** By default the meters go by the server's clock, unless the limiter has a fake one. */
  readonly usesServerTime: boolean;
  process: string = newId();
  /** By the limiter's clock: a lease period after this process's last outage. */
  graceEndsAt: number = -Infinity;
  readonly #database: Database;
  #isMigrated = false;

  constructor(database: Database, tables: Tables, host: StoreHost, settings: RemoteSettings) {
    this.#database = database;
    this.tables = tables;
    this.host = host;
    this.settings = settings;
    this.usesServerTime = settings.time ? settings.time === 'server' : !('advance' in host.clock);
  }

  get isEmbedded(): boolean {
    return this.#database.isEmbedded;
  }

  /** The time to give the database. It is `undefined` if that goes by its own. */
  get time(): number | undefined {
    return this.usesServerTime ? undefined : this.host.clock.now();
  }

  get processId(): SafeJson {
    return toJson(this.process);
  }

  /** What it holds under its former id is forfeited, once that has been silent for the lease period. */
  takeNewId(): void {
    this.process = newId();
  }

  /** If this process stalls in the transaction, the server ends that before the others time out. */
  async transact(work: Parameters<Database['transact']>[1]): Promise<void> {
    if (!this.#isMigrated) await migrate(this.#database, this.tables.schema);
    this.#isMigrated = true;
    const { timeoutMs } = this.settings;
    const limits = {
      timeoutMs: Math.max(timeoutMs, LEAST_ATTEMPT_MS),
      maxIdleMs: Math.max(Math.ceil(timeoutMs / 2), LEAST_IDLE_MS),
    };
    try {
      await this.#database.transact(limits, work);
    } catch (error) {
      // The database has been reset, so the next attempt has to create the tables again.
      if ((error as { code?: string }).code === UNDEFINED_TABLE) this.#isMigrated = false;
      throw error;
    }
  }

  /** Sends statements, and learns the time and who is alive after they have got their locks. */
  async ask(run: RunScript, statements: readonly string[]): Promise<{ results: TextRow[][]; presence: Presence }> {
    const { time, process } = this;
    const results = await run([...statements, this.tables.presence(time)]);
    const [row] = results.pop()!;
    const alive = new Set<string>(JSON.parse(`[${row!.alive ?? ''}]`)).add(process);
    const now = time ?? Number(row!.now);
    const hasRestarted = time === undefined && !this.isEmbedded && now - Number(row!.started) < this.settings.leaseMs;
    const isInGrace = hasRestarted || this.host.clock.now() < this.graceEndsAt;
    return { results, presence: { now, process, isAlive: (id) => alive.has(id), isInGrace } };
  }

  /** Fills in the rows, and locks those that ask for it. The statements of `first` go before that, and it gives their results. */
  async load(
    run: RunScript,
    rows: ReadonlyMap<SafeJson, Row>,
    first: readonly string[] = [],
  ): Promise<{ results: TextRow[][]; presence: Presence }> {
    const { tables } = this;
    const all = [...rows.values()];
    const idsOf = (isWanted: (row: Row) => boolean): SafeJson[] => all.filter(isWanted).map(({ id }) => id);
    // Every process locks in the same order, so no two can wait for each other.
    const locked = idsOf((row) => row.isLocked).sort();
    const locks = locked.length > 0 ? [tables.lock(locked, this.host.clock.now())] : [];
    const reads = [false, true].flatMap((withGrantIds) => {
      const ids = idsOf((row) => row.hasGrantIds === withGrantIds);
      return ids.length > 0 ? tables.read(ids, withGrantIds) : [];
    });
    const answer = await this.ask(run, [...first, ...locks, ...reads]);
    for (const found of answer.results.splice(first.length).flat()) {
      rows.get(found.id as SafeJson)!.load(found, answer.presence);
    }
    return answer;
  }
}

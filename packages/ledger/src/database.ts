/** Runs statements on a pg Pool or on PGlite. Both are described by their shape, so neither package is imported. */

import { resolve } from 'node:path';
import { deferred, invalid } from '@tokenweir/common';
import type { Clock } from '@tokenweir/core';

interface Queryable {
  query(text: string, values?: unknown[]): Promise<{ rows: unknown[] }>;
}

interface PoolClient extends Queryable {
  release(destroy?: boolean): void;
  on(event: 'error', listener: () => void): unknown;
  off(event: 'error', listener: () => void): unknown;
}

/** A `Pool` from the `pg` package. */
export interface PgPool {
  readonly totalCount: number;
  readonly options?: {
    connectionString?: string | undefined;
    host?: string | undefined;
    port?: number | undefined;
    database?: string | undefined;
    user?: string | undefined;
    options?: string | undefined;
    max?: number | undefined;
    connectionTimeoutMillis?: number | undefined;
  };
  connect(): Promise<PoolClient>;
  on(event: 'error', listener: () => void): unknown;
  off(event: 'error', listener: () => void): unknown;
}

/** An instance from the `@electric-sql/pglite` package. */
export interface PgLite extends Queryable {
  readonly waitReady: Promise<void>;
  readonly dataDir?: string | undefined;
}

export interface Statement {
  readonly text: string;
  readonly values?: unknown[];
  /** Default 10 s. */
  readonly timeoutMs?: number;
}

/** Statements select only text, so that the app's own type parsers cannot change a result. */
export type TextRow = Readonly<Record<string, string | null>>;

const TIMEOUT_MS = 10_000;
/** The size of a pool that does not state one. */
const DEFAULT_CONNECTIONS = 10;

function ignore(): void {}

function isPool(db: PgPool | PgLite): db is PgPool {
  return typeof (db as PgPool)?.totalCount === 'number' && typeof (db as PgPool).connect === 'function';
}

export class Database {
  readonly #db: PgPool | PgLite;
  readonly #clock: Clock;

  constructor(db: PgPool | PgLite, clock: Clock) {
    if (isPool(db)) {
      // A pool raises `error` when the server drops an idle connection, and that ends a process with no listener. The
      // listener is never removed, since the connections that the ledger opened stay in the pool.
      db.off('error', ignore);
      db.on('error', ignore);
    } else if (typeof db?.query !== 'function' || !('waitReady' in db)) {
      // A single pg Client would put the ledger's writes inside the app's transactions, and does not reconnect.
      throw invalid('db', 'a pg Pool or a PGlite instance', db);
    }
    this.#db = db;
    this.#clock = clock;
  }

  /** Text that tells this database from others, with no password. It is `undefined` if its data ends with the process. */
  get address(): string | undefined {
    const db = this.#db;
    if (!isPool(db)) return db.dataDir && !db.dataDir.startsWith('memory://') ? resolve(db.dataDir) : undefined;
    const { env } = process;
    const { connectionString = '', host = env.PGHOST, port = env.PGPORT, user = env.PGUSER } = db.options ?? {};
    const { database = env.PGDATABASE, options = env.PGOPTIONS } = db.options ?? {};
    const url = connectionString.replace(/(\/\/[^:/@]*):.*@/, '$1@').replace(/\bpassword=[^&]*/, '');
    return [url, host, port, user, database, options].join('\n');
  }

  /** Whether it is PGlite, where a statement holds up the event loop until it has ended. */
  get isEmbedded(): boolean {
    return !isPool(this.#db);
  }

  get maxConnections(): number {
    return (this.#db as PgPool).options?.max ?? DEFAULT_CONNECTIONS;
  }

  /** Rejects when the statement's time is up, or when `signal` aborts. The statement may still take effect then. */
  run({ text, values, timeoutMs = TIMEOUT_MS }: Statement, signal?: AbortSignal): Promise<TextRow[]> {
    const db = this.#db;
    return this.#within(timeoutMs, signal, async (givenUp) => {
      if (!isPool(db)) return (await Promise.race([db.query(text, values), givenUp])).rows as TextRow[];
      const connection = await Connection.take(db, givenUp);
      try {
        await connection.begin(timeoutMs, timeoutMs, givenUp);
        const rows = await connection.send({ text, values }, givenUp);
        await connection.end('commit', givenUp);
        return rows;
      } catch (error) {
        await connection.end('rollback', givenUp).catch(ignore);
        throw error;
      } finally {
        connection.release();
      }
    });
  }

  /**
   * Reads a result through a cursor, on a pool. It gives one page at least, and each has the statement's time limit. It
   * keeps a connection until the last page, and the server ends that if no page is asked for in `maxIdleMs`.
   */
  async *pages(
    statement: Statement,
    pageSize: number,
    maxIdleMs: number,
    signal: AbortSignal,
  ): AsyncGenerator<TextRow[]> {
    const { text, values, timeoutMs = TIMEOUT_MS } = statement;
    const connection = await this.#within(timeoutMs, signal, (givenUp) => Connection.take(this.#db as PgPool, givenUp));
    let rows: TextRow[];
    try {
      await this.#within(timeoutMs, signal, async (givenUp) => {
        await connection.begin(timeoutMs, maxIdleMs, givenUp);
        // The planner would otherwise suppose that only a tenth of the rows will be read.
        await connection.send({ text: 'set local cursor_tuple_fraction = 1' }, givenUp);
        await connection.send({ text: `declare pages no scroll cursor for ${text}`, values }, givenUp);
      });
      const fetch = { text: `fetch ${pageSize} from pages` };
      for (;;) {
        rows = await this.#within(timeoutMs, signal, (givenUp) => connection.send(fetch, givenUp));
        if (rows.length < pageSize) break;
        yield rows;
      }
      await this.#within(timeoutMs, signal, (givenUp) => connection.end('commit', givenUp));
    } finally {
      connection.release();
    }
    yield rows;
  }

  /** Gives `work` a promise that rejects when its time is up, or when `signal` aborts. */
  async #within<Result>(
    timeoutMs: number,
    signal: AbortSignal | undefined,
    work: (givenUp: Promise<never>) => Promise<Result>,
  ): Promise<Result> {
    signal?.throwIfAborted();
    const givenUp = deferred<never>();
    const onAbort = (): void => givenUp.reject(signal?.reason);
    const onTimeout = (): void => givenUp.reject(new Error(`The database did not answer in ${timeoutMs / 1000} s.`));
    const cancelTimer = this.#clock.setTimer(onTimeout, timeoutMs, { background: true });
    signal?.addEventListener('abort', onAbort);
    try {
      return await work(givenUp.promise);
    } finally {
      cancelTimer();
      signal?.removeEventListener('abort', onAbort);
    }
  }
}

/** One of a pool's connections, taken for one transaction. Each method rejects as soon as `givenUp` does. */
class Connection {
  readonly #client: PoolClient;
  #hasEnded = false;

  static async take(pool: PgPool, givenUp: Promise<never>): Promise<Connection> {
    const connecting = connect(pool);
    const client = await Promise.race([connecting, givenUp]).catch((error: unknown) => {
      connecting.then((late) => late.release(), ignore);
      throw error;
    });
    return new Connection(client);
  }

  constructor(client: PoolClient) {
    this.#client = client;
    client.on('error', ignore);
  }

  /** The server needs the time limits too. It does not notice a client that has left while it waits for a lock. */
  async begin(timeoutMs: number, maxIdleMs: number, givenUp: Promise<never>): Promise<void> {
    const text = `begin; set local statement_timeout = ${timeoutMs}; set local idle_in_transaction_session_timeout = ${maxIdleMs}`;
    await this.send({ text }, givenUp);
  }

  async send({ text, values }: Statement, givenUp: Promise<never>): Promise<TextRow[]> {
    return (await Promise.race([this.#client.query(text, values), givenUp])).rows as TextRow[];
  }

  async end(text: 'commit' | 'rollback', givenUp: Promise<never>): Promise<void> {
    await this.send({ text }, givenUp);
    this.#hasEnded = true;
  }

  /** If its transaction has not ended it is destroyed, so that it keeps neither a place in the pool nor the process. */
  release(): void {
    if (this.#hasEnded) this.#client.off('error', ignore);
    this.#client.release(!this.#hasEnded);
  }
}

/**
 * By default a pool waits for ever on a server that accepts a connection and stays silent, and only the pool can end that
 * attempt. It reads its timeout during `connect()`, so one is set for just that moment.
 */
function connect(pool: PgPool): Promise<PoolClient> {
  const { options = {} } = pool;
  const own = options.connectionTimeoutMillis;
  options.connectionTimeoutMillis = own || TIMEOUT_MS;
  try {
    return pool.connect();
  } finally {
    options.connectionTimeoutMillis = own;
  }
}

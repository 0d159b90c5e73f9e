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

  /** Rejects when the statement's time is up, or when `signal` aborts. The statement may still take effect then. */
  async run(statement: Statement, signal?: AbortSignal): Promise<TextRow[]> {
    signal?.throwIfAborted();
    const { text, values, timeoutMs = TIMEOUT_MS } = statement;
    const givenUp = deferred<never>();
    const onAbort = (): void => givenUp.reject(signal?.reason);
    const onTimeout = (): void => givenUp.reject(new Error(`The database did not answer in ${timeoutMs / 1000} s.`));
    const cancelTimer = this.#clock.setTimer(onTimeout, timeoutMs, { background: true });
    signal?.addEventListener('abort', onAbort);
    try {
      const { rows } = await (isPool(this.#db)
        ? runOnPool(this.#db, statement, givenUp.promise)
        : Promise.race([this.#db.query(text, values), givenUp.promise]));
      return rows as TextRow[];
    } finally {
      cancelTimer();
      signal?.removeEventListener('abort', onAbort);
    }
  }
}

/** A connection that has failed or hangs is destroyed, so that it keeps neither a place in the pool nor the process. */
async function runOnPool(pool: PgPool, statement: Statement, givenUp: Promise<never>): Promise<{ rows: unknown[] }> {
  const connecting = connect(pool);
  const client = await Promise.race([connecting, givenUp]).catch((error: unknown) => {
    connecting.then((late) => late.release(), ignore);
    throw error;
  });
  const send = (text: string, values?: unknown[]): Promise<{ rows: unknown[] }> =>
    Promise.race([client.query(text, values), givenUp]);
  let isUsable = true;
  client.on('error', ignore);
  try {
    // The server needs the time limit too. It does not notice a client that has left while it waits for a lock.
    const limit = statement.timeoutMs ?? TIMEOUT_MS;
    await send(
      `begin; set local statement_timeout = ${limit}; set local idle_in_transaction_session_timeout = ${limit}`,
    );
    const result = await send(statement.text, statement.values);
    await send('commit');
    return result;
  } catch (error) {
    isUsable = await send('rollback').then(
      () => true,
      () => false,
    );
    throw error;
  } finally {
    if (isUsable) client.off('error', ignore);
    client.release(!isUsable);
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

/** Runs statements on a pg Pool or on PGlite. */

import { resolve } from 'node:path';
import { deferred, invalid } from '@tokenweir/common';
import type { Clock } from '@tokenweir/core';
import { beginning, Connection, ignore } from './connection.js';
import type { PgLite, PgLiteQueries, PgPool, RunScript, Statement, TextRow } from './types.js';

const TIMEOUT_MS = 10_000;
/** The size of a pool that does not state one. */
const DEFAULT_CONNECTIONS = 10;

function isPool(db: PgPool | PgLiteQueries): db is PgPool {
  return typeof (db as PgPool)?.totalCount === 'number' && typeof (db as PgPool).connect === 'function';
}

function withoutPassword(url: string): string {
  return url.replace(/(\/\/[^:/@]*):.*@/, '$1@').replace(/\bpassword=[^&]*/, '');
}

async function transactEmbedded(db: PgLite, work: Parameters<Database['transact']>[1]): Promise<void> {
  await db.transaction(async (transaction) => {
    const run: RunScript = async (statements) =>
      (await transaction.exec(statements.join(';'))).map(({ rows }) => rows as TextRow[]);
    const last = await work(run);
    if (!last) await transaction.rollback();
    else if (last.length > 0) await run(last);
  });
}

export class Database {
  readonly #db: PgPool | PgLiteQueries;
  readonly #clock: Clock;

  constructor(db: PgPool | PgLiteQueries, clock: Clock) {
    if (isPool(db)) {
      // A pool raises `error` when the server drops an idle connection, and that ends a process with no listener. The
      // listener is never removed, since the connections that were opened here stay in the pool.
      db.off('error', ignore);
      db.on('error', ignore);
    } else if (typeof db?.query !== 'function' || !('waitReady' in db)) {
      // A single pg Client would put these statements inside the app's transactions, and does not reconnect.
      // A URL that is given by mistake may hold a password.
      throw invalid('db', 'a pg Pool or a PGlite instance', typeof db === 'string' ? withoutPassword(db) : db);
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
    return [withoutPassword(connectionString), host, port, user, database, options].join('\n');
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

  /** Runs a statement on a pool, outside any transaction and with no time limit. It rejects when `signal` aborts. */
  runAlone(text: string, signal: AbortSignal): Promise<void> {
    return this.#within(Infinity, signal, async (givenUp) => {
      const connection = await Connection.take(this.#db as PgPool, givenUp);
      await connection.send({ text }, givenUp).finally(() => connection.release());
    });
  }

  /**
   * Runs `work` in a transaction. It gives the statements to commit with, or nothing to roll back. `begin` and `commit` take
   * no round trips of their own. The server ends the transaction if this process is silent for `maxIdleMs`.
   */
  async transact(
    { timeoutMs, maxIdleMs }: { readonly timeoutMs: number; readonly maxIdleMs: number },
    work: (run: RunScript) => Promise<readonly string[] | undefined>,
  ): Promise<void> {
    const db = this.#db;
    if (!isPool(db)) return transactEmbedded(db as PgLite, work);
    return this.#within(timeoutMs, undefined, async (givenUp) => {
      const connection = await Connection.take(db, givenUp);
      const opening = beginning(timeoutMs, maxIdleMs);
      try {
        const last = await work(async (statements) => {
          const results = await connection.script([...opening.splice(0), ...statements], givenUp);
          return results.slice(-statements.length);
        });
        await connection.end(last ? 'commit' : 'rollback', givenUp, last);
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

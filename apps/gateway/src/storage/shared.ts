/** Everything in PostgreSQL, or the meters in Redis, for any number of processes. */

import { hash } from 'node:crypto';
import { join } from 'node:path';
import pg from 'pg';
import { postgresStore } from 'tokenweir/postgres';
import { CONNECT_TIMEOUT_MS, cannotConnect, checkUrl } from './connecting.js';
import type { Meters, Storage } from './storage.js';

/** Each has its own pool, so that slow reports hold up neither calls nor changes to keys. */
const CONNECTIONS = { keys: 2, meters: 6, ledger: 6 };
/** A lost connection is given up soon enough for the next to read the keys before they are five seconds old. */
const KEYS_TIMEOUT_MS = 2500;

/** A pool raises `error` when the server drops an idle connection. It opens another when it needs one. */
function poolOf(connectionString: string, options: pg.PoolConfig): pg.Pool {
  return new pg.Pool({ connectionString, connectionTimeoutMillis: CONNECT_TIMEOUT_MS, ...options }).on(
    'error',
    () => {},
  );
}

/** Connects once, and gives a name for the database that stays the same when its password changes. */
async function identify(pool: pg.Pool): Promise<string> {
  try {
    const client = await pool.connect();
    client.release();
    const { host, port, user, database } = client;
    return hash('sha256', [host, port, user, database].join('\n')).slice(0, 12);
  } catch (error) {
    throw cannotConnect('DATABASE_URL', error as Error);
  }
}

async function openMeters(databaseUrl: string, redisUrl: string | undefined): Promise<Meters> {
  if (redisUrl) return (await import('./redis.js')).metersInRedis(redisUrl);
  const pool = poolOf(databaseUrl, { max: CONNECTIONS.meters });
  return { storeFor: (prefix) => postgresStore(pool, { prefix }), close: () => pool.end() };
}

export async function openShared(dataFolder: string, databaseUrl: string, redisUrl?: string): Promise<Storage> {
  checkUrl('DATABASE_URL', databaseUrl, ['postgres', 'postgresql'], 'postgres://user:password@host:5432/database');
  const sql = poolOf(databaseUrl, { max: CONNECTIONS.keys, query_timeout: KEYS_TIMEOUT_MS });
  const databaseId = await identify(sql);
  const meters = await openMeters(databaseUrl, redisUrl).catch(async (error: unknown) => {
    await sql.end();
    throw error;
  });
  const db = poolOf(databaseUrl, { max: CONNECTIONS.ledger });
  return {
    store: meters.storeFor('tokenweir'),
    upstreamStore: meters.storeFor('tokenweir_targets'),
    // Rows that wait for one database must never go to another.
    ledger: { db, spool: join(dataFolder, `spool-${databaseId}`) },
    sql,
    isShared: true,
    async close() {
      await Promise.all([sql.end(), db.end(), meters.close()]);
    },
  };
}

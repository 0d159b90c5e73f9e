import pg from 'pg';
import { postgresStore } from 'tokenweir/postgres';
import { StartError } from '../errors.js';
import type { Storage } from './storage.js';

export async function openStorage(dataFolder: string, env: NodeJS.ProcessEnv): Promise<Storage> {
  if (!env.DATABASE_URL) throw new StartError('Set DATABASE_URL.');
  const db = new pg.Pool({ connectionString: env.DATABASE_URL });
  return {
    store: postgresStore(db),
    upstreamStore: undefined,
    ledger: { db, spool: `${dataFolder}/spool` },
    sql: db,
    isShared: true,
    close: () => db.end(),
  };
}

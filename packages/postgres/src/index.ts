import { checkFields, invalid } from '@tokenweir/common';
import type { Limiter, Store } from '@tokenweir/core';
import { systemClock } from '@tokenweir/core/store';
import { REMOTE_FIELDS, type RemoteOptions, remoteSettings } from '@tokenweir/remote';
import { Database, type PgLite, type PgPool } from '@tokenweir/sql';
import { copyAccounts } from './copy.js';
import { PostgresStore } from './store.js';
import { Tables } from './tables.js';

export interface PostgresStoreOptions extends RemoteOptions {
  /** Starts the name of each table. Default `'tokenweir'`. */
  prefix?: string;
}

/** It has to cover a commit on a busy disk, and a wait for a connection of the pool. */
const DEFAULT_TIMEOUT_MS = 1000;

function tablesFor({ prefix = 'tokenweir' }: PostgresStoreOptions): Tables {
  if (typeof prefix === 'string' && /^[\w.:-]{1,48}$/.test(prefix)) return new Tables(prefix);
  throw invalid('prefix', 'up to 48 letters, digits or any of _ . : -', prefix);
}

/** Keeps the meters in PostgreSQL, for all processes to share. The pool stays yours to end. */
export function postgresStore(db: PgPool | PgLite, options: PostgresStoreOptions = {}): Store<true> {
  checkFields('the options of postgresStore()', options, ['prefix', ...REMOTE_FIELDS]);
  const settings = remoteSettings(options, DEFAULT_TIMEOUT_MS);
  return new PostgresStore(new Database(db, systemClock()), tablesFor(options), settings);
}

/**
 * Copies the meters, balances and overrides of a limiter on another store to PostgreSQL. It copies all or nothing, and gives
 * the number of accounts for each limit.
 */
export async function copyMeters(
  from: Limiter,
  db: PgPool | PgLite,
  options: Pick<PostgresStoreOptions, 'prefix'> = {},
): Promise<Record<string, number>> {
  checkFields('the options of copyMeters()', options, ['prefix']);
  return copyAccounts(from, new Database(db, systemClock()), tablesFor(options));
}

/** Each operation reserves a request and 150 tokens on PostgreSQL, and then settles at 130. */

import { randomUUID } from 'node:crypto';
import pg from 'pg';
import { RateLimiterPostgres } from 'rate-limiter-flexible';
import { createLimiter } from 'tokenweir';
import { postgresStore } from 'tokenweir/postgres';
import { inParallel, tenants, type Work } from './work.js';

export interface Load {
  readonly callers: number;
  /** How many keys take turns. With 1, all calls are under one shared limit. */
  readonly keys: number;
  /** Processes with the same one share their meters. */
  readonly prefix?: string;
}

/** The server may stop before the pool does. */
export const poolOn = (connectionString: string): pg.Pool => new pg.Pool({ connectionString }).on('error', () => {});

const newPrefix = (): string => `bench_${randomUUID().slice(0, 8)}`;

/** The work ends once `drained` has, which follows the last refund to the server. */
function workOf({ callers, keys }: Load, call: (key: string) => Promise<void>, drained: () => Promise<unknown>): Work {
  const names = tenants(keys);
  // The stride is a prime, so that the keys of one batch are far apart in the table.
  const work = inParallel(callers, (index) => call(names[(index * 7919) % keys]!));
  return async (count) => {
    await work(count);
    await drained();
  };
}

export function acquiringOnPostgres(connectionString: string, load: Load): Work {
  const { prefix = newPrefix() } = load;
  const store = postgresStore(poolOn(connectionString), { prefix, timeout: '30s', onStoreError: 'refuse' });
  // A month's limit keeps its accounts, as the peer keeps its rows.
  const limiter = createLimiter({ store, limits: [{ name: 'tenant', requests: 1e9, tokens: 1e12, per: 'month' }] });
  async function call(key: string): Promise<void> {
    const lease = await limiter.acquire({ key, inputTokens: 100, maxOutputTokens: 50 });
    lease.settle({ inputTokens: 100, outputTokens: 30 });
  }
  return workOf(load, call, () => limiter.remaining());
}

/** The peer's two reservations go together, and nobody waits for the refund, as nobody waits for ours. */
export async function consumingOnPostgres(connectionString: string, load: Load): Promise<Work> {
  const storeClient = poolOn(connectionString);
  const { prefix: tableName = newPrefix() } = load;
  const counter = (keyPrefix: string): Promise<RateLimiterPostgres> =>
    new Promise((resolve, reject) => {
      const options = { storeClient, tableName, keyPrefix, points: 2e9, duration: 30 * 86_400 };
      const made = new RateLimiterPostgres(options, (error?: Error) => (error ? reject(error) : resolve(made)));
    });
  const [requests, tokens] = [await counter('r'), await counter('t')];
  const refunds = new Set<Promise<unknown>>();
  async function call(key: string): Promise<void> {
    await Promise.all([requests.consume(key, 1), tokens.consume(key, 150)]);
    const refund = tokens.reward(key, 20).finally(() => refunds.delete(refund));
    refunds.add(refund);
  }
  return workOf(load, call, () => Promise.all(refunds));
}

/** Each operation reserves a request and 150 tokens on Redis, and then settles at 130. */

import { randomUUID } from 'node:crypto';
import { Redis } from 'ioredis';
import { RateLimiterRedis } from 'rate-limiter-flexible';
import { createLimiter } from 'tokenweir';
import { redisStore } from 'tokenweir/redis';
import { inParallel, tenants, type Work } from './work.js';

const KEYS = tenants(10_000);

/** The work ends once `drained` has, which follows the last refund to the server. */
function load(callers: number, call: (key: string) => Promise<void>, drained: () => Promise<unknown>): Work {
  const work = inParallel(callers, (index) => call(KEYS[index % KEYS.length]!));
  return async (count) => {
    await work(count);
    await drained();
  };
}

export function acquiringOnRedis(port: number, callers: number): Work {
  const client = new Redis(port, '127.0.0.1');
  const store = redisStore(client, { prefix: randomUUID().slice(0, 8), timeout: '10s', onStoreError: 'refuse' });
  const limiter = createLimiter({ store, limits: [{ name: 'tenant', requests: 1e6, tokens: 1e9, per: '1d' }] });
  async function call(key: string): Promise<void> {
    const lease = await limiter.acquire({ key, inputTokens: 100, maxOutputTokens: 50 });
    lease.settle({ inputTokens: 100, outputTokens: 30 });
  }
  return load(callers, call, () => limiter.remaining());
}

/** The peer's two reservations go together, and nobody waits for the refund, as nobody waits for ours. */
export function consumingOnRedis(port: number, callers: number): Work {
  const storeClient = new Redis(port, '127.0.0.1', { enableAutoPipelining: true });
  const counter = (keyPrefix: string): RateLimiterRedis =>
    new RateLimiterRedis({ storeClient, keyPrefix, points: 1e9, duration: 86_400 });
  const [requests, tokens] = [counter('r'), counter('t')];
  async function call(key: string): Promise<void> {
    await Promise.all([requests.consume(key, 1), tokens.consume(key, 150)]);
    void tokens.reward(key, 20);
  }
  return load(callers, call, () => storeClient.ping());
}

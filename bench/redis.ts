import { Redis } from 'ioredis';
import { RateLimiterRedis } from 'rate-limiter-flexible';
import { createLimiter } from 'tokenweir';
import { redisStore } from 'tokenweir/redis';
import { redisServer } from '../scripts/redis-server.js';
import { compare, type Round, report, timed } from './support/compare.js';
import { RedisServer } from './support/redis-server.js';

const KEYS = Array.from({ length: 10_000 }, (_, index) => `tenant-${index}`);

const server = await new RedisServer(redisServer() ?? 'redis-server').start();
const client = new Redis(server.port, '127.0.0.1');
const pipelined = new Redis(server.port, '127.0.0.1', { enableAutoPipelining: true });
const store = redisStore(client, { timeout: '10s', onStoreError: 'refuse' });
const limiter = createLimiter({ store, limits: [{ name: 'tenant', requests: 1e6, tokens: 1e9, per: '1d' }] });
const peerOn = (keyPrefix: string): RateLimiterRedis =>
  new RateLimiterRedis({ storeClient: pipelined, keyPrefix, points: 1e9, duration: 86_400 });
const [requests, tokens] = [peerOn('r'), peerOn('t')];

async function ours(key: string): Promise<void> {
  (await limiter.acquire({ key, inputTokens: 100, maxOutputTokens: 50 })).settle({
    inputTokens: 100,
    outputTokens: 30,
  });
}

/** Its two reservations go together, and nobody waits for the refund, as nobody waits for ours. */
async function theirs(key: string): Promise<void> {
  await Promise.all([requests.consume(key, 1), tokens.consume(key, 150)]);
  void tokens.reward(key, 20);
}

function load(callers: number, calls: number, work: (key: string) => Promise<void>): Round {
  return () =>
    timed(calls, async () => {
      let next = 0;
      const caller = async (): Promise<void> => {
        while (next < calls) await work(KEYS[next++ % KEYS.length]!);
      };
      await Promise.all(Array.from({ length: callers }, caller));
      await Promise.all([limiter.remaining(), pipelined.ping()]);
    });
}

async function serverSeconds(): Promise<number> {
  const times = (await client.info('cpu')).matchAll(/^used_cpu_(?:sys|user):(\S+)/gm);
  return [...times].reduce((sum, [, seconds]) => sum + Number(seconds), 0);
}

try {
  for (const [callers, calls] of [
    [200, 20_000],
    [1, 10_000],
  ] as const) {
    const { tokenweir, peer } = await compare(
      { tokenweir: load(callers, calls, ours), peer: load(callers, calls, theirs) },
      7,
    );
    report(
      `Reserve and settle on Redis, ${callers} ${callers === 1 ? 'caller' : 'callers'}`,
      'µs',
      tokenweir,
      'rate-limiter-flexible',
      peer,
    );
  }
  const before = await serverSeconds();
  await load(200, 100_000, ours)();
  console.log(
    `\nThe server spent ${(((await serverSeconds()) - before) * 10).toFixed(1)} µs of its core on each reserve and settle.\n`,
  );
} finally {
  await limiter.close();
  client.disconnect();
  pipelined.disconnect();
  await server.stop();
}

import { Redis } from 'ioredis';
import { redisServer } from '../scripts/redis-server.js';
import { compare, report, timed } from './support/compare.js';
import { RedisServer } from './support/redis-server.js';
import { acquiringOnRedis, consumingOnRedis } from './work/redis.js';

const { port } = await new RedisServer(redisServer() ?? 'redis-server').start();
const client = new Redis(port, '127.0.0.1');

async function serverSeconds(): Promise<number> {
  const times = (await client.info('cpu')).matchAll(/^used_cpu_(?:sys|user):(\S+)/gm);
  return [...times].reduce((sum, [, seconds]) => sum + Number(seconds), 0);
}

for (const [callers, calls] of [
  [200, 20_000],
  [1, 10_000],
] as const) {
  const [ours, theirs] = [acquiringOnRedis(port, callers), consumingOnRedis(port, callers)];
  const { tokenweir, peer } = await compare(
    { tokenweir: () => timed(calls, () => ours(calls)), peer: () => timed(calls, () => theirs(calls)) },
    7,
  );
  const work = `Reserve and settle on Redis, ${callers} ${callers === 1 ? 'caller' : 'callers'}`;
  report(work, 'µs', tokenweir, 'rate-limiter-flexible', peer);
}
const before = await serverSeconds();
await acquiringOnRedis(port, 200)(100_000);
console.log(
  `\nThe server spent ${(((await serverSeconds()) - before) * 10).toFixed(1)} µs of its core on each reserve and settle.\n`,
);
// The server stops with this process.
process.exit();

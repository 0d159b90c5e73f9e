import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Redis } from 'ioredis';
import { createLimiter, fileStore, type Limiter, type LimitOptions, memoryStore, type Store } from 'tokenweir';
import { redisStore } from 'tokenweir/redis';
import { redisServer } from '../scripts/redis-server.js';
import { compare, type Round, report, show, timed } from './support/compare.js';
import { RedisServer } from './support/redis-server.js';

const KEYS = Array.from({ length: 10_000 }, (_, index) => `tenant-${index}`);
const CALLERS = 100;

const MONTHLY: LimitOptions = { name: 'monthly', usd: 1000, per: 'month' };
const ANCHORED: LimitOptions = { ...MONTHLY, name: 'anchored', anchor: ({ labels }) => labels.since };
/** Its amount is spent within a few calls, so that nearly every call is paid from credit. */
const WITH_CREDIT: LimitOptions = { name: 'credit', usd: 0.001, per: 'month' };
const PREPAID: LimitOptions = { name: 'prepaid', usd: 0, per: 'lifetime', markup: 1.5 };

/** Does `work` once for each key, a hundred at a time. */
function forEachKey(work: (key: string, index: number) => Promise<unknown>): Round {
  return () =>
    timed(KEYS.length, async () => {
      let next = 0;
      const caller = async (): Promise<void> => {
        while (next < KEYS.length) await work(KEYS[next]!, next++);
      };
      await Promise.all(Array.from({ length: CALLERS }, caller));
    });
}

function callsOn(limiter: Limiter): Round {
  return forEachKey(async (key, index) => {
    const labels = { since: 1.7e12 + index * 3_600_000 };
    const lease = await limiter.acquire({ key, labels, model: 'gpt-4.1', inputTokens: 300, maxOutputTokens: 200 });
    lease.settle({ inputTokens: 300, outputTokens: 100 });
  });
}

async function measure(name: string, createStore: (name: string) => Store): Promise<void> {
  const limiters = [MONTHLY, ANCHORED, PREPAID, WITH_CREDIT].map((limit) =>
    createLimiter({ limits: [limit], store: createStore(limit.name!) }),
  );
  const [monthly, anchored, prepaid, credit] = limiters as [Limiter, Limiter, Limiter, Limiter];
  await forEachKey((key) => credit.grant({ key }, { limit: 'credit', id: 1, usd: 1000, until: 'never' }))();
  let payments = 0;
  const { grant } = await compare(
    { grant: forEachKey((key) => prepaid.grant({ key }, { limit: 'prepaid', id: payments++, usd: 10 })) },
    3,
  );
  const calls = await compare({
    monthly: callsOn(monthly),
    anchored: callsOn(anchored),
    prepaid: callsOn(prepaid),
    credit: callsOn(credit),
  });
  report(`A call on an anniversary plan, ${name}`, 'µs', calls.anchored, 'a calendar month', calls.monthly);
  report(`A call on a prepaid balance, ${name}`, 'µs', calls.prepaid, 'a calendar month', calls.monthly);
  report(`A call on a plan with credit, ${name}`, 'µs', calls.credit, 'a calendar month', calls.monthly);
  console.log(`| A grant, ${name} | ${show(grant, 'µs')} | | | |`);
  await Promise.all(limiters.map((limiter) => limiter.close()));
}

await measure('in memory', memoryStore);

const folder = mkdtempSync(join(tmpdir(), 'tokenweir-bench-'));
await measure('in a file', (name) => fileStore(join(folder, name)));
rmSync(folder, { recursive: true });

const server = await new RedisServer(redisServer() ?? 'redis-server').start();
const client = new Redis(server.port, '127.0.0.1');
await measure('on Redis', (prefix) => redisStore(client, { prefix, timeout: '10s' }));
client.disconnect();
await server.stop();

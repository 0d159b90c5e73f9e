import { monitorEventLoopDelay, PerformanceObserver } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { Redis } from 'ioredis';
import { createLimiter, type Limiter, type LimitOptions, memoryStore, type Store } from 'tokenweir';
import { dashboard } from 'tokenweir/monitor';
import { redisStore } from 'tokenweir/redis';
import { redisServer } from '../scripts/redis-server.js';
import { compare, measured, type Round, show, timed } from './support/compare.js';
import { RedisServer } from './support/redis-server.js';

const KEY_COUNT = 100_000;
const CALLS = 200_000;
const WATCH_MS = 20_000;

const LIMITS: LimitOptions[] = [
  { name: 'rate', tokens: 1e7, per: '1d', window: 'sliding' },
  { name: 'budget', usd: 50, per: 'month' },
];
const keys = Array.from({ length: KEY_COUNT }, (_, index) => `tenant-${index}`);
const authorize = (): boolean => true;

async function call(limiter: Limiter, index: number, keyCount: number): Promise<void> {
  const inputTokens = 100 + ((index * 7919) % 1000);
  const [key, labels] = [keys[index % keyCount], { plan: 'pro' }];
  const lease = await limiter.acquire({ key, labels, model: 'gpt-4.1', inputTokens, maxOutputTokens: 200 });
  lease.settle({ inputTokens, outputTokens: 100 });
}

async function measureRecording(keyCount: number): Promise<void> {
  const [bare, watched] = [0, 1].map(() =>
    createLimiter({ limits: [{ usd: 5000, per: 'month' }], store: memoryStore() }),
  );
  const page = dashboard(watched!, { authorize });
  const callsOn =
    (limiter: Limiter): Round =>
    () =>
      timed(CALLS, async () => {
        for (let index = 0; index < CALLS; index++) await call(limiter, index, keyCount);
      });
  const times = await compare({ bare: callsOn(bare!), watched: callsOn(watched!) });
  const work = `A call with the dashboard recording, ${keyCount.toLocaleString('en-US')} keys`;
  console.log(`| ${work} | ${show(times.watched, 'µs')} | with no dashboard | ${show(times.bare, 'µs')} | |`);
  page.close();
  await Promise.all([bare!.close(), watched!.close()]);
}

/** Asks for the views in turn, as a few operators would, and so spans whole readings of the store. */
async function measureViews(name: string, store: Store): Promise<void> {
  const limiter = createLimiter({ limits: LIMITS, store });
  const page = dashboard<Request>(limiter, { authorize });
  for (let first = 0; first < KEY_COUNT; first += 100) {
    await Promise.all(Array.from({ length: 100 }, (_, index) => call(limiter, first + index, KEY_COUNT)));
  }

  const views = {
    'A refresh': 'data&budgets=5000',
    'A search': 'data=search&text=ant-9999',
    "A caller's view": 'data=caller&field=key&value=tenant-77',
  };
  const times = new Map(Object.keys(views).map((view) => [view, [] as number[]]));
  const delays = monitorEventLoopDelay({ resolution: 1 });
  // Node loads `Request` on first use.
  await new Request('http://127.0.0.1').text();
  // The garbage from filling the store is not the dashboard's.
  await sleep(3000);
  const start = performance.now();
  let listedAfterMs: number | undefined;
  let longestPauseMs = 0;
  const collections = new PerformanceObserver((list) => {
    longestPauseMs = Math.max(longestPauseMs, ...list.getEntries().map(({ duration }) => duration));
  });
  collections.observe({ entryTypes: ['gc'] });
  delays.enable();
  while (performance.now() - start < WATCH_MS) {
    for (const [view, query] of Object.entries(views)) {
      const askedAt = performance.now();
      const text = await (await page(new Request(`http://127.0.0.1/?${query}`))).text();
      times.get(view)!.push(performance.now() - askedAt);
      if (text.includes(`"total":${KEY_COUNT}`)) listedAfterMs ??= performance.now() - start;
      await sleep(200);
    }
  }
  delays.disable();
  collections.disconnect();

  for (const [view, figures] of times) {
    console.log(
      `| ${view}, ${name} | ${show(measured(figures), 'ms')}, ${Math.ceil(Math.max(...figures))} ms at most | | | |`,
    );
  }
  console.log(`| Until all budgets are listed, ${name} | ${(listedAfterMs! / 1000).toFixed(1)} s | | | |`);
  console.log(
    `| The event loop's longest delay, ${name} | ${(delays.max / 1e6).toFixed(1)} ms | the longest garbage collection | ${longestPauseMs.toFixed(1)} ms | |`,
  );
  page.close();
  await limiter.close();
}

await measureViews('in memory', memoryStore());

const server = await new RedisServer(redisServer() ?? 'redis-server').start();
const client = new Redis(server.port, '127.0.0.1');
await measureViews('on Redis', redisStore(client, { timeout: '10s' }));
client.disconnect();
await server.stop();

for (const keyCount of [1000, KEY_COUNT]) await measureRecording(keyCount);

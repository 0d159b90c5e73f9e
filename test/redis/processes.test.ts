import { fork } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { setTimeout as pause } from 'node:timers/promises';
import { createLimiter } from 'tokenweir';
import { redisStore } from 'tokenweir/redis';
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { collect, input, leftOf } from '../support/limiter.js';
import { root } from '../support/processes.js';
import { connect, hasRedis, shared, startCluster } from '../support/redis.js';

// A cluster takes two seconds to form, which it does while the tests on one server run.
let startingCluster;
beforeAll(() => {
  if (hasRedis) startingCluster = startCluster();
});
afterAll(async () => (await startingCluster)?.stop());

describe.runIf(hasRedis).each(['one server', 'a cluster'])('on %s', (where) => {
  const isCluster = where === 'a cluster';
  let redis = shared;
  beforeAll(async () => {
    if (isCluster) redis = await startingCluster;
  });
  // These run within one slot, where a cluster is as one server.
  const onOneServer = isCluster ? () => {} : test;
  const onCluster = isCluster ? test : () => {};

  async function limiterOn(kind, limits, store) {
    const client = connect[kind](redis.port, isCluster);
    await client.connected;
    const limiter = createLimiter({ limits, store: redisStore(client, { timeout: '10s', ...store }) });
    onTestFinished(() => limiter.close());
    return limiter;
  }

  /** Other processes and this one, all on the same limits. */
  async function setUp(count, limits, { skews = [], ...options } = {}) {
    const store = { prefix: randomUUID(), ...options };
    const starting = Array.from({ length: count }, async (_, index) => {
      const settings = { port: redis.port, isCluster, limits, store, skewMs: skews[index] };
      const child = fork(`${root}test/fixtures/worker.js`, [JSON.stringify(settings)], { execArgv: [] });
      onTestFinished(() => void child.kill('SIGKILL'));
      await once(child, 'message');
      return { child, run: async (...command) => child.send(command) && (await once(child, 'message'))[0] };
    });
    const workers = await Promise.all(starting);
    const all = (...command) => Promise.all(workers.map(({ run }) => run(...command)));
    return { workers, all, limiter: await limiterOn('ioredis', limits, store) };
  }
  const sum = (counts) => counts.reduce((total, count) => total + count);

  test('4 processes never overshoot, and take from shared, model and tenant limits all or nothing', async () => {
    const limits = [
      { name: 'tenant', tokens: 1000, per: '1d' },
      { name: 'model', by: 'model', requests: 100, per: '1d' },
      { name: 'all', by: 'all', requests: 100, per: '1d' },
    ];
    const { all, limiter } = await setUp(4, limits);
    const call = { key: '{a}:b', model: 'm', inputTokens: 100, maxOutputTokens: 200 };
    expect(sum(await all('hold', 50, call))).toBe(3);
    expect(await leftOf(limiter, call)).toEqual([100, 97, 97]);
  });

  onOneServer(
    'a crash frees its slots within a lease period and its money holds count as spent, but a live process keeps its own',
    async () => {
      const limits = [
        { name: 'slots', concurrency: 3 },
        { name: 'spend', usd: 1, per: 'month' },
      ];
      const { workers, limiter } = await setUp(2, limits, { leasePeriod: 900 });
      const call = { model: 'gpt-4.1', inputTokens: 50_000, maxOutputTokens: 0 };
      expect([await workers[0].run('hold', 2, call), await workers[1].run('hold', 2, call)]).toEqual([2, 1]);
      workers[0].child.kill('SIGKILL');
      (await limiter.acquire({ ...call, inputTokens: 0, maxWait: '5s' })).settle();
      await pause(1000);
      expect(await leftOf(limiter)).toEqual([2, 0.7]);
      expect(await limiter.tryAcquire({ ...call, inputTokens: 425_000 })).toMatchObject({ status: 402 });
      expect(await limiter.tryAcquire({ ...call, inputTokens: 375_000 })).toMatchObject({ status: 429 });
    },
  );

  onOneServer('clocks that are 30 s apart give no extra refill', async () => {
    const { workers } = await setUp(2, [{ name: 'rate', requests: 4 }], { skews: [0, 30_000] });
    const admitted = [];
    for (const index of [0, 1, 0, 1]) admitted.push(await workers[index].run('hold', 10, {}));
    expect(admitted).toEqual([4, 0, 0, 0]);
  });

  onOneServer('3 processes that cross 80% together raise one alert, and other keys get their own', async () => {
    const { all } = await setUp(3, [{ name: 'spend', usd: 10, per: 'month', alertAt: [0.8] }]);
    await all('spend', { key: 'a' }, { usd: 2.6 });
    expect((await all('spend', { key: 'a' }, { usd: 0.5 })).flat()).toEqual(['a 0.8']);
    expect((await all('spend', { key: 'b' }, { usd: 9 })).flat()).toEqual(['b 0.8']);
  });

  onOneServer('a busy process does not starve a quiet one of a slot', async () => {
    const { workers, limiter } = await setUp(2, [{ name: 'slot', concurrency: 1 }]);
    const busy = Promise.all(workers.map(({ run }) => run('churn', 20, 1200)));
    await pause(200);
    for (let call = 0; call < 5; call++) (await limiter.acquire({ maxWait: 1000 })).settle();
    expect(Math.min(...(await busy))).toBeGreaterThan(5);
  });

  test.each(['ioredis', 'redis'])(
    "shardBy: 'key' spreads keys, and refuses limits that cannot be split (%s)",
    async (kind) => {
      const store = { prefix: randomUUID(), shardBy: 'key' };
      const limiter = await limiterOn(
        kind,
        [
          { name: 'tenant', tokens: 100, per: '1d' },
          { name: 'model', by: ['key', 'model'], requests: 5, per: '1d' },
        ],
        store,
      );
      const attempts = await Promise.all(
        Array.from({ length: 200 }, (_, index) => limiter.tryAcquire(input(60, { key: index % 100 }))),
      );
      expect(attempts.filter(({ ok }) => ok)).toHaveLength(100);
      for (const { client } of redis.nodes ?? [])
        expect((await client.keys(`{${store.prefix}*:limit:*`)).length).toBeGreaterThan(10);
      await expect(limiterOn(kind, [{ name: 'all', by: 'all', tokens: 100 }], store)).rejects.toThrow(
        /by of limit "all" must be 'key'/,
      );
    },
  );

  onCluster('moving the slot amid calls loses and doubles no spend', async () => {
    const prefix = randomUUID();
    const limiter = await limiterOn('ioredis', [{ name: 'month', tokens: 1e6, concurrency: 5, per: 'month' }], {
      prefix,
    });
    collect(limiter, 'warning');
    const served = Array(30).fill(0);
    async function callAs(key) {
      const { lease } = await limiter.tryAcquire(input(1, { key }));
      await pause(20);
      lease?.settle();
      if (lease) served[key]++;
    }
    const keys = [...served.keys()];
    await Promise.all(keys.map(callAs));

    let isMoving = true;
    const callers = keys.map(async (key) => {
      while (isMoving) await callAs(key);
    });
    expect(await redis.migrateSlotOf(`{${prefix}}`, 50)).toBeGreaterThan(30);
    isMoving = false;
    await Promise.all(callers);
    const left = () => Promise.all(keys.map((key) => leftOf(limiter, { key })));
    await vi.waitFor(async () => expect(await left()).toEqual(served.map((calls) => [1e6 - calls, 5])), 20_000);
  });
});

import { randomUUID } from 'node:crypto';
import { createLimiter, fakeClock } from 'tokenweir';
import { redisStore } from 'tokenweir/redis';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { collect, input, leftOf } from '../support/limiter.js';
import { connect, hasRedis, ownServer, shared } from '../support/redis.js';

const prices = { flat: { input: 1000, output: 1000 } };
const credits = { name: 'credits', usd: 0, per: 'lifetime' };
const rate = { name: 'rate', tokens: 100, per: '1d' };
const a = { key: 'a', model: 'flat' };
const pay = (limiter, id, usd) => limiter.grant(a, { limit: 'credits', id, usd });
const eventually = (check) => vi.waitFor(check, { timeout: 20_000, interval: 50 });

describe.runIf(hasRedis).each(['ioredis', 'redis'])('with %s', (kind) => {
  /** Limiters with a client each, which share nothing but Redis. */
  async function fleet(count, limits, { port = shared.port, clock = undefined, hashKeys = false, ...options } = {}) {
    const settings = { prefix: randomUUID(), timeout: '10s', ...options };
    const clients = Array.from({ length: count }, () => connect[kind](port));
    await Promise.all(clients.map((client) => client.ping()));
    return clients.map((client) => {
      const limiter = createLimiter({
        limits,
        prices,
        clock,
        hashKeys,
        maxWait: 0,
        store: redisStore(client, settings),
      });
      onTestFinished(() => limiter.close());
      return Object.assign(limiter, { warnings: collect(limiter, 'warning'), grants: collect(limiter, 'grant') });
    });
  }

  test.each([{}, { shardBy: 'key' }])(
    'payments that every process is sent grant once, amid calls, with %o',
    async (options) => {
      const limiters = await fleet(4, [credits], options);
      await pay(limiters[0], 'first', 1);
      const payments = limiters.flatMap((limiter) => Array.from({ length: 25 }, (_, id) => pay(limiter, id, 2)));
      const calls = limiters.map(async (limiter) => {
        for (let call = 0; call < 25; call++)
          await limiter.run(input(10, a), (lease) => lease.settle({ inputTokens: 10, outputTokens: 0 }));
        await limiter.remaining(a);
      });
      expect((await Promise.all(payments)).filter(Boolean)).toHaveLength(25);
      await Promise.all(calls);
      expect(limiters.flatMap(({ grants }) => grants)).toHaveLength(26);
      for (const limiter of limiters) expect(await leftOf(limiter, a)).toEqual([50]);
    },
  );

  test('another process follows an override, and its removal, from its very next call', async () => {
    const [operator, worker] = await fleet(2, [rate]);
    const statusOf = async (tokens) => (await worker.tryAcquire(input(tokens, a))).status ?? 200;
    expect(await statusOf(500)).toBe(413);
    await operator.override(a, { limit: 'rate', tokens: 1000 });
    expect(await statusOf(500)).toBe(200);
    await operator.override(a, { limit: 'rate' });
    expect([await statusOf(10), await statusOf(200)]).toEqual([429, 413]);
  });

  test("a process that has not seen a top-up raises no false alert, and holds the call's whole worst case", async () => {
    const [operator, worker] = await fleet(2, [{ name: 'credits', usd: 1, per: 'month', alertAt: [1] }]);
    const alerts = collect(worker, 'threshold');
    await operator.adjust(a, { usd: 0.99 });
    await pay(operator, 1, 1000);
    const lease = await worker.acquire({ ...a, inputTokens: 100 });
    expect([lease.maxOutputTokens, alerts]).toEqual([undefined, []]);
    expect((await worker.remaining(a))[0].held).toBeGreaterThan(1);
  });

  test("a lease's next call can use a grant that another process has made since it began", async () => {
    const [operator, worker] = await fleet(2, [credits]);
    await pay(operator, 1, 1);
    const lease = await worker.acquire(input(10, a));
    await pay(operator, 2, 9);
    await lease.extend(input(5000));
    expect(await leftOf(worker, a)).toEqual([5]);
  });

  test('balances, overrides and ids have no TTL, and outlast the clean-up that takes the rest', async () => {
    const [prefix, clock, client] = [randomUUID(), fakeClock('2027-01-04'), connect.ioredis(shared.port)];
    const limits = [credits, rate, { name: 'plan', usd: 5, per: 'month' }];
    const [limiter] = await fleet(1, limits, { prefix, clock, time: 'limiter' });
    const kept = async () => {
      const keys = await client.keys(`{${prefix}}:v1:[lg]*`);
      const lasting = await Promise.all(keys.map(async (key) => ((await client.ttl(key)) === -1 ? key : [])));
      return lasting
        .flat()
        .map((key) => key.split(':').slice(2, 4).join(' '))
        .sort();
    };
    await pay(limiter, 1, 5);
    await limiter.grant(a, { limit: 'plan', id: 1, usd: 5 });
    await limiter.override(a, { limit: 'rate', tokens: 5 });
    expect(await kept()).toEqual(['grants credits', 'grants plan', 'limit credits', 'limit plan', 'limit rate']);
    await clock.advance('4000d');
    await limiter.adjust({ key: 'b' }, { usd: 1 }, { limit: 'credits' });
    expect(await kept()).toEqual(['grants credits', 'limit credits', 'limit credits', 'limit rate']);
    expect([await pay(limiter, 1, 5), await leftOf(limiter, a)]).toEqual([false, [5, 5, 5]]);
  });

  test('grants and their ids move with a key that comes to be hashed', async () => {
    const prefix = randomUUID();
    const [[plain], [hashing]] = [
      await fleet(1, [credits], { prefix }),
      await fleet(1, [credits], { prefix, hashKeys: true }),
    ];
    await pay(plain, 1, 5);
    expect([await pay(hashing, 1, 5), await leftOf(hashing, a)]).toEqual([false, [5]]);
  });

  test.each(['fallback', 'allow'])(
    "in an outage under '%s', a grant rejects, and is made once when it is sent again",
    async (onStoreError) => {
      const server = await ownServer();
      const [limiter] = await fleet(1, [credits], { port: server.port, timeout: 100, onStoreError });
      await pay(limiter, 1, 1);
      server.signal('SIGSTOP');
      await expect(pay(limiter, 2, 5)).rejects.toMatchObject({ code: 'store_unavailable' });
      const { status } = await limiter.tryAcquire(input(3000, { key: 'unseen', model: 'flat' }));
      server.signal('SIGCONT');
      await eventually(() => pay(limiter, 2, 5));
      expect([status, await leftOf(limiter, a), limiter.grants.length]).toEqual([503, [6], 2]);
    },
  );

  test('in an outage, a process keeps to the overrides that it has seen', async () => {
    const server = await ownServer();
    const [limiter] = await fleet(1, [rate], { port: server.port, timeout: 100 });
    await limiter.override(a, { limit: 'rate', tokens: 1000 });
    server.signal('SIGSTOP');
    const attempts = [];
    while (attempts.length < 3) attempts.push(await limiter.tryAcquire(input(400, a)));
    server.signal('SIGCONT');
    expect(attempts.map(({ ok }) => ok)).toEqual([true, true, false]);
    await eventually(async () =>
      expect([limiter.status().store.isUp, await leftOf(limiter, a)]).toEqual([true, [200]]),
    );
  });

  test.each(['limit', 'grants'])('junk in the %s key rejects a grant', async (part) => {
    const [prefix, client] = [randomUUID(), connect.ioredis(shared.port)];
    const [limiter] = await fleet(1, [credits], { prefix });
    await pay(limiter, 1, 1);
    const [key] = await client.keys(`{${prefix}}:v1:${part}:*`);
    await client.set(key, 'junk');
    await expect(pay(limiter, 2, 1)).rejects.toMatchObject({ code: 'store_unavailable' });
    expect(limiter.warnings).toMatchObject([{ code: 'store_key_unreadable', message: expect.stringContaining(key) }]);
  });
});

import net from 'node:net';
import { setTimeout as pause } from 'node:timers/promises';
import { createLimiter, fakeClock } from 'tokenweir';
import { redisStore } from 'tokenweir/redis';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { collect, input, leftOf, setUp } from '../support/limiter.js';
import { connect, hasRedis, ownServer } from '../support/redis.js';
import { host } from '../support/serve.js';
import { scaled } from '../support/soak.js';

const prices = { flat: { input: 1, output: 1 } };
const rate = { name: 'rate', requests: 2, concurrency: 5, per: '1d', when: { key: 'rated' } };
const budget = { name: 'budget', usd: 1000, concurrency: 1000, per: 'month', when: { key: 'budgeted' } };
const rated = { key: 'rated' };
const budgeted = { key: 'budgeted', model: 'flat' };
const eventually = (check) => vi.waitFor(check, { timeout: 20_000, interval: 50 });

async function limiterOn(port, { kind = 'ioredis', ...options } = {}, limits = [rate, budget]) {
  const client = connect[kind](port);
  await client.ping();
  const limiter = createLimiter({ limits, prices, store: redisStore(client, options) });
  onTestFinished(() => limiter.close());
  return Object.assign(limiter, { warnings: collect(limiter, 'warning') });
}

describe.runIf(hasRedis)('an outage', () => {
  test('a shadow limit fails no further call of a lease', async () => {
    const server = await ownServer();
    const limit = { name: 'real', tokens: 1000, per: '1000d' };
    const limiter = await limiterOn(server.port, {}, [limit, { ...limit, name: 'trial', shadow: true }]);
    await limiter.remaining({});
    server.signal('SIGSTOP');
    const lease = await limiter.acquire(input(100));
    await lease.extend(input(200));
    lease.settle({ inputTokens: 200 });
    const left = await leftOf(limiter);
    server.signal('SIGCONT');
    expect(left).toEqual([800, 800]);
  });

  test.each([
    ['fallback', ['ok', 'ok', 'rate_limit_exceeded', 'store_unavailable'], [0, 5], [1000, 1000]],
    ['refuse', Array(4).fill('store_unavailable'), [2, 5], [1000, 1000]],
    ['allow', Array(4).fill('ok'), [0, 5], [999, 1000]],
  ])(
    "paused, onStoreError: '%s' decides, and a reservation that lands late is released",
    async (onStoreError, outcomes, ...left) => {
      const server = await ownServer();
      const [limiter, observer] = [
        await limiterOn(server.port, { onStoreError }),
        await limiterOn(server.port, { timeout: '10s' }),
      ];
      await limiter.remaining(rated);
      server.signal('SIGSTOP');
      const attempts = await Promise.all(
        [rated, rated, rated, input(1e6, budgeted)].map((call) => limiter.tryAcquire(call)),
      );
      for (const { lease } of attempts) lease?.settle();
      server.signal('SIGCONT');
      expect(attempts.map(({ code = 'ok' }) => code)).toEqual(outcomes);
      expect(limiter.warnings.map(({ code }) => code)).toEqual(['store_unavailable']);
      await limiter.close();
      expect([await leftOf(observer, rated), await leftOf(observer, budgeted)]).toEqual(left);
    },
  );

  test.each([
    ['fallback', {}],
    ['fallback', { window: 'sliding' }],
    ['allow', { per: 'month' }],
  ])("'%s' on %j: a lease from an outage is refunded after it", async (onStoreError, window) => {
    const server = await ownServer();
    const limits = [{ name: 'tokens', tokens: 1000, concurrency: 5, per: '1000d', ...window }];
    const limiter = await limiterOn(server.port, { onStoreError }, limits);
    const observer = await limiterOn(server.port, { timeout: '10s' }, limits);
    await limiter.remaining();
    server.signal('SIGSTOP');
    const leases = [];
    for (const tokens of [100, 200, 300]) leases.push(await limiter.acquire(input(tokens)));
    leases[0].cancel();
    server.signal('SIGCONT');
    await eventually(async () => expect(await leftOf(observer)).toEqual([500, 5]));
    leases[1].cancel();
    leases[2].settle({ inputTokens: 50 });
    await limiter.close();
    expect(await leftOf(observer)).toEqual([expect.closeTo(950, -1), 5]);
  });

  test('leases from an outage are refunded whole while their bucket has stayed busy', async () => {
    const server = await ownServer();
    const clock = fakeClock();
    const client = connect.ioredis(server.port);
    await client.ping();
    const { limiter, left } = setUp([{ name: 'rate', tokens: 6000 }], {
      clock,
      store: redisStore(client, { time: 'limiter' }),
    });
    collect(limiter, 'warning');
    server.signal('SIGSTOP');
    const leases = [];
    while (leases.length < 30) leases.push(await limiter.acquire(input(100)));
    server.signal('SIGCONT');
    await eventually(() => expect(limiter.status().store.isUp).toBe(true));
    await clock.advance('2s');
    for (const lease of leases.slice(10)) lease.cancel();
    expect(await left()).toEqual([5200]);
  });

  test('an estimate that is corrected during an outage is corrected in the process and in Redis', async () => {
    const server = await ownServer();
    const limiter = await limiterOn(server.port, {}, [{ name: 'rate', tokens: 1000, window: 'sliding' }]);
    await limiter.remaining();
    server.signal('SIGSTOP');
    const lease = await limiter.acquire({ inputTokens: 10, maxOutputTokens: 900 });
    lease.settle();
    lease.add({ inputTokens: 10, outputTokens: 20 });
    expect(await leftOf(limiter)).toEqual([970]);
    server.signal('SIGCONT');
    await eventually(() => expect(limiter.status().store.isUp).toBe(true));
    expect(await leftOf(limiter)).toEqual([970]);
  });

  test('a reset while a process is silent leaves no hidden credit', async () => {
    const server = await ownServer();
    const options = { leasePeriod: 150, timeout: '10s' };
    const [limiter, other] = [await limiterOn(server.port, options), await limiterOn(server.port, options)];
    const lease = await limiter.acquire(input(600e6, budgeted));
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 300);
    await other.reset(budgeted);
    await other.adjust(budgeted, { usd: 900 });
    lease.cancel();
    await limiter.close();
    expect(await leftOf(other, budgeted)).toEqual([100, 1000]);
  });

  test('a busy event loop does not trip the timeout', async () => {
    const limiter = await limiterOn((await ownServer()).port);
    const attempt = limiter.tryAcquire(budgeted);
    for (let turn = 0; turn < 2; turn++) {
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 400);
      await new Promise(setImmediate);
    }
    expect([(await attempt).ok, limiter.warnings]).toEqual([true, []]);
  });

  test('a process that was silent for longer than its lease is not charged twice', async () => {
    const server = await ownServer();
    const options = { leasePeriod: 150, timeout: '10s' };
    const [limiter, other] = [await limiterOn(server.port, options), await limiterOn(server.port, options)];
    const lease = await limiter.acquire(input(5e6, budgeted));
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 300);
    await other.adjust(budgeted, { usd: 1 });
    lease.settle({ inputTokens: 2e6 });
    await limiter.close();
    expect(await leftOf(other, budgeted)).toEqual([997, 1000]);
  });

  test("a silent process's money still counts against a rate, until it settles", async () => {
    const server = await ownServer();
    const settings = [server.port, { leasePeriod: 150, timeout: '10s' }, [{ name: 'daily', usd: 10, per: '1000d' }]];
    const [limiter, other] = [await limiterOn(...settings), await limiterOn(...settings)];
    const lease = await limiter.acquire(input(9e6, budgeted));
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 300);
    expect(await leftOf(other, budgeted)).toEqual([1]);
    lease.settle({ inputTokens: 2e6 });
    await limiter.close();
    expect(await leftOf(other, budgeted)).toEqual([expect.closeTo(8)]);
  });

  test('spend and its credit during an outage are applied in order', async () => {
    const server = await ownServer();
    const [limiter, observer] = [await limiterOn(server.port), await limiterOn(server.port, { timeout: '10s' })];
    server.signal('SIGSTOP');
    await limiter.tryAcquire(budgeted);
    for (const usd of [5, -4]) await limiter.adjust(budgeted, { usd });
    server.signal('SIGCONT');
    await limiter.close();
    expect((await leftOf(observer, budgeted))[0]).toBe(999);
  });
});

// Each client has its own way to queue commands, to reconnect and to send them again.
describe.runIf(hasRedis).each(['ioredis', 'redis'])('with %s', (kind) => {
  test('flushed scripts, or a restart with no data between reserve and settle, create no capacity', async () => {
    const server = await ownServer();
    const limiter = await limiterOn(server.port, { kind, timeout: '10s' }, [
      { name: 'tokens', tokens: 1000, per: '1d' },
    ]);
    const lease = await limiter.acquire({ inputTokens: 500, maxOutputTokens: 300 });
    await connect.ioredis(server.port).script('FLUSH');
    expect(
      (await Promise.all(Array.from({ length: 300 }, () => limiter.tryAcquire(input(1))))).filter(({ ok }) => ok),
    ).toHaveLength(200);
    await server.kill();
    await server.start();
    lease.settle({ inputTokens: 100, outputTokens: 0 });
    await eventually(async () => expect(await leftOf(limiter)).toEqual([1000]));
    expect((await limiter.tryAcquire(input(1000))).ok).toBe(true);
  });

  /** Forwards to Redis, and can lose replies and then cut every connection. */
  async function unreliableProxy(port) {
    const cuts = new Set();
    const proxy = net.createServer((near) => {
      const far = net.connect(port, '127.0.0.1');
      for (const socket of [near, far]) socket.on('error', () => {}).on('close', () => near.destroy() && far.destroy());
      near.pipe(far).pipe(near);
      cuts.add(() => far.unpipe(near) && pause(20).then(() => near.destroy()));
    });
    return {
      port: Number(new URL(await host(proxy)).port),
      cut: () => Promise.all([...cuts].map((cut) => cuts.delete(cut) && cut())),
    };
  }

  test.each([
    ['pausing Redis', ({ server }) => server.signal('SIGSTOP') ?? pause(500).then(() => server.signal('SIGCONT'))],
    ['killing and restarting it', ({ server }) => server.kill().then(() => server.start())],
    ['dropping connections', ({ proxy }) => proxy.cut()],
  ])('%s under load loses and doubles no spend', async (_name, disrupt) => {
    const server = await ownServer('--appendonly', 'yes', '--appendfsync', 'always');
    const proxy = await unreliableProxy(server.port);
    const limiter = await limiterOn(proxy.port, { kind });
    let tokens = 0;
    let isRunning = true;
    const callers = Array.from({ length: 50 }, async (_, caller) => {
      while (isRunning) {
        const { lease } = await limiter.tryAcquire({ ...budgeted, inputTokens: 100, maxOutputTokens: 100 });
        await pause(caller % 10);
        lease?.settle({ inputTokens: 90, outputTokens: caller });
        if (lease) tokens += 90 + caller;
      }
    });
    const moreSpend = (before) => eventually(() => expect(tokens).toBeGreaterThan(before + 20_000));
    await moreSpend(0);
    for (let round = 0; round < scaled(1, 10); round++) {
      await disrupt({ server, proxy });
      await moreSpend(tokens);
    }
    isRunning = false;
    await Promise.all(callers);
    await eventually(async () => expect(await leftOf(limiter, budgeted)).toEqual([(1e9 - tokens) / 1e6, 1000]));
  });
});

import { createLimiter, fakeClock } from 'tokenweir';
import { redisStore } from 'tokenweir/redis';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { collect, input, leftOf } from '../support/limiter.js';
import { connect, hasRedis, ownServer } from '../support/redis.js';

const prices = { flat: { input: 1, output: 1 } };
const budget = { name: 'budget', usd: 10, per: 'month' };
const dollars = (usd, call = {}) => input(usd * 1e6, { model: 'flat', ...call });
const eventually = (check) => vi.waitFor(check, { timeout: 20_000, interval: 50 });

function limiterOn({ port }, limits, { clock, ...options } = {}) {
  const store = redisStore(connect.ioredis(port), { timeout: '10s', time: clock ? 'limiter' : 'server', ...options });
  const limiter = createLimiter({ limits, prices, store, clock, maxWait: 0 });
  onTestFinished(() => limiter.close());
  return Object.assign(limiter, { warnings: collect(limiter, 'warning') });
}

describe.runIf(hasRedis)('a Redis that is full', () => {
  async function fill(client) {
    const filler = 'x'.repeat(10_000);
    await Promise.all(Array.from({ length: 1000 }, (_, index) => client.setex(`cache:${index}`, 1e8, filler)));
    expect(Number(/evicted_keys:(\d+)/.exec(await client.info('stats'))[1])).toBeGreaterThan(300);
  }

  test.each(['volatile-lru', 'volatile-ttl'])('keeps budgets and their holds under %s', async (policy) => {
    const server = await ownServer('--maxmemory', '5mb', '--maxmemory-policy', policy);
    const limits = [budget, { name: 'sliding', usd: 10, per: '7d' }];
    const [limiter, other] = [limiterOn(server, limits), limiterOn(server, limits)];
    (await limiter.acquire(dollars(3))).settle({ inputTokens: 3e6 });
    const lease = await limiter.acquire(dollars(2));
    await fill(connect.ioredis(server.port));
    expect(await other.remaining()).toMatchObject([
      { used: 3, held: 2 },
      { used: 3, held: 2 },
    ]);
    lease.settle({ inputTokens: 1e6 });
    await limiter.close();
    expect(await leftOf(other)).toEqual([6, 6]);
  });

  test('under allkeys-lru has calls under a budget refused, with a warning that names the policy', async () => {
    const server = await ownServer('--maxmemory', '50mb', '--maxmemory-policy', 'allkeys-lru');
    const limits = [
      { ...budget, when: { key: 'paying' } },
      { name: 'rate', requests: 5 },
    ];
    const limiter = limiterOn(server, limits, { leasePeriod: 300 });
    const paying = dollars(1, { key: 'paying' });
    expect(await limiter.tryAcquire(paying)).toMatchObject({ status: 503, code: 'store_unavailable' });
    expect(limiter.warnings).toMatchObject([{ code: 'store_evicts_budgets', message: /allkeys/ }]);
    expect(await leftOf(limiter, paying)).toEqual([10, 5]);
    expect((await limiter.tryAcquire({ key: 'free' })).ok).toBe(true);
    expect((await limiterOn(server, limits, { onStoreError: 'allow' }).tryAcquire(paying)).ok).toBe(true);

    await connect.ioredis(server.port).config('SET', 'maxmemory-policy', 'noeviction');
    await eventually(async () => expect((await limiter.tryAcquire(paying)).ok).toBe(true));
  });

  test.each([
    ['has no memory limit', ['--maxmemory', '0']],
    ['will not say so', ['--maxmemory', '50mb', '--rename-command', 'INFO', '']],
  ])('is used under allkeys-lru if it %s', async (_name, args) => {
    const server = await ownServer('--maxmemory-policy', 'allkeys-lru', ...args);
    const client = connect.redis(server.port);
    await client.connected;
    const limiter = createLimiter({ limits: [budget], prices, store: redisStore(client, { timeout: '10s' }) });
    expect((await limiter.tryAcquire(dollars(1))).ok).toBe(true);
    await limiter.close();
  });

  test('is rid of budgets whose periods have ended, as new ones come', async () => {
    const server = await ownServer();
    const clock = fakeClock();
    const limiter = limiterOn(server, [budget], { clock });
    for (let key = 0; key < 20; key++) await limiter.adjust({ key: `old-${key}` }, { usd: 1 });
    await clock.advance('40d');
    for (const key of ['old-0', 'new-0', 'new-1']) await limiter.adjust({ key }, { usd: 1 });
    const keys = await connect.ioredis(server.port).keys('*:limit:*');
    expect(keys.map((key) => key.split(':').pop()).sort()).toEqual(['new-0', 'new-1', 'old-0']);
  });
});

describe.runIf(hasRedis)("a meter's key that holds junk", () => {
  test.each([
    ['a word', 'junk'],
    ['a sentence', 'junk '.repeat(40)],
    ['zeros', Buffer.alloc(64)],
    ['NaNs', Buffer.alloc(64, 255)],
    ['a hash', { field: 'value' }],
    ['half an account', Buffer.from(Float64Array.of(8, 1, 2, 16, 3e12).buffer)],
  ])('(%s) stops only the calls of that meter, until it is deleted', async (_name, junk) => {
    const server = await ownServer();
    const client = connect.ioredis(server.port);
    const key = '{tokenweir}:v1:limit:budget:a';
    await (junk.field ? client.hset(key, junk) : client.set(key, junk));
    const limiter = limiterOn(server, [budget, { name: 'all', by: 'all', requests: 9, per: 'month' }]);
    const attempts = await Promise.all(['a', 'b'].map((name) => limiter.tryAcquire(dollars(1, { key: name }))));
    expect(attempts.map(({ code = 'ok' }) => code)).toEqual(['store_unavailable', 'ok']);
    expect(limiter.warnings).toMatchObject([{ code: 'store_key_unreadable', message: expect.stringContaining(key) }]);
    expect([await leftOf(limiter, { key: 'b' }), limiter.status().store.isUp]).toEqual([[9, 8], true]);
    await client.del(key);
    expect((await limiter.tryAcquire(dollars(1, { key: 'a' }))).ok).toBe(true);
  });
});

describe.runIf(hasRedis)('a script that keeps failing', () => {
  const acl = (rule) => (client) => client.call('ACL', 'SETUSER', 'default', rule);
  test.each([
    [
      'junk in a key of its own',
      (client) => client.set('{tokenweir}:v1:expiries', 'junk'),
      (client) => client.del('{tokenweir}:v1:expiries'),
    ],
    ...['persist', 'hset', 'set', 'zadd'].map((name) => [`an ACL without ${name}`, acl(`-${name}`), acl(`+${name}`)]),
  ])('for %s charges once when it works again', async (_name, spoil, mend) => {
    const server = await ownServer();
    const client = connect.ioredis(server.port);
    await spoil(client);
    const limiter = limiterOn(server, [{ name: 'rate', usd: 10, per: '1h' }, budget], { timeout: 100 });
    limiter.adjust({}, { usd: 2 }).catch(() => {});
    await eventually(async () =>
      expect(await client.info('commandstats')).toMatch(/evalsha:.*failed_calls=([5-9]|\d\d)/),
    );
    await mend(client);
    await eventually(async () => expect((await leftOf(limiter))[1]).toBe(8));
  });
});

// A limiter on a fake clock writes what a server with that time would have.
describe.runIf(hasRedis)("a server's clock that is set back", () => {
  test.each([{}, { window: 'sliding' }])('does not freeze a rate with %j', async (window) => {
    const server = await ownServer();
    const limits = [{ name: 'rate', requests: 1, per: '200ms', ...window }];
    await limiterOn(server, limits, { clock: fakeClock(Date.now() + 3_600_000) }).acquire();
    await expect(limiterOn(server, limits).acquire({ maxWait: '2s' })).resolves.toBeDefined();
  });

  test('brings back the spend of the period that it had left', async () => {
    const server = await ownServer();
    const limits = [{ ...budget, per: 'day' }];
    const clock = fakeClock(Date.now());
    const ahead = limiterOn(server, limits, { clock });
    await ahead.adjust({}, { usd: 6 });
    await clock.advance('1d');
    await ahead.adjust({}, { usd: 1 });
    expect([await leftOf(ahead), await leftOf(limiterOn(server, limits))]).toEqual([[9], [3]]);
  });
});

describe.runIf(hasRedis)('a Redis that restarts from an older snapshot', () => {
  test('charges a call whose end it lost, even if it lost the start of another too', async () => {
    const server = await ownServer();
    const limiter = limiterOn(server, [budget], { leasePeriod: 600 });
    const ended = await limiter.acquire(dollars(1));
    await connect.ioredis(server.port).save();
    ended.settle({ inputTokens: 1e6 });
    await limiter.acquire(dollars(2));
    await server.kill();
    await server.start();
    await eventually(async () => expect(await limiter.remaining()).toMatchObject([{ used: 1, held: 2 }]));
  });

  test('comes to hold what is really open, and counts calls whose ends it lost as spent', async () => {
    const server = await ownServer();
    const limits = [{ ...budget, concurrency: 5 }];
    const limiter = limiterOn(server, limits, { leasePeriod: 600 });
    const observer = limiterOn(server, limits);
    const acquire = (key) => limiter.acquire(dollars(1, { key }));
    const [ended, alsoEnded, spanning] = await Promise.all(['ended', 'mixed', 'mixed'].map(acquire));
    await connect.ioredis(server.port).save();
    for (const lease of [ended, alsoEnded]) lease.settle({ inputTokens: 1e6 });
    const later = await acquire('later');
    await server.kill();
    await server.start();

    const state = () => Promise.all(['ended', 'mixed', 'later'].map((key) => observer.remaining({ key })));
    const meters = (used, held) => [{ used, held }, { held }];
    await eventually(async () => expect(await state()).toMatchObject([meters(1, 0), meters(1, 1), meters(0, 1)]));
    for (const lease of [spanning, later]) lease.settle({ inputTokens: 2e6 });
    await limiter.close();
    expect(await state()).toMatchObject([meters(1, 0), meters(3, 0), meters(2, 0)]);
  });
});

import { randomUUID } from 'node:crypto';
import fc from 'fast-check';
import { fakeClock } from 'tokenweir';
import { redisStore } from 'tokenweir/redis';
import { describe, expect, test } from 'vitest';
import { collect, setUp as setUpLimiter, track } from '../support/limiter.js';
import { hasRedis, sharedClients } from '../support/redis.js';
import { scaled } from '../support/soak.js';
import { setUpOn, stores } from '../support/stores.js';

// gpt-5 costs $1.25 and $10 per million tokens, and can produce 128,000.
const uncapped = { model: 'gpt-5', inputTokens: 0 };
const budget = (usd, rest = {}) => ({ usd, per: 'month', ...rest });

describe.each(stores)('$name store', (store) => {
  const setUp = setUpOn(store);
  const row = async (limiter, call = {}) => (await limiter.remaining(call))[0];

  test('a call with no cap holds the most that its model can produce', async () => {
    const { limiter } = setUp([budget(500)]);
    const leases = await Promise.all(Array.from({ length: 200 }, () => limiter.acquire(uncapped)));
    expect(leases[0].maxOutputTokens).toBeUndefined();
    expect(await row(limiter)).toMatchObject({ used: 0, held: 256, remaining: 244 });
  });

  test('if that is more than is left, it holds all that is left and says what it may use', async () => {
    const { limiter } = setUp([budget(1)]);
    await limiter.adjust({}, { usd: 0.6 });
    const lease = await limiter.acquire({ ...uncapped, inputTokens: 8000 });
    expect(lease.maxOutputTokens).toBe(39_000);
    expect(await row(limiter)).toMatchObject({ used: 0.6, held: 0.4, remaining: 0 });

    const next = limiter.acquire(uncapped);
    lease.settle({ inputTokens: 8000, outputTokens: 9000 });
    expect((await next).maxOutputTokens).toBe(30_000);
  });

  test("each budget holds what it can, so that poor tenants do not pass the company's between them", async () => {
    const { limiter, left } = setUp([budget(0.1), budget(5, { by: 'all' })]);
    expect((await limiter.acquire(uncapped)).maxOutputTokens).toBe(10_000);
    expect(await left()).toEqual([0, 3.72]);
  });

  test('it is refused once what is left cannot pay for 256 tokens, and only then is the budget used up', async () => {
    const { limiter } = setUp([budget(1)]);
    const alerts = collect(limiter, 'threshold');
    await limiter.adjust({}, { usd: 0.99744 });
    const lease = await limiter.acquire(uncapped);
    expect([lease.maxOutputTokens, alerts.at(-1).threshold]).toEqual([256, 0.95]);
    lease.settle({ outputTokens: 1 });
    await expect(limiter.acquire(uncapped)).rejects.toMatchObject({ status: 402 });
    expect(alerts.at(-1).threshold).toBe(1);
  });

  test('a stated cap that does not fit is refused with the cap that would', async () => {
    const { limiter } = setUp([budget(0.5)]);
    await limiter.adjust({}, { usd: 0.2 });
    for (const maxOutputTokens of [64_000, 40_000]) {
      const message = expect.stringContaining('An output cap of 30000 tokens would fit.');
      expect(await limiter.tryAcquire({ ...uncapped, maxOutputTokens })).toMatchObject({ status: 402, message });
    }
    expect((await limiter.acquire({ ...uncapped, maxOutputTokens: 30_000 })).maxOutputTokens).toBe(30_000);
  });

  test('a waiter whose time runs out gets 429, though less is left than it first needed', async () => {
    const { limiter, clock } = setUp([budget(1)]);
    await limiter.acquire({ ...uncapped, maxOutputTokens: 10_000 });
    const waiters = [0, 1].map(() => track(limiter.acquire(uncapped)));
    await limiter.adjust({}, { usd: 0.5 });
    await clock.advance('30s');
    await expect.poll(() => waiters.map(({ value }) => value?.status)).toEqual([429, 429]);
  });

  test('an unknown model holds 1,024 tokens at the fallback price, and rates keep their small holds', async () => {
    const { limiter, left } = setUp([budget(10), { usd: 10, per: '1h' }, { tokens: 40_000 }]);
    collect(limiter, 'warning');
    await limiter.acquire({ key: 'a', model: 'never-heard-of-it' });
    await limiter.acquire({ key: 'b', ...uncapped });
    expect(await left({ key: 'a' })).toEqual([9.8464, 9.8464, 38_976]);
    expect(await left({ key: 'b' })).toEqual([8.72, 9.98976, 38_976]);
  });

  test('a shadow budget lowers nothing, and reports only the calls that a real one would refuse', async () => {
    const { limiter, left } = setUp([budget(1, { shadow: true })]);
    const refusals = collect(limiter, 'refuse');
    const leases = await Promise.all([0, 1, 2].map(() => limiter.acquire(uncapped)));
    await left();
    for (const lease of leases) lease.settle({ outputTokens: 40_000 });
    expect([leases[0].maxOutputTokens, await left(), refusals]).toEqual([undefined, [0], []]);
    await limiter.acquire(uncapped);
    await expect.poll(() => refusals).toMatchObject([{ status: 402, shadow: true }]);
  });

  test('extend holds the worst case too, and the lease then says what the next call may use', async () => {
    const { limiter } = setUp([budget(1)]);
    const lease = await limiter.acquire({ ...uncapped, maxOutputTokens: 1000 });
    lease.add({ outputTokens: 1000 });
    await lease.extend();
    expect(lease.maxOutputTokens).toBe(99_000);
    expect(await row(limiter)).toMatchObject({ used: 0.01, held: 0.99 });
  });

  test('a reply that nobody saw is charged as like calls were, within its cap', async () => {
    const { limiter } = setUp([budget(100)]);
    const settled = collect(limiter, 'settle');
    const call = (key, maxOutputTokens) => limiter.acquire({ ...uncapped, key, inputTokens: 10, maxOutputTokens });
    (await call('a')).settle();
    (await call('a')).settle({ outputTokens: 9000 });
    (await call('a', 5)).settle({ outputTokens: 2 });
    (await call('b')).settle({ outputTokens: 1000 });
    for (const [key, cap] of [['a'], ['a', 6000], ['b'], ['new']]) (await call(key, cap)).settle();
    const estimates = settled.filter(({ source }) => source === 'estimated').map(({ usage }) => usage.outputTokens);
    expect(estimates).toEqual([1024, 9000, 6000, 1000, 5000]);
  });

  test('a credit does not expire with an old charge', async () => {
    const { limiter, clock, left } = setUp([{ usd: 10, per: '30d' }]);
    await limiter.adjust({}, { usd: 5 });
    await clock.advance('29d');
    for (const usd of [4, -4]) await limiter.adjust({}, { usd });
    await clock.advance('2d');
    expect(await left()).toEqual([10]);
  });

  test('close() leaves nothing held, even by a call that the store was still deciding on', async () => {
    const { limiter } = setUp([budget(10)]);
    const warnings = collect(limiter, 'warning');
    await limiter.acquire(uncapped);
    const late = limiter.acquire(uncapped).then(
      () => 1,
      () => 0,
    );
    await limiter.close();
    expect(await row(limiter)).toMatchObject({ used: 0.01024 * (1 + (await late)), held: 0 });
    expect(warnings).toEqual([]);
  });

  test('property: callers that keep to what their leases allow never pass a budget, and can spend all of it', async () => {
    const call = fc.record({
      inputTokens: fc.nat(3000),
      maxOutputTokens: fc.option(fc.integer({ min: 1, max: 4000 }), { nil: undefined }),
      wants: fc.integer({ min: 1, max: 60_000 }),
    });
    const { limiter, left } = setUp([budget(1), { usd: 1.5, per: '30d' }]);
    let key = 0;
    const property = fc.asyncProperty(fc.array(call, { minLength: 1, maxLength: 12 }), async (calls) => {
      key++;
      async function spendAll({ wants, ...size }) {
        for (;;) {
          const lease = await limiter.acquire({ key, model: 'gpt-5', ...size });
          await new Promise(setImmediate);
          lease.settle({ inputTokens: size.inputTokens, outputTokens: Math.min(wants, lease.maxOutputTokens) });
        }
      }
      const last = { inputTokens: 0, wants: 60_000 };
      const ends = await Promise.all(
        [...calls.filter(({ wants, maxOutputTokens = wants }) => Math.min(wants, maxOutputTokens) > 500), last].map(
          (each) => spendAll(each).catch(({ status }) => status),
        ),
      );
      expect(new Set(ends)).toEqual(new Set([402]));
      const { used, held } = await row(limiter, { key });
      expect([used <= 1, used > 0.997, held]).toEqual([true, true, 0]);
      expect((await left({ key }))[1]).toBeCloseTo(1.5 - used, 9);
    });
    await fc.assert(property, { seed: 1, numRuns: scaled(10, 25) });
  });
});

test.runIf(hasRedis).each([{ per: 'month' }, { per: '30d' }, { per: '30d', window: 'bucket' }])(
  'on %j, a lease that expires in Redis is charged its input and a usual reply, until its process comes back',
  async (period) => {
    const options = { prefix: randomUUID(), time: 'limiter', timeout: '10s' };
    const start = () =>
      setUpLimiter([{ name: 'spend', usd: 10, ...period }], {
        store: redisStore(sharedClients.ioredis(), options),
        clock: fakeClock(),
      });
    const [silent, other] = [start(), start()];
    const leases = [];
    for (const key of ['returns', 'dies'])
      leases.push(await silent.limiter.acquire({ ...uncapped, key, inputTokens: 8000 }));
    const rowOf = async (key) => (await other.limiter.remaining({ key }))[0];
    expect(await rowOf('dies')).toMatchObject({ used: 0, held: 1.29 });

    await other.clock.advance('31s');
    expect(await rowOf('returns')).toMatchObject({ used: 0.02024, held: 0 });
    leases[0].settle({ inputTokens: 8000, outputTokens: 50_000 });
    await silent.left();
    expect((await rowOf('returns')).used).toBeCloseTo(0.51, 3);

    await other.clock.advance('2h');
    await other.limiter.adjust({ key: 'dies' }, { usd: 1 });
    expect(await rowOf('dies')).toMatchObject({ used: 1.02024, held: 0 });
  },
);

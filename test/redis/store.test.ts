import { randomUUID } from 'node:crypto';
import fc from 'fast-check';
import { createLimiter, fakeClock } from 'tokenweir';
import { redisStore } from 'tokenweir/redis';
import { describe, expect, test } from 'vitest';
import { collect, input, leftOf, setUp } from '../support/limiter.js';
import { hasRedis, sharedClients } from '../support/redis.js';
import { until } from '../support/serve.js';
import { scaled } from '../support/soak.js';
import { setUpOn, stores } from '../support/stores.js';

describe.runIf(hasRedis)('the Redis store', () => {
  test('property: every store gives the same answers to random operations', async () => {
    const limits = [
      { requests: 20, tokens: 3000, burst: { tokens: 2000 }, concurrency: 4 },
      { by: 'all', inputTokens: 4000, outputTokens: 2500, window: 'sliding' },
      { by: 'model', usd: 6, tokens: 9000, per: 'day', timeZone: 'Asia/Kolkata' },
    ];
    const prices = { a: { input: 1000, output: 2000 }, b: { input: 0, output: 0 } };
    const who = { key: fc.constantFrom('x', 'y'), model: fc.constantFrom('a', 'b') };
    const operation = fc.record({
      name: fc.constantFrom(
        'try',
        'try',
        'try',
        'settle',
        'settle',
        'cancel',
        'add',
        'extend',
        'wait',
        'wait',
        'sleep',
        'adjust',
        'reset',
      ),
      call: fc.record({ ...who, inputTokens: fc.nat(900), maxOutputTokens: fc.nat(600) }, { noNullPrototype: true }),
      number: fc.nat(999),
    });

    async function run(store, operations) {
      const { limiter, clock } = setUpOn(store)(limits, { prices, maxWait: 0 });
      const thresholds = collect(limiter, 'threshold');
      const leases = [];
      const answers = [];
      for (const { name, call, number } of operations) {
        const lease = leases[number % leases.length];
        const usage = { inputTokens: call.inputTokens, outputTokens: number };
        if (name === 'try') {
          const { lease: taken, ...attempt } = await limiter.tryAcquire(call);
          answers.push(attempt);
          if (taken) leases.push(taken);
        } else if (name === 'extend') answers.push(await lease?.extend(call).catch(({ code }) => code));
        else if (name === 'wait') await clock.advance(number * 23);
        else if (name === 'sleep') await clock.advance(number * 60_000);
        else if (name === 'adjust') await limiter.adjust(call, { usd: number / 500 - 1, tokens: number - 500 });
        else if (name === 'reset') await limiter.reset(call);
        else lease?.[name](usage);
        answers.push(await limiter.remaining(call));
      }
      await limiter.close();
      return { answers, thresholds };
    }

    const property = fc.asyncProperty(fc.array(operation, { maxLength: 60, size: 'max' }), async (operations) => {
      const [expected, ...others] = await Promise.all(stores.slice(0, 3).map((store) => run(store, operations)));
      for (const other of others) expect(other).toEqual(expected);
    });
    await fc.assert(property, { seed: 1, numRuns: scaled(6, 300), endOnFailure: true });
  }, 600_000);

  test('operations from one tick share a script call, and keys carry a prefix and a version, and rates expire', async () => {
    const client = sharedClients.ioredis();
    const prefix = randomUUID();
    let calls = 0;
    const counting = {
      evalsha: (...args) => ++calls && client.evalsha(...args),
      eval: (...args) => client.eval(...args),
    };
    const { limiter } = setUp([{ name: 'a:b', requests: 1, per: '1h' }], {
      store: redisStore(counting, { prefix, timeout: '10s' }),
    });
    await limiter.remaining();
    await until(() => client.exists(`{${prefix}}:v1:hashed:secrets:a%3Ab`));
    calls = 0;
    const attempts = await Promise.all(Array.from({ length: 50 }, (_, key) => limiter.tryAcquire({ key })));
    expect(calls).toBe(1);
    for (const { lease } of attempts) lease.settle();
    await limiter.close();
    const keys = await client.keys(`{${prefix}}:v1:*`);
    expect([keys.length, await client.ttl(`{${prefix}}:v1:limit:a%3Ab:7`)]).toEqual([54, expect.closeTo(3615, -2)]);
    for (const key of keys.filter((name) => name.includes(':limit:'))) expect(await client.ttl(key)).toBeGreaterThan(0);
  });

  test.each([
    [{ tokens: 2000, requests: 5 }, [5, 1400]],
    [{ tokens: 1000, window: 'sliding' }, [400]],
    [{ tokens: 1000, per: 'month' }, [400]],
  ])('a change of limit to %j keeps what was used', async (changed, left) => {
    const store = () => redisStore(sharedClients.ioredis(), { prefix, time: 'limiter', timeout: '10s' });
    const prefix = randomUUID();
    const lease = await setUp([{ name: 'one', tokens: 1000 }], { store: store() }).limiter.acquire({
      inputTokens: 500,
      maxOutputTokens: 100,
    });
    const { limiter } = setUp([{ name: 'one', ...changed }], { store: store() });
    (await limiter.acquire(input(0))).cancel();
    expect(await leftOf(limiter)).toEqual(left);
    lease.cancel();
  });

  test('an account in format 1 opens whole', async () => {
    const client = sharedClients.ioredis();
    const prefix = randomUUID();
    const clock = fakeClock();
    const account = Float64Array.of(8, clock.now(), 2, 16, 3e12, 0, 3858, 0);
    await client.set(`{${prefix}}:v1:limit:spend:acme`, Buffer.from(account.buffer), 'EX', 60);
    const { left } = setUp([{ name: 'spend', usd: 10, per: 'month' }], {
      clock,
      store: redisStore(client, { prefix, time: 'limiter', timeout: '10s' }),
    });
    expect(await left({ key: 'acme' })).toEqual([7]);
  });
});

test.each([
  ['redis://:password@host', {}, /an ioredis or redis client, but got 'string'/],
  [{ evalsha() {} }, { prefix: '{a}' }, /prefix must be text without braces/],
  [{ evalsha() {} }, { onStoreError: 'ignore' }, /onStoreError must be one of/],
  [{ evalsha() {} }, { timeout: 0 }, /timeout must be a duration above 0/],
  [{ evalsha() {} }, {}, /limits\[0\].name must be given/],
])('bad options throw at construction: %#', (client, options, message) => {
  expect(() => createLimiter({ limits: [{ requests: 1 }], store: redisStore(client, options) })).toThrow(message);
});

import { randomUUID } from 'node:crypto';
import { createLimiter, fakeClock, fileStore, memoryStore } from 'tokenweir';
import { rateLimit } from 'tokenweir/express';
import { redisStore } from 'tokenweir/redis';
import { describe, expect, test } from 'vitest';
import { input, setUp as setUpWith } from '../support/limiter.js';
import { hasRedis, sharedClients } from '../support/redis.js';
import { scratchFile, setUpOn, stores } from '../support/stores.js';

/** A dollar per 1,000 tokens, in or out. */
const prices = { flat: { input: 1000, output: 1000 } };

test.each([
  [{ limits: [{ tokens: 5, per: '60' }] }, "per must be a duration with its unit, such as '60s' or '60ms'"],
  [{ limits: [], maxWait: ' 30 ' }, 'maxWait must be a duration with its unit'],
  [{ limits: [{ usd: 5 }] }, 'limits[0].per must be given for a limit in usd'],
  [{ limits: [{ requests: 5, usd: undefined }] }, 'limits[0].usd must be a number, Infinity for no limit, or left out'],
  [{ limits: [{ usd: 100, per: '30d' }] }, 'fileStore(path), postgresStore(pool), redisStore(client)'],
  [{ limits: [{ usd: 100, per: '61m' }] }, 'store must be set'],
  [{ limits: [{ requests: 100, per: '25h' }] }, 'store must be set'],
  [{ limits: [{ usd: 100, per: '1d', burst: { usd: 5 } }], store: memoryStore() }, "unless window is 'bucket'"],
  [{ limits: [{ requests: 5 }], key: 'x-api-key' }, 'key must be a function such as keys.header(name)'],
  [{ limits: [{ requests: 5 }], key: 'Authorization' }, 'key must be a function such as keys.header(name)'],
])('options that would surprise throw: %#', (options, message) => {
  expect(() => rateLimit(options)).toThrow(message);
});

test('short limits need no store', () => {
  const limits = [
    { usd: 1, per: '1h' },
    { requests: 1, per: '1d' },
  ];
  expect(createLimiter({ limits, maxWait: '0' }).tryAcquire(input(0)).ok).toBe(true);
});

describe.each(stores)('$name store', (store) => {
  const setUp = (limits, options = {}) => setUpOn(store)(limits, { prices, ...options });

  test('a budget over 30 days allows its amount once in that time, and then gives 402', async () => {
    const { limiter, clock } = setUp([{ usd: 100, per: '30d' }]);
    const attempts = [];
    for (let day = 0; day < 30; day++) {
      attempts.push(await limiter.tryAcquire(input(10_000, { model: 'flat' })));
      attempts.at(-1).lease?.settle();
      await clock.advance('1d');
    }
    expect(attempts.filter(({ ok }) => ok)).toHaveLength(10);
    expect(attempts[10]).toMatchObject({ status: 402, retryAfterMs: 20 * 86_400_000 });
  });

  test("a credit goes to the caller's own budget, unless another is named", async () => {
    const budgets = ['key', 'project', 'all'].map((by) => ({ name: by, by, usd: 100, per: 'month' }));
    const { limiter, left } = setUp(budgets);
    const call = { key: 'a', labels: { project: 'p' } };
    const steps = [
      [() => limiter.adjust(call, { usd: 50 }), [50, 50, 50]],
      [() => limiter.adjust(call, { usd: -5 }), [55, 50, 50]],
      [() => limiter.adjust({ labels: call.labels }, { usd: -7 }), [55, 57, 50]],
      [() => limiter.adjust({}, { usd: -9 }), [55, 57, 59]],
      [() => limiter.adjust(call, { usd: -1 }, { limit: 'all' }), [55, 57, 60]],
      [() => limiter.adjust(call, { usd: 5 }, { limit: 'key' }), [50, 57, 60]],
      [() => limiter.reset(call, { limit: 'project' }), [50, 100, 60]],
    ];
    for (const [step, expected] of steps) expect((await step()) ?? (await left(call))).toEqual(expected);
    await expect(limiter.reset(call, { limit: 'kye' })).rejects.toThrow('limit must be one of key, project, all');
    await expect(limiter.reset(call, { limit: undefined })).rejects.toThrow('limit must be one of');
  });

  test('a credit or a reset that would miss its meter throws, and changes nothing', async () => {
    const { limiter, left } = setUp(['project', 'all'].map((by) => ({ name: by, by, usd: 100, per: 'month' })));
    const call = { key: 'a', labels: { project: 'p' } };
    await limiter.adjust(call, { usd: 20 });
    const mistakes = [
      [() => limiter.adjust({ labels: { project: undefined } }, { usd: -5 }), 'one with a key, a label or a model'],
      [() => limiter.adjust(call, { usd: -5 }), "{ limit: 'project' }"],
      [() => limiter.adjust({ key: 'a' }, { usd: -5 }, { limit: 'project' }), 'one with a project'],
      [() => limiter.reset({ key: 'a' }, { limit: 'project' }), 'one with a project'],
      [() => limiter.adjust(call, { tokens: -5 }, { limit: 'all' }), 'a unit that "all" counts'],
    ];
    for (const [mistake, message] of mistakes) await expect(mistake()).rejects.toThrow(message);
    expect(await left(call)).toEqual([80, 80]);
  });
});

/** Each gives a function that opens the same meters again and again. */
const lastingStores = [
  [
    'file',
    (path = scratchFile()) =>
      () =>
        fileStore(path),
  ],
  [
    'Redis',
    (prefix = randomUUID()) =>
      () =>
        redisStore(sharedClients.ioredis(), { prefix, time: 'limiter', timeout: '10s' }),
  ],
].slice(0, hasRedis ? 2 : 1);

describe.each(lastingStores)('after a restart on %s', (_name, sameStore) => {
  test.each([
    ['a bucket of 30 days to its new default', { per: '30d', window: 'bucket' }, { per: '30d' }, '2027-03-10', 60],
    ['30 days to a month, with spend in that month', { per: '30d' }, { per: 'month' }, '2027-03-01', 60],
    ['30 days to a month, with spend only before it', { per: '30d' }, { per: 'month' }, '2027-02-27', 100],
  ])('a change from %s', async (_change, before, after, spentOn, usd) => {
    const open = sameStore();
    const on = (period, date) =>
      setUpWith([{ name: 'spend', usd: 100, ...period }], { store: open(), clock: fakeClock(date) });
    const { limiter, clock, left } = on(before, spentOn);
    await limiter.adjust({}, { usd: 40 });
    await clock.advance(new Date('2027-03-10') - clock.now());
    (await limiter.acquire(input(0))).cancel();
    await left();
    await limiter.close();
    expect(await on(after, '2027-03-10').left()).toEqual([usd]);
  });
});

test.each([
  [{ by: 'tennant' }, { tenant: 'a' }, 'tenant'],
  [{ by: 'project_id' }, { projectId: 'a' }, 'projectId'],
  [{ by: ['key', 'taem'] }, { team: 'a' }, 'team'],
  [{ by: 'modle' }, {}, 'model'],
  [{ by: 'keys' }, {}, 'key'],
  [{ when: { plna: 'free' } }, { plan: 'free' }, 'plan'],
])('a limit with %j refuses to guess, for a call with the labels %j', async (fields, labels, meant) => {
  const limiter = createLimiter({ limits: [{ requests: 1, ...fields }] });
  await expect(limiter.acquire({ labels })).rejects.toThrow(`which has '${meant}'`);
});

test.each([
  ['team', {}],
  ['team', { meta: 'a', term: 'a' }],
  ['region', { reason: 'a' }],
  ['mode', {}],
  ['module', {}],
  ['tenant', { tenant: undefined, tenants: 3 }],
])('a call that lacks the label %s, and has %j, is not taken for a mistake', (by, labels) => {
  expect(createLimiter({ limits: [{ requests: 1, by }] }).tryAcquire({ labels }).ok).toBe(true);
});

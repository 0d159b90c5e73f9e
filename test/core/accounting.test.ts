import { memoryStore } from 'tokenweir';
import { describe, expect, test } from 'vitest';
import { collect, input, setUp as setUpInMemory, track } from '../support/limiter.js';
import { until } from '../support/serve.js';
import { setUpOn, stores } from '../support/stores.js';

/** A dollar per 1,000 tokens, in or out. */
const prices = { flat: { input: 1000, output: 1000 } };

describe.each(stores)('$name store', (store) => {
  const setUp = (limits, options = {}) => setUpOn(store)(limits, { prices, ...options });

  test('a shadow limit counts what the same real limit does, at every step', async () => {
    const limit = { by: 'model', requests: 9, tokens: 1000 };
    const { limiter, left } = setUp([limit, { ...limit, shadow: true }]);
    const lease = await limiter.acquire({ model: 'a', inputTokens: 100, maxOutputTokens: 50 });
    const steps = [
      [() => lease.extend(input(300, { model: 'b' })), [850, 700]],
      [() => lease.add({ model: 'b', inputTokens: 200 }), [850, 800]],
      [() => lease.settle({ inputTokens: 90 }), [910, 800]],
      [() => lease.add({ model: 'b', inputTokens: 5 }), [910, 795]],
    ];
    for (const [step, [a, b]] of steps) {
      await left();
      await step();
      await left();
      expect([await left({ model: 'a' }), await left({ model: 'b' })]).toEqual([
        [8, a, 8, a],
        [9, b, 9, b],
      ]);
    }
  });

  test('a shadow limit reports a further call that does not fit, and does not hold it up', async () => {
    const { limiter, left } = setUp([{ name: 'trial', tokens: 1000, shadow: true }]);
    const refused = collect(limiter, 'refuse');
    await limiter.acquire(input(600));
    const lease = await limiter.acquire(input(10));
    await left();
    await lease.extend(input(600));
    expect([await left(), refused]).toMatchObject([[390], [{ shadow: true, limit: 'trial' }]]);
  });

  test.each([
    [{ inputTokens: 10, maxOutputTokens: 10 }, 500],
    [{ inputTokens: 600, maxOutputTokens: 200 }, 500],
  ])('the event for an unreported extension of %j has the tokens and dollars of the meters', async (call, tokens) => {
    const { limiter, left } = setUp([{ tokens: 10_000, usd: 10, per: 'month' }]);
    const settled = collect(limiter, 'settle');
    const lease = await limiter.acquire({ model: 'flat', ...call });
    await lease.extend({ inputTokens: 100, maxOutputTokens: 400 });
    lease.settle();
    const [{ usage, usd }] = settled;
    expect([usage.inputTokens + usage.outputTokens, usd]).toEqual([tokens, tokens / 1000]);
    expect(await left()).toEqual([10_000 - tokens, 10 - tokens / 1000]);
  });

  test('extensions that do not fit together wait for one another', async () => {
    const { limiter, clock, left } = setUp([{ tokens: 40_000 }]);
    const lease = await limiter.acquire({ maxOutputTokens: 30_000 });
    const calls = Array.from({ length: 20 }, async () => {
      await lease.extend({ maxOutputTokens: 8000 });
      await left();
      lease.add({ inputTokens: 10 });
    });
    const all = track(Promise.all(calls));
    await until(async () => all.state !== 'waiting' || (await clock.advance(10)));
    lease.settle();
    expect([all.state, (await left())[0]]).toEqual(['admitted', expect.toSatisfy((tokens) => tokens >= 39_800)]);
  });

  test.each([{}, { window: 'sliding' }, { per: 'day' }])(
    'on %j, an estimate charged long after admission can be corrected',
    async (window) => {
      const { limiter, clock, left } = setUp([{ tokens: 40_000, ...window }]);
      const lease = await limiter.acquire({ inputTokens: 100, maxOutputTokens: 30_000 });
      await clock.advance('25h');
      lease.settle();
      expect(await left()).toEqual([40_000 - 1024]);
      lease.add({ inputTokens: 100, outputTokens: 200 });
      expect(await left()).toEqual([39_800]);
    },
  );

  test('usage with no input is charged the estimate, unless another call is recorded', async () => {
    const { limiter, left } = setUp([{ tokens: 1000 }]);
    (await limiter.acquire(input(100, { key: 'alone' }))).settle({ outputTokens: 5 });
    const lease = await limiter.acquire(input(100, { key: 'second' }));
    lease.add({ inputTokens: 20 });
    lease.settle({ outputTokens: 5 });
    expect({ alone: await left({ key: 'alone' }), second: await left({ key: 'second' }) }).toEqual({
      alone: [895],
      second: [975],
    });
  });

  test('1,000 limits on one call are reserved, refused and settled together', async () => {
    const limits = Array.from({ length: 1000 }, (_, index) => ({ requests: 5, tokens: 2000 - index, per: 'day' }));
    const { limiter, left } = setUp(limits);
    (await limiter.acquire(input(1000))).settle({ inputTokens: 900 });
    expect(await limiter.tryAcquire(input(102))).toMatchObject({ limit: 'limit-1000', status: 429 });
    expect(await left()).toEqual(limits.flatMap(({ tokens }) => [4, tokens - 900]));
  });
});

describe("an operator's mistake", () => {
  async function withSpend() {
    const limits = [
      { usd: 10, per: 'month' },
      { by: 'all', usd: 100, per: 'month' },
    ];
    const context = setUpInMemory(limits, { store: memoryStore() });
    await context.limiter.adjust({ key: 'a' }, { usd: 5 });
    return context;
  }

  test.each([
    [{ key: undefined }],
    [{ kye: 'a' }],
    [{ key: null }],
    [{ model: undefined }],
    [{ labels: undefined }],
    [{ labels: {} }],
    [{ labels: { project: undefined } }],
    [{ key: undefined, model: 'flat' }],
    [undefined],
    ['a'],
  ])('reset(%o) throws, and clears nothing', async (call) => {
    const { limiter, left } = await withSpend();
    await expect(limiter.reset(call)).rejects.toThrow(TypeError);
    expect(await left({ key: 'a' })).toEqual([5, 95]);
  });

  test.each([{ key: undefined }, { kye: 'a' }])('adjust(%o) throws, and changes nothing', async (call) => {
    const { limiter, left } = await withSpend();
    await expect(limiter.adjust(call, { usd: -5 })).rejects.toThrow(TypeError);
    expect(await left({ key: 'a' })).toEqual([5, 95]);
  });

  test('remaining() names a misspelt field', async () => {
    await expect((await withSpend()).left({ kye: 'a' })).rejects.toThrow("but got 'kye'");
  });
});

test('real usage replaces the reservation that a bare settle() charged, in an event that says so', async () => {
  const { limiter, left } = setUpInMemory([{ tokens: 1000 }], { prices });
  const settled = collect(limiter, 'settle');
  const lease = await limiter.acquire(input(500, { model: 'flat' }));
  lease.settle();
  lease.add({ inputTokens: 300 });
  lease.add({ inputTokens: 20 });
  expect([await left(), settled]).toMatchObject([
    [680],
    [
      { usd: 0.5, source: 'estimated' },
      { usd: 0.3, source: 'reported', replaces: settled[0] },
      { usd: 0.02, replaces: undefined, estimate: { inputTokens: 0 } },
    ],
  ]);
});

test('a settle listener may report to the same lease', async () => {
  const { limiter, left } = setUpInMemory([{ tokens: 1000 }], { prices });
  const settled = collect(limiter, 'settle');
  const lease = await limiter.acquire(input(500, { model: 'flat' }));
  limiter.on('settle', () => settled.length === 1 && lease.add({ inputTokens: 7 }));
  lease.settle({ inputTokens: 100 });
  expect([await left(), settled.map(({ usage }) => usage.inputTokens)]).toEqual([[893], [100, 7]]);
});

test('status() and meters() describe the queue, the store and each meter', async () => {
  const limits = [
    { name: 'slot', by: 'all', concurrency: 1, tokens: 600 },
    { name: 'spend', usd: ({ key }) => (key === 'a' ? 10 : JSON.parse('{')), per: 'month' },
  ];
  const { limiter, clock } = setUpInMemory(limits, { store: memoryStore(), prices });
  await clock.advance('1d');
  await limiter.adjust({ key: 'a' }, { usd: 5 });
  await limiter.acquire(input(0, { key: 'a' }));
  track(limiter.acquire(input(0, { key: 'a', priority: 'low' })));
  expect(limiter.status()).toEqual({
    queued: { 'follow-up': 0, critical: 0, high: 0, normal: 0, low: 1 },
    store: { isShared: false, isUp: true },
    limits: [
      {
        name: 'slot',
        isForEveryone: true,
        by: [],
        perMs: 60_000,
        isBudget: false,
        amounts: { tokens: 600, concurrency: 1 },
      },
      { name: 'spend', isForEveryone: false, by: ['key'], calendar: 'month', isBudget: true, amounts: {} },
    ],
  });
  expect((await limiter.meters({ key: 'a' })).at(-1)).toMatchObject({
    by: ['key'],
    scope: 'a',
    taken: 5,
    resetsAt: new Date('2027-02-01Z'),
    runsOutAt: new Date('2027-01-03Z'),
  });
  expect(await limiter.meters({ key: 'b' })).toHaveLength(2);
});

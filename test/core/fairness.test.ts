import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { providers } from '../../bench/quota/provider.js';
import { bursts, flood, shares } from '../../bench/quota/scenarios.js';
import { simulate, tokenweir } from '../../bench/quota/simulate.js';
import { arrivalsOf, workloads } from '../../bench/quota/workloads.js';
import { input, setUp, track } from '../support/limiter.js';
import { scaled } from '../support/soak.js';

/** Queues `calls` behind one slot, and gives their names in the order that they run. */
async function orderOf(calls) {
  const { limiter } = setUp([{ by: 'all', concurrency: 1 }]);
  const first = await limiter.acquire();
  const order = [];
  const all = calls.map(([name, call]) => limiter.acquire(call).then((lease) => order.push(name) && lease.settle()));
  first.settle();
  await Promise.all(all);
  return order;
}

describe('order', () => {
  test('priorities go first, and each key is first in, first out', async () => {
    const calls = ['low', 'normal', 'high', 'critical', 'normal'].map((priority, index) => [index, { priority }]);
    expect(await orderOf(calls)).toEqual([3, 2, 1, 4, 0]);
  });

  test("the example in the queue's README", async () => {
    const calls = [
      ...Array(3).fill(['A', input(400, { key: 'a' })]),
      ...Array(4).fill(['B', input(200, { key: 'b' })]),
    ];
    expect((await orderOf(calls)).join('')).toBe('ABBBABA');
  });

  test('A queues 100, then B queues 1: B is among the next two', async () => {
    const order = await orderOf([...Array(100).fill(['a', { key: 'a' }]), ['b', { key: 'b' }]]);
    expect(order.indexOf('b')).toBeLessThan(2);
  });

  test('keys share by tokens and weight, not by calls or by how many models they use', async () => {
    const calls = [
      ...Array(20).fill(['large', input(400, { key: 'large' })]),
      ...Array.from({ length: 80 }, (_, index) => ['small', input(100, { key: 'small', model: `m${index % 5}` })]),
      ...Array(80).fill(['heavy', input(100, { key: 'heavy', weight: 2 })]),
    ];
    const firstRounds = (await orderOf(calls)).slice(0, 65);
    expect(['large', 'small', 'heavy'].map((name) => firstRounds.filter((each) => each === name).length)).toEqual([
      5, 20, 40,
    ]);
  });
});

test('a key that uses less than it was expected to gets the difference back at settlement', async () => {
  const { limiter } = setUp([{ by: 'all', concurrency: 1 }]);
  const first = await limiter.acquire();
  const used = { brief: 0, wordy: 0 };
  const gaps = [];
  const calls = [...Array(100).fill(['brief', 100]), ...Array(10).fill(['wordy', 1000])].map(
    async ([key, outputTokens]) => {
      const lease = await limiter.acquire({ key, maxOutputTokens: 1000 });
      used[key] += outputTokens;
      gaps.push(Math.abs(used.brief - used.wordy));
      lease.settle({ outputTokens });
    },
  );
  first.settle();
  await Promise.all(calls);
  // Both are expected to use 1,000. Uncorrected, they would take turns, and the gap would grow to 9,000.
  expect(Math.max(...gaps)).toBeLessThanOrEqual(3000);
});

describe('blocking', () => {
  test("a waiter for one model holds up neither another model nor the key's other calls", async () => {
    const { limiter } = setUp([{ by: 'model', tokens: 600 }, { by: 'all', concurrency: 2 }, { requests: 99 }]);
    await limiter.acquire(input(600, { model: 'a' }));
    track(limiter.acquire(input(100, { model: 'a' })));
    expect(limiter.tryAcquire(input(100, { model: 'b' })).ok).toBe(true);
  });

  test('a waiter that is short of its own limit does not block a shared one', async () => {
    const { limiter } = setUp([{ tokens: 600 }, { by: 'all', tokens: 700 }]);
    await limiter.acquire(input(600, { key: 'a' }));
    track(limiter.acquire(input(200, { key: 'a' })));
    expect(limiter.tryAcquire(input(100, { key: 'b' })).ok).toBe(true);
  });

  test('a waiter that is short of output does not block a call without any', async () => {
    const { limiter } = setUp([{ inputTokens: 1000, outputTokens: 1000 }]);
    await limiter.acquire({ maxOutputTokens: 900 });
    track(limiter.acquire({ maxOutputTokens: 900 }));
    expect([limiter.tryAcquire(input(10)).ok, limiter.tryAcquire({ maxOutputTokens: 10 }).ok]).toEqual([true, false]);
  });

  test('a follow-up goes ahead of waiters', async () => {
    const { limiter, clock } = setUp([{ tokens: 600 }]);
    const lease = await limiter.acquire(input(600));
    lease.add({ inputTokens: 600 });
    const waiter = track(limiter.acquire(input(100, { priority: 'critical' })));
    const followUp = track(lease.extend(input(100)));
    await clock.advance('10s');
    expect([followUp.state, waiter.state]).toEqual(['admitted', 'waiting']);
  });

  test.each([
    ['one limit, from new keys', [{ by: 'all', tokens: 600 }], (step) => [{ key: step }]],
    [
      'two limits, each kept busy by other calls',
      [
        { by: 'model', tokens: 600 },
        { by: 'project', tokens: 600 },
      ],
      (step) => [
        { key: 'x', model: 'm', labels: { project: step } },
        { key: 'y', model: `${step}`, labels: { project: 'p' } },
      ],
    ],
  ])('small calls do not starve a large one: %s', async (_name, limits, smallCalls) => {
    const { limiter, clock } = setUp(limits, { maxWait: '5m' });
    let large;
    for (let step = 0; step < 280; step++) {
      for (const call of smallCalls(step))
        track(limiter.acquire(input(20, { ...call, maxWait: '10s' })).then((lease) => lease.settle()));
      if (step === 60)
        large = track(limiter.acquire(input(500, { key: 'large', model: 'm', labels: { project: 'p' } })));
      await clock.advance('1s');
    }
    expect(large.state).toBe('admitted');
  });
});

describe('a full queue', () => {
  async function shedFrom(options, calls) {
    const { limiter, clock } = setUp([{ by: 'all', concurrency: 1 }], options);
    await limiter.acquire();
    const waiters = calls.map((call) => track(limiter.acquire(call)));
    await clock.advance(0);
    return waiters.flatMap(({ value }, index) => (value?.code === 'queue_full' ? [index] : []));
  }
  const [a, b, c] = ['a', 'b', 'c'].map((key) => ({ key }));

  test('sheds the lowest priority, then the newest of the key with most waiters', async () => {
    expect(await shedFrom({ maxQueue: 3 }, [a, a, { ...b, priority: 'low' }, a, c])).toEqual([2, 3]);
    expect(await shedFrom({ maxQueue: 2 }, [a, b, c])).toEqual([2]);
  });

  test('bounds the bytes that wait, at the cost of the key with most', async () => {
    const small = { ...b, bytes: 10 };
    expect(await shedFrom({ maxQueueBytes: 1000 }, [{ ...a, bytes: 975 }, small, small, small])).toEqual([0]);
  });
});

test('Retry-After takes the queue ahead into account, and a retry then is served', async () => {
  const { limiter, clock } = setUp([{ tokens: 600 }]);
  for (const tokens of [600, 100, 100]) track(limiter.acquire(input(tokens)));
  expect(limiter.tryAcquire(input(50))).toMatchObject({ retryAfterMs: 25_000 });
  expect(limiter.tryAcquire(input(50, { priority: 'high' }))).toMatchObject({ retryAfterMs: 5000 });
  await clock.advance(25_000);
  expect(limiter.tryAcquire(input(50)).ok).toBe(true);
});

describe('holds that learn', () => {
  async function holdAfter(history, key) {
    const { limiter, clock, left } = setUp([{ by: 'all', tokens: 120_000 }]);
    for (const [from, outputTokens] of history) {
      (await limiter.acquire({ key: from, maxOutputTokens: 20_000 })).settle({ outputTokens });
      await clock.advance('5s');
    }
    await limiter.acquire({ key, maxOutputTokens: 20_000 });
    return 120_000 - (await left())[0];
  }
  const brief = (...keys) => Array.from({ length: 60 }, (_, index) => [keys[index % keys.length], 10]);

  test('start at the cap, and shrink to a margin above what like calls use', async () => {
    expect(await holdAfter([], 'a')).toBe(20_000);
    expect(await holdAfter(brief('a'), 'a')).toSatisfy((hold) => hold >= 10 && hold < 200);
    expect(await holdAfter(brief('a', 'b', 'c'), 'new')).toBeLessThan(200);
  });

  test("are not lowered for one key by another's calls", async () => {
    expect(await holdAfter(brief('a'), 'b')).toBe(20_000);
    expect(await holdAfter([['long', 5000], ...brief('a', 'b', 'c')], 'long')).toBeGreaterThan(5000);
  });
});

describe('in simulation', () => {
  test.each(Object.keys(workloads))('%s: the quota is used, and the provider hardly refuses', async (name) => {
    const { used, refused } = await simulate(arrivalsOf(workloads[name], 60, 31), providers.bucket(), tokenweir());
    expect(used).toBeGreaterThanOrEqual(0.95);
    expect(refused).toBeLessThanOrEqual(0.003);
  });

  test('bursts succeed, and critical calls wait a tenth as long as in a naive queue', async () => {
    const [fair, naive] = [await bursts(false), await bursts(true)];
    expect(fair.succeeded).toBeGreaterThanOrEqual(0.999);
    expect(fair.criticalP99Ms).toBeLessThanOrEqual(naive.criticalP99Ms / 10);
  });

  test.each([false, true])(
    'a flood leaves a quiet tenant alone, and shares follow weights (naive: %s)',
    async (isNaive) => {
      const { quietRefused, quietP99Ms } = await flood(isNaive);
      expect([quietRefused === 0, quietP99Ms < 1000, (await shares(isNaive)) <= 0.05]).toEqual(Array(3).fill(!isNaive));
    },
  );
});

test('property: every call is answered, none waits for nothing, and all capacity comes back', async () => {
  const call = fc.record({
    key: fc.constantFrom('a', 'b', 'c'),
    model: fc.constantFrom('x', 'y'),
    labels: fc.record({ project: fc.constantFrom('p', 'q') }),
    priority: fc.constantFrom('high', 'normal', 'normal', 'low'),
    inputTokens: fc.nat(500),
    maxOutputTokens: fc.nat(300),
  });
  const step = fc.record({
    call,
    gap: fc.nat(3000),
    runs: fc.nat(20_000),
    abortsAfter: fc.option(fc.nat(60_000), { freq: 2 }),
  });
  const limits = [
    { tokens: 900, concurrency: 2 },
    { by: 'project', tokens: 800 },
    { by: 'model', tokens: 700 },
    { by: 'all', requests: 9, tokens: 1000 },
  ];

  const property = fc.asyncProperty(fc.array(step, { maxLength: 50, size: 'max' }), async (steps) => {
    // With this much patience, a refusal could only mean that waiters were blocking each other.
    const { limiter, clock, left } = setUp(limits, { maxWait: '5h' });
    const calls = [];
    for (const { call, gap, runs, abortsAfter } of steps) {
      const controller = new AbortController();
      if (abortsAfter !== null) clock.setTimer(() => controller.abort('gone'), abortsAfter);
      const running = limiter.acquire({ ...call, signal: controller.signal });
      calls.push(
        track(running.then((lease) => clock.setTimer(() => lease.settle({ outputTokens: runs / 100 }), runs))),
      );
      await clock.advance(gap);
    }
    await clock.advance('2h');
    expect(calls.filter(({ state, value }) => state !== 'admitted' && value !== 'gone')).toEqual([]);
    expect(limiter.stats()).toMatchObject({ queued: 0, active: 0 });
    expect(await left({ key: 'a', model: 'x', labels: { project: 'p' } })).toEqual([900, 2, 800, 700, 9, 1000]);
  });
  await fc.assert(property, { seed: 1, numRuns: scaled(60, 300), endOnFailure: true });
});

import { execFileSync } from 'node:child_process';
import { createLimiter, fakeClock, LimitError, memoryStore } from 'tokenweir';
import { describe, expect, test } from 'vitest';
import { collect, input, setUp, track } from '../support/limiter.js';

describe('waiting', () => {
  test('calls run in order, exactly when there is room', async () => {
    const { limiter, clock } = setUp([{ tokens: 600 }]);
    const start = clock.now();
    const calls = [600, 100, 10].map((tokens) => track(limiter.acquire(input(tokens)), clock));
    await clock.advance('30s');
    expect(calls.map(({ at }) => at - start)).toEqual([0, 10_000, 11_000]);
    expect(limiter.stats()).toEqual({ admitted: 3, refused: 0, queued: 0, active: 3, meanWaitMs: 7000 });
  });

  test('a call that cannot be served in time is refused at once, and one behind holds waits', async () => {
    const { limiter, clock } = setUp([{ name: 'tenant', tokens: 1000 }], { maxWait: '10s' });
    const lease = await limiter.acquire({ inputTokens: 500, maxOutputTokens: 500 });
    const error = await limiter.acquire(input(900)).catch((thrown) => thrown);
    expect(error).toBeInstanceOf(LimitError);
    expect(error).toMatchObject({ code: 'rate_limit_exceeded', status: 429, limit: 'tenant', retryAfterMs: 24_000 });
    const waiting = track(limiter.acquire(input(500)));
    await clock.advance('5s');
    lease.settle({ inputTokens: 500, outputTokens: 0 });
    await clock.advance(0);
    expect(waiting.state).toBe('admitted');
  });

  test('1,000 waiters on a held slot are all refused at their deadline', async () => {
    const { limiter, clock } = setUp([{ concurrency: 1 }], { maxWait: 200 });
    const lease = await limiter.acquire();
    const start = clock.now();
    const waiters = Array.from({ length: 1000 }, () => track(limiter.acquire(), clock));
    await clock.advance('1s');
    lease.settle();
    expect(new Set(waiters.map(({ state, at }) => `${state} ${at - start}`))).toEqual(new Set(['refused 200']));
    expect(limiter.stats()).toMatchObject({ queued: 0, active: 0 });
  });

  test('an abort rejects with its reason and lets the next call through', async () => {
    const { limiter, clock } = setUp([{ tokens: 600 }]);
    await limiter.acquire(input(500));
    const controller = new AbortController();
    const aborted = [300, 300].map((tokens) => track(limiter.acquire(input(tokens, { signal: controller.signal }))));
    const next = track(limiter.acquire(input(50)));
    controller.abort('gone');
    await clock.advance(0);
    expect([...aborted.map(({ value }) => value), next.state]).toEqual(['gone', 'gone', 'admitted']);
    await expect(limiter.acquire({ signal: controller.signal })).rejects.toBe('gone');
  });

  test('tryAcquire is synchronous, and does not jump the queue', async () => {
    const { limiter } = setUp([{ tokens: 600 }]);
    expect(limiter.tryAcquire(input(500)).ok).toBe(true);
    track(limiter.acquire(input(300)));
    expect(limiter.tryAcquire(input(10)).ok).toBe(false);
  });

  test("where several limits refuse, the caller's own is named, with the longest wait", async () => {
    const { limiter } = setUp([
      { name: 'shared', by: 'all', requests: 1, per: '1h' },
      { name: 'own', requests: 1 },
    ]);
    await limiter.acquire();
    expect(limiter.tryAcquire()).toMatchObject({ status: 429, limit: 'own', retryAfterMs: 3_600_000 });
  });

  test('a waiter whose plan shrinks below its size is refused, however patient', async () => {
    let tokens = 1000;
    const { limiter, clock } = setUp([{ tokens: () => tokens }], { maxWait: Infinity });
    await limiter.acquire(input(1000));
    const [large, small] = [track(limiter.acquire(input(900))), track(limiter.acquire(input(10)))];
    tokens = 500;
    await clock.advance('5m');
    expect([large.value.status, small.state]).toEqual([413, 'admitted']);
  });

  test('close refuses the waiters and later calls', async () => {
    const { limiter } = setUp([{ concurrency: 1 }]);
    await limiter.acquire();
    const waiting = limiter.acquire();
    await limiter.close();
    await expect(waiting).rejects.toMatchObject({ status: 503 });
    expect(limiter.tryAcquire({ key: 'new' })).toMatchObject({ status: 503 });
  });

  test('only waiters keep a process alive, however long the limit', () => {
    const script = `
      const { createLimiter, memoryStore } = require('tokenweir');
      const limiter = createLimiter({ limits: [{ requests: 1, per: '31d' }, { concurrency: 1 }], store: memoryStore() });
      limiter.tryAcquire().lease.settle();
      limiter.tryAcquire({ key: 'b' });
      limiter.acquire({ key: 'b', maxWait: '40d', signal: AbortSignal.timeout(50) }).catch((error) => console.log(error.name));`;
    expect(String(execFileSync(process.execPath, ['-e', script], { timeout: 20_000 }))).toBe('TimeoutError\n');
  });
});

describe('memory', () => {
  test('live keys are never evicted, new ones are refused, and drained ones make room', async () => {
    const { limiter, clock } = setUp([{ requests: 1, tokens: 100 }], { maxKeys: 2 });
    for (let key = 0; key < 10; key++) limiter.tryAcquire(input(500, { key }));
    for (const key of ['a', 'b']) limiter.tryAcquire(input(1, { key })).lease.settle();
    expect(limiter.tryAcquire(input(1, { key: 'c' }))).toMatchObject({ status: 503, code: 'store_unavailable' });
    expect(limiter.tryAcquire(input(1, { key: 'a' }))).toMatchObject({ status: 429 });
    await clock.advance('61s');
    expect(limiter.tryAcquire(input(1, { key: 'c' })).ok).toBe(true);
  });

  test('a clock that goes back and forward again creates no capacity', () => {
    let now = 100_000;
    const { limiter } = setUp([{ requests: 1 }], { clock: { ...fakeClock(), now: () => now } });
    limiter.tryAcquire();
    for (now of [0, 100_000]) expect(limiter.tryAcquire().ok).toBe(false);
  });
});

describe('events', () => {
  test('describe admissions, refusals and settlements', async () => {
    const { limiter } = setUp([{ name: 'one', requests: 1, tokens: 1000 }]);
    const [admitted, refused, settled] = ['admit', 'refuse', 'settle'].map((name) => collect(limiter, name));
    const lease = await limiter.acquire({ key: 'a', model: 'GPT-4.1', inputTokens: 10, maxOutputTokens: 20 });
    limiter.tryAcquire({ key: 'a' });
    lease.settle({ outputTokens: 5 });
    expect(admitted).toMatchObject([{ key: 'a', model: 'gpt-4.1', priority: 'normal', waitedMs: 0 }]);
    expect(refused).toMatchObject([{ key: 'a', code: 'rate_limit_exceeded', limit: 'one' }]);
    expect(settled).toMatchObject([
      { usage: { inputTokens: 10, outputTokens: 5 }, estimate: { outputTokens: 20 }, source: 'reported' },
    ]);
  });

  test('a listener that throws or rejects causes one warning, and nothing else', async () => {
    const { limiter, left, clock } = setUp([{ concurrency: 1 }]);
    const warnings = collect(limiter, 'warning');
    limiter.on('admit', () => JSON.parse('{'));
    limiter.on('settle', () => Promise.reject(new Error('down')));
    for (let round = 0; round < 2; round++) (await limiter.acquire()).settle();
    await clock.advance(0);
    expect([warnings.map(({ code }) => code), await left()]).toEqual([['listener_failed', 'listener_failed'], [1]]);
  });
});

describe('bad input', () => {
  const used = memoryStore();
  createLimiter({ limits: [], store: used });

  test.each([
    [{ limits: [{}] }, 'limits[0] must be a limit with at least one of'],
    [
      { limits: [{ tokens: -1 }] },
      'limits[0].tokens must be a number of at least 1, or a function of the call, but got -1',
    ],
    [{ limits: [{ tokens: '100' }] }, "but got '100'"],
    [{ limits: [{ tokens: Number.NaN }] }, 'but got NaN'],
    [{ limits: [{ token: 5 }] }, "but got 'token'"],
    [{ limits: [{ tokens: 5, per: 'fortnight' }] }, 'limits[0].per must be a duration'],
    [{ limits: [{ tokens: 5, per: 0 }] }, 'limits[0].per must be a duration above 0'],
    [{ limits: [{ tokens: 5, window: 'fixed' }] }, "limits[0].window must be one of 'bucket', 'sliding'"],
    [{ limits: [{ tokens: 5, burst: { requests: 2 } }] }, 'limits[0].burst must be one of tokens'],
    [{ limits: [{ tokens: 5, by: [] }] }, 'limits[0].by must be'],
    [{ limits: [{ tokens: 5, when: { model: /gpt/ } }] }, 'limits[0].when.model must be a string'],
    [{ limits: [{ tokens: 5, when: { model: 'openai/*' } }] }, 'provider prefixes are ignored'],
    [{ limits: Array(2).fill({ name: 'a', tokens: 5 }) }, 'limits[1].name must be different'],
    [{ limits: [], maxWait: -1 }, 'maxWait must be a duration'],
    [{ limits: [], maxQueue: 1.5 }, 'maxQueue must be a whole number'],
    [{ limits: [], store: 'redis://:secret@cache:6379/0' }, /but got 'redis:\/\/cache:6379'$/],
    [
      {
        limits: [],
        store: new (class Redis {
          password = 'secret';
        })(),
      },
      /but got \[Redis\]$/,
    ],
    [{ limits: [], store: used }, 'store must be a store that no other limiter uses'],
  ])('options throw at construction: %#', (options, message) => {
    expect(() => createLimiter(options)).toThrow(message);
  });

  test.each([{ inputTokens: -1 }, { maxOutputTokens: Number.NaN }, { key: {} }, { priority: 'top' }, { weight: 0 }])(
    'a call of %o takes nothing',
    async (call) => {
      const { limiter, left } = setUp([{ by: 'all', requests: 1 }]);
      await expect(limiter.acquire(call)).rejects.toThrow(Object.keys(call)[0]);
      expect(await left()).toEqual([1]);
    },
  );

  test('an object with no known usage field is refused rather than charged as nothing', async () => {
    const { limiter, left } = setUp([{ tokens: 100 }]);
    const lease = await limiter.acquire(input(10));
    expect(() => lease.settle({ tokens_in: 50 })).toThrow('inputTokens or outputTokens');
    lease.settle({ inputTokens: 50 });
    expect(await left()).toEqual([50]);
  });
});

test('the example on the concepts page', async () => {
  const limits = [{ tokens: 6000 }, { usd: 10, per: 'month' }];
  const { limiter, clock, left } = setUp(limits, { store: memoryStore() });
  await limiter.adjust({}, { tokens: 3500 });
  const rows = [await left()];
  const waiting = limiter.acquire({ model: 'gpt-4.1', inputTokens: 1000, maxOutputTokens: 2000 });
  for (const step of ['5s', '4s']) rows.push((await clock.advance(step)) ?? (await left()));
  (await waiting).settle({ inputTokens: 1020, outputTokens: 300 });
  expect([...rows, await left()]).toEqual([
    [2500, 10],
    [0, 9.982],
    [400, 9.982],
    [2080, 9.99556],
  ]);
});

test('a refusal keeps its message as JSON', async () => {
  const { limiter } = setUp([{ name: 'tenant', requests: 1 }], { maxWait: 0 });
  await limiter.acquire();
  const error = await limiter.acquire().catch((thrown) => thrown);
  expect(JSON.parse(JSON.stringify(error))).toEqual({ name: 'LimitError', ...limiter.tryAcquire() });
});

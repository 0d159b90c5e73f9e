import { createLimiter, fakeClock, readUsage } from 'tokenweir';
import { describe, expect, test } from 'vitest';
import { collect, input, setUp as setUpInMemory, track } from '../support/limiter.js';
import { scaled } from '../support/soak.js';
import { setUpOn, stores } from '../support/stores.js';

/** A dollar per 1,000 tokens, in or out. */
const prices = { flat: { input: 1000, output: 1000 }, local: { input: 0, output: 0 } };
const flat = (inputTokens, rest = {}) => input(inputTokens, { model: 'flat', ...rest });

describe.each(stores)('$name store', (store) => {
  const setUp = (limits, options = {}) => setUpOn(store)(limits, { prices, ...options });
  const spend = async (limiter, cents, rest = {}) => (await limiter.acquire(flat(cents * 10, rest))).settle();

  test('1,000 concurrent calls against $1 spend at most $1, and at least $0.95 before the first 402', async () => {
    const { limiter } = setUp([{ by: 'all', usd: 1, per: 'month' }]);
    let spent = 0;
    let spentAtRefusal;
    limiter.on('settle', ({ usd }) => (spent += usd));
    const calls = Array.from({ length: 1000 }, async (_, index) => {
      try {
        const lease = await limiter.acquire({
          key: index % 7,
          model: 'gpt-4.1',
          inputTokens: 500,
          maxOutputTokens: 1000,
        });
        await new Promise(setImmediate);
        lease.settle({ inputTokens: 500, outputTokens: (index * 37) % 1000 });
      } catch (error) {
        expect(error).toMatchObject({ status: 402, code: 'insufficient_quota' });
        spentAtRefusal ??= spent;
      }
    });
    await Promise.all(calls);
    expect(spentAtRefusal).toBeGreaterThanOrEqual(0.95);
    expect(spent).toBeLessThanOrEqual(1);
  });

  test('held is not spent: a call that only holds keep out waits, and gets 429 rather than 402', async () => {
    const { limiter } = setUp([{ usd: 1, per: 'month' }]);
    const lease = await limiter.acquire(flat(900));
    expect(await limiter.tryAcquire(flat(200))).toMatchObject({ status: 429, retryAfterMs: 1000 });
    const waiting = limiter.acquire(flat(200));
    lease.settle({ inputTokens: 100 });
    await waiting;
  });

  test('a spent budget refuses a call of 0 tokens, but not a model that is priced at 0', async () => {
    const { limiter } = setUp([{ usd: 1, per: 'month' }]);
    (await limiter.acquire(flat(10))).settle({ inputTokens: 2000 });
    expect(await limiter.tryAcquire(flat(0))).toMatchObject({ status: 402 });
    expect(await limiter.tryAcquire({ model: 'local', inputTokens: 500 })).toMatchObject({ ok: true });
  });

  test.each([
    ['month', 'Asia/Tokyo', '2027-07-31T14:59:59Z', 1000],
    ['day', 'America/New_York', '2027-03-14T05:00:00Z', 23 * 3_600_000],
    ['day', 'america/new_york', '2027-11-07T04:00:00Z', 25 * 3_600_000],
    ['day', 'America/Santiago', '2027-09-05T04:00:00Z', 23 * 3_600_000],
    ['day', 'America/Havana', '2027-11-06T04:00:00Z', 24 * 3_600_000],
    ['Week', undefined, '2027-01-03T00:00:00Z', 86_400_000],
  ])('a %s in %s, spent at %s, comes back after %i ms', async (per, timeZone, start, resetMs) => {
    const { limiter, clock } = setUp([{ usd: 1, per, timeZone }], { clock: fakeClock(start) });
    await spend(limiter, 100);
    await expect(limiter.acquire(flat(1))).rejects.toMatchObject({ status: 402, retryAfterMs: resetMs });
    await clock.advance(resetMs - 1);
    expect(await limiter.tryAcquire(flat(1))).toMatchObject({ ok: false });
    await clock.advance(1);
    expect(await limiter.tryAcquire(flat(1000))).toMatchObject({ ok: true });
  });

  test("yesterday's reservation never credits today", async () => {
    const { limiter, clock, left } = setUp([{ usd: 1, tokens: 1000, per: 'day' }]);
    const old = await limiter.acquire(flat(600));
    await clock.advance('24h');
    await spend(limiter, 30);
    old.settle({ inputTokens: 100 });
    expect(await left()).toEqual([700, 0.6]);
  });

  test("adjust imports and credits spend, and reset clears a tenant's but not everyone's", async () => {
    const { limiter, left } = setUp([
      { usd: 10, per: 'month' },
      { by: 'all', usd: 100, per: 'month' },
      { tokens: 900, window: 'sliding' },
    ]);
    const a = { key: 'a' };
    await limiter.adjust(a, { usd: 10, tokens: 500 });
    await limiter.adjust(a, { usd: -2.5, tokens: -100 });
    expect(await left(a)).toEqual([2.5, 90, 500]);
    await limiter.reset(a);
    expect(await left(a)).toEqual([10, 90, 900]);
    await limiter.reset();
    await limiter.adjust(a, { usd: -5 });
    expect(await left(a)).toEqual([10, 100, 900]);
  });

  test("reset clears a tenant's meters whatever chose them or their amounts", async () => {
    const { limiter, left } = setUp([
      { usd: 1, per: 'day', when: { model: 'flat' } },
      { usd: ({ labels }) => (labels.plan === 'pro' ? 1 : Infinity), per: 'day' },
    ]);
    const call = { key: 'a', model: 'flat', labels: { plan: 'pro' } };
    await spend(limiter, 100, call);
    await limiter.reset({ key: 'a' });
    expect(await left(call)).toEqual([1, 1]);
  });

  test('spend that is refunded does not raise its alert again', async () => {
    const { limiter, clock, left } = setUp([{ tokens: 1000, per: 'day' }]);
    const alerts = collect(limiter, 'threshold');
    for (let round = 0; round < 3; round++) {
      (await limiter.acquire(input(600))).cancel();
      await left();
      await clock.advance('1m');
    }
    expect(alerts.map(({ threshold }) => threshold)).toEqual([0.5]);
  });

  test('thresholds fire once per meter and period, with the date of running out', async () => {
    const { limiter, clock, left } = setUp([{ name: 'spend', usd: 1, per: 'month' }]);
    const events = collect(limiter, 'threshold');
    await clock.advance('5d');
    for (const cents of [49, 1, 10, 37]) await spend(limiter, cents, { key: 'a' });
    await spend(limiter, 50, { key: 'b' });
    for (let round = 0; round < 2; round++) await limiter.tryAcquire(flat(100, { key: 'a' }));
    await clock.advance('30d');
    await spend(limiter, 50, { key: 'a' });
    await left();
    expect(events.map(({ scope, threshold }) => `${scope} ${threshold}`)).toEqual([
      'a 0.5',
      'a 0.8',
      'a 0.95',
      'b 0.5',
      'a 1',
      'a 0.5',
    ]);
    expect(new Set(events.map(({ id }) => id)).size).toBe(6);
    expect(events[0]).toMatchObject({
      limit: 'spend',
      unit: 'usd',
      used: 0.5,
      capacity: 1,
      runsOutAt: new Date('2027-01-11Z'),
      resetsAt: new Date('2027-02-01Z'),
    });
  });
});

describe('prices', () => {
  async function charge(model, usage, options = {}) {
    const { limiter } = setUpInMemory([{ usd: 1000, per: '1m' }], options);
    const [settled, warnings] = [collect(limiter, 'settle'), collect(limiter, 'warning')];
    for (let round = 0; round < 2; round++) (await limiter.acquire({ model })).settle(usage);
    return warnings.length === 0 ? settled[0].usd : [settled[0].usd, ...warnings.map(({ code }) => code)];
  }
  const million = { inputTokens: 1e6 };

  test.each([
    ['OpenAI/GPT-4.1-2025-04-14', { inputTokens: 1000, outputTokens: 1000 }, 0.01],
    ['text-embedding-3-small', million, 0.02],
    ['deepseek/deepseek-v3.2', million, 0.2288],
    ['llama-3.3-70b-versatile', million, 0.59],
    ['models/gemini-2.5-flash', { ...million, inputAudioTokens: 500_000 }, 0.65],
    ['claude-sonnet-4.5', { inputTokens: 200_000, outputTokens: 1000 }, 0.615],
    ['claude-sonnet-4-5', { inputTokens: 200_001, outputTokens: 1000 }, 1.222506],
    ['claude-sonnet-4-5', { inputTokens: 3000, cacheWriteTokens: 2000, cacheWrite1hTokens: 1000 }, 0.01275],
    ['gpt-4.1', { inputTokens: 1000, webSearches: 3 }, 0.032],
    ['mistral-medium-latest', million, 1.5],
    ['sonar', { inputTokens: 1000 }, 0.013],
    ['my-deployment', { ...million, model: 'gpt-4.1' }, [2, 'unpriced_model']],
    ['never-heard-of-it', million, [30, 'unpriced_model']],
  ])('%s: %j costs %j', async (model, usage, usd) => {
    expect(await charge(model, usage)).toEqual(usd);
  });

  test("cached tokens cost the same in OpenAI's and Anthropic's shapes", async () => {
    const openai = readUsage('{"usage":{"prompt_tokens":10000,"prompt_tokens_details":{"cached_tokens":8000}}}');
    const anthropic = readUsage('{"type":"message","usage":{"input_tokens":2000,"cache_read_input_tokens":8000}}');
    expect([await charge('gpt-4.1', openai), await charge('gpt-4.1', anthropic)]).toEqual([0.008, 0.008]);
  });

  test("the user's prices win, also for an alias that another model serves", async () => {
    const own = { prices: { 'GPT-4-1': { input: 5, output: 5 }, alias: { input: 7, output: 7 } } };
    expect(await charge('gpt-4.1', million, own)).toBe(5);
    expect(await charge('alias', { ...million, model: 'gpt-4o' }, own)).toBe(7);
  });

  test('follow the time of day where the list does', async () => {
    const at = (time) => charge('deepseek-chat', million, { clock: fakeClock(`2025-03-01T${time}Z`) });
    expect([await at('12:00'), await at('18:00')]).toEqual([0.27, 0.135]);
  });

  test('money holds the cap, clamped to what the model can produce, and a guess never makes a call too large', async () => {
    const { limiter, left } = setUpInMemory([{ usd: ({ key }) => (key === 'small' ? 0.001 : 1), per: '1m' }]);
    await limiter.acquire({ model: 'gpt-4.1', maxOutputTokens: 1e9 });
    expect(await left()).toEqual([(1e6 - 32_768 * 8) / 1e6]);
    expect(limiter.tryAcquire({ key: 'small', model: 'gpt-4.1', inputTokens: 10 }).ok).toBe(true);
  });

  test("each of a lease's calls is billed at its own model's price", async () => {
    const { limiter } = setUpInMemory([{ usd: 1000, per: '1m' }], { prices });
    const settled = collect(limiter, 'settle');
    const lease = await limiter.acquire({ key: 'a', model: 'flat' });
    lease.add({ inputTokens: 1000 });
    lease.add({ ...million, model: 'gpt-4.1' });
    lease.settle();
    expect(settled).toMatchObject([
      {
        id: expect.any(String),
        key: 'a',
        usd: 3,
        calls: [
          { model: 'flat', usd: 1 },
          { model: 'gpt-4.1', usd: 2 },
        ],
      },
    ]);
  });

  test('very many tiny calls add up exactly', async () => {
    const { limiter, left } = setUpInMemory([{ usd: 1, per: '1m' }]);
    for (let call = 0; call < scaled(1e5, 1e6); call++)
      limiter.tryAcquire(input(1, { model: 'deepseek-v3.2' })).lease.settle();
    expect(await left()).toEqual([scaled(0.97712, 0.7712)]);
  });
});

test('a credit lets a waiter through', async () => {
  const { limiter, clock } = setUpInMemory([{ tokens: 600 }]);
  await limiter.acquire(input(600));
  const waiting = track(limiter.acquire(input(100)));
  await limiter.adjust({}, { tokens: -100 });
  await clock.advance(0);
  expect(waiting.state).toBe('admitted');
});

test.each([
  [
    { limits: [{ usd: 5, per: 'month' }] },
    /fileStore\(path\), postgresStore\(pool\), redisStore\(client\), or memoryStore\(\)/,
  ],
  [{ limits: [{ usd: 5, per: 'day', timeZone: 'Tokyo' }] }, /timeZone must be a time zone/],
  [{ limits: [{ usd: 5, per: '1M' }] }, /per must be a duration .* 'month'/],
  [{ limits: [{ usd: 5, per: '1m', alertAt: [0.5] }] }, /alertAt must be left out/],
  [{ limits: [{ usd: 5, per: 'day', alertAt: [80] }] }, /alertAt must be a list of shares/],
  [{ limits: [], prices: { mine: { input: 1 } } }, /prices\['mine'\].output must be USD/],
])('bad options throw at construction: %#', (options, message) => {
  expect(() => createLimiter(options)).toThrow(message);
});

test('a job with estimate: false pays only for what it reports, and runs on a spent budget', async () => {
  const { limiter, left } = setUpOn(stores[0])([{ usd: 1, tokens: 5000, per: 'month' }]);
  await limiter.run({ estimate: false }, () => {});
  expect(await left()).toEqual([5000, 1]);
  await limiter.run({ estimate: false }, (lease) => lease.add({ inputTokens: 10, outputTokens: 20, usd: 1 }));
  await limiter.run({ estimate: false }, () => {});
  expect(await left()).toEqual([4970, 0]);
});

import { memoryStore } from 'tokenweir';
import { describe, expect, test } from 'vitest';
import { collect, input, setUp, track } from '../support/limiter.js';
import { until } from '../support/serve.js';
import { setUpOn, stores } from '../support/stores.js';

const codeOf = (attempt) => (attempt.ok ? 'admitted' : attempt.code);
const FORBIDDEN = { code: 'model_not_allowed', status: 403, retryAfterMs: undefined };

describe('models on a limit', () => {
  test('refuses any other model, says what is allowed, and takes nothing', async () => {
    const { limiter, left } = setUp([{ name: 'plan', requests: 5, models: ['gpt-4.1*', 'claude-haiku-4.5'] }]);
    const refusals = collect(limiter, 'refuse');
    await expect(limiter.acquire({ model: 'o3' })).rejects.toMatchObject({
      ...FORBIDDEN,
      name: 'LimitError',
      limit: 'plan',
      message: 'The model "o3" is not allowed. Limit "plan" allows only gpt-4.1*, claude-haiku-4.5.',
    });
    expect(refusals).toMatchObject([{ ...FORBIDDEN, model: 'o3', shadow: false }]);
    expect({ left: await left(), refused: limiter.stats().refused }).toEqual({ left: [5], refused: 1 });
  });

  test.each([
    ['claude-sonnet-4.5', 'anthropic/Claude-Sonnet-4-5-20250929', true],
    [' Claude-Sonnet-4-5 ', 'us.anthropic.claude-sonnet-4-5-20250929-v1:0', true],
    ['claude-sonnet-4-*', 'claude-sonnet-4.5', true],
    ['gpt-4.1', 'gpt-4.1:nitro', true],
    ['gpt-4.1', 'gpt-4.1-mini', false],
    ['gpt-4.1', '', false],
    ['*', 'anything', true],
    [[], 'gpt-4.1', false],
  ])('%j and the model %j: %s', (models, model, isAllowed) => {
    const { limiter } = setUp([{ models }]);
    expect({ admitted: limiter.tryAcquire({ model }).ok, allows: limiter.allows({ model }) }).toEqual({
      admitted: isAllowed,
      allows: isAllowed,
    });
  });

  test('every limit that covers the call must allow it', () => {
    const { limiter } = setUp([
      { name: 'company', by: 'all', models: 'gpt-*' },
      { name: 'free', when: { plan: 'free' }, models: '*-mini' },
    ]);
    const refuser = (plan, model) => limiter.tryAcquire({ model, labels: { plan } }).limit;
    expect({
      both: refuser('free', 'gpt-4.1-mini'),
      large: refuser('free', 'gpt-4.1'),
      foreign: refuser('free', 'o4-mini'),
      paid: refuser('pro', 'gpt-4.1'),
    }).toEqual({ both: undefined, large: 'free', foreign: 'company', paid: undefined });
  });

  test.each([undefined, null, [], ''])(
    'a function that gives %j allows nothing, before any amount is asked',
    (none) => {
      const plans = { pro: { models: ['o3'], requests: 5 } };
      const { limiter } = setUp([
        {
          name: 'plan',
          models: ({ labels }) => plans[labels.plan]?.models ?? none,
          requests: ({ labels }) => plans[labels.plan].requests,
        },
      ]);
      expect(limiter.tryAcquire({ model: 'o3', labels: { plan: 'pro' } }).ok).toBe(true);
      expect(limiter.tryAcquire({ model: 'o3', labels: { plan: 'Pro' } })).toMatchObject({
        ...FORBIDDEN,
        message: 'The model "o3" is not allowed. Limit "plan" allows no models.',
      });
    },
  );

  test('a long list is cut short in the message', () => {
    const { limiter } = setUp([{ models: Array.from({ length: 500 }, (_, index) => `m${index}`) }]);
    expect(limiter.tryAcquire({ model: 'o3' }).message).toMatch(/ m19 and 480 more\.$/);
  });

  test('comes before a spent budget, and raises no warning about the price of a forbidden model', () => {
    const { limiter } = setUp([{ usd: 0, per: 'lifetime', models: 'gpt-4.1' }], { store: memoryStore() });
    const warnings = collect(limiter, 'warning');
    expect({ code: codeOf(limiter.tryAcquire({ model: 'acme-7' })), warnings }).toEqual({
      code: 'model_not_allowed',
      warnings: [],
    });
  });

  test('holds while the store is down', async () => {
    const store = memoryStore();
    const { limiter } = setUp([{ requests: 5, models: 'gpt-4.1' }], { store });
    collect(limiter, 'warning');
    store.reserve = store.inspect = () => {
      throw new Error('It is down.');
    };
    expect({
      allowed: codeOf(limiter.tryAcquire({ model: 'gpt-4.1' })),
      forbidden: codeOf(limiter.tryAcquire({ model: 'o3' })),
    }).toEqual({ allowed: 'store_unavailable', forbidden: 'model_not_allowed' });
  });

  test('a limit with only models has no meters', async () => {
    const { limiter } = setUp([
      { name: 'list', by: 'all', models: 'o3' },
      { name: 'rate', requests: 5 },
    ]);
    await limiter.acquire({ key: 'a', model: 'o3' });
    const listed = [];
    for await (const { limit } of limiter.listMeters()) listed.push(limit);
    const remaining = (await limiter.remaining({ key: 'a' })).map(({ limit }) => limit);
    expect({ listed, remaining }).toEqual({ listed: ['rate'], remaining: ['rate'] });
    await expect(limiter.override({ key: 'a' }, { limit: 'list', requests: 1 })).rejects.toThrow('one of rate');
  });

  test.each([
    [{ models: undefined, requests: 1 }, /limits\[0\]\.models must be a model's name .* but got undefined/],
    [{ models: ['o3', 4] }, /limits\[0\]\.models must be/],
    [{ models: ' ' }, /limits\[0\]\.models must be/],
    [{ models: 'openai/*' }, /provider prefixes are ignored/],
    [{ models: 'o3', per: 'month' }, /limits\[0\] must be a limit with at least one of requests/],
  ])('%o throws at construction', (limit, message) => {
    expect(() => setUp([limit], { store: memoryStore() })).toThrow(message);
  });

  test('a function that gives a promise is an error, and admits nothing', async () => {
    const { limiter } = setUp([{ name: 'plan', models: async () => ['o3'] }]);
    await expect(limiter.acquire({ model: 'o3' })).rejects.toThrow('the result of the models function of limit "plan"');
  });
});

describe('under a lease', () => {
  test.each([
    ['no amount', {}],
    ['an amount', { tokens: 1000 }],
  ])('extend is checked with %s beside the list, though the request named no model', async (_name, amount) => {
    const { limiter } = setUp([{ ...amount, models: 'gpt-4.1' }]);
    const lease = await limiter.acquire(input(100));
    await expect(lease.extend(input(10, { model: 'o3' }))).rejects.toMatchObject(FORBIDDEN);
    await expect(lease.extend(input(10, { model: 'gpt-4.1' }))).resolves.toBeUndefined();
  });

  test('a refused extend leaves the lease its room, and a call that has been made is still charged', async () => {
    const { limiter, left } = setUp([{ tokens: 1000, models: 'gpt-4.1' }]);
    const lease = await limiter.acquire(input(100));
    await lease.extend({ model: 'o3' }).catch(() => {});
    expect(await left()).toEqual([900]);
    lease.add({ model: 'o3', inputTokens: 200, outputTokens: 50 });
    lease.settle();
    expect(await left()).toEqual([750]);
  });
});

describe('a list that changes', () => {
  test('setLimits refuses the waiters and the later calls of open leases', async () => {
    const { limiter, clock } = setUp([{ name: 'rate', tokens: 100 }]);
    const lease = await limiter.acquire(input(100, { model: 'gpt-4.1' }));
    await lease.extend(input(100));
    const waiters = {
      further: track(lease.extend(input(10, { model: 'o3' }))),
      fresh: track(limiter.acquire(input(10, { model: 'o3' }))),
      allowed: track(limiter.acquire(input(10, { model: 'gpt-4.1' }))),
    };
    limiter.setLimits([{ name: 'rate', tokens: 100 }, { models: 'gpt-4.1' }]);
    await clock.advance('10s');
    expect(waiters).toMatchObject({
      further: { value: FORBIDDEN },
      fresh: { value: FORBIDDEN },
      allowed: { state: 'admitted' },
    });
    await expect(lease.extend({ model: 'o3' })).rejects.toMatchObject(FORBIDDEN);
  });
});

describe.each(stores)('on the $name store', (store) => {
  const setUp = setUpOn(store);

  test("a function is asked again when a waiter's turn comes", async () => {
    let models = ['o3'];
    const { limiter, left } = setUp([{ concurrency: 1, models: () => models }]);
    const lease = await limiter.acquire({ model: 'o3' });
    const waiter = limiter.acquire({ model: 'o3' }).catch((error) => error);
    await until(() => limiter.stats().queued === 1);
    models = ['gpt-4.1'];
    lease.settle();
    expect({ refusal: await waiter, left: await left() }).toMatchObject({ refusal: FORBIDDEN, left: [1] });
  });

  test('an open lease still settles after its limit has lost its amounts', async () => {
    const { limiter, left } = setUp([{ name: 'plan', tokens: 1000 }]);
    const lease = await limiter.acquire({ inputTokens: 100, maxOutputTokens: 500 });
    limiter.setLimits([{ name: 'plan', models: 'o3' }]);
    lease.settle({ inputTokens: 100, outputTokens: 50 });
    limiter.setLimits([{ name: 'plan', tokens: 1000 }, { models: 'o3' }]);
    expect(await left()).toEqual([850]);
  });
});

describe('a shadow list', () => {
  test('reports each call that it would refuse, once, and counts only the others', async () => {
    const { limiter, left } = setUp([
      { name: 'trial', shadow: true, requests: 5, models: 'gpt-4.1' },
      { name: 'other', shadow: true, requests: 5 },
    ]);
    const refusals = collect(limiter, 'refuse');
    await (await limiter.acquire({ model: 'o3' })).extend();
    await (await limiter.acquire({ model: 'gpt-4.1' })).extend({ model: 'o4-mini' });
    const reported = { ...FORBIDDEN, limit: 'trial', shadow: true };
    expect(refusals).toMatchObject([
      { ...reported, model: 'o3' },
      { ...reported, model: 'o4-mini' },
    ]);
    expect({ left: await left(), allows: limiter.allows({ model: 'o3' }) }).toEqual({ left: [4, 3], allows: true });
  });

  test('whose function throws only warns', () => {
    const { limiter } = setUp([{ shadow: true, models: ({ labels }) => labels.team.models }]);
    const warnings = collect(limiter, 'warning');
    expect(limiter.tryAcquire({ model: 'o3' }).ok).toBe(true);
    expect(warnings).toMatchObject([{ code: 'shadow_failed' }]);
  });
});

describe('limiter.allows', () => {
  test('filters a list for a caller, and counts nothing', () => {
    const { limiter } = setUp([{ requests: 1, models: ({ key }) => (key === 'acme' ? 'gpt-*' : 'o3') }]);
    const listFor = (key) => ['gpt-4.1', 'gpt-5', 'o3'].filter((model) => limiter.allows({ key, model }));
    expect({ acme: listFor('acme'), other: listFor('other') }).toEqual({ acme: ['gpt-4.1', 'gpt-5'], other: ['o3'] });
    expect(limiter.stats()).toMatchObject({ admitted: 0, refused: 0 });
  });

  test('is true where there is no list, and needs a model', () => {
    const { limiter } = setUp([{ requests: 1 }]);
    expect(limiter.allows({ model: 'o3' })).toBe(true);
    expect(() => limiter.allows({ key: 'acme' })).toThrow('model must be a string');
  });
});

describe('a call that no limit covers', () => {
  const FREE = { when: { plan: 'free' }, requests: 100 };
  const PRO = { when: { plan: 'pro' }, requests: 1000 };

  function warningsOf(limits, ...calls) {
    const { limiter } = setUp(limits);
    const warnings = collect(limiter, 'warning');
    for (const call of calls) limiter.tryAcquire(call);
    return warnings;
  }

  test.each([
    ['Pro', 'plan: "Pro"'],
    [null, 'plan: null'],
    ['sk-proj-0123456789abcdefghijklmnop', 'plan: "sha256:'],
  ])('warns once for the plan %s', (plan, shown) => {
    expect(warningsOf([FREE, PRO], { labels: { plan } }, { labels: { plan: 'team' } })).toEqual([
      { code: 'call_not_covered', message: expect.stringContaining(`No limit covers a call with ${shown}`) },
    ]);
  });

  test.each([
    ['a shadow limit', { shadow: true, requests: 5 }],
    ['a list of models', { models: 'o3' }],
    ["another model's limit", { when: { model: 'gpt-4.1' }, requests: 5 }],
  ])('warns although there is %s', (_name, other) => {
    expect(warningsOf([PRO, other], { model: 'o3' })).toMatchObject([{ code: 'call_not_covered' }]);
  });

  test.each([
    ['there are no limits', []],
    ['its plan has a limit', [FREE, PRO]],
    ['its plan is unlimited on purpose', [FREE, { ...PRO, requests: Infinity }]],
    ['everyone else is unlimited on purpose', [FREE, { requests: Infinity }]],
    ['limits are chosen only by model', [{ when: { model: 'gpt-4.1' }, requests: 5 }]],
    ['its plan is limited only for another model', [FREE, { when: { plan: 'pro', model: 'gpt-4.1' }, requests: 5 }]],
    ['only a list of models is chosen by plan', [{ when: { plan: 'free' }, models: 'gpt-4.1' }]],
  ])('does not warn if %s', (_name, limits) => {
    expect(warningsOf(limits, { model: 'o3', labels: { plan: 'pro' } })).toEqual([]);
  });
});

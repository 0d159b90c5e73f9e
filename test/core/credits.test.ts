import { copyFileSync, readFileSync, statSync } from 'node:fs';
import fc from 'fast-check';
import { createLimiter, fakeClock, fileStore, memoryStore } from 'tokenweir';
import { sendAlerts } from 'tokenweir/monitor';
import { describe, expect, test } from 'vitest';
import { collect, input, setUp, track } from '../support/limiter.js';
import { scaled } from '../support/soak.js';
import { scratchFile, setUpOn, stores } from '../support/stores.js';

/** A dollar per 1,000 tokens. */
const prices = { flat: { input: 1000, output: 1000 } };
const credits = { name: 'credits', usd: 0, per: 'lifetime' };
const a = { key: 'a', model: 'flat' };
const pay = (limiter, id, usd, call = a) => limiter.grant(call, { limit: 'credits', id, usd });
const spend = async (limiter, tokens, call = a) =>
  (await limiter.acquire(input(tokens, call))).settle({ inputTokens: tokens, outputTokens: 0 });

describe.each(stores)('$name store', (store) => {
  const start = (limits, options = {}) => setUpOn(store)(limits, { prices, ...options });

  test.each(['usd', 'tokens', 'requests'])(
    'an empty, small or spent balance of %s is 402 with no wait',
    async (unit) => {
      const { limiter } = start([{ name: 'credits', [unit]: 0, per: 'Lifetime' }]);
      const refusal = { status: 402, code: 'insufficient_quota', limit: 'credits', retryAfterMs: undefined };
      await expect(spend(limiter, 1000)).rejects.toMatchObject(refusal);
      await limiter.grant(a, { limit: 'credits', id: 1, [unit]: { usd: 1.5, tokens: 1500, requests: 1 }[unit] });
      await spend(limiter, 1000);
      for (const tokens of [1000, 9000]) await expect(spend(limiter, tokens)).rejects.toMatchObject(refusal);
      expect(await limiter.meters(a)).toMatchObject([{ resetMs: Infinity, resetsAt: undefined, runsOutAt: undefined }]);
    },
  );

  test.each([0, 4500])('a balance of tokens refuses a cap that does not fit, after %i have been used', async (used) => {
    const { limiter } = start([{ name: 'credits', tokens: 0, per: 'lifetime' }]);
    await limiter.grant(a, { limit: 'credits', id: 1, tokens: used + 500 });
    await limiter.adjust(a, { tokens: used });
    const ask = (maxOutputTokens) => limiter.tryAcquire({ ...a, inputTokens: 100, maxOutputTokens });
    expect(await ask(1000)).toMatchObject({ status: 402, message: expect.stringContaining('it needs 1100 tokens') });
    expect((await ask(400)).ok).toBe(true);
  });

  test('a call that waits for holds goes ahead on a top-up', async () => {
    const { limiter } = start([credits]);
    await pay(limiter, 1, 1);
    await limiter.acquire(input(800, a));
    const waiting = limiter.acquire(input(800, a));
    await limiter.remaining(a);
    expect(limiter.stats().queued).toBe(1);
    await pay(limiter, 2, 1);
    await waiting;
    expect(await limiter.remaining(a)).toMatchObject([{ capacity: 2, used: 0, held: 1.6, remaining: 0.4 }]);
  });

  test('a lease that began before a top-up can extend into it', async () => {
    const { limiter, left } = start([credits]);
    await pay(limiter, 1, 1);
    const lease = await limiter.acquire(input(900, a));
    lease.add({ inputTokens: 900, outputTokens: 0 });
    await pay(limiter, 2, 5);
    await lease.extend(input(3000));
    lease.settle({ inputTokens: 3000, outputTokens: 0 });
    expect(await left(a)).toEqual([2.1]);
  });

  test('reset leaves a balance alone unless it is named', async () => {
    const { limiter, left } = start([credits, { name: 'rate', requests: 5 }]);
    await pay(limiter, 1, 5);
    await spend(limiter, 2000);
    await limiter.reset({ key: 'a' });
    expect(await left(a)).toEqual([3, 5]);
    await limiter.reset({ key: 'a' }, { limit: 'credits' });
    expect(await left(a)).toEqual([5, 5]);
  });

  test('an override raises a limit past a call that was too large, scales its burst, and can stop a caller', async () => {
    const { limiter, left } = start([{ name: 'rate', tokens: 600, burst: { tokens: 100 } }], { maxWait: 0 });
    await expect(spend(limiter, 500)).rejects.toMatchObject({ status: 413 });
    await limiter.override(a, { limit: 'rate', tokens: 6000 });
    await spend(limiter, 500);
    expect(await left(a)).toEqual([500]);
    await limiter.override(a, { limit: 'rate', tokens: 0 });
    await expect(spend(limiter, 1)).rejects.toMatchObject({ status: 413 });
  });

  test('an override reaches a waiter, and needs none of the labels that plans go by', async () => {
    const plans = { free: { concurrency: 1 } };
    const { limiter } = start([{ name: 'slots', concurrency: ({ labels }) => plans[labels.plan].concurrency }]);
    const call = { key: 'a', labels: { plan: 'free' } };
    await limiter.acquire(call);
    const waiting = limiter.acquire(call);
    await limiter.override({ key: 'a' }, { limit: 'slots', concurrency: 2 });
    await waiting;
    expect(limiter.stats().active).toBe(2);
  });

  test.each(['ends', 'is removed'])('an override that %s leaves a bucket full, and no long debt', async (how) => {
    const { limiter, clock } = start([{ name: 'rate', tokens: 100, per: '1d' }], { maxWait: 0 });
    await limiter.override(a, {
      limit: 'rate',
      tokens: 10_000,
      until: how === 'ends' ? clock.now() + 60_000 : undefined,
    });
    await spend(limiter, 9000);
    await clock.advance('1h');
    if (how !== 'ends') await limiter.override(a, { limit: 'rate' });
    await expect(spend(limiter, 50)).rejects.toMatchObject({ retryAfterMs: 43_200_000 });
    await clock.advance('12h');
    await spend(limiter, 50);
  });

  test("a balance's alerts are shares of what there was after the latest grant", async () => {
    const { limiter, left } = start([{ ...credits, alertAt: [0.8, 1] }], { maxWait: 0 });
    await pay(limiter, 1, 500);
    await spend(limiter, 498_000);
    await left(a);
    const alerts = collect(limiter, 'threshold');
    await pay(limiter, 2, 18);
    await spend(limiter, 10_000);
    await expect(spend(limiter, 11_000)).rejects.toMatchObject({ status: 402 });
    await spend(limiter, 7000);
    await left(a);
    expect(alerts).toMatchObject([{ threshold: 0.8, used: 17, capacity: 20 }]);
  });

  test('credits outlast a time as a monthly limit, and a named limit needs no labels for its `when`', async () => {
    const prepaid = { ...credits, when: { plan: 'prepaid' } };
    const { limiter, left } = start([prepaid]);
    await pay(limiter, 1, 100);
    limiter.setLimits([{ ...prepaid, usd: 5, per: 'month' }]);
    await pay(limiter, 2, 1);
    limiter.setLimits([prepaid]);
    await limiter.adjust(a, { usd: 20 }, { limit: 'credits' });
    expect(await left({ ...a, labels: { plan: 'prepaid' } })).toEqual([81]);
  });

  test('a shadow limit goes by its grants', async () => {
    const { limiter, left } = start([{ ...credits, shadow: true }]);
    const refusals = collect(limiter, 'refuse');
    await pay(limiter, 1, 1);
    limiter.setLimits([{ ...credits, shadow: true }]);
    for (let call = 0; call < 2; call++) {
      await spend(limiter, 600);
      await left(a);
      await left(a);
    }
    expect([await left(a), refusals.map(({ status }) => status)]).toEqual([[0.4], [402]]);
  });
});

describe('markup', () => {
  const limits = [
    { name: 'price', usd: 3, per: 'month', markup: 1.5 },
    { name: 'cost', by: 'all', usd: 100, per: 'month' },
  ];
  const start = () => setUp(limits, { prices, store: memoryStore(), maxWait: 0 });

  test('a cap is what the price pays for, and events stay at cost', async () => {
    const { limiter, left } = start();
    const events = collect(limiter, 'settle');
    const lease = await limiter.acquire({ ...a, inputTokens: 1000 });
    expect(lease.maxOutputTokens).toBe(1000);
    lease.settle({ inputTokens: 1000, outputTokens: 200 });
    expect([await left(a), events[0].usd]).toEqual([[1.2, 98.8], 1.2]);
  });

  test('adjust marks up spend, but not an amount for a named limit', async () => {
    const { limiter, left } = start();
    await limiter.adjust(a, { usd: 2 });
    expect(await left(a)).toEqual([0, 98]);
    await limiter.adjust(a, { usd: -1 }, { limit: 'price' });
    expect(await left(a)).toEqual([1, 98]);
  });

  test('a rate in money holds the price', async () => {
    const { limiter, left } = setUp([{ usd: 10, per: '1m', markup: 2 }], { prices });
    await limiter.acquire({ ...a, inputTokens: 1000, maxOutputTokens: 500 });
    expect(await left(a)).toEqual([7]);
  });

  test.each([
    [{ usd: 1, markup: 0 }, /markup must be a factor above 0/],
    [{ usd: 1, markup: '20%' }, /markup must be a factor above 0.* but got '20%'/],
    [{ tokens: 1, markup: 2 }, /markup must be left out unless the limit counts usd/],
  ])('%o throws', (limit, message) => {
    expect(() => setUp([{ per: '1m', ...limit }])).toThrow(message);
  });
});

test('whatever the markup and the order of grants and calls, a balance is what was paid less what was used, and never negative', async () => {
  const step = fc.oneof(
    fc.record({ id: fc.nat(6) }),
    fc.record({ inputTokens: fc.nat(900), maxOutputTokens: fc.option(fc.nat(3000), { nil: undefined }) }),
    fc.record({ share: fc.constantFrom(0, 0.3, 1) }),
  );
  const markups = fc.constantFrom(1, 0.7, 1.1, 1.333, 3);
  const property = fc.asyncProperty(
    markups,
    fc.array(step, { minLength: 20, maxLength: 60 }),
    async (markup, steps) => {
      const limiter = createLimiter({
        limits: [{ ...credits, markup }],
        prices,
        store: memoryStore(),
        clock: fakeClock(),
      });
      const [ids, running] = [new Set(), []];
      let used = 0;
      for (const { id, share, ...size } of steps) {
        if (id !== undefined) {
          expect(await pay(limiter, id, 1.7)).toBe(!ids.has(id));
          ids.add(id);
        } else if (share === undefined) {
          const { lease } = limiter.tryAcquire({ ...a, ...size });
          if (lease) running.push({ lease, ...size });
        } else if (running.length > 0) {
          const { lease, inputTokens } = running.shift();
          const outputTokens = Math.floor((lease.maxOutputTokens ?? 0) * share);
          lease.settle({ inputTokens, outputTokens });
          used += ((inputTokens + outputTokens) / 1000) * markup;
        }
        const [row] = await limiter.remaining(a);
        expect([row.capacity, row.used]).toEqual([expect.closeTo(ids.size * 1.7, 9), expect.closeTo(used, 9)]);
        expect(row.used + row.held).toBeLessThanOrEqual(row.capacity + 1e-12);
      }
      await limiter.close();
    },
  );
  await fc.assert(property, { seed: 19, numRuns: scaled(12, 60) });
});

test('each change raises one event, with secrets hashed, and a repeated grant raises none', async () => {
  const { limiter, clock } = setUp([credits], { store: memoryStore() });
  const events = [];
  for (const name of ['adjust', 'reset', 'grant', 'override']) limiter.on(name, (event) => events.push([name, event]));
  const call = { key: 'sk-abcdefghijklmnopqrstuvwxyz', labels: { by: 'support' } };
  const until = new Date(clock.now() + 1000);
  for (let round = 0; round < 2; round++) await pay(limiter, 'pi_1', 5, call);
  await limiter.adjust(call, { usd: 2 });
  await limiter.reset(call, { limit: 'credits' });
  await limiter.override(call, { limit: 'credits', usd: 1, until });
  await limiter.override(call, { limit: 'credits' });
  const common = {
    id: expect.any(String),
    at: new Date(clock.now()),
    key: expect.stringMatching(/^sha256:/),
    labels: call.labels,
  };
  expect(events).toEqual([
    ['grant', { ...common, limit: 'credits', amounts: { usd: 5 }, grantId: 'pi_1' }],
    ['adjust', { ...common, amounts: { usd: 2 }, charges: { credits: 2 } }],
    ['reset', { ...common, limit: 'credits', amounts: {} }],
    ['override', { ...common, limit: 'credits', amounts: { usd: 1 }, until }],
    ['override', { ...common, limit: 'credits', amounts: {} }],
  ]);
  expect(new Set(events.map(([, { id }]) => id)).size).toBe(5);
});

test('an alert on a balance names no reset, and has a new id after a top-up', async () => {
  const { limiter } = setUp([{ ...credits, alertAt: [0.8] }], { prices, store: memoryStore() });
  const alerts = [];
  const sending = sendAlerts(limiter, [(alert) => alerts.push(alert)]);
  for (const id of [1, 2]) {
    await pay(limiter, id, 1);
    await spend(limiter, 900);
  }
  await sending.close();
  expect(alerts[0].message).toBe('Limit "credits" for "a" has reached 80%: $0.90 of $1.00. It does not reset.');
  expect(new Set(alerts.map(({ id }) => id)).size).toBe(2);
});

test.each([
  [
    'grant',
    a,
    { limit: 'credit', id: 1, usd: 1 },
    /limit must be one of credits, rate, company, model.* but got 'credit'/,
  ],
  ['grant', a, { id: 1, usd: 1 }, /limit must be one of/],
  ['grant', a, undefined, /the grant must be an object/],
  ['grant', a, { limit: 'credits', usd: 1 }, /id must be a non-empty string/],
  ['grant', a, { limit: 'credits', id: ' ', usd: 1 }, /id must be a non-empty string/],
  ['grant', a, { limit: 'credits', id: 1 }, /one with an amount/],
  ...[-1, '5', Number.NaN, Infinity, undefined, null].flatMap((usd) => [
    ['grant', a, { limit: 'credits', id: 1, usd }, /usd must be a finite number of at least 0/],
    ['override', a, { limit: 'credits', usd }, /usd must be a finite number of at least 0/],
  ]),
  ['grant', a, { limit: 'credits', id: 1, usd: 1, tokens: 5 }, /"credits" counts only usd/],
  ['grant', a, { limit: 'credits', id: 1, dollars: 1 }, /but got 'dollars'/],
  ['grant', a, { limit: 'rate', id: 1, tokens: 1 }, /override\(\) can raise others/],
  ['grant', { key: undefined }, { limit: 'credits', id: 1, usd: 1 }, /key must be/],
  ['grant', { labels: { team: 'x' } }, { limit: 'credits', id: 1, usd: 1 }, /one with a key/],
  ['grant', {}, { limit: 'model', id: 1, usd: 1 }, /one with a model/],
  ['grant', { key: '' }, { limit: 'credits', id: 1, usd: 1 }, /key must be a non-empty/],
  ['grant', { model: 'flat' }, { limit: 'credits', id: 1, usd: 1 }, /one with a key/],
  ['grant', a, { limit: 'company', id: 1, usd: 1 }, /everyone shares "company"/],
  ['grant', a, { limit: 'credits', id: 1, usd: 1, until: 'for ever' }, /until must be .*'never'/],
  ['grant', a, { limit: 'credits', id: 1, usd: 1, until: null }, /until must be .*'never'/],
  ['grant', a, { limit: 'credits', id: 1, usd: 1, until: 1_900_000_000 }, /not seconds/],
  ['grant', a, { limit: 'credits', id: 1, usd: 1, until: '1999-01-01' }, /until must be a date in the future/],
  ['revoke', a, { limit: 'credits' }, /id must be a non-empty string/],
  ['revoke', a, { limit: 'credits', id: 1, usd: 1 }, /but got 'usd'/],
  ['revoke', a, { limit: 'rate', id: 1 }, /one whose per is/],
  ['revoke', {}, { id: 1 }, /limit must be one of/],
  ['override', a, { limit: 'nothing', usd: 1 }, /limit must be one of/],
  ['override', a, { limit: 'company', usd: 1 }, /everyone shares "company"/],
  ['override', { key: 'vip' }, { limit: 'rate', tokens: 1 }, /keeps no meter of it for this caller/],
  ['override', a, { limit: 'rate', tokens: 1, until: 'tomorrow' }, /until must be a Date/],
  ['override', a, { limit: 'rate', tokens: 1, until: '1999-01-01' }, /until must be a date in the future/],
])('%s(%o, %o) throws and changes nothing', async (method, call, options, message) => {
  const limits = [
    credits,
    { name: 'rate', tokens: ({ key }) => (key === 'vip' ? Infinity : 100) },
    { name: 'company', by: 'all', usd: 9, per: 'month' },
    { name: 'model', by: 'model', usd: 8, per: 'month' },
  ];
  const { limiter, left } = setUp(limits, { store: memoryStore(), clock: fakeClock('2027-01-01') });
  const events = collect(limiter, method);
  await expect(limiter[method](call, options)).rejects.toThrow(message);
  expect([await left(a), events]).toEqual([[0, 100, 9, 8], []]);
  expect(await pay(limiter, 1, 1)).toBe(true);
});

test('a closed limiter takes no grant', async () => {
  const { limiter } = setUp([credits], { store: memoryStore() });
  const late = track(pay(limiter, 1, 1));
  await limiter.close();
  await expect(pay(limiter, 2, 1)).rejects.toMatchObject({ code: 'store_unavailable' });
  expect(late.state).not.toBe('admitted');
});

describe('the state file', () => {
  const open = (path, options = {}) => setUp([credits], { prices, store: fileStore(path), ...options });

  test('has a grant by the time that it resolves, and its id after later calls', async () => {
    const [path, atOnce] = [scratchFile(), scratchFile()];
    const { limiter } = open(path);
    await pay(limiter, 'pi_1', 5);
    copyFileSync(path, atOnce);
    await spend(limiter, 2000);
    await limiter.close();
    for (const [each, remaining] of [
      [atOnce, 5],
      [path, 3],
    ]) {
      const restarted = open(each);
      await spend(restarted.limiter, 1000);
      expect([await pay(restarted.limiter, 'pi_1', 5), await restarted.left(a)]).toEqual([false, [remaining - 1]]);
    }
  });

  test('keeps grants and ids when keys come to be hashed', async () => {
    const path = scratchFile();
    const customer = { key: 'customer-7' };
    const plain = open(path);
    await pay(plain.limiter, 'pi_1', 5, customer);
    await plain.limiter.close();
    await open(path, { hashKeys: true }).limiter.close();
    const { limiter, left } = open(path, { hashKeys: true });
    expect([await pay(limiter, 'pi_1', 5, customer), await left(customer)]).toEqual([false, [5]]);
    expect(readFileSync(path, 'utf8')).not.toContain('customer-7');
  });

  test("does not write a caller's many spent grants with each of its calls", async () => {
    const path = scratchFile();
    const { limiter } = open(path);
    await Promise.all(Array.from({ length: 500 }, (_, id) => pay(limiter, id, 1)));
    await limiter.adjust(a, { usd: 499 });
    await pay(limiter, 'last', 1);
    const before = statSync(path).size;
    await spend(limiter, 1);
    await limiter.close();
    expect(statSync(path).size - before).toBeLessThan(1000);
  });
});

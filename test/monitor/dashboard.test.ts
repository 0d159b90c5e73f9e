import fc from 'fast-check';
import { fakeClock, memoryStore } from 'tokenweir';
import { keys } from 'tokenweir/express';
import { dashboard } from 'tokenweir/monitor';
import { redisStore } from 'tokenweir/redis';
import { expect, onTestFinished, test, vi } from 'vitest';
import { mounts, watch } from '../support/dashboard.js';
import { input, setUp } from '../support/limiter.js';
import { connect, hasRedis, ownServer } from '../support/redis.js';
import { host } from '../support/serve.js';
import { scaled } from '../support/soak.js';

async function authorize(request) {
  const cookie = request.headers ? request.headers.cookie : request.req.header('cookie');
  return cookie === 'broken' ? JSON.parse('{') : cookie === 'admin=yes' || cookie;
}

function idleDashboard() {
  const { limiter } = setUp([{ tokens: 10_000 }]);
  limiter.on('warning', () => {});
  return watch(limiter, { authorize }).handler;
}

test.each(Object.keys(mounts))('on %s it is read-only, and only for those whom authorize lets in', async (name) => {
  const url = `${await host(await mounts[name](idleDashboard()))}/a/b`;
  const statusOf = async (query, cookie, method = 'GET') =>
    (await fetch(url + query, { method, headers: { cookie } })).status;
  for (const query of ['', '?data', '?data=search&text=a', '?data=caller&field=key&value=a']) {
    expect(await Promise.all(['admin=yes', '', 'truthy', 'broken'].map((cookie) => statusOf(query, cookie)))).toEqual([
      200, 403, 403, 500,
    ]);
  }
  expect(await statusOf('', 'admin=yes', 'POST')).toBe(405);
});

test.each([
  [undefined, 'authorize must be a function'],
  [{ authorize, ledger: {} }, 'ledger must be the result of ledger()'],
  [{ authorize, upstream: {} }, 'upstream must be the result of createUpstream()'],
  [{ authorize, timeZone: 'UTC' }, 'timeZone must be left out unless there is a ledger'],
  [{ authorize, ledger: { query() {}, csvStream() {} }, timeZone: 'Mars/Olympus' }, "timeZone must be 'UTC' or a name"],
])('the options %o throw', (options, message) => {
  expect(() => dashboard(setUp([]).limiter, options)).toThrow(message);
});

test('a bad request gets a clear answer', async () => {
  const { handler, view } = watch(setUp([]).limiter);
  const statusOf = async (query) => (await handler(new Request(`http://127.0.0.1/?${query}`))).status;
  const queries = ['data=other', 'data=caller', 'data=csv', `data=search&text=${'x'.repeat(5000)}`];
  expect(await Promise.all(queries.map(statusOf))).toEqual([404, 404, 404, 400]);
  for (const budgets of ['-3', 'x', '1e99']) expect((await view('', { budgets })).meters.budgets.number).toBe(1);
});

test('among any number of keys, a flood of tokens, one of small requests and one that is refused are all named', async () => {
  const property = fc.asyncProperty(fc.integer({ min: 500, max: 40_000 }), fc.nat(), async (keyCount, offset) => {
    const { limiter, clock } = setUp([{ requests: 1, per: '1h', when: { key: 'refused' } }]);
    const { view } = watch(limiter);
    const call = (key, tokens) => limiter.tryAcquire(input(tokens, { key })).lease?.settle({ inputTokens: tokens });
    limiter.on('warning', () => {});
    for (let index = 0; index < 30_000; index++) {
      call(`key-${(offset + index * 7919) % keyCount}`, 100);
      // Each comes after many others in its second, and is about 1% of the requests or the tokens.
      if (index % 100 === 99) for (const key of ['small', 'refused']) call(key, 1);
      if (index % 3000 === 2999) call('large', 4000);
      if (index % 2500 === 2499) await clock.advance('1s');
    }
    const rows = new Map((await view()).keys.rows);
    // No figure is too high, or too low by more than 1/512 of everyone's.
    for (const [figure, real, all] of [
      [rows.get('small').served, 300, 30_610],
      [rows.get('refused').refused, 299, 30_610],
      [rows.get('large').askedTokens, 40_000, 3_040_600],
    ]) {
      expect(figure).toBeLessThanOrEqual(real);
      expect(figure).toBeGreaterThanOrEqual(real - all / 512);
    }
  });
  await fc.assert(property, { seed: 20, numRuns: scaled(2, 20) });
});

test('top keys cover five minutes, a caller keeps its record, and a correction is counted once', async () => {
  const { limiter, clock } = setUp([{ tokens: 1e6 }]);
  const { view } = watch(limiter);
  const lease = await limiter.acquire({ key: 'early', model: 'gpt-4.1', inputTokens: 100, maxOutputTokens: 500 });
  lease.settle();
  lease.add({ inputTokens: 100, outputTokens: 20 });
  await clock.advance('290s');
  expect((await view()).keys).toMatchObject({ isExact: true, rows: [['early', { served: 1, tokens: 120 }]] });
  await clock.advance('20s');
  expect(await view()).toMatchObject({ keys: { rows: [] }, totals: { served: 0 } });
  expect((await view('caller', { field: 'key', value: 'early' })).activity).toMatchObject({ served: 1, tokens: 120 });
});

test('pages have every budget once, fullest first', async () => {
  const { limiter } = setUp([{ name: 'plan', tokens: 1000, per: 'month' }], { store: memoryStore() });
  const { view } = watch(limiter);
  for (let key = 0; key < 4500; key++) await limiter.adjust({ key }, { tokens: 1 + ((key * 7919) % 999) });
  await vi.waitFor(async () => expect((await view()).meters.budgets.total).toBe(4500));
  const shares = Array.from({ length: 4500 }, (_, key) => 1 + ((key * 7919) % 999)).sort((a, b) => b - a);
  for (const page of [1, 200, 201, 450]) {
    const { rows } = (await view('', { budgets: page })).meters.budgets;
    expect(rows.map(({ used }) => used)).toEqual(shares.slice((page - 1) * 10, page * 10));
  }
});

test.each([
  ['an API key', 'sk-live-0123456789', {}],
  ['a long key', 'k'.repeat(300), {}],
  ['any key with hashKeys', 'customer-7', { hashKeys: true }],
])('%s is found by its whole text, and shown only as its hash', async (_name, key, options) => {
  const limits = [{ name: 'plan', usd: (call) => (call.key === key ? 9 : 1), per: 'month' }];
  const { limiter } = setUp(limits, { store: memoryStore(), ...options });
  const { view } = watch(limiter);
  (await limiter.acquire(input(1e6, { key, model: 'gpt-4.1' }))).settle();
  const found = await view('search', { text: ` ${key} ` });
  expect(found.owners).toEqual([{ field: 'key', value: expect.stringMatching(/^sha256:/) }]);
  const caller = await view('caller', found.owners[0]);
  expect(caller).toMatchObject({ activity: { served: 1 }, meters: { rows: [{ used: 2, capacity: 9 }] } });
  expect(await view('caller', { field: 'key', value: key })).toEqual(caller);
  expect(JSON.stringify([found, caller, await view()])).not.toContain(key);
});

test("a caller's view has its meters for each model, and a label's has all its keys", async () => {
  const limits = [{ name: 'each', by: ['key', 'model'], tokens: 1000, per: 'day' }];
  const { limiter } = setUp(limits, { store: memoryStore() });
  const { view } = watch(limiter);
  for (const [key, model] of [
    ['a', 'gpt-4.1'],
    ['a', 'gpt-5'],
    ['ab', 'gpt-5'],
  ]) {
    (await limiter.acquire(input(10, { key, model, labels: { region: 'EU' } }))).settle();
  }
  const { meters } = await view('caller', { field: 'key', value: 'a' });
  expect(meters.rows.map(({ owners }) => owners.map(({ value }) => value)).sort()).toEqual([
    ['a', 'gpt-4.1'],
    ['a', 'gpt-5'],
  ]);
  const [region] = (await view('search', { text: 'eu' })).owners;
  expect(await view('caller', region)).toMatchObject({ keys: { count: 2 } });
  // A key's requests may have had other values of the label, so they are not summed.
  expect((await view('caller', region)).activity).toBeUndefined();
});

test('a caller under keys.apiKey() is found by its API key', async () => {
  const { limiter } = setUp([{ tokens: 1000 }]);
  const { view } = watch(limiter);
  const key = keys.apiKey()({ headers: { authorization: 'Bearer customer-secret' } });
  await limiter.acquire({ key });
  expect((await view('search', { text: 'customer-secret' })).owners).toEqual([{ field: 'key', value: key }]);
});

test("a caller's view follows its latest labels, and says what it cannot know", async () => {
  const limits = [
    { name: 'free', when: { plan: 'free' }, tokens: 100, per: 'month' },
    { name: 'joint', by: ['key', 'project'], tokens: 1000, per: '30d' },
  ];
  const { limiter } = setUp(limits, { store: memoryStore() });
  const { view } = watch(limiter);
  for (const labels of [{ project: 'p', plan: 'free' }, { project: 'p' }])
    (await limiter.acquire(input(100, { key: 'a', labels }))).settle();
  await limiter.adjust({ key: 'unseen', labels: { project: 'p'.repeat(125) } }, { tokens: 960 });

  const upgraded = await view('caller', { field: 'key', value: 'a' });
  expect(upgraded.meters.rows.map(({ limit, state }) => `${limit.name} ${state}`)).toEqual([
    'joint hasRoom',
    'free notApplied',
  ]);
  expect((await view('caller', { field: 'key', value: 'unseen' })).meters).toMatchObject({
    rows: [],
    gaps: [
      expect.stringContaining('limit joint are kept under a hash'),
      expect.stringContaining('has not seen its calls'),
    ],
  });
  expect((await view()).meters.budgets.rows.map(({ state }) => state)).toEqual(['spent', 'nearlySpent', 'hasRoom']);
});

test("a remote store's round trip is not a wait", async () => {
  const [inner, clock] = [memoryStore(), fakeClock()];
  const reserve = inner.reserve.bind(inner);
  const slow = (...args) => clock.advance(5).then(() => reserve(...args));
  const { limiter } = setUp([{ tokens: 1000 }], {
    clock,
    store: Object.assign(inner, { isRemote: true, reserve: slow }),
  });
  const { view } = watch(limiter);
  await limiter.acquire(input(1));
  expect((await view()).totals).toMatchObject({ served: 1, waits: 0 });
});

test('a store that cannot list is said to be so', async () => {
  const store = Object.assign(memoryStore(), { list: undefined });
  const { view } = watch(setUp([{ usd: 1, per: 'day' }], { store }).limiter);
  const { meters } = await view();
  expect([meters.problem, meters.asOf, meters.counts]).toEqual([
    'This store cannot list its meters.',
    undefined,
    undefined,
  ]);
});

test.runIf(hasRedis).each([{}, { shardBy: 'key', partitions: 4 }])(
  'with %o, Redis is listed without KEYS, under a key prefix, with the running calls of other processes',
  async (options) => {
    const { port } = await ownServer();
    const admin = connect.ioredis(port);
    await admin.call('ACL', 'SETUSER', 'default', '-keys');
    const limits = [{ name: 'plan', usd: 10, per: 'month' }];
    const open = () => {
      const client = admin.duplicate({ keyPrefix: 'app[1]:' });
      onTestFinished(() => client.disconnect());
      return setUp(limits, { store: redisStore(client, { timeout: '10s', ...options }), clock: fakeClock(Date.now()) })
        .limiter;
    };
    const [worker, watcher] = [open(), open()];
    for (let key = 0; key < 30; key++) await worker.adjust({ key }, { usd: 1 });
    await worker.acquire(input(1e6, { key: 'sk-live-0123456789', model: 'gpt-4.1' }));
    const meters = [];
    for await (const meter of watcher.listMeters()) meters.push(meter);
    const held = meters.filter((meter) => meter.held > 0);
    expect([meters.length, held]).toMatchObject([31, [{ held: 2, used: 0 }]]);
    const { view } = watch(watcher);
    expect((await view('caller', { field: 'key', value: held[0].scope })).meters.rows).toMatchObject([{ held: 2 }]);
  },
);

test.each([
  [{ limit: 'other' }, /limit must be one of limit-1/],
  [{ scope: undefined }, /scope must be a string/],
  [{ key: 'a' }, /but got 'key'/],
])('listMeters(%o) throws', (options, message) => {
  expect(() => setUp([{ tokens: 1 }]).limiter.listMeters(options)).toThrow(message);
});

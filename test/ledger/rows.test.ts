import fc from 'fast-check';
import pg from 'pg';
import { fakeClock } from 'tokenweir';
import { ledger } from 'tokenweir/ledger';
import { describe, expect, test } from 'vitest';
import { heapUsed } from '../support/heap.js';
import { setUpLedger } from '../support/ledger.js';
import { collect, setUp } from '../support/limiter.js';
import { usePglite } from '../support/postgres.js';
import { until } from '../support/serve.js';

const { newDb } = usePglite();

describe('calls', () => {
  test('each call of a lease is a row, with its own model, tokens and cost', async () => {
    const { open, select, clock } = setUpLedger(await newDb());
    const lease = await open({ key: 42, labels: { team: 'search', seats: 3, trial: false } });
    lease.add({ inputTokens: 1000, outputTokens: 50, cacheReadTokens: 200, cacheWriteTokens: 100, id: 'resp_1' });
    lease.add({ model: 'gpt-4.1', provider: 'openai', inputTokens: 7, outputTokens: 0 });
    lease.add({ model: 'large', inputTokens: 10, outputTokens: 0, requests: 5, images: 2, tier: 'batch' });
    lease.settle();
    const [first, second, third, ...rest] = await select('select * from tokenweir_calls order by line');
    expect(first).toEqual({
      at: new Date(clock.now()),
      key: '42',
      model: 'small',
      provider: null,
      labels: { team: 'search', seats: 3, trial: false },
      calls: 1,
      input_tokens: 1000,
      output_tokens: 50,
      cache_read_tokens: 200,
      cache_write_tokens: 100,
      usd: '0.0011',
      source: 'reported',
      price_source: 'prices',
      response_id: 'resp_1',
      details: {},
      event_id: second.event_id,
      line: 0,
      corrects: null,
      corrected_at: null,
      corrects_row: null,
      position: 1,
      requested_model: 'small',
      target: null,
      status: null,
      duration_ms: null,
      charges: { spend: 0.0011 },
    });
    expect(second).toMatchObject({ model: 'gpt-4.1', provider: 'openai', usd: '0.000014', price_source: 'list' });
    expect([third.calls, third.details, rest]).toEqual([5, { images: 2, tier: 'batch' }, []]);
  });

  test('rows are written in the background, and a cancelled lease has none', async () => {
    const db = await newDb();
    const { spend, open, clock, book } = setUpLedger(db);
    const count = async () => (await db.query('select from tokenweir_calls')).rows.length;
    await book.flush();
    await spend(1);
    (await open()).cancel();
    expect(await count()).toBe(0);
    await clock.advance(50);
    await until(count);
    expect(await count()).toBe(1);
  });

  test('a call is written as it ends, in the month whose budget it took, while its lease goes on', async () => {
    const { limiter, open, book, clock } = setUpLedger(await newDb(), { clock: fakeClock('2027-01-31T23:59:00Z') });
    const settled = collect(limiter, 'settle');
    const used = async () => (await limiter.remaining({ key: 'a' }))[0].used;
    const lease = await open();
    lease.add({ inputTokens: 1000, outputTokens: 0 });
    const january = await used();
    expect(await book.query()).toMatchObject([{ calls: 1 }]);

    await clock.advance('2m');
    lease.add({ inputTokens: 30, outputTokens: 0 });
    lease.settle();
    expect(await book.query({ by: 'month' })).toMatchObject([
      { month: '2027-01', calls: 1, usd: january },
      { month: '2027-02', calls: 1, usd: await used() },
    ]);
    const ids = (await book.recent()).map(({ id }) => id);
    expect(ids).toEqual([`${settled[0].id}:1`, `${settled[0].id}:0`]);
  });

  test('money adds up exactly, from a picodollar to thousands, and at cost whatever the markup', async () => {
    const { open, book } = setUpLedger(await newDb(), { limits: [{ usd: 1e6, per: 'month', markup: 3 }] });
    for (const usd of [0.1, 0.2, 1e-12, 9000, 9000]) (await open({ model: 'gpt-4.1' })).settle({ usd });
    expect(await book.query()).toMatchObject([{ exactUsd: '18000.300000000001' }]);
  });

  test('two ledgers on one limiter write each row once', async () => {
    const db = await newDb();
    const { limiter, spend, book } = setUpLedger(db);
    const second = ledger(limiter, { db });
    await spend(5);
    await second.close();
    expect(await book.query()).toMatchObject([{ calls: 1, inputTokens: 5 }]);
  });

  test('an API key is stored as its digest, and a query finds it by either', async () => {
    const { spend, select, book } = setUpLedger(await newDb());
    const secret = 'sk-live-0123456789';
    await spend(5, { key: secret, labels: { token: secret, nested: { secret }, list: [secret] } });
    const rows = await select('select * from tokenweir_calls');
    expect(JSON.stringify(rows)).not.toContain(secret);
    for (const where of [{ key: secret }, { key: rows[0].key }, { labels: { token: secret } }]) {
      expect(await book.query({ where })).toMatchObject([{ calls: 1 }]);
    }
  });
});

describe('awkward values', () => {
  test('every key is stored, stays apart from the others, and can be asked for', async () => {
    const { spend, book, warnings } = setUpLedger(await newDb());
    const long = Array.from({ length: 20_000 }, (_, index) => String.fromCodePoint(0x4e00 + index)).join('');
    const keys = [
      '',
      'a\0',
      'a\ud800',
      'a\udc00',
      '😀',
      `x${'😀'.repeat(400)}`,
      `${long}1`,
      `${long}2`,
      'NULL',
      '"\\\n{,}',
    ];
    for (const [index, key] of keys.entries()) await spend(index + 1, { key });
    const rows = await book.query({ by: 'key' });
    expect(rows).toHaveLength(keys.length);
    for (const [index, key] of keys.entries()) {
      expect(await book.query({ where: { key } })).toMatchObject([{ inputTokens: index + 1 }]);
    }
    for (const { key, ...totals } of rows) expect(await book.query({ where: { key } })).toEqual([totals]);
    expect(warnings).toEqual([]);
  });

  test('a row that waits does not keep the large text that its own was cut from', async () => {
    const { spend, book } = setUpLedger(await newDb());
    await spend(1).then(book.flush);
    const before = heapUsed();
    for (let call = 0; call < 20; call++) {
      const large = () => Buffer.alloc(1e6, `${call} `).toString();
      await spend(1, { labels: { long: large(), slice: large().slice(0, 40) } });
    }
    expect(heapUsed() - before).toBeLessThan(8e6);
    expect(await book.query()).toMatchObject([{ calls: 21 }]);
  });

  test('labels of any type are stored as they were when the call ended', async () => {
    const { spend, select } = setUpLedger(await newDb());
    const cycle = { self: {} };
    cycle.self = cycle;
    const labels = {
      ['__proto__']: 'p',
      'n\0': '\ud800',
      big: 10n ** 20n,
      cycle,
      nan: NaN,
      none: null,
      unset: undefined,
    };
    await spend(1, { labels });
    labels.big = 1n;
    const [{ text }] = await select('select labels::text as text from tokenweir_calls');
    expect(new Map(Object.entries(JSON.parse(text)))).toEqual(
      new Map([
        ['__proto__', 'p'],
        ['n\\u0000', '\\ud800'],
        ['big', '100000000000000000000'],
        ['cycle', '[object]'],
        ['nan', 'NaN'],
        ['none', null],
      ]),
    );
  });

  test('the largest count, and a model and a response id with a NUL, are stored', async () => {
    const { open, select } = setUpLedger(await newDb());
    (await open()).settle({ inputTokens: Number.MAX_SAFE_INTEGER, outputTokens: 0, model: 'm\0', id: '\0' });
    expect(await select('select input_tokens::text, model, response_id from tokenweir_calls')).toEqual([
      { input_tokens: '9007199254740991', model: 'm\\u0000', response_id: '\\u0000' },
    ]);
  });
});

describe('corrections', () => {
  test('real usage reverses the estimate, in the month and under the labels of the call', async () => {
    const { open, select, book, clock } = setUpLedger(await newDb(), { clock: fakeClock('2027-01-31T23:59:59Z') });
    const labels = { team: 'search' };
    const lease = await open({ inputTokens: 1000, labels });
    lease.settle();
    expect(await book.query({ by: 'source' })).toMatchObject([{ source: 'estimated', calls: 1, usd: 0.001 }]);

    labels.team = 'reused';
    await clock.advance('2s');
    lease.add({ model: 'large', inputTokens: 300, outputTokens: 0 });
    expect(await book.query({ by: ['month', 'model', 'source', 'labels.team'] })).toMatchObject([
      { month: '2027-01', model: 'large', source: 'reported', labels: { team: 'search' }, calls: 1, usd: 0.003 },
    ]);
    const rows = await select('select * from tokenweir_calls order by corrects nulls first, line');
    const correction = { corrects: rows[0].event_id, corrected_at: new Date('2027-02-01T00:00:01Z') };
    expect(rows).toMatchObject([
      { calls: 1, usd: '0.001', corrects: null },
      { calls: -1, usd: '-0.001', ...correction },
      { calls: 1, usd: '0.003', ...correction },
    ]);
  });

  test('whatever is reported and when, the sums match the meter and the events that still stand', async () => {
    const db = await newDb();
    const { limiter, open, book, clock } = setUpLedger(db, { limits: [{ name: 'all', usd: 100, per: 'lifetime' }] });
    const events = collect(limiter, 'settle');
    const usage = fc.record({
      inputTokens: fc.constantFrom(10, 700, 12_345),
      outputTokens: fc.constantFrom(0, 3),
      model: fc.constantFrom('small', 'large'),
      id: fc.constantFrom(undefined, 'resp_1', 'resp_2'),
    });
    const step = fc.oneof(
      fc.tuple(fc.constantFrom('add', 'settle'), usage),
      fc.tuple(fc.constantFrom('settle', 'cancel')),
    );
    let run = 0;
    const property = fc.asyncProperty(fc.boolean(), fc.array(step, { maxLength: 6 }), async (isEstimated, steps) => {
      const key = `run-${run++}`;
      const lease = await open({ key });
      if (isEstimated) lease.settle();
      for (const [method, report] of [...steps, ['settle']]) {
        lease[method](report);
        await clock.advance(30);
      }
      const standing = events.filter((event) => event.key === key && !events.some((each) => each.replaces === event));
      const calls = standing.flatMap((event) => event.calls);
      const [{ used }] = await limiter.remaining({ key });
      const totals = [
        { usd: used, calls: calls.length, inputTokens: calls.reduce((sum, call) => sum + call.usage.inputTokens, 0) },
      ];
      expect(await book.query({ where: { key } })).toMatchObject(totals);
      expect(await book.query({ where: { key }, limit: 'all' })).toMatchObject(totals);
      const listed = await book.recent({ where: { key } });
      expect(listed.map(({ usd }) => usd).sort()).toEqual(calls.map(({ usd }) => usd).sort());
    });
    await fc.assert(property, { seed: 7, numRuns: 120 });
    expect(events.filter(({ replaces }) => replaces).length).toBeGreaterThan(30);
    const negative =
      'select from tokenweir_calls group by at, key, model, source having sum(calls) < 0 or sum(usd) < 0';
    expect((await db.query(negative)).rows).toEqual([]);
  });
});

test("operators' changes are recorded, and are not counted as calls or spend", async () => {
  const db = await newDb();
  const { limiter, select, book, clock } = setUpLedger(db);
  const end = new Date('2027-01-20T00:00:00Z');
  const changes = [
    () => limiter.adjust({ key: 'a' }, { usd: 1.5 }),
    () => limiter.reset({ key: 'a' }, { limit: 'spend' }),
    () => limiter.grant({ key: 'a' }, { limit: 'spend', id: 'payment-1', usd: 20 }),
    () => limiter.override({ key: 'a', labels: { plan: 'pro' } }, { limit: 'spend', until: end, usd: 900 }),
  ];
  for (const change of changes) await change().then(() => clock.advance(1));

  const other = setUpLedger(db, { clock });
  await book.flush();
  await other.limiter.grant({ key: 'a' }, { limit: 'spend', id: 'payment-1', usd: 20 });
  await other.book.flush();

  expect(await select('select * from tokenweir_changes order by at')).toMatchObject([
    { kind: 'adjust', key: 'a', limit_name: null, amounts: { usd: 1.5 } },
    { kind: 'reset', limit_name: 'spend', amounts: {} },
    { kind: 'grant', grant_id: 'payment-1', amounts: { usd: 20 }, until: new Date('2027-02-01T00:00:00Z') },
    { kind: 'override', labels: { plan: 'pro' }, amounts: { usd: 900 }, until: end },
  ]);
  expect(await book.query()).toMatchObject([{ calls: 0, usd: 0 }]);
});

test('a lasting grant and its revocation are recorded, and an adjustment that is delivered twice is fed once', async () => {
  const { limiter, select, book, clock } = setUpLedger(await newDb());
  const end = new Date('2027-06-01T00:00:00Z');
  await limiter.grant({ key: 'a' }, { limit: 'spend', id: 'payment-1', usd: 20, until: end });
  await clock.advance(1);
  await limiter.revoke({ key: 'a' }, { limit: 'spend', id: 'payment-1' });
  expect(await select('select * from tokenweir_changes order by at')).toMatchObject([
    { kind: 'grant', grant_id: 'payment-1', until: end },
    { kind: 'revoke', grant_id: 'payment-1', limit_name: 'spend', amounts: { usd: 20 }, operator: null },
  ]);
  for (const _delivery of [1, 2]) await limiter.adjust({ key: 'a' }, { usd: -5 }, { limit: 'spend', id: 'refund-1' });
  expect((await book.feed()).rows).toMatchObject([{ kind: 'adjustment', charges: { spend: -5 } }]);
});

test.each([
  [() => undefined, 'the options of ledger() must be an object, but got undefined'],
  [() => ({}), 'db must be a pg Pool or a PGlite instance, but got undefined'],
  [() => ({ db: 'postgres://me:secret@localhost/app' }), "but got 'postgres://localhost'"],
  [() => ({ db: new pg.Client() }), 'db must be a pg Pool or a PGlite instance, but got [Client]'],
  [(db) => ({ db, spool: true }), "spool must be a folder's path, or false, but got true"],
  [(db) => ({ db, maxSpoolBytes: '1GB' }), "maxSpoolBytes must be a whole number of at least 1, but got '1GB'"],
  [(db) => ({ db, spol: '.' }), "must be one of db, spool, maxSpoolBytes, but got 'spol'"],
])('bad options throw at once (%#)', async (optionsFor, message) => {
  const options = optionsFor(await newDb());
  expect(() => ledger(setUp([{ tokens: 1 }]).limiter, options)).toThrow(message);
  expect(() => ledger({}, options)).toThrow('limiter must be the result of createLimiter()');
});

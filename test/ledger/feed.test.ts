import { ledger } from 'tokenweir/ledger';
import { describe, expect, test } from 'vitest';
import { fillLedger, readFeed, setUpLedger } from '../support/ledger.js';
import { databases, hasPostgres, poolOn, usePostgres } from '../support/postgres.js';

const limits = [
  { name: 'plan', usd: 100, per: 'month', markup: 1.5 },
  { name: 'everyone', usd: 1000, per: 'month', by: 'all' },
];
/** That many calls make a table large enough for an index. */
const MANY = 30_000;
const INDEXES = `select indisvalid as valid from pg_index where indexrelid = to_regclass('tokenweir_calls_position')`;

describe.each(databases)('on $name', ({ use }) => {
  const { newDb } = use();

  test('a call is fed with what it cost and what each limit charged', async () => {
    const { book, open, clock } = setUpLedger(await newDb(), { limits });
    const lease = await open({ key: 'acme', labels: { team: 'search' } });
    await clock.advance(250);
    lease.settle({ inputTokens: 1000, outputTokens: 500, id: 'resp_1' });
    expect((await book.feed()).rows).toEqual([
      {
        id: expect.stringMatching(/:0$/),
        kind: 'call',
        at: new Date(clock.now()),
        key: 'acme',
        labels: { team: 'search' },
        model: 'small',
        requestedModel: 'small',
        provider: null,
        target: null,
        status: null,
        durationMs: 250,
        failed: false,
        source: 'reported',
        responseId: 'resp_1',
        calls: 1,
        inputTokens: 1000,
        outputTokens: 500,
        cacheReadTokens: 0,
        cacheWriteTokens: 0,
        usd: 0.002,
        exactUsd: '0.002',
        charges: { plan: 0.003, everyone: 0.002 },
        corrects: null,
        correctedAt: null,
      },
    ]);
  });

  test('corrections and adjustments follow, and the rows add up to the meter', async () => {
    const { limiter, book, open, clock } = setUpLedger(await newDb(), { limits });
    const lease = await open({ inputTokens: 1000 });
    lease.settle();
    const first = await book.feed();
    const [estimate] = first.rows;

    await clock.advance('1h');
    lease.add({ inputTokens: 300, outputTokens: 0 });
    await book.flush();
    await limiter.adjust({ key: 'a' }, { usd: 4 });
    await limiter.grant({ key: 'a' }, { limit: 'plan', id: 'payment-1', usd: 20 });
    await limiter.adjust({ key: 'a' }, { usd: -1 });
    await limiter.adjust({ key: 'a' }, { usd: -2 }, { limit: 'plan' });
    const { rows } = await readFeed(book, { after: first.cursor });
    const correction = {
      kind: 'correction',
      at: estimate.at,
      corrects: estimate.id,
      correctedAt: new Date(clock.now()),
    };
    expect(rows).toMatchObject([
      { ...correction, calls: -1, inputTokens: -1000, usd: -0.001, charges: { plan: -0.0015 } },
      { ...correction, calls: 1, inputTokens: 300, usd: 0.0003, charges: { plan: 0.00045 } },
      { kind: 'adjustment', key: 'a', calls: 0, failed: false, usd: 4 },
      { kind: 'adjustment', usd: -1 },
      { kind: 'adjustment', usd: -2 },
    ]);
    expect(rows.slice(2).map(({ charges }) => charges)).toEqual([
      { plan: 6, everyone: 4 },
      { plan: -1.5 },
      { plan: -2 },
    ]);
    const [{ used }] = await limiter.remaining({ key: 'a' });
    expect([estimate, ...rows].reduce((sum, { charges }) => sum + charges.plan, 0)).toBeCloseTo(used, 9);
  });

  test.each([1, 2, 7])('pages of %i give every row once, while more are written', async (top) => {
    const { limiter, book, spend } = setUpLedger(await newDb(), { limits });
    let written = 0;
    const write = () => (++written % 3 ? spend(written) : limiter.adjust({ key: 'a' }, { inputTokens: written }));
    while (written < 7) await write();
    const fed = [];
    for (let after, isDone = false; !isDone; ) {
      const { rows, cursor } = await book.feed({ after, top });
      expect(rows.length).toBeLessThanOrEqual(top);
      fed.push(...rows.map(({ inputTokens }) => inputTokens));
      after = cursor;
      isDone = written === 14 && rows.length === 0;
      if (written < 14) await write();
    }
    expect(fed.sort((a, b) => a - b)).toEqual(Array.from({ length: 14 }, (_, index) => index + 1));
  });

  test('a cursor can be used again and by another process, and one from an empty ledger misses nothing', async () => {
    const db = await newDb();
    const { limiter, book, spend } = setUpLedger(db);
    const { cursor } = await book.feed({ after: null });
    await spend(1);
    const page = await book.feed({ after: cursor });
    const other = ledger(limiter, { db, spool: false });
    expect(await other.feed({ after: cursor })).toEqual({
      ...page,
      rows: [expect.objectContaining({ id: page.rows[0].id })],
    });
    expect(await other.feed({ after: page.cursor })).toEqual({ rows: [], cursor: page.cursor });
    await other.close();
  });

  test('a large table gets its index when it is first fed', async () => {
    const { book, select, warnings } = setUpLedger(await newDb());
    await select(fillLedger(MANY));
    const before = await select(INDEXES);
    await book.feed({ top: 1 });
    expect({ before, after: await select(INDEXES), warnings }).toEqual({
      before: [],
      after: [{ valid: true }],
      warnings: [],
    });
  });

  test('bad options reject, and say what was expected', async () => {
    const { book } = setUpLedger(await newDb());
    for (const after of ['', 'row-7', 12, {}]) {
      await expect(book.feed({ after })).rejects.toThrow('after must be a cursor that feed() has given');
    }
    await expect(book.feed({ limit: 10 })).rejects.toThrow("must be one of after, top, but got 'limit'");
    await expect(book.feed({ top: 10_001 })).rejects.toThrow('top must be at most 10000');
  });
});

describe.skipIf(!hasPostgres)('on a server', () => {
  const { newUrl, newDb } = usePostgres();

  async function begin(db, statements) {
    const client = await db.connect();
    await client.query(`begin; ${statements}`);
    return () => client.query('commit').then(() => client.release());
  }

  test('a row that commits after a later one is not passed over', async () => {
    const db = await newDb();
    const { book, spend } = setUpLedger(db);
    const { cursor } = await book.feed();
    const commit = await begin(db, fillLedger(1));
    await spend(2);
    const [following, starting] = await Promise.all([book.feed({ after: cursor }), book.feed()]);
    await commit();
    for (const early of [following, starting]) {
      const { rows } = await readFeed(book, { after: early.cursor });
      expect([...early.rows, ...rows].map(({ inputTokens }) => inputTokens)).toEqual([1, 2]);
    }
  });

  test("the app's own long transaction does not hold it up", async () => {
    const db = await newDb();
    const { book, spend } = setUpLedger(db);
    const commit = await begin(db, 'create table orders (id integer); insert into orders values (1)');
    await spend(1);
    const { rows } = await book.feed();
    await commit();
    expect(rows).toHaveLength(1);
  });

  test('writers that commit in any order are each fed once', async () => {
    const url = await newUrl();
    const writers = Array.from({ length: 4 }, () => setUpLedger(poolOn(url)));
    const { book, select } = setUpLedger(poolOn(url));
    await select(`create function dawdle() returns trigger language plpgsql as
      'begin perform pg_sleep(random() * 0.02); return null; end';
      create trigger dawdle after insert on tokenweir_calls execute function dawdle()`);
    let isWriting = true;
    const writing = Promise.all(
      writers.map(async (writer) => {
        for (let call = 0; call < 40; call++) await writer.spend(1).then(writer.book.flush);
      }),
    ).finally(() => (isWriting = false));
    const ids = [];
    let after;
    for (let isLast = false; !isLast; ) {
      isLast = !isWriting;
      const { rows, cursor } = await readFeed(book, { after });
      ids.push(...rows.map(({ id }) => id));
      after = cursor;
    }
    await writing;
    expect({ fed: ids.length, distinct: new Set(ids).size }).toEqual({ fed: 160, distinct: 160 });
  });

  test('a role that may not build the index is fed without it, and told how to build it', async () => {
    const url = await newUrl();
    await setUpLedger(poolOn(url)).select(
      `${fillLedger(MANY)}; create role billing login; grant select, insert on all tables in schema public to billing`,
    );
    const { book, warnings } = setUpLedger(poolOn(url.replace('postgres@', 'billing@')));
    expect((await book.feed({ top: 5 })).rows).toHaveLength(5);
    expect(warnings).toMatchObject([
      { code: 'ledger_index_missing', message: expect.stringContaining('create index') },
    ]);
  });

  test('an index whose build was cut off is built again', async () => {
    const { book, select } = setUpLedger(await newDb());
    await select(fillLedger(MANY));
    await expect(
      select('create unique index concurrently tokenweir_calls_position on tokenweir_calls (model)'),
    ).rejects.toThrow();
    const before = await select(INDEXES);
    await book.feed({ top: 1 });
    expect({ before, after: await select(INDEXES) }).toEqual({ before: [{ valid: false }], after: [{ valid: true }] });
  });
});

import { once } from 'node:events';
import { buffer } from 'node:stream/consumers';
import { setImmediate as nextTurn } from 'node:timers/promises';
import pg from 'pg';
import { describe, expect, onTestFinished, test } from 'vitest';
import { fillLedger, setUpLedger } from '../support/ledger.js';
import { databases, hasPostgres, usePglite, usePostgres } from '../support/postgres.js';
import { until } from '../support/serve.js';

/** Unlike Node's `text`, it keeps the byte order mark. */
const textOf = async (stream) => String(await buffer(stream));
const BY_KEY = { by: 'key' };

describe.each(databases)('on $name', ({ use }) => {
  const { newDb } = use();

  test('a stream has the same text as csv(), whatever the query', async () => {
    const { book, spend, open, select } = setUpLedger(await newDb());
    expect(await textOf(book.csvStream())).toBe(await book.csv());
    const reversed = await open({ key: 'reversed' });
    reversed.settle();
    // Each of these keys has two calls, far apart in the table.
    await select(fillLedger(2000, 1000));
    reversed.add({ model: 'large', inputTokens: 5, outputTokens: 0 });
    const long = Array.from({ length: 500 }, (_, index) => String.fromCodePoint(0x4e00 + index * 37)).join('');
    for (const key of ['', 'a', 'a b', 'a\n', 'Z', '=1', 'ż', '😀', '\\x', long])
      await spend(3, { key, labels: { team: key, other: long } });
    const queries = [
      {},
      { top: 1 },
      BY_KEY,
      { by: 'key', where: { model: 'gpt-4.1' } },
      { by: 'key', top: 3 },
      { by: 'key', top: 500 },
      { by: 'key', top: 700 },
      { by: 'key', from: '2030-01' },
      { by: ['day', 'key', 'model'], timeZone: 'America/New_York' },
      { by: ['labels.team', 'source', 'provider', 'month', 'labels.other', 'key'] },
    ];
    for (const query of queries)
      expect({ query, text: await textOf(book.csvStream(query)) }).toEqual({ query, text: await book.csv(query) });
  });

  test('calls are recorded while a stream is open, and it has none of them', async () => {
    const { book, spend, select } = setUpLedger(await newDb());
    await select(fillLedger(3000));
    const before = await book.csv(BY_KEY);
    const stream = book.csvStream(BY_KEY);
    await once(stream, 'readable');
    await spend(1, { key: 'zebra' });
    expect(await book.query()).toMatchObject([{ calls: 3001 }]);
    expect(await textOf(stream)).toBe(before);
  });

  test('a bad query throws at once, and a failure of the database ends the stream with an error', async () => {
    const { book, select } = setUpLedger(await newDb());
    expect(() => book.csvStream({ by: 'week' })).toThrow('by must be one of');
    await select('drop table tokenweir_calls');
    await expect(textOf(book.csvStream())).rejects.toThrow('the ledger could not be read');
  });
});

describe('on PGlite', () => {
  const { newDb } = usePglite();

  test('the event loop turns all through the summing, and a reader that leaves has left nothing behind', async () => {
    const db = await newDb();
    const { book, select, spend } = setUpLedger(db);
    await select(fillLedger(8000));
    const tables = `select oid::regclass::text as name from pg_class where relpersistence = 't' and relkind = 'r'`;
    const stream = book.csvStream(BY_KEY);
    const steps = [0];
    for (stream.read(0); stream.readableLength === 0; await nextTurn()) {
      // These calls come after the stream has begun, so it must leave them out.
      if (steps.at(-1) > 0) await spend(1, { key: 'late' }).then(book.flush);
      for (const { name } of (await db.query(tables)).rows)
        steps.push((await db.query(`select count(*) from ${name}`)).rows[0].count);
    }
    const mostInOneTurn = Math.max(...steps.slice(1).map((count, index) => count - steps[index]));
    expect({ summed: steps.at(-1), isGradual: mostInOneTurn < 3000 }).toEqual({ summed: 8000, isGradual: true });
    expect(stream.readableLength).toBeLessThan(50_000);
    await once(stream.destroy(), 'close');
    expect(await select(tables)).toEqual([]);
  });

  test('a query over many calls lets other statements in, and has the right sums', async () => {
    const db = await newDb();
    const { book, select } = setUpLedger(db);
    await select(fillLedger(30_000, 7));
    let totals;
    void book.query({ by: 'key', top: 3 }).then((rows) => (totals = rows));
    let wasSeenUnderWay = false;
    for (; !totals; await nextTurn())
      wasSeenUnderWay ||= (await db.query(`select from pg_class where relpersistence = 't'`)).rows.length > 0;
    const expected = await select(`select key, sum(calls)::integer as calls, sum(usd)::float8 as usd
      from tokenweir_calls group by key order by usd desc limit 3`);
    expect({ wasSeenUnderWay, totals }).toMatchObject({ wasSeenUnderWay: true, totals: expected });
  });
});

describe.runIf(hasPostgres)('on a pool', () => {
  const { newUrl } = usePostgres();

  async function setUpStreams() {
    const db = new pg.Pool({ connectionString: await newUrl(), max: 4 });
    onTestFinished(() => db.end());
    const context = setUpLedger(db);
    await context.select(fillLedger(5000));
    async function begin() {
      const stream = context.book.csvStream(BY_KEY);
      await once(stream, 'readable');
      return stream;
    }
    return { ...context, db, begin, inUse: () => db.totalCount - db.idleCount };
  }

  test('a stream reads only a little ahead, and frees its connection when its reader leaves', async () => {
    const { book, begin, inUse } = await setUpStreams();
    book.csvStream(BY_KEY);
    const stream = await begin();
    await book.query();
    expect({ inUse: inUse(), isBounded: stream.readableLength < 100_000 }).toEqual({ inUse: 1, isBounded: true });
    await once(stream.destroy(), 'close');
    expect(inUse()).toBe(0);
  });

  test('a reader may leave while the database is still working', async () => {
    const { book, db, inUse } = await setUpStreams();
    const locker = await db.connect();
    onTestFinished(() => locker.release(true));
    await locker.query('begin; lock table tokenweir_calls');
    const stream = book.csvStream(BY_KEY).resume();
    await until(async () => (await locker.query('select from pg_locks where not granted')).rowCount > 0);
    await once(stream.destroy(), 'close');
    expect(inUse()).toBe(1);
  });

  test('slow readers get half of the pool, and further streams wait their turn', async () => {
    const { book, begin, inUse } = await setUpStreams();
    const [first] = [await begin(), await begin()];
    const waiting = [1, 2, 3].map(() => textOf(book.csvStream(BY_KEY)));
    const whole = await book.csv(BY_KEY);
    expect(inUse()).toBe(2);
    first.destroy();
    expect(await Promise.all(waiting)).toEqual([whole, whole, whole]);
  });

  test.each([
    ['five minutes with no read', ({ clock }) => clock.advance('5m'), 'not read for 5 minutes'],
    ['close()', ({ book }) => book.close(), 'the ledger is closed'],
  ])('%s frees the connection, and the reader then gets an error', async (_name, end, message) => {
    const context = await setUpStreams();
    const stream = await context.begin();
    await until(() => stream.readableLength >= stream.readableHighWaterMark);
    await end(context);
    await until(() => context.inUse() === 0);
    await expect(textOf(stream)).rejects.toThrow(message);
  });
});

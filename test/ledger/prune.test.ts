import { describe, expect, test } from 'vitest';
import { fillLedger, readFeed, setUpLedger } from '../support/ledger.js';
import { databases } from '../support/postgres.js';

const NEW_YEAR = new Date('2027-01-01Z');

describe.each(databases)('pruning on $name', ({ use }) => {
  const { newDb } = use();

  /** A third of its calls are at the new year, and the rest are earlier. */
  async function filled(calls) {
    const db = await newDb();
    const context = setUpLedger(db);
    await context.select(fillLedger(calls));
    return { ...context, db };
  }

  test('two ledgers delete each earlier row once, and keep the others', async () => {
    const { book, db } = await filled(6000);
    const counts = await Promise.all([book, setUpLedger(db).book].map((each) => each.prune({ before: NEW_YEAR })));
    expect(counts[0] + counts[1]).toBe(4000);
    expect(await book.query({ by: 'day' })).toMatchObject([{ day: '2027-01-01', calls: 2000 }]);
  });

  test("deletes operators' changes too, leaves budgets alone, and lets a feed go on", async () => {
    const { book, limiter, spend, clock } = setUpLedger(await newDb());
    await spend(1_000_000);
    await limiter.adjust({ key: 'a' }, { usd: 2 });
    const { cursor } = await readFeed(book);
    await clock.advance(1000);

    expect(await book.prune({ before: new Date(clock.now()) })).toBe(2);
    expect(await limiter.remaining({ key: 'a' })).toMatchObject([{ used: 3 }]);
    await spend(500_000);
    expect((await readFeed(book, { after: cursor })).rows).toMatchObject([{ usd: 0.5 }]);
  });

  test('stops when the ledger is closed', async () => {
    const { book, db } = await filled(6000);
    const pruning = book.prune({ before: NEW_YEAR });
    await book.close();
    const deleted = await pruning;
    expect(deleted).toBeLessThan(4000);
    expect(await setUpLedger(db).book.query()).toMatchObject([{ calls: 6000 - deleted }]);
  });

  test('needs a date', async () => {
    const { book } = setUpLedger(await newDb());
    for (const before of [undefined, '90d', new Date('soon')]) {
      await expect(book.prune({ before })).rejects.toThrow(/before.*a valid Date/);
    }
  });
});

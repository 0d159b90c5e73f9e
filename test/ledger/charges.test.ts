import { text } from 'node:stream/consumers';
import { describe, expect, test } from 'vitest';
import { setUpLedger } from '../support/ledger.js';
import { databases } from '../support/postgres.js';

const limits = [
  { name: 'plan', usd: ({ key }) => (key === 'postpaid' ? Infinity : 100), per: 'month', markup: 1.5 },
  { name: 'large', usd: 100, per: 'month', when: { model: 'large' } },
  { name: 'trial', usd: 100, per: 'month', markup: 2, shadow: true },
  { name: 'rate', tokens: 1e9 },
];

describe.each(databases)('`limit` in a query, on $name', ({ use }) => {
  const { newDb } = use();

  /** The calls cost $1, $10 and $2. */
  async function withCalls() {
    const db = await newDb();
    const context = setUpLedger(db, { limits });
    await context.spend(1e6);
    await context.spend(1e6, { model: 'large' });
    await context.spend(2e6, { key: 'postpaid' });
    await context.book.flush();
    return { ...context, db };
  }

  test('sums what it charged, also to a caller whom it leaves unlimited', async () => {
    const { book, limiter } = await withCalls();
    const [{ used }] = await limiter.remaining({ key: 'a' });
    expect(await book.query({ limit: 'plan', by: 'key' })).toMatchObject([
      { key: 'a', calls: 2, usd: used, exactUsd: '16.5' },
      { key: 'postpaid', calls: 1, usd: 3 },
    ]);
    expect({ cost: await book.query(), shadow: await book.query({ limit: 'trial' }) }).toMatchObject({
      cost: [{ usd: 13 }],
      shadow: [{ usd: 26 }],
    });
  });

  test('counts only the calls that it covered, at cost if it has no markup, and no adjustments', async () => {
    const { book, limiter } = await withCalls();
    await limiter.adjust({ key: 'a' }, { usd: -3 }, { limit: 'large' });
    expect(await book.query({ limit: 'large', by: 'key' })).toMatchObject([
      { key: 'a', calls: 1, inputTokens: 1e6, usd: 10 },
    ]);
  });

  test('keeps the markup that each call had, and outlasts the limit', async () => {
    const { limiter, spend, book, db } = await withCalls();
    limiter.setLimits([{ ...limits[0], markup: 4 }]);
    await spend(1e6).then(book.flush);
    const reporter = setUpLedger(db, { limits: [{ requests: 1 }] });
    expect(await reporter.book.query({ limit: 'plan' })).toMatchObject([{ usd: 23.5 }]);
  });

  test('is in both kinds of CSV', async () => {
    const { book } = await withCalls();
    const query = { limit: 'plan', by: ['key', 'target'], top: 1 };
    const csv = await book.csv(query);
    expect(csv.split('\r\n')[1]).toBe('"a",,2,2000000,0,0,0,16.5');
    expect(await text(book.csvStream(query))).toBe(csv.slice(1));
  });

  test('rejects a name that would give an empty invoice', async () => {
    const { book } = await withCalls();
    for (const limit of ['Plan', 'rate', undefined, 10]) {
      await expect(book.query({ limit })).rejects.toThrow('limit must be the name of a limit on usd');
    }
    await expect(text(book.csvStream({ limit: 'Plan' }))).rejects.toThrow("but got 'Plan'");
  });
});

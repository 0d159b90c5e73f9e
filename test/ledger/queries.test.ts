import { fakeClock } from 'tokenweir';
import { describe, expect, test } from 'vitest';
import { setUpLedger } from '../support/ledger.js';
import { databases } from '../support/postgres.js';

/** New York's clocks go forward on 14 March 2027. Each call's tokens are a power of two, so a sum names its calls. */
const CALLS = [
  ['2027-02-28T23:30:00Z', 1, { key: 'b', labels: { team: 'search', seats: 3 } }],
  ['2027-03-01T00:00:00Z', 2, { key: 'a', labels: { team: 'ads' } }],
  ['2027-03-14T05:00:00Z', 4, { key: 'a', model: 'large', labels: { team: 'search' } }],
  ['2027-03-15T03:59:59.999Z', 8, { key: 7 }],
  ['2027-03-15T04:00:00Z', 16, { key: 'b', model: 'GPT-4.1-2025-04-14', provider: 'openai' }],
];

describe.each(databases)('on $name', ({ use }) => {
  const { newDb } = use();

  async function withCalls() {
    let now = Date.parse(CALLS[0][0]);
    const { spend, book } = setUpLedger(await newDb(), { clock: { ...fakeClock(), now: () => now } });
    for (const [at, tokens, call] of CALLS) {
      now = Date.parse(at);
      await spend(tokens, call);
    }
    const tokensBy = async (by, query = {}) =>
      (await book.query({ by, ...query })).map((row) => `${row[by]}: ${row.inputTokens}`).join(', ');
    return { book, tokensBy, tokensOf: async (query) => (await book.query(query))[0].inputTokens };
  }

  test('with no groups there is one row, even if nothing matches', async () => {
    const { book } = await withCalls();
    const none = { calls: 0, inputTokens: 0, outputTokens: 0, cacheReadTokens: 0, cacheWriteTokens: 0 };
    expect(await book.query()).toEqual([{ ...none, calls: 5, inputTokens: 31, usd: 0.000083, exactUsd: '0.000083' }]);
    expect(await book.query({ from: '2030-01' })).toEqual([{ ...none, usd: 0, exactUsd: '0' }]);
    expect(await book.query({ from: '2030-01', by: 'key' })).toEqual([]);
  });

  test('it groups by columns and labels, in their order or by spend', async () => {
    const { book, tokensBy } = await withCalls();
    expect(await tokensBy('key')).toBe('7: 8, a: 6, b: 17');
    expect(await tokensBy('model')).toBe('gpt-4.1: 16, large: 4, small: 11');
    expect(await tokensBy('key', { top: 2 })).toBe('a: 6, b: 17');
    expect(await tokensBy('model', { top: 3 })).toBe('large: 4, gpt-4.1: 16, small: 11');
    expect(await book.query({ by: ['labels.team', 'provider'] })).toMatchObject([
      { labels: { team: 'ads' }, provider: null, inputTokens: 2 },
      { labels: { team: 'search' }, provider: null, inputTokens: 5 },
      { labels: { team: null }, provider: 'openai', inputTokens: 16 },
      { labels: { team: null }, provider: null, inputTokens: 8 },
    ]);
  });

  test('days, months and bounds are in the time zone, summer time included', async () => {
    const { tokensBy, tokensOf } = await withCalls();
    const timeZone = 'America/New_York';
    expect(await tokensBy('month')).toBe('2027-02: 1, 2027-03: 30');
    expect(await tokensBy('month', { timeZone: 'asia/kolkata' })).toBe('2027-03: 31');
    expect(await tokensBy('day', { timeZone })).toBe('2027-02-28: 3, 2027-03-14: 12, 2027-03-15: 16');
    expect(await tokensOf({ from: '2027-03-14', to: '2027-03-15', timeZone })).toBe(12);
    expect(await tokensOf({ to: '2027-03' })).toBe(1);
    expect(await tokensOf({ from: '2027-03-01T01:00+01:00', timeZone })).toBe(30);
    expect(await tokensOf({ from: new Date(CALLS[3][0]), to: new Date(CALLS[4][0]) })).toBe(8);
    expect(await tokensOf({ from: new Date(-8.64e15), to: new Date(8.64e15) })).toBe(31);
  });

  test('it filters by values, lists and null, and SQL in a filter is only text', async () => {
    const { book, tokensOf } = await withCalls();
    const sql = `'); drop table tokenweir_calls; --`;
    const cases = [
      [{ key: sql, labels: { [sql]: sql } }, 0],
      [{ key: 7 }, 8],
      [{ key: ['a', 7], model: 'small' }, 10],
      [{ key: [] }, 0],
      [{ model: 'gpt-4.1-2025-04-14' }, 16],
      [{ provider: null, source: 'reported' }, 15],
      [{ labels: { seats: 3 } }, 1],
      [{ labels: { team: ['ads', null] } }, 26],
    ];
    for (const [where, tokens] of cases) expect([where, await tokensOf({ where })]).toEqual([where, tokens]);
    expect(await book.query({ by: `labels.${sql}` })).toMatchObject([{ labels: { [sql]: null }, calls: 5 }]);
  });

  test('a bad query rejects, and says what was expected', async () => {
    const { book } = setUpLedger(await newDb());
    const cases = [
      [null, 'the query must be an object'],
      [{ groupBy: 'key' }, "one of from, to, where, limit, by, timeZone, top, but got 'groupBy'"],
      [{ by: 'team' }, "or a label such as 'labels.team', but got 'team'"],
      [{ from: '2027-02-30' }, 'from must be a Date, or text such as'],
      [{ from: '01/02/2027' }, 'from must be a Date'],
      [{ to: new Date('never') }, 'to must be a Date'],
      [{ from: '2027-02', to: '2027-01' }, 'to must be no earlier than from'],
      [{ timeZone: 'Mars/Olympus' }, "timeZone must be 'UTC' or a name such as"],
      [{ timeZone: '+05:00' }, 'timeZone must be'],
      [{ top: 0 }, 'top must be a whole number of at least 1'],
      [{ where: { key: undefined } }, 'where.key must be text'],
      [{ where: undefined }, 'where must be an object'],
      [{ where: new Map([['key', 'a']]) }, 'where must be made of plain objects'],
      [{ where: { labels: { team: undefined } } }, 'where.labels.team must be text'],
      [{ where: { team: 'ads' } }, 'each field of where must be one of'],
      [{ where: { source: 'guessed' } }, "where.source must be 'reported' or 'estimated'"],
    ];
    for (const [query, message] of cases) await expect(book.query(query)).rejects.toThrow(message);
    await expect(book.csv({ by: 'week' })).rejects.toThrow('by must be one of');
  });

  test('CSV has exact numbers, quoted text, and no cell that a spreadsheet would run', async () => {
    const { spend, book } = setUpLedger(await newDb());
    for (const key of [' =1', '+1', '-1', '=SUM(A1)', '@x', 'a,"b"\nc', 'a;=1', 'żółć']) await spend(1, { key });
    const sums = ',,1,1,0,0,0,0.000001\r\n';
    expect(await book.csv({ by: ['key', 'labels.team'] })).toBe(
      '\ufeff"key","labels.team",calls,input_tokens,output_tokens,cache_read_tokens,cache_write_tokens,usd\r\n' +
        [`" '=1"`, `"'+1"`, `"'-1"`, `"'=SUM(A1)"`, `"'@x"`, '"a,""b""\nc"', `"a;'=1"`, '"żółć"', ''].join(sums),
    );
  });
});

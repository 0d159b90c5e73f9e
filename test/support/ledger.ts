import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { memoryStore } from 'tokenweir';
import { ledger } from 'tokenweir/ledger';
import { onTestFinished } from 'vitest';
import { collect, setUp } from './limiter.js';
import { scratchFile } from './stores.js';

/** The SQL that adds that many calls, which take turns among that many keys. */
export const fillLedger = (calls, keys = calls) => `insert into tokenweir_calls
  select timestamptz '2027-01-01Z' - n % 3 * interval '1 day', 1, n, 0, 0, 0, n % 97 * 0.001, 'tenant-' || n % ${keys},
    'gpt-4.1', null, '{}', 'reported', 'list', null, '{}', 'event-' || n, 0
  from generate_series(1, ${calls}) as n`;

/** A million input tokens cost $1 and $10. */
export const prices = { small: { input: 1, output: 2 }, large: { input: 10, output: 20 } };

/** A limiter on a fake clock, with a ledger. `spend` makes a call that reports that many input tokens. */
export function setUpLedger(
  db,
  { limits = [{ name: 'spend', usd: 1e5, per: 'month' }], clock = undefined, ...options } = {},
) {
  const context = setUp(limits, { prices, clock, store: memoryStore() });
  const { limiter } = context;
  const warnings = collect(limiter, 'warning');
  const spool = options.spool ?? scratchFile();
  const book = ledger(limiter, { db, spool, ...options });
  onTestFinished(() => book.close());
  const open = (call = {}) =>
    limiter.acquire({ key: 'a', model: 'small', inputTokens: 10, maxOutputTokens: 0, ...call });
  return {
    ...context,
    book,
    spool,
    warnings,
    open,
    codes: () => warnings.map(({ code }) => code),
    spend: async (inputTokens, call = {}) => (await open(call)).settle({ inputTokens, outputTokens: 0 }),
    /** Runs SQL once the database has every row. */
    select: (sql) => book.flush().then(async () => (await db.query(sql)).rows),
  };
}

/** Follows the feed until it has caught up. */
export async function readFeed(book, { after = undefined, top = undefined } = {}) {
  const rows = [];
  for (let cursor = after; ; ) {
    const page = await book.feed({ after: cursor, top });
    if (page.rows.length === 0) return { rows, cursor: page.cursor };
    rows.push(...page.rows);
    cursor = page.cursor;
  }
}

/** The lines of the spool's files that have this ending. A file that is replaced while it is being read has none. */
export function spooled(folder, ending = '.jsonl') {
  const paths = readdirSync(folder, { recursive: true })
    .filter((name) => name.endsWith(ending))
    .map((name) => join(folder, name));
  return paths.flatMap((path) => {
    try {
      return readFileSync(path, 'utf8').trim().split('\n');
    } catch (error) {
      if (existsSync(path)) throw error;
      return [];
    }
  });
}

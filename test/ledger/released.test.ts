import { cpSync, readFileSync } from 'node:fs';
import { fakeClock } from 'tokenweir';
import { keys } from 'tokenweir/fetch';
import { describe, expect, test } from 'vitest';
import { fillLedger, readFeed, setUpLedger, spooled } from '../support/ledger.js';
import { databases } from '../support/postgres.js';
import { root } from '../support/processes.js';
import { scratchFile } from '../support/stores.js';

const FIXTURE = `${root}test/fixtures/ledger-0.2.0`;

describe.each(databases)('on $name', ({ use }) => {
  const { newDb } = use();

  /** The tables have January's calls, and the spool has the same ones for February. */
  async function reopen(clock = undefined) {
    const [db, spool] = [await newDb(), scratchFile()];
    const tables = readFileSync(`${FIXTURE}/tables.sql`, 'utf8');
    await (db.exec ? db.exec(tables) : db.query(tables));
    cpSync(`${FIXTURE}/spool`, spool, { recursive: true });
    return setUpLedger(db, { spool, clock });
  }

  test('the tables and the spool of release 0.2.0 open whole, and take new rows', async () => {
    const { book, spend, select, spool, warnings } = await reopen();
    await spend(64);
    expect(await book.query({ by: 'month' })).toMatchObject([
      { month: '2027-01', calls: 7, inputTokens: 127, exactUsd: '0.000127' },
      { month: '2027-02', calls: 6, inputTokens: 63, exactUsd: '0.000063' },
    ]);
    const grant = { kind: 'grant', key: 'acme', amounts: { usd: 20 } };
    expect(await select('select kind, key, amounts from tokenweir_changes')).toEqual([grant, grant]);
    expect({ spooled: spooled(spool), warnings }).toEqual({ spooled: [], warnings: [] });
  });

  test('its rows are fed once, before the new ones, and its corrected call is listed once', async () => {
    const { book, spend } = await reopen(fakeClock('2027-03-01'));
    await spend(64);
    const { rows } = await readFeed(book, { top: 3 });
    const month = [
      ...[1, 2, 4, 8, 16, 1000].map((inputTokens) => ({ kind: 'call', inputTokens })),
      ...[-1000, 32].map((inputTokens) => ({ kind: 'correction', inputTokens })),
    ];
    const shown = rows.map(({ kind, inputTokens }) => ({ kind, inputTokens }));
    const sorted = (some) => some.toSorted((a, b) => a.inputTokens - b.inputTokens);
    expect({
      january: sorted(shown.slice(0, 8)),
      february: sorted(shown.slice(8, 16)),
      later: shown.slice(16),
    }).toEqual({
      january: sorted(month),
      february: sorted(month),
      later: [{ kind: 'call', inputTokens: 64 }],
    });
    expect(rows[0]).toMatchObject({ charges: {}, target: null, requestedModel: null, status: null, failed: false });
    expect(await book.recent({ where: { key: 'acme' } })).toMatchObject([{ inputTokens: 32 }, { inputTokens: 32 }]);
  });

  test('its rows count for a limit once they have been given its charges', async () => {
    const { book, spend, select } = await reopen();
    await spend(64);
    expect(await book.query({ limit: 'spend' })).toMatchObject([{ calls: 1, inputTokens: 64 }]);
    await select(`update tokenweir_calls set charges = jsonb_build_object('spend', usd * 1.5) where charges is null`);
    expect(await book.query({ limit: 'spend' })).toMatchObject([{ calls: 13, exactUsd: '0.000253' }]);
  });

  test('a process of that release can go on writing, and its rows are fed', async () => {
    const { book, select } = await reopen();
    const { cursor } = await readFeed(book);
    // It refuses tables of any later version, and names only the columns that it knows.
    expect(await select('select max(version) as version from tokenweir_schema')).toEqual([{ version: 1 }]);
    await select(fillLedger(2));
    expect((await book.feed({ after: cursor })).rows).toMatchObject([{ id: 'event-1:0' }, { id: 'event-2:0' }]);
  });

  test('its callers are found by their raw keys, and by the hashes that this release makes', async () => {
    const { book } = await reopen();
    const hashOf = (key) => keys.apiKey()(new Request('http://127.0.0.1', { headers: { 'x-api-key': key } }));
    const cases = [
      [{ key: 'sk-team-1' }, 1],
      [{ key: hashOf('sk-team-1') }, 1],
      [{ key: 'customer-secret' }, 2],
      [{ key: hashOf('customer-secret') }, 2],
      [{ key: 'customer-7' }, 4],
      [{ key: 'sk-live-0123456789' }, 8],
      [{ labels: { token: 'sk-label-0123456789' } }, 8],
      [{ key: 'k'.repeat(600) }, 16],
      [{ key: 'acme', labels: { team: 'search' } }, 32],
    ];
    for (const [where, tokens] of cases) {
      const byMonth = (await book.query({ where, by: 'month' })).map(({ inputTokens }) => inputTokens);
      expect({ where, byMonth }).toEqual({ where, byMonth: [tokens, tokens] });
    }
  });
});

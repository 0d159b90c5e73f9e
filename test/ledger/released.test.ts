import { cpSync, readFileSync } from 'node:fs';
import { keys } from 'tokenweir/fetch';
import { describe, expect, test } from 'vitest';
import { setUpLedger, spooled } from '../support/ledger.js';
import { databases } from '../support/postgres.js';
import { root } from '../support/processes.js';
import { scratchFile } from '../support/stores.js';

const FIXTURE = `${root}test/fixtures/ledger-0.2.0`;

describe.each(databases)('on $name', ({ use }) => {
  const { newDb } = use();

  /** The tables have January's calls, and the spool has the same ones for February. */
  async function reopen() {
    const [db, spool] = [await newDb(), scratchFile()];
    const tables = readFileSync(`${FIXTURE}/tables.sql`, 'utf8');
    await (db.exec ? db.exec(tables) : db.query(tables));
    cpSync(`${FIXTURE}/spool`, spool, { recursive: true });
    return setUpLedger(db, { spool });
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

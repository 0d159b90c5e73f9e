import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { fillLedger, setUpLedger, spooled } from '../support/ledger.js';
import { hasPostgres, poolOn, usePostgres } from '../support/postgres.js';
import { root } from '../support/processes.js';
import { until } from '../support/serve.js';
import { scratchFile } from '../support/stores.js';

describe.runIf(hasPostgres)('on PostgreSQL', () => {
  const postgres = usePostgres();
  const { newDb, newUrl } = postgres;

  /** Makes every write fail, or hang, until the function that it gives is called. */
  async function obstruct(db, how) {
    const client = await db.connect();
    onTestFinished(() => client.release(true));
    const [begin, end] = {
      fail: ['alter table tokenweir_calls rename to away', 'alter table away rename to tokenweir_calls'],
      hang: ['begin; lock table tokenweir_calls', 'commit'],
    }[how];
    await client.query(begin);
    return () => client.query(end);
  }

  async function obstructed(how, options = {}) {
    const db = await newDb();
    const context = setUpLedger(db, options);
    await context.book.flush();
    const recover = await obstruct(db, how);
    const isWaiting = async () => (await db.query('select from pg_locks where not granted')).rowCount > 0;
    return { ...context, db, recover, isWaiting, connectionsInUse: () => db.totalCount - db.idleCount - 1 };
  }

  describe('the schema', () => {
    test('is created once by ledgers that start together', async () => {
      const url = await newUrl();
      const all = Array.from({ length: 8 }, () => setUpLedger(poolOn(url)));
      await Promise.all(all.map(({ spend, book }) => spend(1).then(book.flush)));
      expect(await all[0].select('select version from tokenweir_schema')).toEqual([{ version: 1 }]);
      expect([(await all[0].book.query())[0].calls, all.flatMap(({ warnings }) => warnings)]).toEqual([8, []]);
    });

    test('of a newer release is left alone, and the rows are kept', async () => {
      const db = await newDb();
      await setUpLedger(db).select('insert into tokenweir_schema values (99)');
      const { spend, book, codes, spool } = setUpLedger(db);
      await spend(1);
      await expect(book.query()).rejects.toThrow('at version 99, and this release knows only up to 1. Upgrade');
      expect([codes(), spooled(spool).length]).toEqual([['ledger_schema_newer'], 1]);
      expect((await db.query('select from tokenweir_calls')).rows).toEqual([]);
    });

    test('once it exists, needs a role that may only select and insert', async () => {
      const url = await newUrl();
      await setUpLedger(poolOn(url)).select(
        'create role app login; grant select, insert on all tables in schema public to app',
      );
      const { spend, book } = setUpLedger(poolOn(url.replace('postgres@', 'app@')));
      await spend(1);
      expect(await book.query()).toMatchObject([{ calls: 1 }]);
    });

    test('of version 1 opens, and so does a spool of version 1', async () => {
      const db = await newDb();
      const fixture = (name) => readFileSync(`${root}test/fixtures/ledger-1/${name}`, 'utf8');
      await db.query(fixture('schema.sql'));
      const spool = scratchFile();
      mkdirSync(spool);
      writeFileSync(join(spool, 'v1_1798761600000_writer_0_1000.jsonl'), fixture('spool.jsonl'));
      const { spend, book, select } = setUpLedger(db, { spool });
      await spend(1);
      expect(await book.query()).toMatchObject([{ calls: 2, exactUsd: '0.003001' }]);
      expect(await select('select kind, amounts from tokenweir_changes')).toEqual([
        { kind: 'grant', amounts: { usd: 20 } },
      ]);
    });

    test('of version 1 is not upgraded under a long query, and its writers go on meanwhile', async () => {
      const db = await newDb();
      await db.query(readFileSync(`${root}test/fixtures/ledger-1/schema.sql`, 'utf8'));
      const reader = await db.connect();
      await reader.query('begin; select from tokenweir_calls');
      const { spend, book } = setUpLedger(db);
      await spend(1);
      await until(async () => (await db.query('select from pg_locks where not granted')).rowCount > 0);
      await db.query(fillLedger(1));
      await reader.query('commit');
      reader.release();
      expect(await book.query()).toMatchObject([{ calls: 2 }]);
    });
  });

  describe('an outage', () => {
    test('with idle connections in the pool leaves the process running, and the rows follow by themselves', async () => {
      const db = await newDb();
      const { spend, book, clock, spool, codes } = setUpLedger(db);
      await book.flush();
      await postgres.crash();
      await until(() => db.totalCount === 0);
      await spend(1);
      await expect(book.query()).rejects.toThrow('the ledger could not be brought up to date. connect ECONNREFUSED');
      for (let count = 2; count <= 4; count++) {
        await spend(1);
        await clock.advance(50);
        await until(() => new Set(spooled(spool)).size === count && readdirSync(spool).length === 1);
      }
      await postgres.start();
      await clock.advance(250);
      await until(() => readdirSync(spool).length === 0);
      expect([(await db.query('select from tokenweir_calls')).rowCount, codes()]).toEqual([4, ['ledger_unavailable']]);
    });

    test('that is a hang has rows spooled in half a second, and a write that was given up counts once', async () => {
      const { spend, book, clock, spool, recover, warnings, isWaiting, connectionsInUse } = await obstructed('hang');
      await spend(1);
      await clock.advance(550);
      await until(() => spooled(spool).length === 1 && isWaiting());
      await clock.advance(9500);
      await until(() => warnings.length > 0);
      expect([warnings[0].message, connectionsInUse()]).toEqual([expect.stringContaining('did not answer in 10 s'), 0]);
      await recover();
      expect(await book.query()).toMatchObject([{ calls: 1 }]);
    });

    test('is warned of each time', async () => {
      const { spend, book, db, recover, codes } = await obstructed('fail');
      const failTwice = async () => {
        for (const tokens of [1, 2]) await expect(spend(tokens).then(book.flush)).rejects.toThrow('does not exist');
      };
      await failTwice();
      await recover().then(book.flush);
      await obstruct(db, 'fail');
      await failTwice();
      expect(codes()).toEqual(['ledger_unavailable', 'ledger_unavailable']);
    });

    test('ends with an idle process sending the rows of one that is gone', async () => {
      const { spend, book, spool, db, recover } = await obstructed('fail');
      const idle = setUpLedger(db, { spool });
      await idle.book.flush();
      await spend(1);
      await book.close();
      await recover();
      await idle.clock.advance('30s');
      await until(() => readdirSync(spool).length === 0);
      expect((await db.query('select from tokenweir_calls')).rowCount).toBe(1);
    });

    test('that passes the bound keeps the oldest rows, and says how many were lost', async () => {
      const { spend, book, spool, recover, warnings, codes } = await obstructed('fail', { maxSpoolBytes: 2000 });
      for (let call = 1; call <= 40; call++) await expect(spend(call).then(book.flush)).rejects.toThrow();
      expect(codes()).toEqual(['ledger_unavailable', 'ledger_spool_full', 'ledger_rows_lost']);
      expect(spooled(spool).join('\n').length).toBeLessThanOrEqual(2000);
      await recover();
      const [{ calls, inputTokens }] = await book.query();
      expect([calls > 10, inputTokens]).toEqual([true, (calls * (calls + 1)) / 2]);
      expect(warnings.at(-1).message).toContain(`has lost ${40 - calls} of its rows`);
    });

    test('has one bound for all the processes that share the spool', async () => {
      const { spend, book, spool, db } = await obstructed('fail', { maxSpoolBytes: 2000 });
      const other = setUpLedger(db, { spool, maxSpoolBytes: 2000 });
      await other.book.flush();
      for (let call = 0; call < 8; call++) await spend(1);
      await book.close();
      await other.clock.advance('1s');
      for (let call = 0; call < 8; call++) await other.spend(1);
      await expect(other.book.flush()).rejects.toThrow();
      expect(spooled(spool).join('\n').length).toBeLessThanOrEqual(2000);
      expect(other.codes()).toContain('ledger_spool_full');
    });

    test('with a spool that cannot be written keeps rows in memory, and that was known at the start', async () => {
      const file = scratchFile();
      writeFileSync(file, '');
      const { spend, book, recover, codes } = await obstructed('fail', { spool: join(file, 'spool') });
      expect(codes()).toEqual(['ledger_spool_failed']);
      await expect(spend(1).then(book.flush)).rejects.toThrow();
      await recover();
      expect(await book.query()).toMatchObject([{ calls: 1 }]);
    });

    test("makes the spool's folder again if it has been deleted", async () => {
      const { spend, book, spool } = await obstructed('fail');
      rmSync(spool, { recursive: true });
      await spend(1).then(book.close);
      expect(spooled(spool)).toHaveLength(1);
    });
  });

  describe('a row that the database rejects', () => {
    test('is set aside, and the rest of its batch is written', async () => {
      const url = await newUrl("encoding 'LATIN1' template template0");
      const { spend, book, spool, warnings } = setUpLedger(poolOn(url));
      for (const key of ['a', 'b', '語', 'c', 'd']) await spend(1, { key });
      expect(await book.query()).toMatchObject([{ calls: 4 }]);
      expect(spooled(spool, '.rejected').map((line) => JSON.parse(line).key)).toEqual(['語']);
      expect(warnings).toMatchObject([{ code: 'ledger_rows_rejected', message: expect.stringContaining(spool) }]);
    });

    test.each([
      ['a unique index', 'create unique index on tokenweir_calls (key)'],
      [
        'a trigger',
        `create function check_key() returns trigger language plpgsql as $$ begin
           if exists (select from tokenweir_calls where key = new.key) then raise exception 'seen'; end if; return new;
         end $$;
         create trigger one_each before insert on tokenweir_calls for each row execute function check_key()`,
      ],
    ])('through %s costs no connection, and counts as lost if there is no spool', async (_name, sql) => {
      const db = await newDb();
      const { spend, book, select, codes } = setUpLedger(db, { spool: false });
      await select(sql);
      let connections = 0;
      db.on('connect', () => connections++);
      for (const key of ['a', 'a', 'b']) await spend(1, { key });
      expect([await book.query(), connections]).toMatchObject([[{ calls: 2 }], 0]);
      expect(codes()).toEqual(['ledger_rows_rejected', 'ledger_rows_lost']);
    });

    test('may be a damaged line in the spool, where files of other kinds are left alone', async () => {
      const { spend, book, spool, recover } = await obstructed('fail');
      await expect(spend(1).then(book.flush)).rejects.toThrow();
      const [name] = readdirSync(spool);
      writeFileSync(join(spool, name), '{"event_id":"cut\0\n', { flag: 'a' });
      for (const other of ['notes.jsonl', name.replace('v2', 'v3')]) writeFileSync(join(spool, other), 'other');
      await recover();
      expect(await book.query()).toMatchObject([{ calls: 1 }]);
      expect([spooled(spool, '.rejected'), spooled(spool)]).toEqual([['{"event_id":"cut\0'], ['other', 'other']]);
    });
  });

  test('the server has the time limit of each write too, and the pool does not keep it', async () => {
    const db = await newDb();
    const { spend, select } = setUpLedger(db);
    await select(`alter table tokenweir_calls add time_limit text default current_setting('statement_timeout')`);
    await spend(1);
    const rows = await select(`select time_limit, current_setting('statement_timeout') as after from tokenweir_calls`);
    expect(rows).toEqual([{ time_limit: '10s', after: '0' }]);
  });

  test('a ledger keeps to the first schema of its search_path, even if a later one has tables', async () => {
    const url = await newUrl();
    const production = setUpLedger(poolOn(url));
    await production.select('create schema staging');
    const staging = setUpLedger(poolOn(`${url}?options=${encodeURIComponent('-c search_path=staging,public')}`));
    await staging.spend(1);
    expect([await staging.book.query(), await production.book.query()]).toMatchObject([[{ calls: 1 }], [{ calls: 0 }]]);
  });

  describe('close()', () => {
    test('writes the last rows, stops recording, and leaves the pool open', async () => {
      const db = await newDb();
      const { spend, book, clock, spool } = setUpLedger(db);
      await spend(1);
      await Promise.all([book.close(), book.close()]);
      await spend(1);
      await clock.advance('1m');
      expect([(await db.query('select from tokenweir_calls')).rowCount, spooled(spool)]).toEqual([1, []]);
      await expect(book.query()).rejects.toThrow('the ledger is closed');
    });

    test('gives up on a database that hangs after 5 s, and frees its connection', async () => {
      const { spend, book, clock, spool, isWaiting, connectionsInUse } = await obstructed('hang');
      await spend(1);
      await Promise.all([book.close(), until(isWaiting).then(() => clock.advance('5s'))]);
      expect([spooled(spool).length, connectionsInUse()]).toEqual([1, 0]);
    });

    test('with no spool says how many rows are lost', async () => {
      const { spend, book, warnings } = await obstructed('fail', { spool: false });
      await spend(1).then(book.close);
      expect(warnings.at(-1)).toMatchObject({
        code: 'ledger_rows_lost',
        message: expect.stringContaining('lost 1 of'),
      });
    });

    test("before the limiter's still records the leases that were open", async () => {
      const db = await newDb();
      const { open, book, limiter, clock, codes } = setUpLedger(db);
      await open();
      await book.close();
      await limiter.close();
      await clock.advance(50);
      await until(async () => (await db.query('select from tokenweir_calls')).rowCount === 1);
      expect(codes()).toEqual(['ledger_closed_early']);
    });
  });
});

import { PGlite } from '@electric-sql/pglite';
import pg from 'pg';
import { createLimiter } from 'tokenweir';
import { ledger } from 'tokenweir/ledger';
import { postgresStore } from 'tokenweir/postgres';
import { conformanceTests } from 'tokenweir/store';
import { beforeEach, describe, expect, onTestFinished, test } from 'vitest';
import { watch } from '../support/dashboard.js';
import { collect, input } from '../support/limiter.js';
import { behindPgbouncer, pgbouncer } from '../support/pgbouncer.js';
import { hasPostgres, poolOn, sharedPool, sharedUrl, usePglite } from '../support/postgres.js';
import { listed, newDatabase, setUpOnPostgres, uniqueName } from '../support/postgres-databases.js';
import { until } from '../support/serve.js';
import { isSoak } from '../support/soak.js';
import { scratchFile } from '../support/stores.js';

const credits = { name: 'credits', tokens: 0, per: 'lifetime' };
const shared = { name: 'shared', by: 'all', tokens: 1000, per: 'lifetime' };
const acme = { key: 'acme', model: 'small' };

/** Makes a call that uses that many tokens, and says whether it was admitted. */
async function spend(limiter, inputTokens, call = acme) {
  const { ok, lease } = await limiter.tryAcquire(input(inputTokens, call));
  lease?.settle({ inputTokens, outputTokens: 0 });
  return ok;
}

/** Has four limiters start together and ask for twice what their shared limit has. */
async function expectOneSharedLimit(newPool, options = {}) {
  const fleet = Array.from({ length: 4 }, () => setUpOnPostgres(newPool(), [shared], options));
  const callers = [...fleet, ...fleet].map(async ({ limiter }) => {
    let served = 0;
    for (let call = 0; call < 10; call++) if (await spend(limiter, 25)) served++;
    return served;
  });
  const served = (await Promise.all(callers)).reduce((sum, each) => sum + each);
  await Promise.all(fleet.map(({ left }) => left()));
  const [{ used, held }] = await fleet[0].limiter.remaining({});
  const warnings = fleet.flatMap((each) => each.warnings);
  expect({ served, used, held, warnings }).toEqual({ served: 40, used: 1000, held: 0, warnings: [] });
}

/** Makes 20 calls at once, while the ledger writes to the same database and the app runs transactions on it. */
async function expectToShareWithLedger(db, appTransaction) {
  const { limiter, left, warnings } = setUpOnPostgres(db, [shared]);
  const book = ledger(limiter, { db, spool: scratchFile() });
  const calls = Array.from({ length: 20 }, async () => {
    await spend(limiter, 10);
    await Promise.all([book.flush(), appTransaction()]);
  });
  await Promise.all(calls);
  await book.close();
  const [{ rows }] = (await db.query('select count(*)::int as rows from tokenweir_calls')).rows;
  expect({ left: await left(), rows, warnings }).toEqual({ left: [800], rows: 20, warnings: [] });
  await limiter.close();
}

describe('bad options', () => {
  const pool = new pg.Pool();

  test.each([
    [{ prefix: 'a"; drop table b; --' }, /prefix.*letters.*drop table b/],
    [{ prefix: '' }, /prefix/],
    [{ prefix: 'p'.repeat(49) }, /prefix.*48/],
    [{ timeout: 0 }, /timeout.*above 0/],
    [{ leasePeriod: 'soon' }, /leasePeriod.*soon/],
    [{ onStoreError: 'ignore' }, /onStoreError.*refuse.*ignore/],
    [{ time: 'local' }, /time.*server.*local/],
    [{ partitions: 4 }, /postgresStore.*partitions/],
  ])('%j is refused', (options, message) => {
    expect(() => postgresStore(pool, options)).toThrow(message);
  });

  test.each([
    ['nothing', undefined],
    ['a single client', new pg.Client({ password: 'hunter2' })],
    ['a URL', 'postgres://app:hunter2@127.0.0.1/app'],
    ['the options of a pool', { connectionString: 'postgres://app:hunter2@127.0.0.1/app' }],
  ])('%s is refused as the database, and no password is shown', (_name, db) => {
    expect(() => postgresStore(db)).toThrow(/db.*a pg Pool or a PGlite instance/);
    expect(() => postgresStore(db)).not.toThrow(/hunter2/);
  });

  test.each([
    [undefined, /name/],
    ['n'.repeat(201), /name.*200/],
  ])('a limit needs a name that fits: %#', (name, message) => {
    expect(() => createLimiter({ limits: [{ name, tokens: 1 }], store: postgresStore(pool) })).toThrow(message);
  });
});

describe('on PGlite', () => {
  const { newDb } = usePglite();
  let db;
  beforeEach(async () => {
    db = await newDb();
  });

  for (const { name, run } of conformanceTests(() => postgresStore(db, { prefix: uniqueName() }))) {
    // The arbitrary steps take seconds here, and the quick run has them on a server.
    if (isSoak || !name.includes('arbitrary steps')) test(name, run);
  }

  test("it shares the instance with the ledger, and keeps out of the app's transactions", async () => {
    await expectToShareWithLedger(db, () =>
      db.transaction(async (transaction) => {
        await transaction.query('select 1');
        await transaction.rollback();
      }),
    );
  });

  test('a folder keeps the meters and the ledger across a restart', async () => {
    const folder = scratchFile();
    const payment = { limit: 'credits', id: 'payment-1', tokens: 100 };
    async function run(options) {
      const own = await PGlite.create(folder, options);
      const limiter = createLimiter({ limits: [credits], store: postgresStore(own) });
      const book = ledger(limiter, { db: own, spool: scratchFile() });
      const isNewGrant = await limiter.grant(acme, payment);
      const [{ remaining }] = await limiter.remaining(acme);
      await spend(limiter, 30);
      await limiter.close();
      await book.close();
      const [{ rows }] = (await own.query('select count(*)::int as rows from tokenweir_calls')).rows;
      await own.close();
      return { isNewGrant, remaining, rows };
    }
    // Starting from a copy of an empty database saves seconds.
    const loadDataDir = await db.dumpDataDir('none');
    expect(await run({ loadDataDir })).toEqual({ isNewGrant: true, remaining: 100, rows: 1 });
    expect(await run({})).toEqual({ isNewGrant: false, remaining: 70, rows: 2 });
  });
});

describe.runIf(hasPostgres)('on a server', () => {
  test('stores that start at once on an empty database share one limit', async () => {
    const url = await newDatabase();
    await expectOneSharedLimit(() => poolOn(url));
  });

  test('the default isolation may be serializable', async () => {
    const url = `${sharedUrl}?options=-c default_transaction_isolation=serializable`;
    const { rows } = await poolOn(url).query('show transaction_isolation');
    expect(rows).toEqual([{ transaction_isolation: 'serializable' }]);
    await expectOneSharedLimit(() => poolOn(url), { prefix: uniqueName() });
  });

  test('it works behind PgBouncer in transaction mode', async ({ skip }) => {
    skip(!pgbouncer && !process.env.CI, 'PgBouncer is not installed.');
    expect(pgbouncer, 'CI needs PgBouncer').toBeDefined();
    const url = await behindPgbouncer(await newDatabase(), 2);
    await expectOneSharedLimit(() => poolOn(url));

    const { limiter } = setUpOnPostgres(poolOn(url), [credits]);
    await limiter.grant(acme, { limit: 'credits', id: 'payment-1', tokens: 100 });
    expect(await listed(limiter)).toMatchObject([{ scope: 'acme', capacity: 100 }]);
  });

  test('a pool of one connection serves the store, the ledger and the app', async () => {
    const pool = new pg.Pool({ connectionString: await newDatabase(), max: 1 });
    onTestFinished(() => pool.end());
    await expectToShareWithLedger(pool, () => pool.query('begin; select pg_sleep(0.002); rollback'));
    expect((await pool.query('show statement_timeout')).rows).toEqual([{ statement_timeout: '0' }]);
  });

  test('tables of a newer version are left alone, and the warning says to upgrade', async () => {
    const prefix = uniqueName();
    await setUpOnPostgres(sharedPool(), [shared], { prefix }).left();
    await sharedPool().query(`insert into ${prefix}_store_schema values (99)`);

    const { limiter, warnings } = setUpOnPostgres(sharedPool(), [shared], { prefix });
    await expect(limiter.acquire(input(1))).rejects.toMatchObject({ status: 503 });
    expect(warnings).toMatchObject([{ message: expect.stringMatching(/version 99.*Upgrade tokenweir/) }]);
    expect((await sharedPool().query(`select from ${prefix}_accounts`)).rowCount).toBe(0);

    await sharedPool().query(`delete from ${prefix}_store_schema where version = 99`);
    await until(async () => (await limiter.tryAcquire(input(1))).ok);
  });

  test('a role that cannot create tables works once they exist', async () => {
    const [url, role] = [await newDatabase(), uniqueName()];
    const owner = poolOn(url);
    await owner.query(`create role ${role} login; revoke all on schema public from public`);
    await owner.query(`grant usage on schema public to ${role}`);
    const limited = poolOn(url.replace('postgres@', `${role}@`));

    const { limiter, warnings } = setUpOnPostgres(limited, [credits], { hashKeys: true });
    await expect(limiter.acquire(input(1, acme))).rejects.toMatchObject({ status: 503 });
    expect(warnings).toMatchObject([{ message: expect.stringContaining('permission denied for schema') }]);

    await setUpOnPostgres(owner, [credits]).left();
    await owner.query(`grant select, insert, update, delete on tokenweir_accounts, tokenweir_processes to ${role};
      grant select on tokenweir_store_schema to ${role}`);
    await until(() => limiter.grant(acme, { limit: 'credits', id: 'payment-1', tokens: 100 }).catch(() => false));
    await spend(limiter, 30);
    expect(await listed(limiter)).toMatchObject([{ used: 30, capacity: 100 }]);
  });

  test.each(['UTF8', 'LATIN1'])('odd keys, names and ids stay as they are in a %s database', async (encoding) => {
    const pool = poolOn(await newDatabase(`encoding '${encoding}' template template0`));
    const name = `$$'"\\,堰`;
    const { limiter, warnings } = setUpOnPostgres(pool, [{ ...credits, name }]);
    const short = ["o'brien", '"', '$$', '$1', '$$; select 1; --', 'a\\', '\0', 'a\nb', '🙂', '\ud83d', 'é', 'NULL'];
    const keys = [...short, '堰'.repeat(128), 'k'.repeat(100_000), `${'k'.repeat(100_000)}!`];
    const grantAll = () =>
      Promise.all(keys.map((key, n) => limiter.grant({ key }, { limit: name, id: key.slice(0, 9), tokens: 10 + n })));
    expect({ first: await grantAll(), repeated: await grantAll() }).toEqual({
      first: keys.map(() => true),
      repeated: keys.map(() => false),
    });
    await Promise.all(keys.map((key) => spend(limiter, 10, { key })));

    const meters = (await listed(limiter)).sort((a, b) => a.capacity - b.capacity);
    expect(meters.map(({ scope, used, capacity }) => ({ scope, used, capacity }))).toEqual(
      keys.map((key, n) => ({
        scope: key.length > 128 ? expect.stringMatching(/^sha256:/) : key,
        used: 10,
        capacity: 10 + n,
      })),
    );
    expect(warnings).toEqual([]);
  });

  test('an alert is raised once among all processes', async () => {
    const options = { prefix: uniqueName() };
    const fleet = [1, 2, 3].map(() => setUpOnPostgres(sharedPool(), [shared], options));
    const alerts = fleet.map(({ limiter }) => collect(limiter, 'threshold'));
    await Promise.all(fleet.map(({ limiter }) => spend(limiter, 300)));
    await Promise.all(fleet.map(({ left }) => left()));
    const thresholds = alerts.flat().map(({ threshold }) => threshold);
    expect(thresholds.sort()).toEqual([0.5, 0.8]);
  });

  test("listMeters and the dashboard show another process's meters, over several pages", async () => {
    // One name starts the other, and their accounts lie side by side.
    const limits = ['plan', 'plan 2'].map((name) => ({ name, tokens: 1000, per: 'month' }));
    const options = { prefix: uniqueName() };
    const writer = setUpOnPostgres(sharedPool(), limits, options).limiter;
    const amounts = Array.from({ length: 750 }, (_, index) => index + 1);
    await Promise.all(amounts.map((tokens) => writer.adjust({ key: `t${tokens}` }, { tokens }, { limit: 'plan' })));
    await writer.adjust({ key: 'other' }, { tokens: 999 }, { limit: 'plan 2' });
    await writer.close();

    const { limiter } = setUpOnPostgres(sharedPool(), limits, options);
    const meters = await listed(limiter, { limit: 'plan' });
    expect(meters.map(({ used }) => used).sort((a, b) => a - b)).toEqual(amounts);

    const { view } = watch(limiter);
    // A page does not wait long for the listing, and gets it with a later refresh.
    const fullest = async () => (await view()).meters.budgets.rows.slice(0, 3).map(({ used }) => used);
    await expect.poll(fullest, { timeout: 20_000 }).toEqual([999, 750, 749]);
    const caller = await view('caller', { field: 'key', value: 't7' });
    expect(caller.meters.rows).toContainEqual(expect.objectContaining({ used: 7, capacity: 1000 }));
  });
});

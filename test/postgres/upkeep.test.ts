import { createLimiter } from 'tokenweir';
import { postgresStore } from 'tokenweir/postgres';
import { describe, expect, onTestFinished, test } from 'vitest';
import { input } from '../support/limiter.js';
import { hasPostgres, sharedPool, usePglite, usePostgres } from '../support/postgres.js';
import { listed, setUpOnPostgres, uniqueName } from '../support/postgres-databases.js';
import { until } from '../support/serve.js';
import { scaled } from '../support/soak.js';

const rate = { name: 'rate', tokens: 1000, per: '1m' };
const credits = { name: 'credits', tokens: 0, per: 'lifetime' };
const payment = { limit: 'credits', id: 'payment-1', tokens: 100 };
const acme = { key: 'acme' };

const callers = (count) => Array.from({ length: count }, (_, index) => ({ key: `tenant-${index}` }));

const databases = [
  { name: 'PGlite', use: usePglite },
  ...(hasPostgres ? [{ name: 'PostgreSQL', use: () => ({ newDb: sharedPool }) }] : []),
];

describe.each(databases)('on $name', ({ use }) => {
  const { newDb } = use();

  /** `open` starts a limiter on the same tables each time. */
  async function setUpTables() {
    const [db, prefix] = [await newDb(), uniqueName()];
    const idsIn = async (table) =>
      (await db.query(`select id from ${prefix}_${table} order by id`)).rows.map(({ id }) => id);
    return {
      open: (limits, options = {}) => setUpOnPostgres(db, limits, { prefix, ...options }),
      accounts: async () => (await idsIn('accounts')).map((id) => JSON.parse(id).join(' ')),
      processes: () => idsIn('processes'),
    };
  }

  /** Lets time pass. The next question starts a sweep, and the one after that is answered after its first page. */
  async function pass({ clock, left }, duration) {
    await left();
    await clock.advance(duration);
    await left();
    await left();
  }

  test('accounts are deleted once they are empty, over several pages', async () => {
    const { open, accounts } = await setUpTables();
    const context = open([rate]);
    await Promise.all(callers(450).map((caller) => context.limiter.adjust(caller, { tokens: 500 })));
    await context.left();
    expect(await accounts()).toHaveLength(450);
    await pass(context, '2m');
    await until(async () => (await accounts()).length === 0);
  });

  test('an account stays for as long as it has spend, an override, a balance or an open lease', async () => {
    const { open, accounts } = await setUpTables();
    const context = open([rate, { name: 'day', tokens: 1000, per: 'day' }, { ...credits, when: { key: 'paid' } }]);
    const { limiter, clock } = context;
    await limiter.adjust({ key: 'gone' }, { tokens: 5 }, { limit: 'rate' });
    await limiter.adjust({ key: 'spent' }, { tokens: 5 }, { limit: 'day' });
    await limiter.override({ key: 'raised' }, { limit: 'rate', tokens: 9000, until: clock.now() + 3_600_000 });
    await limiter.grant({ key: 'paid' }, payment);
    const lease = await limiter.acquire(input(5, { key: 'running' }));

    await pass(context, '2m');
    expect(await accounts()).toEqual(['credits paid', 'day running', 'day spent', 'rate raised', 'rate running']);
    lease.settle({ inputTokens: 5, outputTokens: 0 });
    await pass(context, '25h');
    expect(await accounts()).toEqual(['credits paid']);
    await pass(context, '400d');
    expect(await limiter.grant({ key: 'paid' }, payment)).toBe(false);
  });

  test('a refused call and a question leave no account', async () => {
    const { open, accounts } = await setUpTables();
    const { limiter, left } = open([rate, credits]);
    expect(await limiter.tryAcquire(input(5, acme))).toMatchObject({ status: 402 });
    await left({ key: 'curious' });
    expect(await accounts()).toEqual([]);
  });

  test('what a process has left behind is deleted, though nobody calls with that key again', async () => {
    const { open, accounts, processes } = await setUpTables();
    const limits = [{ ...rate, concurrency: 1 }];
    const ended = open(limits).limiter;
    await ended.acquire(input(5, acme));
    await ended.close();

    const context = open(limits);
    for (const duration of ['2m', '2d', '8d']) await pass(context, duration);
    expect({ accounts: await accounts(), processes: await processes() }).toEqual({ accounts: [], processes: [] });
  });

  test('turning on hashKeys keeps balances, overrides and grant ids, and leaves no plain key', async () => {
    const { open, accounts } = await setUpTables();
    const limits = [
      credits,
      { name: 'each', by: ['key', 'model'], tokens: 500, per: 'month' },
      { name: 'company', by: 'all', tokens: 9000, per: 'month' },
    ];
    // Some sort before the hashed keys, and some after.
    const all = [acme, ...callers(250)].map((caller) => ({ ...caller, model: 'small' }));
    const plain = open(limits);
    await Promise.all(all.map((caller) => plain.limiter.grant(caller, payment)));
    await Promise.all(all.map((caller, index) => plain.limiter.adjust(caller, { tokens: 1 + (index % 7) })));
    await plain.limiter.override(all[0], { limit: 'each', tokens: 700 });
    const before = await Promise.all(all.map(plain.left));
    await plain.limiter.close();

    const fleet = [1, 2].map(() => open(limits, { hashKeys: true }));
    for (const after of await Promise.all(fleet.map(({ left }) => Promise.all(all.map(left))))) {
      expect(after).toEqual(before);
    }
    const grants = await Promise.all(all.map((caller) => fleet[0].limiter.grant(caller, payment)));
    expect({
      newGrants: grants.filter(Boolean).length,
      plainKeys: (await accounts()).filter((id) => /acme|tenant/.test(id)),
      warnings: fleet.flatMap(({ warnings }) => warnings),
    }).toEqual({ newGrants: 0, plainKeys: [], warnings: [] });
  });

  test('what a process without hashKeys has spent meanwhile is added at the next start', async () => {
    const { open } = await setUpTables();
    const [plain, hashed] = [open([credits]), open([credits], { hashKeys: true })];
    await hashed.limiter.grant(acme, payment);
    await hashed.limiter.adjust(acme, { tokens: 10 });
    await plain.limiter.adjust(acme, { tokens: 5 });
    await Promise.all([plain.limiter.close(), hashed.limiter.close()]);
    expect(await listed(open([credits], { hashKeys: true }).limiter)).toMatchObject([{ used: 15, capacity: 100 }]);
  });
});

describe.runIf(hasPostgres)('under steady load', () => {
  // On the shared server, another test's transaction would keep old versions of rows alive.
  const { newDb } = usePostgres();

  test('the tables do not grow, even with no vacuum', async () => {
    const pool = await newDb();
    const limits = [
      { name: 'rate', tokens: 1e9, concurrency: 10 },
      { name: 'plan', tokens: 1e12, per: 'month' },
      { name: 'company', by: 'all', tokens: 1e14, per: 'lifetime' },
    ];
    const limiter = createLimiter({ limits, store: postgresStore(pool, { timeout: '10s' }) });
    onTestFinished(() => limiter.close());
    await limiter.remaining({});
    await pool.query(`alter table tokenweir_accounts set (autovacuum_enabled = off);
    alter table tokenweir_processes set (autovacuum_enabled = off)`);

    async function bytesAfter(rounds) {
      const loops = callers(scaled(10, 200)).map(async (caller) => {
        for (let round = 0; round < rounds; round++) {
          (await limiter.acquire(input(100, caller))).settle({ inputTokens: 90, outputTokens: 0 });
        }
      });
      await Promise.all(loops);
      const sizes = "pg_total_relation_size('tokenweir_accounts') + pg_total_relation_size('tokenweir_processes')";
      return (await pool.query(`select (${sizes})::int as bytes`)).rows[0].bytes;
    }
    const warm = await bytesAfter(scaled(50, 1000));
    const later = await bytesAfter(scaled(250, 5000));
    // If each call left its old rows behind, the tables would grow severalfold.
    expect(later).toBeLessThan(warm * 2);
  });
});

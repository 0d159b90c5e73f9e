import { randomUUID } from 'node:crypto';
import { createLimiter, fakeClock } from 'tokenweir';
import { postgresStore } from 'tokenweir/postgres';
import { describe, expect, onTestFinished, test } from 'vitest';
import { collect, input, leftOf } from '../support/limiter.js';
import { hasPostgres, poolOn, sharedPool, sharedUrl, usePostgres } from '../support/postgres.js';
import { COMMIT, drops, startRelay } from '../support/postgres-relay.js';
import { until } from '../support/serve.js';

/** A token costs a dollar. */
const prices = { flat: { input: 1e6, output: 1e6 } };
const limits = [
  { name: 'rate', requests: 2, per: '1000d', when: { key: 'rated' } },
  { name: 'budget', usd: 10_000, per: 'lifetime', when: { key: 'budgeted' } },
  { name: 'slots', concurrency: 5, when: { key: 'budgeted' } },
];
const rated = { key: 'rated' };
const budgeted = { key: 'budgeted', model: 'flat' };
/** It holds $2,100. Before any reply has been seen, it probably costs $1,124. */
const longCall = { ...budgeted, inputTokens: 100, maxOutputTokens: 2000 };
const payment = { limit: 'budget', id: 'payment-1', usd: 500 };

/** `patient` never takes a busy machine for an outage. */
const patient = { timeout: '10s' };
const hasty = { timeout: 200 };

function limiterOn(pool, store, clock = undefined) {
  const limiter = createLimiter({ limits, prices, clock, store: postgresStore(pool, store) });
  onTestFinished(() => limiter.close());
  const warnings = collect(limiter, 'warning');
  return Object.assign(limiter, { warned: () => warnings.map(({ code }) => code) });
}

/** A limiter that reaches the database through a relay, and another that reaches it directly. */
async function setUp(options, { url = sharedUrl, newClock = () => undefined } = {}) {
  const prefix = randomUUID();
  const relay = await startRelay(url);
  const other = limiterOn(poolOn(url), { ...options, ...patient, prefix }, newClock());
  await other.remaining(budgeted);
  const limiter = limiterOn(poolOn(relay.url), { ...options, prefix }, newClock());
  await limiter.remaining(budgeted);
  return { relay, limiter, other, prefix };
}

async function budgetIn(limiter) {
  const [{ used, held }, slots] = await limiter.remaining(budgeted);
  return { used, held, running: slots.capacity - slots.remaining };
}

const isUp = (limiter) => limiter.status().store.isUp;

/** Resolves once the database is back, and has all that the limiter has asked of it. */
async function caughtUp(limiter) {
  await until(() => isUp(limiter));
  await limiter.remaining(budgeted);
}

describe.runIf(hasPostgres).each(['down', 'silent'])('while the database is %s', (fault) => {
  test.each([
    ['fallback', ['ok', 'ok', 'rate_limit_exceeded', 'store_unavailable'], { requestsLeft: 0, used: 0 }],
    ['refuse', Array(4).fill('store_unavailable'), { requestsLeft: 2, used: 0 }],
    ['allow', Array(4).fill('ok'), { requestsLeft: 0, used: 7 }],
  ])("onStoreError: '%s' decides, and the database is told afterwards", async (onStoreError, outcomes, after) => {
    const { relay, limiter, other } = await setUp({ ...hasty, onStoreError });
    relay[fault]();
    const calls = [rated, rated, rated, input(7, budgeted)];
    const attempts = await Promise.all(calls.map((call) => limiter.tryAcquire(call)));
    for (const { lease } of attempts) lease?.settle();
    expect({ outcomes: attempts.map(({ code = 'ok' }) => code), isUp: isUp(limiter) }).toEqual({
      outcomes,
      isUp: false,
    });

    relay.up();
    await caughtUp(limiter);
    const [requestsLeft] = await leftOf(other, rated);
    expect({ requestsLeft, ...(await budgetIn(other)) }).toEqual({ ...after, held: 0, running: 0 });
  });

  test('each outage has one warning, and a call that ends in it is charged afterwards', async () => {
    const { relay, limiter, other } = await setUp(hasty);
    for (const outages of [1, 2]) {
      const lease = await limiter.acquire(longCall);
      relay[fault]();
      lease.settle({ inputTokens: 100, outputTokens: 20 });
      for (let call = 0; call < 3; call++) await limiter.tryAcquire(longCall);
      await expect(limiter.grant(budgeted, payment)).rejects.toMatchObject({ code: 'store_unavailable' });
      relay.up();
      await caughtUp(limiter);
      expect(limiter.warned()).toEqual(Array(outages).fill('store_unavailable'));
      expect(await budgetIn(other)).toEqual({ used: 120 * outages, held: 0, running: 0 });
    }
  });
});

test('the warning gives the reasons when each address of a host refuses the connection', async () => {
  const reasons = ['connect ECONNREFUSED ::1:5432', 'connect ECONNREFUSED 127.0.0.1:5432'];
  const pool = poolOn(sharedUrl);
  pool.connect = () => Promise.reject(new AggregateError(reasons.map((reason) => new Error(reason))));
  const limiter = limiterOn(pool, patient);
  const warnings = collect(limiter, 'warning');
  await limiter.tryAcquire(longCall);
  expect(warnings).toMatchObject([
    { code: 'store_unavailable', message: expect.stringContaining(`${reasons[0]}; Error: ${reasons[1]}`) },
  ]);
});

describe.runIf(hasPostgres)('closing during an outage', () => {
  test('does not wait if nothing is owed', async () => {
    const { relay, limiter } = await setUp(patient);
    relay.down();
    await limiter.tryAcquire(longCall);
    const startedAt = performance.now();
    await limiter.close();
    expect(performance.now() - startedAt).toBeLessThan(2000);
    expect(limiter.warned()).toEqual(['store_unavailable']);
  });

  test('waits to deliver what was spent in it', async () => {
    const { relay, limiter, other } = await setUp({ ...patient, onStoreError: 'allow' });
    relay.down();
    (await limiter.acquire(input(7, budgeted))).settle();
    const closing = limiter.close();
    relay.up();
    await closing;
    expect(await budgetIn(other)).toEqual({ used: 7, held: 0, running: 0 });
  });
});

describe.runIf(hasPostgres).each(Object.keys(drops))('when the connection drops %s', (when) => {
  test('a reservation, its settlement and a grant each take effect once, with no outage', async () => {
    const { relay, limiter, other } = await setUp(patient);
    const [, lease] = await Promise.all([relay.at(COMMIT, drops[when]), limiter.acquire(longCall)]);
    expect(await budgetIn(other)).toEqual({ used: 0, held: 2100, running: 1 });

    await Promise.all([relay.at(COMMIT, drops[when]), lease.settle({ inputTokens: 100, outputTokens: 20 })]);
    await caughtUp(limiter);
    expect(await budgetIn(other)).toEqual({ used: 120, held: 0, running: 0 });

    const [, isNew] = await Promise.all([relay.at(COMMIT, drops[when]), limiter.grant(budgeted, payment)]);
    const [{ capacity }] = await other.remaining(budgeted);
    expect({ isNew, capacity, warned: limiter.warned() }).toEqual({ isNew: true, capacity: 10_500, warned: [] });
  });

  test('and stays down, a settlement takes effect once, and a refused call keeps nothing', async () => {
    const { relay, limiter, other } = await setUp(patient);
    const lease = await limiter.acquire(longCall);
    relay.at(COMMIT, (parts) => {
      drops[when](parts);
      relay.down();
    });
    lease.settle({ inputTokens: 100, outputTokens: 20 });
    expect(await limiter.tryAcquire(longCall)).toMatchObject({ code: 'store_unavailable' });
    relay.up();
    await caughtUp(limiter);
    expect(await budgetIn(other)).toEqual({ used: 120, held: 0, running: 0 });
  });
});

describe.runIf(hasPostgres)('a process that is taken for dead', () => {
  // Each limiter has a clock of its own, so time can pass for one while the other stands still.
  const setUpApart = () => setUp({ ...patient, leasePeriod: '30s' }, { newClock: fakeClock });

  test('has its calls charged after the lease period, and only at their real cost once it is back', async () => {
    const { limiter, other } = await setUpApart();
    const [first, second] = [await limiter.acquire(longCall), await limiter.acquire(longCall)];
    await other.clock.advance('29s');
    expect(await budgetIn(other)).toEqual({ used: 0, held: 4200, running: 2 });
    await other.clock.advance('2s');
    await other.adjust(budgeted, { usd: 1 });
    expect(await budgetIn(other)).toEqual({ used: 2249, held: 0, running: 0 });

    await limiter.clock.advance('31s');
    first.settle({ inputTokens: 100, outputTokens: 20 });
    await caughtUp(limiter);
    expect(await budgetIn(other)).toEqual({ used: 121, held: 2100, running: 1 });
    second.cancel();
    await caughtUp(limiter);
    expect(await budgetIn(other)).toEqual({ used: 121, held: 0, running: 0 });
  });

  test('has its slots again as soon as it is back, though its last commit was never answered', async () => {
    const { relay, limiter, other } = await setUpApart();
    await limiter.acquire(longCall);
    relay.at(COMMIT, (parts) => {
      drops['after the commit, before its answer'](parts);
      relay.down();
    });
    await limiter.adjust(budgeted, { usd: 1 });
    await until(() => !isUp(limiter));
    for (const { clock } of [limiter, other]) await clock.advance('1m');
    expect(await budgetIn(other)).toEqual({ used: 1125, held: 0, running: 0 });

    relay.up();
    await caughtUp(limiter);
    expect(await budgetIn(other)).toEqual({ used: 1, held: 2100, running: 1 });
  });

  test('is not, by one that has only just come back from an outage itself', async () => {
    const { relay, limiter, other } = await setUpApart();
    await other.acquire(longCall);
    relay.down();
    await limiter.tryAcquire(longCall);
    await limiter.clock.advance('5m');
    relay.up();
    await caughtUp(limiter);
    expect(await budgetIn(limiter)).toEqual({ used: 0, held: 2100, running: 1 });
    await limiter.clock.advance('31s');
    expect(await budgetIn(limiter)).toEqual({ used: 1124, held: 0, running: 0 });
  });
});

describe.runIf(hasPostgres)('a database that has lost recent commits', () => {
  /** Gives a function that puts the store's tables back as they are now. */
  async function backUp(prefix) {
    const tables = ['accounts', 'processes'].map((name) => `${prefix}_${name}`);
    const forEach = (statement) => sharedPool().query(tables.map(statement).join(';'));
    await forEach((table) => `create table "${table}_copy" as table "${table}"`);
    return () => forEach((table) => `delete from "${table}"; insert into "${table}" table "${table}_copy"`);
  }
  const usage = { inputTokens: 100, outputTokens: 1024 };

  test('is reported once, though it has never heard of the process', async () => {
    const { limiter, prefix } = await setUp(patient);
    const restore = await backUp(prefix);
    const lease = await limiter.acquire(longCall);
    await restore();
    lease.settle(usage);
    await limiter.acquire(longCall);
    expect(limiter.warned()).toEqual(['store_lost_data']);
    expect(await budgetIn(limiter)).toEqual({ used: 1124, held: 2100, running: 1 });
  });

  test('is no outage when it comes with a new connection, as in a failover', async () => {
    const { relay, limiter, prefix } = await setUp(patient);
    await limiter.adjust(budgeted, { usd: 1 });
    await caughtUp(limiter);
    const restore = await backUp(prefix);
    await limiter.acquire(longCall);
    await restore();
    relay.at(/./, drops['before the commit arrives']);
    const { ok } = await limiter.tryAcquire(longCall);
    expect({ ok, warned: limiter.warned() }).toEqual({ ok: true, warned: ['store_lost_data'] });
  });

  test.each(['before', 'after'])(
    'charges a call whose end it lost as unseen, and one that ends %s the lease period only once',
    async (when) => {
      const { limiter, prefix } = await setUp(patient, { newClock: fakeClock });
      const [ended, running] = [await limiter.acquire(longCall), await limiter.acquire(longCall)];
      const restore = await backUp(prefix);
      ended.settle(usage);
      await caughtUp(limiter);
      await restore();
      await limiter.acquire(input(5, budgeted));

      if (when === 'after') await limiter.clock.advance('31s');
      running.settle({ inputTokens: 100, outputTokens: 20 });
      await caughtUp(limiter);
      await limiter.clock.advance('31s');
      expect(await budgetIn(limiter)).toEqual({ used: 1124 + 120, held: 5, running: 1 });
      expect(limiter.warned()).toEqual(['store_lost_data']);
    },
  );

  test('gets its tables again if it has lost those too, as in a reset during development', async () => {
    const { limiter, prefix } = await setUp(patient);
    const lease = await limiter.acquire(longCall);
    await sharedPool().query(`drop table "${prefix}_accounts", "${prefix}_processes", "${prefix}_store_schema"`);
    lease.settle(usage);
    const { ok } = await limiter.tryAcquire(longCall);
    expect({ ok, warned: limiter.warned() }).toEqual({ ok: true, warned: ['store_lost_data'] });
    expect(await budgetIn(limiter)).toEqual({ used: 1124, held: 2100, running: 1 });
  });

  test('is not what a process finds after two quiet days, when its row has been deleted', async () => {
    const { limiter, prefix } = await setUp(patient, { newClock: fakeClock });
    (await limiter.acquire(longCall)).settle(usage);
    await caughtUp(limiter);
    await limiter.clock.advance('2d');
    await sharedPool().query(`delete from "${prefix}_processes"`);
    (await limiter.acquire(longCall)).settle(usage);
    expect({ ...(await budgetIn(limiter)), warned: limiter.warned() }).toMatchObject({ used: 2248, warned: [] });
  });
});

describe.runIf(hasPostgres)('when the server crashes', () => {
  const server = usePostgres();

  test('a grant has resolved only once it is committed, and is still there', async () => {
    const { relay, limiter, other } = await setUp(patient, { url: await server.newUrl() });
    let isGranted = false;
    const granting = limiter.grant(budgeted, payment).then(() => (isGranted = true));
    const commit = await relay.at(COMMIT, (parts) => parts);
    expect({ left: await leftOf(other, budgeted), isGranted }).toEqual({ left: [10_000, 5], isGranted: false });
    commit.server.write(commit.message);
    await granting;

    await server.crash();
    await server.start();
    expect({ left: await leftOf(other, budgeted), isNew: await other.grant(budgeted, payment) }).toEqual({
      left: [10_500, 5],
      isNew: false,
    });
  });

  test('a process that missed the outage leaves the others their holds until they can be back', async () => {
    const url = await server.newUrl();
    const { relay, limiter, prefix } = await setUp(patient, { url });
    await limiter.acquire(longCall);
    relay.down();
    await server.crash();
    await server.start();
    const pool = poolOn(url);
    await pool.query(`update "${prefix}_processes" set alive_until = now() - interval '5 minutes'`);
    expect(await budgetIn(limiterOn(pool, { ...patient, prefix }))).toEqual({ used: 0, held: 2100, running: 1 });
    relay.up();
  });
});

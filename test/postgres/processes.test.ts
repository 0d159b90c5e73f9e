import { fork } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { setTimeout as pause } from 'node:timers/promises';
import { createLimiter } from 'tokenweir';
import { postgresStore } from 'tokenweir/postgres';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { seeded } from '../../bench/support/random.js';
import { collect } from '../support/limiter.js';
import { hasPostgres, poolOn, sharedUrl, usePostgres } from '../support/postgres.js';
import { BEGIN, COMMIT, drops, startRelay } from '../support/postgres-relay.js';
import { root } from '../support/processes.js';
import { isSoak, scaled } from '../support/soak.js';
import { startProvider } from '../support/upstream.js';

/** A token costs a dollar. */
const prices = { flat: { input: 1e6, output: 1e6 } };
const eventually = (check) => vi.waitFor(check, { timeout: 20_000, interval: 20 });
const sum = (amounts) => amounts.reduce((total, amount) => total + amount, 0);

async function startWorker(url, limits, store) {
  const settings = JSON.stringify({ url, limits, prices, store });
  const child = fork(`${root}test/fixtures/postgres-worker.js`, [settings], { execArgv: [] });
  onTestFinished(() => void child.kill('SIGKILL'));
  await once(child, 'message');
  return { child, run: async (...command) => child.send(command) && (await once(child, 'message'))[0].result };
}

function limiterOn(url, limits, store) {
  const limiter = createLimiter({ limits, prices, store: postgresStore(poolOn(url), { ...store, timeout: '10s' }) });
  onTestFinished(() => limiter.close());
  return Object.assign(limiter, { warnings: collect(limiter, 'warning') });
}

describe.runIf(hasPostgres)('another process', () => {
  const limits = [
    { name: 'budget', usd: 10_000, per: 'lifetime' },
    { name: 'slots', concurrency: 2 },
  ];
  /** It holds $2,100. Before any reply has been seen, it probably costs $1,124. */
  const call = { model: 'flat', inputTokens: 100, maxOutputTokens: 2000 };

  async function budgetIn(limiter) {
    const [{ used, held }, slots] = await limiter.remaining({});
    return { used, held, running: slots.capacity - slots.remaining };
  }

  test('keeps its holds while it lives, and is charged for unseen replies within a lease period of a kill', async () => {
    const leasePeriod = 750;
    const store = { prefix: randomUUID(), leasePeriod, timeout: '10s' };
    const limiter = limiterOn(sharedUrl, limits, store);
    const { child, run } = await startWorker(sharedUrl, limits, store);
    await run('hold', call);
    await run('hold', call);
    await pause(leasePeriod + 100);
    expect(await budgetIn(limiter)).toEqual({ used: 0, held: 4200, running: 2 });

    child.kill('SIGKILL');
    await once(child, 'exit');
    await pause(leasePeriod + 20);
    expect(await limiter.tryAcquire(call)).toMatchObject({ ok: true });
    expect(await budgetIn(limiter)).toEqual({ used: 2248, held: 2100, running: 1 });
  });

  test('that stalls with an account locked holds others up for less than the timeout, and is right afterwards', async () => {
    const store = { prefix: randomUUID() };
    const relay = await startRelay(sharedUrl);
    const limiter = limiterOn(sharedUrl, limits, store);
    await limiter.remaining({});
    const { child, run } = await startWorker(relay.url, limits, store);
    await run('hold', call);
    const stalled = relay.at(BEGIN, ({ server, message }) => {
      child.kill('SIGSTOP');
      server.write(message);
      return once(server, 'data');
    });
    const settling = run('settle', { inputTokens: 100, outputTokens: 20 });
    await stalled;

    const startedAt = performance.now();
    (await limiter.acquire(call)).settle({ inputTokens: 1, outputTokens: 2 });
    const waitedMs = performance.now() - startedAt;
    // The wait shows that the lock was held.
    expect(waitedMs).toBeGreaterThan(100);
    expect(waitedMs).toBeLessThan(1000);

    child.kill('SIGCONT');
    await settling;
    await run('close');
    expect(await budgetIn(limiter)).toEqual({ used: 123, held: 0, running: 0 });
  });
});

describe.runIf(hasPostgres)('four processes under load', () => {
  const server = usePostgres();

  const SLOTS = 6;
  const INPUT_TOKENS = 10;
  const CAP = 40;
  const MOST_A_CALL_COSTS = INPUT_TOKENS + CAP;
  const TOP_UP = 150;
  const limits = [
    { name: 'slots', by: 'all', concurrency: SLOTS },
    { name: 'company', by: 'all', usd: 1e9, per: 'lifetime' },
    { name: 'process', by: 'process', usd: 1e9, per: 'lifetime' },
    { name: 'prepaid-process', by: 'process', usd: 1e9, per: 'lifetime', when: { key: 'prepaid' } },
    { name: 'credits', usd: 0, per: 'lifetime', when: { key: 'prepaid' } },
  ];
  const store = { onStoreError: 'refuse', leasePeriod: 1500 };
  /** Each process has a caller for each of these. A caller has one call open at most. */
  const keys = ['prepaid', 'invoiced', 'invoiced'];

  /** `bill` has a line for each call. `seen` has the most calls that ran at once, and the most by which credit was overdrawn. */
  async function startBiller(credit) {
    const random = seeded(30);
    const bill = [];
    const seen = { running: 0, mostRunning: 0, prepaid: 0, mostOverdrawn: -Infinity };
    const { url } = await startProvider(async ({ body: { key, labels, maxOutputTokens } }) => {
      const outputTokens = Math.min(20 + Math.floor(random() * 30), maxOutputTokens);
      const usd = INPUT_TOKENS + outputTokens;
      bill.push({ key, process: labels.process, usd });
      if (key === 'prepaid') seen.prepaid += usd;
      seen.mostOverdrawn = Math.max(seen.mostOverdrawn, seen.prepaid - credit.paid);
      seen.mostRunning = Math.max(seen.mostRunning, ++seen.running);
      await pause(5 + random() * 20);
      seen.running--;
      return [200, { inputTokens: INPUT_TOKENS, outputTokens }];
    });
    return { url, bill, seen };
  }

  test('pass no shared limit or balance through kills, restarts and drops, and their meters equal the bill', async () => {
    const url = await server.newUrl();
    const relay = await startRelay(url);
    const limiter = limiterOn(url, limits, store);
    const credit = { paid: 0 };
    const { bill, seen, ...provider } = await startBiller(credit);

    async function startBusyWorker() {
      const name = randomUUID();
      const worker = await startWorker(relay.url, limits, store);
      const labels = { process: name };
      const call = { model: 'flat', inputTokens: INPUT_TOKENS, maxOutputTokens: CAP, labels };
      const calls = keys.map((key) => ({ ...call, key }));
      await worker.run('load', provider.url, calls);
      return { ...worker, name };
    }

    /** Pays for a few more calls, and waits for some traffic. The balance thus keeps running out. */
    async function carryOn() {
      const payment = { limit: 'credits', id: randomUUID(), usd: TOP_UP };
      const calls = bill.length;
      credit.paid += TOP_UP;
      await eventually(() => limiter.grant({ key: 'prepaid' }, payment));
      await eventually(() => expect(bill.length).toBeGreaterThan(calls + 30));
    }

    const workers = await Promise.all(Array.from({ length: 4 }, startBusyWorker));
    const killed = [];
    const rounds = scaled(1, 20);
    for (let round = 0; round < rounds; round++) {
      await carryOn();
      const victim = workers.shift();
      const calls = bill.length;
      await vi.waitUntil(() => bill.slice(calls).some(({ process }) => process === victim.name), {
        timeout: 20_000,
        interval: 1,
      });
      victim.child.kill('SIGKILL');
      killed.push(victim);
      workers.push(await startBusyWorker());
      for (const drop of Object.values(drops)) {
        await relay.at(COMMIT, drop);
        await carryOn();
      }
      await server.crash();
      // Every other outage outlasts the lease period.
      await pause(round % 2 === 0 ? 0 : store.leasePeriod + 200);
      await server.start();
      await carryOn();
    }
    const warnings = (await Promise.all(workers.map(({ run }) => run('close')))).flat();

    const meters = await eventually(async () => {
      const listed = [];
      for await (const meter of limiter.listMeters()) listed.push(meter);
      expect(listed.filter(({ held }) => held > 0)).toEqual([]);
      return listed;
    });
    const meterOf = (limit, scope) => meters.find((each) => each.limit === limit && each.scope === scope);
    const usedIn = (limit, scope) => meterOf(limit, scope)?.used ?? 0;
    const billOf = (name, lines = bill) => sum(lines.filter(({ process }) => process === name).map(({ usd }) => usd));
    const errorOf = ({ name }) => usedIn('process', name) - billOf(name);
    const billed = sum(bill.map(({ usd }) => usd));
    const credits = {
      granted: Math.round(meterOf('credits', 'prepaid').capacity),
      used: Math.round(usedIn('credits', 'prepaid')),
    };
    const killedErrors = killed.map(errorOf);
    const prepaid = bill.filter(({ key }) => key === 'prepaid');
    const underestimated = sum(
      killed.map(({ name }) => Math.max(billOf(name, prepaid) - usedIn('prepaid-process', name), 0)),
    );

    expect({
      survivorErrors: workers.map(errorOf),
      companyError: meterOf('company', '').used - billed,
      slotsPassedBy: Math.max(seen.mostRunning - SLOTS, 0),
      granted: credits.granted,
      otherWarnings: warnings.filter((code) => code !== 'store_unavailable'),
    }).toEqual({
      survivorErrors: Array(4).fill(expect.closeTo(0, 3)),
      companyError: expect.closeTo(sum(killedErrors), 3),
      slotsPassedBy: 0,
      granted: credit.paid,
      otherWarnings: [],
    });
    expect(Math.max(...killedErrors.map(Math.abs))).toBeLessThanOrEqual(keys.length * MOST_A_CALL_COSTS);
    expect(credits.used).toBeLessThanOrEqual(credit.paid);
    // The balance was spent to within a call of its end, and past it only by what killed calls cost above their estimates.
    expect(seen.mostOverdrawn).toBeGreaterThan(-MOST_A_CALL_COSTS);
    expect(seen.mostOverdrawn).toBeLessThanOrEqual(Math.round(underestimated));
    if (isSoak) console.log({ rounds, calls: bill.length, billed, killedErrors, underestimated, seen, credits });
  });
});

import fc from 'fast-check';
import { createLimiter, fakeClock } from 'tokenweir';
import { createUpstream } from 'tokenweir/upstream';
import { describe, expect, test } from 'vitest';
import { CALLERS, carefulScript, honestScript } from '../support/app-scripts.js';
import { collect, track } from '../support/limiter.js';
import { BASE_URL, play } from '../support/scripted-app.js';
import { PRICES, simulatedProvider } from '../support/simulated-provider.js';
import { scaled } from '../support/soak.js';
import { stores } from '../support/stores.js';

/*
 * Random apps serve several requests at once, and call a provider that keeps its own bill. Every expected figure is a
 * sum of that bill's lines. A call that is refused never reaches the provider, so any call may be refused.
 */

const MODELS = Object.keys(PRICES);
const AMPLE = 1e7;
/** In microdollars. The dearest call costs about 32,000. */
const budgets = fc.constantFrom(6000, 15_000, 40_000);
const several = (script) => fc.array(script, { minLength: 1, maxLength: 6, size: 'max' });
const [memory] = stores;

const limitsOf = (budget) => [
  { name: 'caller', tokens: AMPLE, concurrency: 99, per: '1d', window: 'sliding' },
  { name: 'model', by: ['key', 'model'], tokens: AMPLE, per: 'day' },
  { name: 'trial', tokens: AMPLE, per: 'day', shadow: true },
  { name: 'budget', usd: budget / 1e6, per: 'month' },
];

const sum = (items, read) => items.reduce((total, item) => total + read(item), 0);
const microdollarsIn = (usd) => Math.round(usd * 1e6);

/** Plays all the scripts at once on a new limiter, and gives each caller's accounts once everything has ended. */
async function simulate(store, scripts, budget = AMPLE) {
  const clock = fakeClock();
  const provider = simulatedProvider(clock);
  const shared = { clock, prices: PRICES };
  const limiter = createLimiter({ ...shared, limits: limitsOf(budget), store: store.create(), maxWait: '3s' });
  const targets = [{ name: 'simulated', baseURL: BASE_URL, apiKey: false }];
  const upstream = createUpstream({ ...shared, targets, fetch: provider.fetch });
  const events = collect(limiter, 'settle');
  const refusals = collect(limiter, 'refuse');
  // Estimates raise warnings, even those that are then corrected.
  limiter.on('warning', () => {});

  /** Reading a meter lets a remote store keep up with the clock. */
  async function tick() {
    await clock.advance(100);
    await limiter.remaining({ key: 'nobody' });
  }

  try {
    const requests = Promise.all(
      scripts.map((script, name) => play({ clock, provider, limiter, upstream }, { ...script, name })),
    );
    const progress = track(requests);
    const deadline = clock.now() + 600_000;
    while (progress.state === 'waiting' && clock.now() < deadline) await tick();
    expect(progress.state, 'Every request ends').not.toBe('waiting');
    await requests;
    await tick();

    const accounts = await Promise.all(
      CALLERS.map(async (key) => ({
        ...(await metersOf(limiter, key)),
        scripts: scripts.filter(({ caller }) => caller === key),
        announced: netOf(events.filter((event) => event.key === key)),
        bill: provider.bill.filter(({ caller }) => caller === key),
      })),
    );
    return { accounts, stats: limiter.stats(), refusals: refusals.length };
  } finally {
    await upstream.close();
    await limiter.close();
  }
}

async function metersOf(limiter, key) {
  const rowsByModel = await Promise.all(MODELS.map((model) => limiter.remaining({ key, model })));
  const used = (name, unit, rows = rowsByModel[0]) => rows.find((row) => row.limit === name && row.unit === unit).used;
  const tokensByModel = rowsByModel.map((rows) => used('model', 'tokens', rows));
  const metered = {
    tokens: used('caller', 'tokens'),
    shadowTokens: used('trial', 'tokens'),
    tokensOfAllModels: sum(tokensByModel, Number),
    microdollars: microdollarsIn(used('budget', 'usd')),
    slots: used('caller', 'concurrency'),
    holds: rowsByModel.flat().filter(({ held }) => held !== 0),
  };
  return { metered, tokensByModel };
}

/** What settle events add up to, less those that they correct. */
function netOf(events) {
  const net = (read) => sum(events, (event) => read(event) - (event.replaces ? read(event.replaces) : 0));
  return {
    tokens: net(({ usage }) => usage.inputTokens + usage.outputTokens),
    microdollars: net(({ usd }) => microdollarsIn(usd)),
  };
}

const tokensOn = (bill) => sum(bill, (line) => line.tokens);
const microdollarsOn = (bill) => sum(bill, (line) => line.microdollars);

/** Only `add` and `upstream` promise to count a call against its own model's limits. */
const reliesOnAddOrUpstream = ({ calls, ending }) =>
  ending !== 'settle' && calls.every(({ isDirect, report }) => !isDirect || report !== 'none');

function expectChargesToEqualTheBill({ accounts, stats }) {
  for (const { metered, tokensByModel, announced, bill, scripts } of accounts) {
    const [tokens, microdollars] = [tokensOn(bill), microdollarsOn(bill)];
    expect({ metered, announced }, 'The charges equal the bill').toEqual({
      metered: { tokens, shadowTokens: tokens, tokensOfAllModels: tokens, microdollars, slots: 0, holds: [] },
      announced: { tokens, microdollars },
    });
    if (!scripts.every(reliesOnAddOrUpstream)) continue;
    expect(tokensByModel).toEqual(MODELS.map((model) => tokensOn(bill.filter((line) => line.model === model))));
  }
  expect(stats).toMatchObject({ active: 0, queued: 0 });
}

function expectBillsWithin(budget, { accounts }) {
  for (const { bill } of accounts) expect(microdollarsOn(bill), 'The budget holds').toBeLessThanOrEqual(budget);
}

const redis = stores.slice(2, 3);

describe.each([
  { ...memory, numRuns: scaled(50, 1000) },
  ...redis.map((store) => ({ ...store, numRuns: scaled(6, 100) })),
])('$name store', ({ numRuns, ...store }) => {
  test('honest apps are charged what the provider bills', async () => {
    let paidCalls = 0;
    const property = fc.asyncProperty(several(honestScript), async (scripts) => {
      const outcome = await simulate(store, scripts);
      expectChargesToEqualTheBill(outcome);
      paidCalls += sum(outcome.accounts, ({ bill }) => bill.length);
    });
    await fc.assert(property, { seed: 1, numRuns });
    expect(paidCalls).toBeGreaterThan(2 * numRuns);
  });

  test('apps that make room for their calls are never billed past a small budget', async () => {
    let refusals = 0;
    let nearlySpent = 0;
    const property = fc.asyncProperty(several(carefulScript), budgets, async (scripts, budget) => {
      const outcome = await simulate(store, scripts, budget);
      expectBillsWithin(budget, outcome);
      expectChargesToEqualTheBill(outcome);
      refusals += outcome.refusals;
      nearlySpent += outcome.accounts.filter(({ bill }) => microdollarsOn(bill) > 0.9 * budget).length;
    });
    await fc.assert(property, { seed: 2, numRuns });
    expect(refusals).toBeGreaterThan(0);
    // A few runs need not come that close.
    if (numRuns >= 50) expect(nearlySpent).toBeGreaterThan(0);
  });
});

describe('the checks can fail', () => {
  const once = { seed: 3, endOnFailure: true };
  const withEachCall = (change) =>
    several(honestScript.map((script) => ({ ...script, calls: script.calls.map((call) => ({ ...call, ...change })) })));

  test('an app that reports a call under two ids is charged more than its bill', async () => {
    const property = fc.asyncProperty(withEachCall({ report: 'under two ids' }), async (scripts) =>
      expectChargesToEqualTheBill(await simulate(memory, scripts)),
    );
    expect((await fc.check(property, once)).errorInstance?.message).toContain('The charges equal the bill');
  });

  test('an app that makes direct calls without room is billed past its budget', async () => {
    const reckless = withEachCall({ isDirect: true, extendsFirst: false, report: 'with id' });
    const property = fc.asyncProperty(reckless, budgets, async (scripts, budget) =>
      expectBillsWithin(budget, await simulate(memory, scripts, budget)),
    );
    expect((await fc.check(property, once)).errorInstance?.message).toContain('The budget holds');
  });
});

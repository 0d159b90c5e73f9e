import { readFileSync } from 'node:fs';
import { fakeClock, fileStore } from 'tokenweir';
import { describe, expect, test } from 'vitest';
import { collect, input, setUp } from '../support/limiter.js';
import { scratchFile, setUpOn, stores } from '../support/stores.js';

/** A dollar per 1,000 tokens. */
const prices = { flat: { input: 1000, output: 1000 } };
const AMOUNTS = { none: 0, basic: 20, pro: 50 };
const plan = { name: 'plan', usd: ({ labels }) => AMOUNTS[labels.plan], per: 'month' };
const on = (name, labels = {}) => ({ key: 'a', model: 'flat', labels: { plan: name, ...labels } });
const basic = on('basic');

function helpersFor({ limiter, clock }) {
  return {
    limiter,
    clock,
    buy: (id, usd, until = 'never', call = { key: 'a' }) => limiter.grant(call, { limit: 'plan', id, usd, until }),
    revoke: (id) => limiter.revoke({ key: 'a' }, { limit: 'plan', id }),
    async spend(usd, call = basic) {
      (await limiter.acquire(input(usd * 1000, call))).settle({ inputTokens: usd * 1000, outputTokens: 0 });
    },
    row: async (call = basic) => (await limiter.remaining(call))[0],
  };
}

describe.each(stores)('$name store', (store) => {
  const start = (limits = [plan]) =>
    helpersFor(setUpOn(store)(limits, { prices, maxWait: 0, clock: fakeClock('2027-01-30') }));

  test('credit that is bought on 30 January is there on 1 February, less what January took', async () => {
    const { buy, spend, row, clock } = start();
    await buy('pi_1', 10);
    await spend(23);
    expect(await row()).toMatchObject({ capacity: 30, used: 23, remaining: 7, credit: 7 });
    await clock.advance('2d');
    expect(await row()).toMatchObject({ capacity: 27, used: 0, credit: 7, resetsAt: new Date('2027-03-01') });
    await spend(27);
    await expect(spend(1)).rejects.toMatchObject({ status: 402 });
  });

  test.each([
    [0, {}],
    [3, { id: 're-7' }],
  ])("changes without the plan's label go by the latest plan, and not by a default of %i", async (usual, id) => {
    const { limiter, buy, spend, row } = start([{ ...plan, usd: ({ labels }) => AMOUNTS[labels.plan] ?? usual }]);
    await spend(1);
    await buy('pi_1', 10);
    await limiter.adjust({ key: 'a' }, { usd: 21 }, { limit: 'plan', ...id });
    expect(await row()).toMatchObject({ used: 22, credit: 8 });
  });

  test('a caller that has made no call needs no label, and a label that is undefined means no plan', async () => {
    const { limiter, buy, row } = start([{ ...plan, usd: ({ labels }) => AMOUNTS[labels.plan] ?? 0 }]);
    await limiter.adjust({ key: 'b' }, { usd: 5 });
    expect(await row({ ...basic, key: 'b' })).toMatchObject({ used: 5, remaining: 15 });
    await buy('pi_1', 10);
    await limiter.adjust(on(undefined), { usd: 5 });
    await limiter.adjust({ key: 'a' }, { usd: -2 });
    expect(await row(on(undefined))).toMatchObject({ used: 3, credit: 7 });
  });

  test('holds count against the amount and the credit together, and a cap is lowered to what both can pay', async () => {
    const { limiter, buy, spend } = start();
    await buy('pi_1', 3);
    await spend(19);
    const lease = await limiter.acquire({ ...basic, inputTokens: 1000 });
    expect(lease.maxOutputTokens).toBeGreaterThan(2990);
    expect(lease.maxOutputTokens).toBeLessThanOrEqual(3000);
    expect((await limiter.tryAcquire(input(100, basic))).ok).toBe(false);
  });

  test('the grant that ends soonest is spent first, and what is left of it ends on its date', async () => {
    const { buy, spend, row, clock, revoke } = start();
    await buy('bought', 10);
    await buy('promotion', 5, '2027-02-10');
    await spend(23);
    await clock.advance('10d');
    expect(await row()).toMatchObject({ credit: 12 });
    await clock.advance('1d');
    expect(await row()).toMatchObject({ capacity: 30, credit: 10 });
    expect({ again: await buy('promotion', 5, '2027-02-10'), revoked: await revoke('promotion') }).toEqual({
      again: false,
      revoked: 0,
    });
  });

  test('a smaller plan takes no credit, and a larger one restores none', async () => {
    const { buy, spend, row } = start();
    await spend(40, on('pro'));
    await expect(spend(1)).rejects.toMatchObject({ status: 402 });
    await buy('pi_1', 10);
    expect(await row()).toMatchObject({ used: 40, remaining: 10, credit: 10 });
    await spend(4);
    expect(await row(on('pro'))).toMatchObject({ used: 44, remaining: 16, credit: 6 });
  });

  test('a caller with no plan spends its credit, and is not told to wait for the next month', async () => {
    const { buy, spend, row } = start();
    await buy('pi_1', 10);
    await spend(9, on('none'));
    await expect(spend(2, on('none'))).rejects.toMatchObject({ status: 402, retryAfterMs: undefined });
    expect(await row(on('none'))).toMatchObject({ credit: 1 });
  });

  test('an override of 0 leaves credit spendable, also for a process that has not seen it', async () => {
    const { limiter, buy, spend, row } = start();
    await spend(5);
    await buy('pi_1', 10);
    await limiter.override(basic, { limit: 'plan', usd: 0 });
    limiter.setLimits([plan]);
    await limiter.adjust(basic, { usd: 4 });
    expect(await row()).toMatchObject({ used: 9, remaining: 6, credit: 6 });
  });

  test("a grant first pays this period's overspend, and not the last one's", async () => {
    const { limiter, buy, row, clock } = start();
    await limiter.adjust(basic, { usd: 23 });
    await buy('pi_1', 10);
    expect(await row()).toMatchObject({ remaining: 7, credit: 7 });
    await limiter.adjust(basic, { usd: 12 });
    await clock.advance('2d');
    await buy('pi_2', 10);
    expect(await row()).toMatchObject({ remaining: 30, credit: 10 });
  });

  test('a correction just after the end of the month returns only the credit that the call took', async () => {
    const { limiter, buy, spend, row, clock } = start();
    await buy('pi_1', 10);
    await spend(18);
    const lease = await limiter.acquire(input(6000, basic));
    lease.settle();
    await clock.advance('2d');
    expect(await row()).toMatchObject({ credit: 6 });
    lease.add({ inputTokens: 1000, outputTokens: 0 });
    expect(await row()).toMatchObject({ used: 0, remaining: 30, credit: 10 });
  });

  test('a new subscription ends the top-ups, and keeps the credit that lasts', async () => {
    const { limiter, buy, spend, row, clock } = start([{ ...plan, anchor: ({ labels }) => labels.since }]);
    const [first, second] = [on('basic', { since: '2027-01-15' }), on('basic', { since: '2027-01-31' })];
    await buy('pi_1', 10, 'never', first);
    await limiter.grant(first, { limit: 'plan', id: 'top-up', usd: 5 });
    await spend(23, first);
    await clock.advance('1d');
    // A reading under the new anchor changes nothing.
    expect(await row(second)).toMatchObject({ used: 0, credit: 10 });
    expect(await row(first)).toMatchObject({ used: 23, credit: 12 });
    await spend(24, second);
    expect(await row(second)).toMatchObject({ used: 24, remaining: 6, credit: 6 });
  });

  test('a balance that becomes a monthly plan keeps what was left of it', async () => {
    const { limiter, buy, spend, row, clock } = start([{ name: 'plan', usd: 0, per: 'lifetime' }]);
    await buy('pi_1', 100);
    await spend(80);
    limiter.setLimits([plan]);
    await clock.advance('2d');
    expect(await row()).toMatchObject({ remaining: 40, credit: 20 });
  });

  test('revoke removes what is left of one grant, once, and a refund does not bring it back', async () => {
    const { limiter, buy, spend, row, revoke } = start();
    const events = collect(limiter, 'revoke');
    const longId = 'ü'.repeat(200);
    expect(await revoke('unknown')).toBe(0);
    await buy(longId, 10);
    await buy('pi_2', 5);
    await spend(23);
    expect({ first: await revoke(longId), second: await revoke(longId) }).toEqual({ first: 7, second: 0 });
    expect(await buy(longId, 10)).toBe(false);
    await limiter.adjust(basic, { usd: -3 });
    expect(await row()).toMatchObject({ used: 20, remaining: 5, credit: 5 });
    expect(events).toMatchObject([{ key: 'a', limit: 'plan', grantId: longId, amounts: { usd: 7 } }]);
  });

  test('credit in tokens and requests is kept for each unit', async () => {
    const { limiter, spend, clock } = start([{ name: 'plan', requests: 1, tokens: 1000, per: 'day' }]);
    await limiter.grant(basic, { limit: 'plan', id: 1, requests: 3, tokens: 5000, until: 'Never' });
    for (const usd of [2, 1]) await spend(usd);
    await clock.advance('1d');
    expect(await limiter.remaining(basic)).toMatchObject([
      { unit: 'requests', remaining: 3, credit: 2 },
      { unit: 'tokens', remaining: 4000, credit: 3000 },
    ]);
  });

  test('many spent grants are all given back by a reset, and listed with their credit', async () => {
    const { limiter, buy, spend, row } = start();
    await Promise.all(Array.from({ length: 30 }, (_, id) => buy(id, 1)));
    for (const usd of [30, 9, 9]) await spend(usd);
    const listed = [];
    for await (const meter of limiter.listMeters()) listed.push(meter);
    expect(listed).toMatchObject([{ scope: 'a', capacity: 50, used: 48, credit: 2 }]);
    await limiter.reset({ key: 'a' });
    expect(await row()).toMatchObject({ used: 0, remaining: 50, credit: 30 });
  });

  test('an adjustment with an id is applied once on each limit, and raises its alerts', async () => {
    const { limiter, buy } = start([
      { ...plan, alertAt: [0.5] },
      { name: 'hour', usd: 100, per: '1h' },
    ]);
    const [events, alerts] = [collect(limiter, 'adjust'), collect(limiter, 'threshold')];
    await buy('pi_1', 10);
    const deliver = () => limiter.adjust(basic, { usd: 20 }, { id: 'pi_1' });
    expect([...(await Promise.all([deliver(), deliver()])), await deliver()]).toEqual([true, false, false]);
    expect(await limiter.remaining(basic)).toMatchObject([{ used: 20 }, { used: 20 }]);
    expect({ events: events.length, alerts: alerts.length }).toEqual({ events: 1, alerts: 1 });
    await expect(limiter.adjust(basic, { usd: 1 }, { id: undefined })).rejects.toThrow('id must be a non-empty string');
  });
});

describe('the state file', () => {
  const open = (path, time, options = {}) =>
    helpersFor(setUp([plan], { prices, store: fileStore(path), clock: fakeClock(time), ...options }));

  test('keeps each grant through a restart in the next month', async () => {
    const path = scratchFile();
    const first = open(path, '2027-01-30');
    await first.buy('pi_1', 10);
    await first.buy('promotion', 5, '2027-02-10');
    await first.spend(23);
    await first.limiter.close();
    const { row, revoke } = open(path, '2027-02-02');
    expect(await row()).toMatchObject({ remaining: 32, credit: 12 });
    expect(await revoke('promotion')).toBe(2);
  });

  test('keeps the grants of a key that had an account both before and after keys came to be hashed', async () => {
    const path = scratchFile();
    for (const [id, hashKeys] of [
      ['pi_1', true],
      ['pi_2', false],
    ]) {
      const { limiter, buy, spend } = open(path, '2027-01-30', { hashKeys });
      await buy(id, 10);
      await spend(12);
      await limiter.close();
    }
    const { limiter, row, buy } = open(path, '2027-01-30', { hashKeys: true });
    expect(await row()).toMatchObject({ used: 24, remaining: 16, credit: 16 });
    expect(await buy('pi_2', 10)).toBe(false);
    await limiter.close();
    expect(readFileSync(path, 'utf8')).not.toContain('["a",');
  });
});

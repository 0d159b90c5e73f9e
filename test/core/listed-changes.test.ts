import { fakeClock } from 'tokenweir';
import { describe, expect, test } from 'vitest';
import { collect, input } from '../support/limiter.js';
import { setUpOn, stores } from '../support/stores.js';

/** A dollar per 1,000 tokens. */
const prices = { flat: { input: 1000, output: 1000 } };

/** Both of its functions throw without their labels. */
const plan = {
  name: 'plan',
  usd: ({ labels }) => ({ pro: 20 })[labels.plan],
  per: 'month',
  anchor: ({ labels }) => labels.since,
};
const labels = { plan: 'pro', since: '2026-12-15', team: 'search' };

describe.each(stores)('$name store', (store) => {
  async function start(limit, key) {
    const context = setUpOn(store)([limit], { prices, clock: fakeClock('2027-01-30') });
    const { limiter } = context;
    const call = { key, model: 'flat', labels };
    (await limiter.acquire(input(18_000, call))).settle({ inputTokens: 18_000, outputTokens: 0 });
    const own = async () => (await limiter.remaining(call))[0];
    await own();
    async function listed() {
      for await (const row of limiter.listMeters()) return row;
    }
    return { ...context, call, own, listed };
  }

  test.each([
    ['a key', 'key', 'acme', { key: 'acme' }],
    ['a secret key', 'key', 'sk-abcdefghijklmnopqrstuvwxyz', { key: expect.stringMatching(/^sha256:/) }],
    ['a label', 'team', 'acme', { labels: { team: 'search' } }],
    ['several fields', ['team', 'model', 'key'], 'acme', { key: 'acme', model: 'flat', labels: { team: 'search' } }],
    ['everyone', 'all', 'acme', { labels: {} }],
  ])('the listed meter of %s is changed without its labels', async (_name, by, key, shown) => {
    const { limiter, clock, own, listed } = await start({ ...plan, by }, key);
    const events = collect(limiter, 'grant');
    const row = JSON.parse(JSON.stringify(await listed()));

    expect(await limiter.grant(row, { id: 'top-up', usd: 5 })).toBe(true);
    expect(await limiter.grant(row, { limit: 'plan', id: 'goodwill', usd: 3, until: 'never' })).toBe(true);
    await limiter.override(row, { usd: 30, until: '2027-02-01' });
    expect(await own()).toMatchObject({ capacity: 38, used: 18, credit: 8 });
    expect(await listed()).toMatchObject({
      override: { amount: 30, until: new Date('2027-02-01') },
      grants: [
        { id: 'top-up', remaining: 5, until: new Date('2027-02-15') },
        { id: 'goodwill', remaining: 3, until: undefined },
      ],
    });
    expect(events[0]).toMatchObject({ ...shown, limit: 'plan', until: new Date('2027-02-15') });

    expect(await limiter.revoke(row, { id: 'goodwill' })).toBe(3);
    await limiter.reset(row);
    await clock.advance('3d');
    expect(await own()).toMatchObject({ capacity: 25, used: 0, credit: 5, resetsAt: new Date('2027-02-15') });
  });

  test('a grant has one id, whether it names a row or a call, and a row keeps to its own limit', async () => {
    const { limiter, call, listed } = await start(plan, 'acme');
    const row = await listed();
    await limiter.grant(call, { limit: 'plan', id: 'pi_1', usd: 5 });
    expect(await limiter.grant(row, { id: 'pi_1', usd: 5 })).toBe(false);
    limiter.setLimits([plan, { ...plan, name: 'other' }]);
    await expect(limiter.reset(row, { limit: 'other' })).rejects.toThrow('limit must be left out, or "plan"');
  });
});

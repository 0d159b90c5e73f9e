/** What every store has to do with anchors, lifetimes, grants and overrides. */

import { deepStrictEqual as equal } from 'node:assert';
import { type Case, type Harness, prompt, waitFor } from './harness.js';

const DAY_MS = 86_400_000;
const a = { key: 'a' };
const b = { key: 'b' };

/** Makes a call to `flat` that costs this much. */
async function spend({ limiter }: Harness, key: string, usd: number): Promise<void> {
  const inputTokens = usd * 1000;
  (await limiter.acquire(prompt(inputTokens, { key }))).settle({ inputTokens, outputTokens: 0 });
}

export const PLAN_CASES: Case[] = [
  [
    "each caller's period starts on its own anniversary",
    [{ name: 'plan', usd: 10, per: 'month', anchor: ({ key }) => (key === 'a' ? '2026-01-31' : '2027-02-12T12:00') }],
    async (harness) => {
      const { clock, left } = harness;
      for (const key of ['a', 'b']) await spend(harness, key, 9);
      equal(
        [await waitFor(harness, prompt(2000, a)), await waitFor(harness, prompt(2000, b))],
        [20.5 * DAY_MS, 2 * DAY_MS],
      );
      await clock.advance('2d');
      equal([await left(a), await left(b)], [[1], [10]]);
      await clock.advance('18.5d');
      equal(await left(a), [10]);
    },
  ],
  [
    'a lifetime balance has what was granted, and is never forgotten',
    [{ name: 'credits', usd: 0, per: 'lifetime' }],
    async (harness) => {
      const { limiter, clock, left } = harness;
      equal(await waitFor(harness, prompt(1, a)), undefined);
      for (const call of [a, b]) await limiter.grant(call, { limit: 'credits', id: 'first', usd: 5 });
      await spend(harness, 'a', 4);
      await clock.advance('4000d');
      equal(await waitFor(harness, prompt(2000, a)), undefined);
      equal(await limiter.grant(a, { limit: 'credits', id: 'first', usd: 5 }), false);
      equal([await left(a), await left(b)], [[1], [5]]);
    },
  ],
  [
    'grants that are made together each count once',
    [{ name: 'credits', tokens: 0, requests: 0, per: 'lifetime' }],
    async ({ limiter, left }) => {
      const grants = Array.from({ length: 30 }, (_, index) => ({ limit: 'credits', id: index % 10, tokens: 100 }));
      const wereNew = await Promise.all(grants.map((grant) => limiter.grant(a, grant)));
      equal([wereNew.filter(Boolean).length, await left(a)], [10, [0, 1000]]);
    },
  ],
  [
    'a top-up ends with its month, and its id outlasts that',
    [{ name: 'plan', usd: 10, per: 'month' }],
    async (harness) => {
      const { limiter, clock, left } = harness;
      await limiter.grant(a, { limit: 'plan', id: 'paid', usd: 5 });
      await spend(harness, 'a', 12);
      equal(await left(a), [3]);
      await clock.advance('30d');
      equal([await limiter.grant(a, { limit: 'plan', id: 'paid', usd: 5 }), await left(a)], [false, [10]]);
      await limiter.grant(a, { limit: 'plan', id: 'paid again', usd: 1 });
      equal(await left(a), [11]);
    },
  ],
  [
    'credit outlasts its month, until it ends or is revoked',
    [{ name: 'plan', usd: 10, per: 'month' }],
    async (harness) => {
      const { limiter, clock, left } = harness;
      await limiter.grant(a, { limit: 'plan', id: 'bought', usd: 5, until: 'never' });
      await limiter.grant(a, { limit: 'plan', id: 'promotion', usd: 3, until: '2027-04-20' });
      await spend(harness, 'a', 12);
      await clock.advance('30d');
      equal(await left(a), [16]);
      await clock.advance('4000d');
      await spend(harness, 'a', 11);
      equal([await limiter.revoke(a, { limit: 'plan', id: 'bought' }), await left(a)], [4, [0]]);
    },
  ],
  [
    'an adjustment with an id counts once',
    [{ name: 'plan', usd: 10, per: 'month' }],
    async ({ limiter, left }) => {
      const refund = (): Promise<boolean> => limiter.adjust(a, { usd: 4 }, { id: 'refund' });
      equal([await refund(), await refund(), await left(a)], [true, false, [6]]);
    },
  ],
  [
    'a top-up lets thresholds be reached again',
    [{ name: 'plan', usd: 10, per: 'month', alertAt: [0.25, 0.8] }],
    async (harness) => {
      await spend(harness, 'a', 9);
      await harness.limiter.grant(a, { limit: 'plan', id: 'paid', usd: 10 });
      for (const usd of [1, 7]) await spend(harness, 'a', usd);
      await harness.left(a);
      equal(harness.alerts, ['a 0.25', 'a 0.8', 'a 0.8']);
    },
  ],
  [
    "an override sets one caller's size and rate until it ends",
    [{ name: 'rate', tokens: 600, concurrency: 2 }],
    async (harness) => {
      const { limiter, clock, left } = harness;
      await limiter.override(a, { limit: 'rate', tokens: 6000, until: clock.now() + DAY_MS });
      await spend(harness, 'a', 5);
      await clock.advance('10s');
      equal(
        [await left(a), await left(b)],
        [
          [2000, 2],
          [600, 2],
        ],
      );
      await clock.advance('1d');
      equal(await left(a), [600, 2]);
    },
  ],
  [
    'an override with no end stays until it is removed, beside grants',
    [{ name: 'plan', usd: 10, per: 'month' }],
    async ({ limiter, clock, left }) => {
      await limiter.override(a, { limit: 'plan', usd: 2 });
      await clock.advance('400d');
      await limiter.grant(a, { limit: 'plan', id: 'paid', usd: 5 });
      equal(await left(a), [7]);
      await limiter.override(a, { limit: 'plan' });
      equal(await left(a), [15]);
    },
  ],
  [
    'grants and overrides survive a change of the limit',
    [{ name: 'plan', usd: 10, per: 'month' }],
    async (harness) => {
      const { limiter, left } = harness;
      await limiter.grant(a, { limit: 'plan', id: 'paid', usd: 5 });
      await limiter.override(a, { limit: 'plan', usd: 20 });
      limiter.setLimits([{ name: 'plan', requests: 3, usd: 1, per: 'month' }]);
      await spend(harness, 'a', 22);
      equal(await left(a), [2, 3]);
    },
  ],
  [
    'a markup counts only on its own limit',
    [
      { name: 'price', usd: 10, per: 'lifetime', markup: 1.5 },
      { name: 'cost', by: 'all', usd: 10, per: 'month' },
    ],
    async (harness) => {
      await spend(harness, 'a', 2);
      await harness.limiter.acquire(prompt(1000, a));
      const rows = await harness.limiter.remaining(a);
      equal(
        rows.map(({ used, held }) => [used, held]),
        [
          [3, 1.5],
          [2, 1],
        ],
      );
    },
  ],
];

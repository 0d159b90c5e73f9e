/** What every store has to do with reservations, charges and refunds. */

import { deepStrictEqual as equal } from 'node:assert';
import { type Case, prompt, waitFor } from './harness.js';

export const METER_CASES: Case[] = [
  [
    'a reservation takes from every meter or from none',
    [
      { name: 'wide', requests: 10, tokens: 1000 },
      { name: 'tight', tokens: 100 },
    ],
    async (harness) => {
      equal([await waitFor(harness, prompt(80)), await waitFor(harness, prompt(80))], ['admitted', 36_000]);
      equal(await harness.left(), [9, 920, 20]);
    },
  ],
  [
    'reservations that are made together never overshoot',
    [{ name: 'slots', concurrency: 3 }],
    async (harness) => {
      const waits = await Promise.all(Array.from({ length: 30 }, () => waitFor(harness, {})));
      equal(waits.filter((wait) => wait === 'admitted').length, 3);
    },
  ],
  [
    'operations take effect in the order of the calls',
    [{ name: 'slot', concurrency: 1 }],
    async ({ limiter }) => {
      for (let round = 0; round < 10; round++) (await limiter.acquire()).settle();
      equal(limiter.stats().admitted, 10);
    },
  ],
  [
    'limits and scopes are kept apart, whatever their names',
    [
      { name: 'a', requests: 5 },
      { name: 'a:b', requests: 5 },
    ],
    async ({ limiter, left }) => {
      const keys = ['', 'c', 'b:c', 'C', '../c', '__proto__', 'ü {x}\n', 'x'.repeat(500)];
      for (const key of keys) await limiter.acquire({ key });
      for (const key of keys) equal(await left({ key }), [4, 4]);
    },
  ],
  [
    'a charge drains from a bucket, and a hold does not',
    [{ name: 'bucket', tokens: 600 }],
    async ({ limiter, clock, left }) => {
      const lease = await limiter.acquire({ inputTokens: 300, maxOutputTokens: 200 });
      await clock.advance('10s');
      equal(await left(), [200]);
      await clock.advance('1h');
      equal(await left(), [400]);
      lease.settle({ inputTokens: 300, outputTokens: 50 });
      equal(await left(), [550]);
    },
  ],
  [
    'a charge leaves a sliding window one period later',
    [{ name: 'sliding', tokens: 500, window: 'sliding' }],
    async (harness) => {
      await harness.limiter.acquire(prompt(500));
      await harness.clock.advance('45s');
      equal(await waitFor(harness, prompt(1)), 15_000);
      await harness.clock.advance('15s');
      equal(await harness.left(), [500]);
    },
  ],
  [
    'a refund returns only what is still on the meter',
    [{ name: 'bucket', tokens: 600 }],
    async ({ limiter, clock, left }) => {
      const drained = await limiter.acquire(prompt(500));
      await clock.advance('1m');
      const fresh = await limiter.acquire(prompt(200));
      drained.cancel();
      equal(await left(), [400]);
      fresh.cancel();
      equal(await left(), [600]);
    },
  ],
  [
    'a budget announces each threshold once, and starts again with its period',
    [{ name: 'budget', usd: 1, per: 'day', alertAt: [0.5, 1] }],
    async (harness) => {
      const { limiter, clock, left, alerts } = harness;
      for (const tokens of [500, 470]) (await limiter.acquire(prompt(tokens, { key: 'a' }))).settle();
      for (let round = 0; round < 2; round++) equal(await waitFor(harness, prompt(100, { key: 'a' })), 43_200_000);
      equal(alerts, ['a 0.5', 'a 1']);
      await clock.advance('12h');
      equal(await left({ key: 'a' }), [1]);
    },
  ],
  [
    "an operator's credit stops at nothing used",
    [{ name: 'budget', usd: 10, per: 'month' }],
    async ({ limiter, left }) => {
      for (const usd of [3, -5, 1]) await limiter.adjust({}, { usd });
      equal(await left(), [9]);
    },
  ],
  [
    'what is used and held survives a change of units and window',
    [{ name: 'changing', tokens: 1000 }],
    async ({ limiter, left }) => {
      const lease = await limiter.acquire({ inputTokens: 300, maxOutputTokens: 100 });
      limiter.setLimits([{ name: 'changing', requests: 7, tokens: 2000, per: 'month' }]);
      equal(await left(), [7, 1600]);
      lease.settle({ inputTokens: 300, outputTokens: 10 });
      equal(await left(), [7, 1690]);
    },
  ],
];

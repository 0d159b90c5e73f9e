/** What a store that has `list` has to do. */

import { deepStrictEqual as equal } from 'node:assert';
import type { ListedMeter, ListOptions } from '@tokenweir/core';
import { type Case, type Harness, prompt, waitFor } from './harness.js';

async function listed({ limiter }: Harness, options?: ListOptions): Promise<ListedMeter[]> {
  const meters: ListedMeter[] = [];
  for await (const meter of limiter.listMeters(options)) meters.push(meter);
  return meters.sort((one, other) => `${one.limit} ${one.scope}`.localeCompare(`${other.limit} ${other.scope}`));
}

export const LIST_CASES: Case[] = [
  [
    'it lists every account of a limit once, and none of a limit with a like name',
    [
      { name: 'a*', requests: 5, per: 'day' },
      { name: 'a*:b', requests: 5, per: 'day', when: { key: 'b:c' } },
    ],
    async (harness) => {
      const keys = ['', 'b:c', '__proto__', 'ü [x]*\n', ...Array.from({ length: 300 }, (_, index) => `${index}`)];
      await Promise.all(keys.map((key) => harness.limiter.adjust({ key }, { requests: 1 })));
      equal((await listed(harness, { limit: 'a*' })).map(({ scope }) => scope).sort(), keys.sort());
      equal(
        (await listed(harness, { scope: 'b:c' })).map(({ limit }) => limit),
        ['a*', 'a*:b'],
      );
      equal(await listed(harness, { scope: 'nobody' }), []);
    },
  ],
  [
    'a listed meter reads as it does for its caller, without the labels that its size and period go by',
    [
      { name: 'bucket', tokens: ({ labels }) => Number(labels.size) * 1000, concurrency: 3 },
      { name: 'credits', usd: 0, per: 'lifetime' },
      { name: 'plan', usd: ({ labels }) => Number(labels.size), per: 'month', anchor: ({ labels }) => labels.since },
      { name: 'sliding', usd: 9, per: '30d' },
    ],
    async (harness) => {
      const { limiter, clock } = harness;
      const call = { key: 'a', labels: { size: 7.7, since: '2027-01-12' } };
      for (const limit of ['credits', 'plan']) await limiter.grant(call, { limit, id: 1, usd: 5 });
      (await limiter.acquire(prompt(3000, call))).settle();
      await clock.advance('10s');
      await limiter.acquire(prompt(1000, call));
      const own = await limiter.meters(call);
      const expected = own.map((meter) => ({
        ...meter,
        isSpent: false,
        isOverridden: false,
        override: undefined,
        grants: meter.credit > 0 ? [{ id: '1', remaining: meter.credit, until: meter.resetsAt }] : [],
      }));
      equal(await listed(harness), expected);
    },
  ],
  [
    'a sliding budget with under a cent left is spent, and so is a caller whom an override has stopped',
    [{ name: 'plan', usd: 10, per: '30d' }],
    async (harness) => {
      const { limiter } = harness;
      await limiter.adjust({ key: 'a' }, { usd: 9.9999 });
      await limiter.override({ key: 'b' }, { limit: 'plan', usd: 0 });
      await limiter.adjust({ key: 'c' }, { usd: 9.9 });
      const states = (await listed(harness)).map(({ isSpent, isOverridden }) => [isSpent, isOverridden]);
      equal(states, [
        [true, false],
        [true, true],
        [false, false],
      ]);
    },
  ],
  [
    'a budget is listed as spent once it refuses, and not at all in its next period',
    [{ name: 'plan', usd: 1, per: 'month', anchor: () => '2027-01-12' }],
    async (harness) => {
      await harness.limiter.adjust({ key: 'a' }, { usd: 0.97 });
      const spent = async (): Promise<boolean[]> => (await listed(harness)).map(({ isSpent }) => isSpent);
      equal(await spent(), [false]);
      await waitFor(harness, prompt(100, { key: 'a' }));
      equal(await spent(), [true]);
      await harness.clock.advance('2d');
      equal(await spent(), []);
    },
  ],
];

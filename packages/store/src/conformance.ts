import { deepStrictEqual as equal } from 'node:assert';
import { hash } from 'node:crypto';
import { type Lease, type LimitOptions, memoryStore } from '@tokenweir/core';
import type { Store } from '@tokenweir/core/store';
import { type Harness, withLimiter } from './harness.js';
import { LIST_CASES } from './list-cases.js';
import { METER_CASES } from './meter-cases.js';
import { PLAN_CASES } from './plan-cases.js';

export interface ConformanceTest {
  readonly name: string;
  /** Rejects if the store does not conform. */
  readonly run: () => Promise<void>;
}

const MIXED_LIMITS: LimitOptions[] = [
  { name: 'bucket', requests: 20, tokens: 3000, concurrency: 4 },
  { name: 'sliding', by: 'all', inputTokens: 4000, outputTokens: 2500, window: 'sliding' },
  { name: 'budget', usd: 20, per: 'day', timeZone: 'Asia/Kolkata' },
  { name: 'plan', usd: 15, per: 'day', markup: 1.25, anchor: ({ key }) => `2027-01-31T1${key}:30` },
  { name: 'credits', usd: 10, per: 'lifetime' },
];

/** Does the same arbitrary steps on every run, and gives all that the limiter answered. */
async function arbitraryRun({ limiter, clock, alerts }: Harness): Promise<unknown[]> {
  const leases: Lease[] = [];
  const answers: unknown[] = [];
  for (let step = 0; step < 300; step++) {
    const [action = 0, size = 0, other = 0] = hash('sha256', `${step}`, 'buffer');
    const call = { key: other % 2, model: 'flat', inputTokens: size * 3, maxOutputTokens: other * 2 };
    if (action < 96) {
      const attempt = await limiter.tryAcquire(call);
      if (attempt.ok) leases.push(attempt.lease);
      else answers.push(attempt);
    } else if (action < 176) leases.shift()?.settle({ inputTokens: size * 3, outputTokens: other });
    else if (action < 192) leases.pop()?.cancel();
    else if (action < 208) await limiter.adjust(call, { usd: size / 128 - 1, tokens: other - 128 });
    else if (action < 222) {
      const name = { limit: other < 128 ? 'plan' : 'credits', id: size % 16 };
      const until = [undefined, 'never', clock.now() + 1 + size * 1_000_000][other % 3];
      if (action < 219) answers.push(await limiter.grant(call, { ...name, usd: size / 32, until }));
      else answers.push(await limiter.revoke(call, name));
    } else if (action < 226) {
      await limiter.override(call, { limit: 'bucket', tokens: size * 20, until: clock.now() + 1 + other * 1000 });
    } else await clock.advance(size * (action < 248 ? 100 : 100_000));
    answers.push(await limiter.remaining(call));
  }
  return [answers, alerts];
}

/**
 * The tests that every store has to pass, for any test runner. `createStore` gives a new, empty store each time. That
 * store has to go by the `now` that it is given, because the tests use a fake clock.
 */
export function conformanceTests(createStore: () => Store | Promise<Store>): ConformanceTest[] {
  return [
    ...[...METER_CASES, ...PLAN_CASES].map(([name, limits, check]) => ({
      name,
      run: async () => withLimiter(await createStore(), limits, check),
    })),
    ...LIST_CASES.map(([name, limits, check]) => ({
      name: `if it has list(), ${name}`,
      async run() {
        const store = await createStore();
        await withLimiter(store, limits, store.list ? check : async () => {});
      },
    })),
    {
      name: 'it gives the same answers as the memory store to 300 arbitrary steps',
      async run() {
        const expected = await withLimiter(memoryStore(), MIXED_LIMITS, arbitraryRun);
        equal(await withLimiter(await createStore(), MIXED_LIMITS, arbitraryRun), expected);
      },
    },
  ];
}

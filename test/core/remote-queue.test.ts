import fc from 'fast-check';
import { fakeClock, memoryStore } from 'tokenweir';
import { describe, expect, test } from 'vitest';
import { input, setUp, track } from '../support/limiter.js';
import { scaled } from '../support/soak.js';

/** A limiter whose store answers after `roundTripMs`, and knows nothing of turns. */
function setUpDistant(limits, roundTripMs, options = {}) {
  const clock = fakeClock();
  const near = memoryStore();
  const late = (answer) => new Promise((resolve) => clock.setTimer(() => resolve(answer), roundTripMs));
  const store = {
    isRemote: true,
    isLasting: false,
    open: (host) => near.open(host),
    reserve: (entries, now) => late(near.reserve(entries, now)),
    inspect: (entries, now) => late(near.inspect(entries, now)),
    apply: (entries, now) => near.apply(entries, now),
  };
  return setUp(limits, { clock, store, ...options });
}

describe('with a distant store', () => {
  test("a queue drains at the limit's rate", async () => {
    const { limiter, clock } = setUpDistant([{ requests: 200, per: '1s' }], 21);
    const calls = Array.from({ length: 1200 }, () => track(limiter.acquire()));
    await clock.advance('5100ms');
    expect(calls.filter(({ state }) => state === 'admitted')).toHaveLength(1200);
  });

  test('property: waiters are admitted in the same order as with a store at hand', async () => {
    const call = fc.record({ key: fc.constantFrom('a', 'b', 'c'), tokens: fc.integer({ min: 1, max: 900 }) });
    const limits = [{ by: 'all', inputTokens: 1000, per: '1s' }];
    async function orderOf(calls, { limiter, clock }) {
      limiter.acquire(input(1000)).then((lease) => lease.settle({ inputTokens: 1500 }));
      await clock.advance('100ms');
      const order = [];
      for (const [index, { key, tokens }] of calls.entries()) {
        limiter.acquire(input(tokens, { key })).then((lease) => {
          order.push(index);
          lease.settle({ inputTokens: tokens });
        });
      }
      await clock.advance('29s');
      return order;
    }
    const property = fc.asyncProperty(fc.array(call, { minLength: 5, maxLength: 25 }), async (calls) => {
      const expected = await orderOf(calls, setUp(limits));
      expect([expected.length, await orderOf(calls, setUpDistant(limits, 30))]).toEqual([calls.length, expected]);
    });
    await fc.assert(property, { seed: 1, numRuns: scaled(10, 40) });
  });

  test('property: every call is answered by its deadline, and all that was not admitted comes back', async () => {
    const call = fc.record({
      key: fc.constantFrom('a', 'b', 'c'),
      priority: fc.constantFrom('high', 'normal', 'low'),
      tokens: fc.integer({ min: 1, max: 500 }),
      maxWait: fc.nat(1500),
      abortAfterMs: fc.option(fc.nat(800)),
      gapMs: fc.nat(30),
    });
    const property = fc.asyncProperty(fc.array(call, { maxLength: 40, size: 'max' }), async (calls) => {
      const limits = [
        { concurrency: 2 },
        { by: 'all', inputTokens: 1000, per: '1s' },
        { by: 'all', requests: 1000, per: 'day' },
      ];
      const { limiter, clock, left } = setUpDistant(limits, 20);
      const waits = [];
      for (const { tokens, abortAfterMs, gapMs, ...rest } of calls) {
        const aborter = new AbortController();
        if (abortAfterMs !== null) clock.setTimer(() => aborter.abort(), abortAfterMs);
        const acquiring = limiter.acquire(input(tokens, { ...rest, signal: aborter.signal }));
        acquiring.then((lease) => clock.setTimer(() => lease.settle({ inputTokens: tokens }), 50)).catch(() => {});
        waits.push({ outcome: track(acquiring, clock), latest: clock.now() + rest.maxWait + 60 });
        await clock.advance(gapMs);
      }
      await clock.advance('5s');
      for (const { outcome, latest } of waits) expect(outcome.at).toBeLessThanOrEqual(latest);
      const reading = left({ key: 'a' });
      await clock.advance(20);
      const admitted = waits.filter(({ outcome }) => outcome.state === 'admitted').length;
      expect(await reading).toEqual([2, 1000, 1000 - admitted]);
    });
    await fc.assert(property, { seed: 1, numRuns: scaled(12, 60) });
  });
});

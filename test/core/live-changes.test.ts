import { fakeClock } from 'tokenweir';
import { describe, expect, test } from 'vitest';
import { collect, input, track } from '../support/limiter.js';
import { until } from '../support/serve.js';
import { setUpOn, stores } from '../support/stores.js';

describe.each(stores)('$name store', (store) => {
  const setUp = setUpOn(store);

  test('a shadow limit reports what does not fit, counts only what does, and affects nobody', async () => {
    const { limiter, left } = setUp([{ requests: 10 }, { name: 'trial', tokens: 1000, shadow: true }]);
    const refused = collect(limiter, 'refuse');
    for (const tokens of [600, 600, 5000, 300])
      (await limiter.acquire(input(tokens))).settle({ inputTokens: tokens - 100 });
    await left();
    expect(await left()).toEqual([6, 300]);
    expect(refused).toMatchObject([
      { shadow: true, limit: 'trial', status: 429 },
      { shadow: true, status: 413 },
    ]);
    expect(limiter.stats()).toMatchObject({ admitted: 4, refused: 0 });
  });

  test('a shadow limit whose function throws only warns', async () => {
    const { limiter } = setUp([{ tokens: () => JSON.parse('{'), shadow: true }]);
    const warnings = collect(limiter, 'warning');
    await limiter.acquire();
    expect(warnings).toMatchObject([{ code: 'shadow_failed' }]);
  });

  test('setLimits keeps what was used and held, through a change of units and window', async () => {
    const { limiter, left } = setUp([{ name: 'a', tokens: 1000, concurrency: 2 }]);
    const lease = await limiter.acquire({ inputTokens: 500, maxOutputTokens: 100 });
    limiter.setLimits([{ name: 'a', requests: 5, tokens: 2000, window: 'sliding' }]);
    expect(await left()).toEqual([5, 1400]);
    lease.settle({ inputTokens: 500, outputTokens: 50 });
    limiter.setLimits([{ name: 'a', tokens: 1000, concurrency: 2 }]);
    expect(await left()).toEqual([450, 2]);
    expect(() => limiter.setLimits([{ name: 'a', tokens: -1 }])).toThrow('limits[0].tokens');
    expect(await left()).toEqual([450, 2]);
  });

  test('a lease from before a change of period does not wipe what has been spent since', async () => {
    const { limiter, clock, left } = setUp([{ tokens: 1000, per: 'day' }], { clock: fakeClock('2027-03-10T12:00Z') });
    const old = await limiter.acquire(input(10));
    limiter.setLimits([{ name: 'limit-1', tokens: 1000, per: 'month' }]);
    await limiter.adjust({}, { tokens: 800 });
    await clock.advance('1d');
    old.settle({ inputTokens: 10, outputTokens: 5 });
    expect(await left()).toEqual([185]);
  });

  test('extensions that wait across a change of `by` are both served', async () => {
    const { limiter, clock } = setUp([{ by: 'all', tokens: 1000, per: '1s' }]);
    async function extension() {
      const lease = await limiter.acquire(input(1000, { key: 'a' }));
      lease.add({ inputTokens: 1000 });
      return track(lease.extend(input(500)));
    }
    const first = await extension();
    limiter.setLimits([{ name: 'limit-1', by: 'key', tokens: 1000, per: '1s' }]);
    const second = await extension();
    await until(async () => ![first.state, second.state].includes('waiting') || (await clock.advance(100)));
    expect([first.state, second.state]).toEqual(['admitted', 'admitted']);
  });

  test('setLimits looks at the waiters again, and a higher rate applies at once', async () => {
    const { limiter, clock, left } = setUp([{ name: 'a', tokens: 600 }], { maxWait: '5m' });
    await limiter.acquire(input(600));
    const waiters = [100, 500, 100].map((tokens) => track(limiter.acquire(input(tokens))));
    await until(() => limiter.stats().queued === 3);
    await left();
    limiter.setLimits([
      { name: 'a', tokens: 60_000, burst: { tokens: 700 } },
      { name: 'b', inputTokens: 400 },
    ]);
    await until(() => waiters[0].state === 'admitted' && limiter.stats().queued === 1);
    const start = clock.now();
    await until(async () => waiters[2].state === 'admitted' || (await clock.advance(10)));
    expect(clock.now() - start).toBeLessThan(2000);
    expect(waiters[1].value).toMatchObject({ status: 413, limit: 'b' });
  });
});

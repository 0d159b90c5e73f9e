import { createLimiter, memoryStore } from 'tokenweir';
import { afterEach, beforeEach, describe, expect, test, vi } from 'vitest';
import { leftOf } from '../support/limiter.js';

const HOUR_MS = 3_600_000;

describe('a step of the wall clock', () => {
  beforeEach(() => vi.useFakeTimers({ now: new Date('2027-01-31T23:30:00Z') }));
  afterEach(() => vi.useRealTimers());

  const step = (ms) => vi.setSystemTime(Date.now() + ms);
  const limiterWith = (limit) => createLimiter({ limits: [limit], store: memoryStore() });

  test.each([-HOUR_MS, HOUR_MS])('by %d ms changes no duration', async (stepMs) => {
    const limiter = limiterWith({ requests: 1, per: '10s' });
    await limiter.acquire();
    const admitted = vi.fn();
    limiter.acquire().then(admitted);
    step(stepMs);
    await vi.advanceTimersByTimeAsync(9900);
    expect([admitted.mock.calls.length, (await limiter.tryAcquire()).ok]).toEqual([0, false]);
    await vi.advanceTimersByTimeAsync(300);
    expect(admitted).toHaveBeenCalledOnce();
  });

  test.each([{ per: 'month' }, { per: '1d' }])('forward and back loses no spend of %j', async (period) => {
    const limiter = limiterWith({ usd: 10, ...period });
    await limiter.adjust({}, { usd: 6 });
    step(40 * 24 * HOUR_MS);
    await limiter.adjust({}, { usd: 1 });
    await vi.advanceTimersByTimeAsync(600_000);
    step(-40 * 24 * HOUR_MS);
    expect(await leftOf(limiter)).toEqual([3]);
  });

  test('forward is believed once it has lasted for an hour', async () => {
    vi.setSystemTime(new Date('2027-01-20T00:00:00Z'));
    const limiter = limiterWith({ usd: 10, per: 'month' });
    step(20 * 24 * HOUR_MS);
    const before = limiter.clock.now();
    await vi.advanceTimersByTimeAsync(HOUR_MS);
    expect([new Date(before).toISOString(), limiter.clock.now()]).toEqual(['2027-01-20T00:00:00.000Z', Date.now()]);
  });

  test('back is not overshot by a process that is idle for long', async () => {
    const limiter = limiterWith({ requests: 1 });
    step(-HOUR_MS / 4);
    await vi.advanceTimersByTimeAsync(2 * 24 * HOUR_MS);
    expect(limiter.clock.now()).toBe(Date.now());
  });

  test('back is caught up with slowly', async () => {
    const limiter = limiterWith({ requests: 1 });
    step(-60_000);
    for (let minute = 0; minute < 101; minute++) {
      await vi.advanceTimersByTimeAsync(60_000);
      limiter.clock.now();
    }
    expect(Math.abs(limiter.clock.now() - Date.now())).toBeLessThanOrEqual(1000);
  });
});

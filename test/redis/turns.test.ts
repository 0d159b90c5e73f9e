import { randomUUID } from 'node:crypto';
import { setTimeout as pause } from 'node:timers/promises';
import { createLimiter } from 'tokenweir';
import { redisStore } from 'tokenweir/redis';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { hasRedis, sharedClients } from '../support/redis.js';
import { scaled } from '../support/soak.js';

/** Limiters on the same meters, each of which Redis takes for a process. */
function fleetOf(count, limits) {
  const prefix = randomUUID();
  return Array.from({ length: count }, () => {
    const limiter = createLimiter({ limits, store: redisStore(sharedClients.ioredis(), { prefix, timeout: '10s' }) });
    onTestFinished(() => limiter.close());
    return limiter;
  });
}

/** Keeps some callers busy until their limiter closes, and counts their calls. */
function flood(limiter, call, callers = 5) {
  const tally = { calls: 0 };
  async function caller() {
    for (; ; tally.calls++) {
      const lease = await limiter.acquire(call);
      await pause(10 + (tally.calls % 7));
      lease.settle();
    }
  }
  for (let index = 0; index < callers; index++) caller().catch(() => {});
  return tally;
}

const until = (check) => vi.waitUntil(check, { timeout: 20_000, interval: 10 });

describe.runIf(hasRedis)('across processes', () => {
  test('calls that need two busy limits do not starve, nor wait for each other', async () => {
    const limits = ['x', 'y'].map((name) => ({ name, by: 'all', concurrency: 1, when: { [name]: 'yes' } }));
    const [first, second, ...others] = fleetOf(4, limits);
    const floods = [flood(first, { labels: { x: 'yes', y: 'no' } }), flood(second, { labels: { x: 'no', y: 'yes' } })];
    await until(() => floods.every(({ calls }) => calls > 3));
    const both = others.map((limiter, key) => flood(limiter, { key, labels: { x: 'yes', y: 'yes' } }, 1));
    await until(() => both.every(({ calls }) => calls >= 3));
    expect(others.map((limiter) => limiter.stats().refused)).toEqual([0, 0]);
  });

  test('priority holds through changes of the limits', async () => {
    const limits = [{ name: 'slot', by: 'all', concurrency: 1 }];
    const [urgent, idle] = fleetOf(2, limits);
    const [critical, low] = [flood(urgent, { priority: 'critical' }), flood(idle, { priority: 'low' })];
    await until(() => critical.calls > 3);
    for (let change = 0; change < 50; change++) await pause(1, urgent.setLimits(structuredClone(limits)));
    await pause(100);
    const [criticalBefore, lowBefore] = [critical.calls, low.calls];
    await until(() => critical.calls > criticalBefore + 30);
    expect(low.calls - lowBefore).toBeLessThan(3);
  });

  test.each(scaled([400], [60, 400]))(
    'with %d keys, a process that has three quarters of them gets that share',
    async (keys) => {
      const [many, few] = fleetOf(2, [{ name: 'rate', by: 'all', requests: 500, per: '1s', burst: { requests: 50 } }]);
      const floodOf = (limiter, count, name) => {
        const tallies = Array.from({ length: count }, (_, index) => flood(limiter, { key: `${name}${index}` }, 2));
        return () => tallies.reduce((sum, { calls }) => sum + calls, 0);
      };
      const [larger, smaller] = [floodOf(many, keys * 0.75, 'a'), floodOf(few, keys * 0.25, 'b')];
      await until(() => larger() + smaller() > scaled(1200, 2000));
      // Equal shares for the two processes would give a half.
      expect(Math.abs(larger() / (larger() + smaller()) - 0.75)).toBeLessThan(scaled(0.1, 0.05));
    },
  );

  test('waiters that have left hold up nobody', async () => {
    const [one, other] = fleetOf(2, [{ name: 'slots', by: 'all', concurrency: 1 }]);
    const lease = await one.acquire();
    const aborter = new AbortController();
    const waiting = Array.from({ length: 20 }, () => one.acquire({ signal: aborter.signal }));
    await pause(100);
    aborter.abort();
    await Promise.allSettled(waiting);
    await one.remaining();
    lease.settle();
    await one.remaining();
    expect((await other.tryAcquire()).ok).toBe(true);
  });
});

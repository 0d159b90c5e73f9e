import { randomUUID } from 'node:crypto';
import { createLimiter, fakeClock } from 'tokenweir';
import { redisStore } from 'tokenweir/redis';
import { describe, expect, onTestFinished, test } from 'vitest';
import { input } from '../support/limiter.js';
import { hasRedis, sharedClients } from '../support/redis.js';

const limit = 'trial';

describe.runIf(hasRedis)("a caller's lifetime key", () => {
  /** Gives whether Redis has a trace of the caller, just after `act` and three days later. */
  async function tracesOf(act, amounts = {}) {
    const limits = [{ name: limit, tokens: 1000, concurrency: 5, per: 'lifetime', ...amounts }];
    const [prefix, clock, client] = [randomUUID(), fakeClock(), sharedClients.ioredis()];
    const limiterOn = (ownClock) => {
      const store = redisStore(client, { prefix, time: 'limiter', timeout: '10s' });
      const limiter = createLimiter({ limits, clock: ownClock, maxWait: 0, store });
      onTestFinished(() => limiter.close());
      return limiter;
    };
    const key = `{${prefix}}:v1:limit:${limit}:a`;
    const isKept = async () =>
      (await client.exists(key)) === 1 || (await client.zscore(`{${prefix}}:v1:expiries`, key)) !== null;

    // This one's clock stands still, so it goes silent as a dead process would.
    const limiter = limiterOn(fakeClock());
    await act(limiter, { key: 'a' });
    await limiter.remaining();
    const atOnce = await isKept();
    await clock.advance('3d');
    const other = limiterOn(clock);
    await other.adjust({ key: 'other' }, { tokens: 1 });
    await other.remaining();
    return { atOnce, later: await isKept() };
  }

  test.each([
    ['is refused', (limiter, call) => limiter.tryAcquire(input(5000, call))],
    ['is cancelled', async (limiter, call) => (await limiter.acquire(input(10, call))).cancel()],
    ['uses nothing', async (limiter, call) => (await limiter.acquire(input(10, call))).settle({ inputTokens: 0 })],
  ])('goes at once if its only call %s', async (_name, act) => {
    expect(await tracesOf(act)).toEqual({ atOnce: false, later: false });
  });

  test.each([
    [
      'an alert from cancelled calls',
      async (limiter, call) => {
        for (const lease of await Promise.all([1, 2].map(() => limiter.acquire(input(1, call))))) lease.cancel();
      },
      { requests: 4 },
    ],
    ["a dead process's slot", (limiter, call) => limiter.acquire(input(0, call))],
    ['an override that was removed', (limiter, call) => limiter.override(call, { limit })],
  ])('goes within days if it has only %s', async (_name, act, amounts = {}) => {
    expect(await tracesOf(act, amounts)).toEqual({ atOnce: true, later: false });
  });

  test.each([
    ['spend', async (limiter, call) => (await limiter.acquire(input(1, call))).settle()],
    ["a dead process's hold", (limiter, call) => limiter.acquire({ ...call, inputTokens: 0, maxOutputTokens: 10 })],
    ['a grant', (limiter, call) => limiter.grant(call, { limit, id: 1, tokens: 1 })],
    ['an override', (limiter, call) => limiter.override(call, { limit, tokens: 0 })],
  ])('stays if it has %s', async (_name, act) => {
    expect(await tracesOf(act)).toEqual({ atOnce: true, later: true });
  });
});

import { randomUUID } from 'node:crypto';
import { setTimeout as pause } from 'node:timers/promises';
import { Redis } from 'ioredis';
import { createLimiter } from 'tokenweir';
import { redisStore } from 'tokenweir/redis';
import { describe, expect, onTestFinished, test } from 'vitest';
import { collect, input, leftOf } from '../support/limiter.js';
import { connect, hasRedis, ownServer, shared } from '../support/redis.js';

function limiterOn(client, limits) {
  const limiter = createLimiter({
    limits,
    maxWait: 0,
    store: redisStore(client, { prefix: randomUUID(), timeout: '10s' }),
  });
  onTestFinished(() => limiter.close());
  return limiter;
}

describe.runIf(hasRedis)('a Redis client', () => {
  test('may give its numbers as text', async () => {
    const client = new Redis(shared.port, '127.0.0.1', { stringNumbers: true });
    onTestFinished(() => client.disconnect());
    const limiter = limiterOn(client, [{ name: 'tokens', tokens: 1000, per: 'month' }]);
    (await limiter.acquire(input(600))).settle({ inputTokens: 500 });
    expect([await leftOf(limiter), (await limiter.tryAcquire(input(600))).ok]).toEqual([[500], false]);
  });

  test('in legacy mode is refused by name', () => {
    expect(() => redisStore({ evalSha() {}, options: { legacyMode: true } })).toThrow(/legacyMode/);
  });

  test('whose user may not call TIME gets a warning that says so', async () => {
    const { port } = await ownServer();
    const client = connect.ioredis(port);
    await client.call('ACL', 'SETUSER', 'default', '-time');
    const limiter = createLimiter({
      limits: [{ name: 'calls', requests: 9 }],
      store: redisStore(client, { timeout: '1s' }),
    });
    onTestFinished(() => limiter.close());
    const warnings = collect(limiter, 'warning');
    await limiter.tryAcquire();
    // Otherwise closing would wait five seconds for Redis.
    await client.call('ACL', 'SETUSER', 'default', '+time');
    expect(warnings[0].message).toMatch(/TIME/);
  });

  test('stops sending batches twice, soon after its scripts have been flushed', async () => {
    const client = connect.ioredis((await ownServer()).port);
    let gaps = 0;
    // Replies come late, so that several batches are always on their way.
    const distant =
      (method) =>
      (...args) =>
        client[method](...args)
          .finally(() => pause(10))
          .catch((error) => {
            if (error.message.includes('GAP')) gaps++;
            throw error;
          });
    const limiter = limiterOn({ eval: distant('eval'), evalsha: distant('evalsha') }, [
      { name: 'calls', requests: 1000, per: 'month' },
    ]);
    await limiter.remaining();

    const calls = [];
    for (let index = 0; index < 300; index++) {
      if (index === 20) client.script('FLUSH');
      calls.push(limiter.acquire().then((lease) => lease.settle()));
      await pause(1);
    }
    await Promise.all(calls);
    // No more batches than this are ever on their way.
    expect(gaps).toBeLessThan(32);
    expect(await leftOf(limiter)).toEqual([700]);
  });
});

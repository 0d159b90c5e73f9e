import { createLimiter } from 'tokenweir';
import { redisStore } from 'tokenweir/redis';
import { describe, expect, onTestFinished, test } from 'vitest';
import { collect, leftOf } from '../support/limiter.js';
import { connect, hasRedis, ownServer } from '../support/redis.js';
import { until } from '../support/serve.js';

const limits = ['a', 'b'].map((name) => ({ name, tokens: 10, per: 'lifetime' }));
const call = { key: 'plain' };

function limiterOn(client, hashKeys) {
  const limiter = createLimiter({ limits, hashKeys, store: redisStore(client, { timeout: '10s' }) });
  onTestFinished(() => limiter.close());
  return Object.assign(limiter, { warnings: collect(limiter, 'warning') });
}

/** A server on which `call` has used 3 tokens under its plain key. */
async function withSpend() {
  const client = connect.ioredis((await ownServer()).port);
  const limiter = limiterOn(client, false);
  await limiter.adjust(call, { tokens: 3 });
  await untilMarked(client, 'secrets');
  await limiter.close();
  return client;
}

const untilMarked = (client, kind) => until(async () => (await client.keys(`*:hashed:${kind}:*`)).length === 2);

/** Passes each script call on once `before` has resolved. It is told whether that call is a step of a search. */
function through(client, before) {
  const send = async (method, args) => {
    await before(String(args[2]).includes(':hashed:'));
    return client[method](...args);
  };
  return { eval: (...args) => send('eval', args), evalsha: (...args) => send('evalsha', args) };
}

describe.runIf(hasRedis)('the search for plain keys', () => {
  test('is made once for all limits, and never again', async () => {
    const client = await withSpend();
    await client.config('RESETSTAT');
    for (let process = 0; process < 2; process++) {
      expect(await leftOf(limiterOn(client, true), call)).toEqual([7, 7]);
      await untilMarked(client, 'all');
    }
    const [, scans] = /cmdstat_scan:calls=(\d+)/.exec(await client.info('commandstats'));
    expect({ scans, ttl: await client.ttl('{tokenweir}:v1:hashed:all:a') }).toEqual({ scans: '1', ttl: -1 });
  });

  test('holds up no call or grant whose key is not hashed', async () => {
    const client = through(await withSpend(), (isSearch) => isSearch && new Promise(() => {}));
    const limiter = limiterOn(client, false);
    await limiter.grant(call, { limit: 'a', id: 1, tokens: 5 });
    expect(await leftOf(limiter, call)).toEqual([12, 7]);
  });

  test('refuses grants while it is slow, and adds what it finds to the spend since', async () => {
    const client = await withSpend();
    let resume;
    const resumed = new Promise((resolve) => {
      resume = resolve;
    });
    const limiter = limiterOn(
      through(client, (isSearch) => isSearch && resumed),
      true,
    );
    await limiter.adjust(call, { tokens: 1 });
    await expect(limiter.grant(call, { limit: 'a', id: 1, tokens: 5 })).rejects.toMatchObject({ status: 503 });
    resume();
    await untilMarked(client, 'all');
    expect(await leftOf(limiter, call)).toEqual([6, 6]);
  });

  test('begins again after an outage', async () => {
    const client = await withSpend();
    let isDown = true;
    const limiter = limiterOn(
      through(client, () => isDown && Promise.reject(new Error('Connection is closed.'))),
      true,
    );
    expect(await limiter.tryAcquire(call)).toMatchObject({ status: 503 });
    isDown = false;
    await untilMarked(client, 'all');
    expect(await leftOf(limiter, call)).toEqual([7, 7]);
    expect(limiter.warnings.map(({ code }) => code)).toEqual(['store_unavailable']);
  });

  test('raises a warning if Redis forbids it, and calls go on', async () => {
    const client = await withSpend();
    await client.call('ACL', 'SETUSER', 'default', '-scan');
    const limiter = limiterOn(client, true);
    expect(await limiter.tryAcquire({ ...call, inputTokens: 1, maxOutputTokens: 0 })).toMatchObject({ ok: true });
    await until(() => limiter.warnings.length > 0);
    expect(limiter.warnings.map(({ code }) => code)).toEqual(['store_migration_failed']);
  });
});

import { Hono } from 'hono';
import { createLimiter } from 'tokenweir';
import { keys } from 'tokenweir/express';
import * as forFetch from 'tokenweir/fetch';
import * as forHono from 'tokenweir/hono';
import { redisStore } from 'tokenweir/redis';
import { describe, expect, onTestFinished, test } from 'vitest';
import { frameworks } from '../support/frameworks.js';
import { input, leftOf } from '../support/limiter.js';
import { hasRedis, sharedClients } from '../support/redis.js';
import { serve } from '../support/serve.js';
import { stores } from '../support/stores.js';

const express = frameworks[1];
const limits = [{ name: 'spend', usd: 10, per: 'month' }];
const limit = 'spend';
const as = (key) => ({ headers: { authorization: `Bearer ${key}` } });
const hashOf = (key) => keys.apiKey()(as(key));

async function gateway(store, options = {}) {
  const app = await serve(express, { key: keys.apiKey(), store, limits, ...options });
  onTestFinished(() => app.limiter.close());
  return app;
}

describe.each(stores.slice(0, 3))('under keys.apiKey() on $name', ({ create }) => {
  test.each(['sk-team-1', 'Bearer sk-team-1', 'acme_live_81'])('an override for %s stops its caller', async (key) => {
    const app = await gateway(create());
    await app.limiter.override({ key }, { limit, usd: 0 });
    expect((await app.post(undefined, as(key.replace('Bearer ', '')))).status).toBe(402);
  });

  test.each([false, true])('every method takes the key or its hash, with hashKeys: %s', async (hashKeys) => {
    const { limiter } = await gateway(create(), { hashKeys });
    const [raw, hashed] = [{ key: 'sk-team-1' }, { key: hashOf('sk-team-1') }];
    expect(await limiter.grant(raw, { limit, id: 'payment', usd: 5 })).toBe(true);
    expect(await limiter.grant(hashed, { limit, id: 'payment', usd: 5 })).toBe(false);
    await limiter.adjust(raw, { usd: 1 });
    (await limiter.acquire(input(1, { ...raw, model: 'gpt-4.1' }))).settle({ usd: 2 });
    expect({ raw: await leftOf(limiter, raw), hashed: await leftOf(limiter, hashed) }).toEqual({
      raw: [12],
      hashed: [12],
    });

    const listed = [];
    for await (const { used } of limiter.listMeters({ scope: raw.key })) listed.push(used);
    expect(listed).toEqual([3]);
    await limiter.reset(raw);
    expect(await leftOf(limiter, hashed)).toEqual([15]);
  });

  test('addresses and the names of jobs keep their own meters', async () => {
    const app = await gateway(create(), { fallback: 'ip' });
    await app.limiter.override({ key: '127.0.0.1' }, { limit, usd: 0 });
    await app.limiter.override({ key: 'nightly' }, { limit, usd: 0 });
    const statuses = {
      address: (await app.post()).status,
      job: (await app.limiter.tryAcquire({ key: 'nightly' })).status,
    };
    expect(statuses).toEqual({ address: 402, job: 402 });
  });
});

test.skipIf(!hasRedis)('a process with no middleware finds a caller by its API key', async () => {
  const open = () => redisStore(sharedClients.ioredis(), { prefix: 'api-keys', time: 'limiter', timeout: '10s' });
  const app = await gateway(open());
  await app.post(undefined, as('sk-team-1'));
  await app.left(hashOf('sk-team-1'));
  const admin = createLimiter({ limits, store: open(), clock: app.clock });
  onTestFinished(() => admin.close());
  await admin.override({ key: 'sk-team-1' }, { limit, usd: 0 });
  expect((await app.post(undefined, as('sk-team-1'))).status).toBe(402);
});

describe('a request that does not say who is calling', () => {
  const twoKeys = { authorization: 'Bearer sk-1', 'x-api-key': 'sk-2' };
  const errorOf = async (app, init) => {
    const { status, json } = await app.post(undefined, init);
    return { status, body: json() };
  };

  test.each(frameworks.filter(({ name }) => !/Hono|fetch/.test(name)))(
    'gets 401 or 400 from $name',
    async (framework) => {
      const app = await serve(framework, { key: keys.apiKey(), limits: [{ requests: 9 }] });
      expect(await errorOf(app)).toMatchObject({ status: 401, body: { error: { code: 'missing_api_key' } } });
      expect(await errorOf(app, { headers: twoKeys })).toMatchObject({
        status: 400,
        body: { error: { type: 'invalid_request_error' } },
      });
      expect(app.seen).toEqual([]);
    },
  );

  test('gets 401 from Hono and from a fetch handler', async () => {
    const requests = [{ requests: 9 }];
    const handlers = [
      new Hono().use(forHono.rateLimit({ limits: requests, key: forHono.keys.jwt() })).fetch,
      forFetch.rateLimit({ limits: requests, key: forFetch.keys.header('x-tenant') }).wrap(() => new Response()),
    ];
    for (const handle of handlers) expect((await handle(new Request('http://app/v1/models'))).status).toBe(401);
  });

  test("gets the error in its provider's shape", async () => {
    const app = await serve(express, { key: keys.apiKey(), limits: [{ requests: 9 }] });
    expect((await errorOf(app, { path: '/v1/messages' })).body).toMatchObject({
      type: 'error',
      error: { type: 'authentication_error' },
    });
    expect((await errorOf(app, { path: '/v1beta/models/gemini-2.5-flash:generateContent' })).body).toMatchObject({
      error: { code: 401, status: 'UNAUTHENTICATED' },
    });
  });
});

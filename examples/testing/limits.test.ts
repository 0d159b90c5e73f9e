// Run it with: npx tsx --test examples/testing/limits.test.ts
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Hono } from 'hono';
import { createLimiter, fakeClock, memoryStore } from 'tokenweir';
import { rateLimit } from 'tokenweir/hono';
import { limits } from './limits.js';

const free = { key: 'acme', labels: { plan: 'free' }, model: 'gpt-4.1', maxOutputTokens: 500 };

/** With `maxWait: 0`, a call that does not fit is refused. It would otherwise wait for a clock that stands still. */
function setUp() {
  const clock = fakeClock('2027-01-31T23:00:00Z');
  return { clock, limiter: createLimiter({ limits, clock, store: memoryStore(), maxWait: 0 }) };
}

test('a spent budget is refused until the next month', async () => {
  const { clock, limiter } = setUp();
  await limiter.adjust(free, { usd: 1 });
  await assert.rejects(limiter.acquire(free), { code: 'insufficient_quota', limit: 'plan', retryAfterMs: 3_600_000 });

  await clock.advance('1h');
  assert.equal(limiter.tryAcquire(free).ok, true);
});

test('an upgrade lifts the budget at once, and an unknown plan gets nothing', async () => {
  const { limiter } = setUp();
  await limiter.adjust(free, { usd: 1 });

  assert.equal(limiter.tryAcquire({ ...free, labels: { plan: 'pro' } }).ok, true);
  assert.equal(limiter.tryAcquire({ ...free, key: 'other', labels: { plan: 'gold' } }).ok, false);
});

test('the seventh call in a minute waits for ten seconds', async () => {
  const { clock, limiter } = setUp();
  for (let call = 0; call < 6; call++) await limiter.acquire(free);
  const seventh = limiter.acquire({ ...free, maxWait: '1m' });

  await clock.advance('9s');
  assert.equal(limiter.stats().queued, 1);
  await clock.advance('1s');
  assert.equal(limiter.stats().queued, 0);
  await seventh;
});

test('a route answers 402 once its calls have spent the budget', async () => {
  const { limiter } = setUp();
  const limit = rateLimit({ limiter, key: () => free.key, labels: () => free.labels });
  const app = new Hono().post('/ask', limit, (c) => {
    c.get('tokenweir').settle({ model: 'gpt-4.1', inputTokens: 500_000, outputTokens: 0 });
    return c.text('That cost a dollar.');
  });
  const ask = async () => (await app.request('/ask', { method: 'POST', body: '{"question":"Why?"}' })).status;

  assert.equal(await ask(), 200);
  assert.equal(await ask(), 402);
});

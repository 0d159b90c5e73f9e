import { copyFileSync } from 'node:fs';
import { fileStore, memoryStore } from 'tokenweir';
import { describe, expect, test } from 'vitest';
import { chatReply } from '../support/chat.js';
import { frameworks } from '../support/frameworks.js';
import { setUp } from '../support/limiter.js';
import { serve } from '../support/serve.js';
import { scratchFile, setUpOn, stores } from '../support/stores.js';

const balance = (amounts) => ({ name: 'credits', per: 'lifetime', ...amounts });
const uncapped = { model: 'gpt-4.1', inputTokens: 10 };

/** A model that writes 30,000 tokens unless its cap stops it. */
const handler = ({ body }) => ({
  body: chatReply(8, Math.min(body.max_completion_tokens ?? body.max_tokens ?? 30_000, 30_000)),
});

test.each([
  ['tokens', {}],
  ['tokens', { max_completion_tokens: 30_000 }],
  ['outputTokens', {}],
])('a balance of 2,000 %s lowers the cap of %o, and is not overdrawn', async (unit, cap) => {
  const app = await serve(frameworks[1], { store: memoryStore(), limits: [balance({ [unit]: 2000 })] }, { handler });
  const body = { model: 'gpt-4.1', messages: [{ role: 'user', content: 'hi' }], ...cap };
  const { status, headers } = await app.post(body);
  await app.idle();
  const [{ used }] = await app.limiter.remaining({ key: '127.0.0.1' });
  expect({ status, used, cap: headers['x-tokenweir-max-output-tokens'] }).toEqual({
    status: 200,
    used: 2000,
    cap: unit === 'tokens' ? '1992' : '2000',
  });
  expect((await app.post(body)).status).toBe(402);
});

describe.each(stores)('$name', (store) => {
  test('the tightest of a balance and a budget sets the cap', async () => {
    const { limiter } = setUpOn(store)([balance({ tokens: 5000 }), { usd: 0.1, per: 'month' }]);
    const first = await limiter.acquire(uncapped);
    first.settle({ inputTokens: 10, outputTokens: 990 });
    const second = await limiter.acquire(uncapped);
    expect({ first: first.maxOutputTokens, second: second.maxOutputTokens }).toEqual({ first: 4990, second: 3990 });
  });
});

test('a process that dies costs a balance the usual reply, and not the worst case', async () => {
  const limits = [balance({ tokens: 20_000 })];
  const [path, copy] = [scratchFile(), scratchFile()];
  const store = fileStore(path);
  const { limiter, clock } = setUp(limits, { store });
  await limiter.acquire(uncapped);
  await clock.advance('1s');
  await store.flush();
  copyFileSync(path, copy);
  expect(await setUp(limits, { store: fileStore(copy) }).left()).toEqual([20_000 - 10 - 1024]);
});

test.each(['month', '1m'])('a call that costs more than a whole limit per %s gets 402, and no time to retry', (per) => {
  const { limiter } = setUp([{ usd: 0.01, per }], { store: memoryStore() });
  expect(limiter.tryAcquire({ model: 'gpt-4.1', inputTokens: 100_000, maxOutputTokens: 10 })).toMatchObject({
    status: 402,
    code: 'insufficient_quota',
    retryAfterMs: undefined,
  });
});

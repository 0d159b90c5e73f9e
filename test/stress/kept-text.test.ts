import { memoryStore } from 'tokenweir';
import { expect, test } from 'vitest';
import { chatRequest } from '../support/chat.js';
import { frameworks } from '../support/frameworks.js';
import { heapUsed } from '../support/heap.js';
import { serve } from '../support/serve.js';

const MB = 1024 * 1024;
const REQUESTS = 12;
const long = (index) => `${index}-a-name-that-goes-on-${'x'.repeat(2 * MB)}`;
const reply = { id: 'resp_1', object: 'response', output: [], usage: { input_tokens: 9, output_tokens: 9 } };

test.each([
  ['a model that is refused', (text) => chatRequest('hi', { model: text }), { usd: 1e-9 }],
  ['a model that is served', (text) => chatRequest('hi', { model: text }), { by: 'model' }],
  ['a service tier', (text) => chatRequest('hi', { service_tier: text }), {}],
  ['a key that is cut from the body', (text) => chatRequest('hi', { user: text }), {}],
  ['the id of a stored response', (text) => ({ model: 'gpt-4.1', input: 'hi', previous_response_id: text }), {}],
])('memory stays flat when each request brings megabytes in %s', async (_what, bodyWith, limit) => {
  const limits = [{ usd: 1e6, tokens: 1e9, per: 'month', ...limit }];
  const key = ({ body }) => body.user?.slice(0, 20) ?? 'anyone';
  const options = { store: memoryStore(), limits, key, countTokens: () => 1 };
  const app = await serve(frameworks[1], options, { handler: () => ({ body: reply }) });
  const send = async (index) => {
    const body = bodyWith(long(index));
    await app.post(body, { path: body.input ? '/v1/responses' : '/v1/chat/completions' });
    app.seen.length = 0;
  };
  await send(-1);
  const before = heapUsed();
  for (let index = 0; index < REQUESTS; index++) await send(index);
  await app.idle();
  expect((heapUsed() - before) / MB).toBeLessThan(REQUESTS);
});

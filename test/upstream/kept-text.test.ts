import { expect, test } from 'vitest';
import { chatRequest } from '../support/chat.js';
import { gateways, startGateway } from '../support/gateway.js';
import { heapUsed } from '../support/heap.js';
import { setUpUpstream } from '../support/upstream.js';

const MB = 1_000_000;
const CALLS = 12;

async function growthOver(call) {
  for (let index = -2; index < 0; index++) await call(`${index}`.padEnd(MB, 'x'));
  const before = heapUsed();
  for (let index = 0; index < CALLS; index++) await call(`${index}`.padEnd(MB, 'x'));
  return heapUsed() - before;
}

/** A provider that takes a long text of its client's into the ids of its reply. */
const fetch = async (_url, { body }) => {
  const { model } = JSON.parse(body);
  return Response.json({
    id: `resp_${model.slice(0, 40)}`,
    model,
    output: [{ id: model }],
    usage: { input_tokens: 1 },
  });
};
const providers = [{ url: 'http://127.0.0.1' }, { url: 'http://127.0.0.1' }];

test("upstream.fetch keeps nothing of a client's long model name or cache key", async () => {
  const { ask } = setUpUpstream(providers, { fetch, target: { weight: 1 } });
  const growth = await growthOver(async (text) => (await ask({ model: text, prompt_cache_key: text })).text());
  expect(growth).toBeLessThan((CALLS * MB) / 2);
});

test('the proxy keeps nothing of the long replies whose ids it remembers', async () => {
  const app = await startGateway(gateways[0], providers, { fetch, limits: [{ requests: 100 }] });
  const growth = await growthOver((text) => app.post(chatRequest('hi', { model: text }), { path: '/v1/responses' }));
  expect(growth).toBeLessThan((CALLS * MB) / 2);
});

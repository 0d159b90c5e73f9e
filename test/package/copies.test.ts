import { createRequire } from 'node:module';
import * as esm from 'tokenweir';
import * as esmFetch from 'tokenweir/fetch';
import * as esmUpstream from 'tokenweir/upstream';
import { expect, test } from 'vitest';
import { chatReply, chatRequest } from '../support/chat.js';
import { collect } from '../support/limiter.js';

const require = createRequire(import.meta.url);
const copies = [
  { ...esm, ...esmFetch, ...esmUpstream },
  { ...require('tokenweir'), ...require('tokenweir/fetch'), ...require('tokenweir/upstream') },
];
const pairs = [copies, copies.toReversed()];

test.each(pairs)("an error from one copy is the other's LimitError: %#", async (one, other) => {
  const limiter = one.createLimiter({ limits: [{ requests: 1 }], maxWait: 0 });
  limiter.tryAcquire();
  const error = await limiter.acquire().catch((each) => each);
  class Special extends other.LimitError {}
  expect(one.LimitError).not.toBe(other.LimitError);
  expect([
    error instanceof other.LimitError,
    error instanceof Special,
    new Error() instanceof other.LimitError,
  ]).toEqual([true, false, false]);
});

test.each(pairs)("one copy's limiter and upstream work in the other's request: %#", async (one, other) => {
  const limiter = one.createLimiter({ limits: [{ tokens: 10_000 }] });
  const settled = collect(limiter, 'settle');
  const baseURL = 'http://127.0.0.1/v1';
  const fetch = async () => Response.json(chatReply(20, 30));
  const upstream = one.createUpstream({ targets: [{ name: 'a', baseURL, apiKey: false }], fetch, caller: 'context' });
  const handler = other.rateLimit({ limiter, key: 'acme' }).wrap(async () => {
    await upstream.fetch(`${baseURL}/chat/completions`, { method: 'POST', body: JSON.stringify(chatRequest()) });
    return new Response('done');
  });
  await (await handler(new Request(baseURL))).text();
  await upstream.close();
  expect(settled).toMatchObject([{ key: 'acme', usage: { inputTokens: 20, outputTokens: 30 } }]);
});

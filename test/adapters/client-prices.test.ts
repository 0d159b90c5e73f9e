import { Readable } from 'node:stream';
import { memoryStore } from 'tokenweir';
import { describe, expect, test } from 'vitest';
import { chatChunk, chatEnd, chatReply, chatUsage, words } from '../support/chat.js';
import { frameworks, policyFrameworks } from '../support/frameworks.js';
import { collect } from '../support/limiter.js';
import { serve } from '../support/serve.js';

const key = '127.0.0.1';
const plan = (rest = {}) => ({
  store: memoryStore(),
  limits: [{ usd: 1, per: 'month' }],
  prices: { local: { input: 0, output: 0 } },
  ...rest,
});
const messages = [{ role: 'user', content: 'hi' }];
const FREE_MODEL = 'meta-llama/llama-3.3-70b-instruct:free';

async function spentApp(framework, options = {}) {
  const app = await serve(framework, plan(options), { handler: () => ({ body: { ok: true } }) });
  await app.limiter.adjust({ key }, { usd: 1 });
  return app;
}

describe.each(policyFrameworks)('$name', (framework) => {
  test.each([FREE_MODEL, 'local'])(
    "%s passes a spent budget only on a provider's path, or if the app names it",
    async (model) => {
      const status = async (app, path) => (await app.post({ model, messages }, { path })).status;
      const app = await spentApp(framework);
      for (const path of ['/ask', '/messages', '/api/messages', '/api/generate'])
        expect(await status(app, path)).toBe(402);
      expect(await status(app, '/v1/chat/completions')).toBe(200);
      expect(await status(await spentApp(framework, { estimate: { model } }), '/ask')).toBe(200);
    },
  );

  test.each([
    ['GET', '/v1/models'],
    ['GET', '/v1beta/models/gemini-2.5-pro'],
    ['GET', '/v1/responses/resp_1'],
    ['DELETE', '/v1/responses/resp_1'],
    ['POST', '/v1/responses/resp_1/cancel'],
    ['POST', '/v1/responses/resp_1/cancel', {}],
    ['POST', '/v1/messages/count_tokens', { model: 'claude-sonnet-4-5', messages }],
    ['POST', '/v1/responses/input_tokens', { model: 'gpt-5', input: 'hi' }],
    ['POST', '/v1beta/models/gemini-2.5-pro:countTokens', { contents: [{ parts: [{ text: 'hi' }] }] }],
  ])('%s %s is served on a spent budget', async (method, path, body = null) => {
    const app = await spentApp(framework, { estimate: { maxOutputTokens: 500 } });
    expect((await app.post(body, { method, path })).status).toBe(200);
    await app.idle();
    expect((await app.limiter.remaining({ key }))[0].used).toBe(1);
  });

  test.each([
    ['POST', '/chat/1:counttokens'],
    ['POST', '/chat/models%2Fx:countTokens'],
    ['POST', '/chat/v1%2Fmessages%2Fcount_tokens'],
    ['POST', '/chat/models%2Flocal:generateContent'],
    ['POST', '/v1/models'],
    ['GET', '/chat/models'],
  ])('%s %s is not', async (method, path) => {
    const app = await spentApp(framework);
    expect((await app.post(method === 'GET' ? null : { messages }, { method, path })).status).toBe(402);
  });
});

test.each([
  ['the response', () => ({ body: chatReply(1000, 1000) }), 0.01],
  ['settle', ({ lease }) => lease.settle({ model: 'gpt-4.1', inputTokens: 1000, outputTokens: 1000 }), 0.01],
  ['settle with no model', ({ lease }) => lease.settle({ inputTokens: 1000, outputTokens: 1000 }), 0.18],
  ['add with no model', ({ lease }) => lease.add({ inputTokens: 1000, outputTokens: 1000 }), 0.18],
  ['add after extend', ({ lease }) => lease.extend().then(() => lease.add({ inputTokens: 1000 })), 0.03],
])(
  "a free model in the body of an app's own route does not set the price, with usage from %s",
  async (_who, act, usd) => {
    const app = await serve(frameworks[1], plan(), {
      handler: async (request) => (await act(request)) ?? { body: {} },
    });
    const settled = collect(app.limiter, 'settle');
    for (const model of [FREE_MODEL, 'local']) await app.post({ model, messages }, { path: '/ask' });
    await app.idle();
    expect(settled.map((each) => each.usd)).toEqual([usd, usd]);
  },
);

test("a cap in the body of an app's own route does not hide the output that was seen", async () => {
  const app = await serve(frameworks[1], plan(), { handler: () => ({ body: { text: words(500) } }) });
  const settled = collect(app.limiter, 'settle');
  await app.post({ model: 'gpt-4.1', messages, max_tokens: 1 }, { path: '/ask' });
  await app.idle();
  expect(settled[0].usage.outputTokens).toBe(500);
});

test("once an app's own route has ignored the client's cap, a small one no longer shrinks the hold", async () => {
  const handler = ({ lease }) => lease.settle({ inputTokens: 0, outputTokens: 20_000 }) ?? { body: {} };
  const app = await serve(frameworks[1], plan({ estimate: { model: 'gpt-5' } }), { handler });
  const ask = () => app.post({ messages, max_tokens: 1 }, { path: '/ask' });
  await ask();
  await Promise.all(Array.from({ length: 50 }, ask));
  expect([app.seen.length, app.warnings.map(({ code }) => code)]).toEqual([5, ['cap_ignored']]);
});

describe('what a reply says of its price', () => {
  async function settledAfter(path, body, reply, options = {}) {
    const app = await serve(frameworks[1], plan({ limits: [{ usd: 1000, per: 'month' }], ...options }), {
      handler: () => reply,
    });
    const settled = collect(app.limiter, 'settle');
    await app.post(body, { path });
    await app.idle();
    return settled[0];
  }
  const usage = { input_tokens: 10_000, output_tokens: 1000 };
  const response = (rest) => ({ body: { object: 'response', model: 'gpt-4.1', usage, ...rest } });
  const asked = { model: 'gpt-4.1', input: 'hi' };

  test.each([0, 9999])("the model's own words cannot state a cost of %d", async (cost) => {
    const text = JSON.stringify({ usage: { prompt_tokens: 1, completion_tokens: 1, cost } });
    const reply = { headers: { 'content-type': 'text/plain' }, body: text + words(500) };
    const { source, usd } = await settledAfter('/api/chat', { messages }, reply, { estimate: { model: 'gpt-4.1' } });
    expect(source).toBe('estimated');
    expect(usd).toBeGreaterThan(0);
    expect(usd).toBeLessThan(0.01);
  });

  test('a stream with no usage is priced at the model and tier that it names', async () => {
    const chunk = { model: 'gpt-4.1', service_tier: 'priority', choices: [{ delta: { content: words(1000) } }] };
    const reply = { headers: { 'content-type': 'text/event-stream' }, body: `data: ${JSON.stringify(chunk)}\n\n` };
    const { usd } = await settledAfter('/api/chat', { model: 'gpt-4.1-nano', messages }, reply);
    expect(usd).toBeCloseTo(0.014, 3);
  });

  test('echoed metadata is not usage', async () => {
    const metadata = { usage: { inputTokens: 0, outputTokens: 0 } };
    expect((await settledAfter('/v1/responses', asked, response({ metadata }))).usd).toBe(0.028);
  });

  test.each([7000, 50_000])('searches are charged beside an output of 20 times %i bytes', async (length) => {
    const output = Array(20)
      .fill([{ type: 'web_search_call' }, { type: 'reasoning', encrypted_content: 'x'.repeat(length) }])
      .flat();
    expect((await settledAfter('/v1/responses', asked, response({ output }))).usd).toBe(0.228);
  });

  test.each(['/v1/videos', '/v1/videos/video_1/remix'])(
    '%s with no model is charged what the reply names',
    async (path) => {
      const reply = { body: { object: 'video', model: 'sora-2', seconds: '12' } };
      expect((await settledAfter(path, { prompt: 'A weir' }, reply)).usd).toBe(1.2);
    },
  );

  test('many cheap models do not hide a dear one in a batch', async () => {
    const request = (model, max_tokens) => ({ params: { model, max_tokens, messages } });
    const dear = [request('claude-opus-4-1', 1000)];
    const padding = Array.from({ length: 20 }, (_, index) => request(`claude-3-haiku-${index}`, 1));
    const usdOf = async (requests) => (await settledAfter('/v1/messages/batches', { requests }, { body: {} })).usd;
    expect(await usdOf([...padding, ...dear])).toBeGreaterThan(await usdOf(dear));
  });
});

describe.each(policyFrameworks)("$name: a reply with no type on an app's own route", (framework) => {
  async function settledAfter(text) {
    const handler = () => ({ body: Readable.from([Buffer.from(text)]) });
    const app = await serve(framework, plan({ limits: [{ usd: 1000, per: 'month' }] }), { handler });
    const settled = collect(app.limiter, 'settle');
    await app.post({ model: 'gpt-4.1', messages }, { path: '/ask' });
    await app.idle();
    return settled[0];
  }
  const usage = chatUsage(1, 1);

  test.each([
    ['before its words', JSON.stringify({ usage }) + words(2000)],
    ['around its words', JSON.stringify({ usage, answer: words(2000) })],
    ['as a whole reply', JSON.stringify(chatReply(1, 1, words(2000)))],
    ['in Japanese', JSON.stringify(chatReply(1, 1, '日本語の文章です。'.repeat(400)))],
    ['as a stream', chatChunk(words(100)).repeat(20) + chatEnd(1, 1)],
    ['as an event before its words', chatEnd(1, 1) + words(2000)],
  ])('is charged for its text if the model spells out a tiny usage %s', async (_name, text) => {
    const settled = await settledAfter(text);
    expect(settled.source).toBe('estimated');
    expect(settled.usage.outputTokens).toBeGreaterThan(1500);
  });
});

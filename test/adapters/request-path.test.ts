import { Readable } from 'node:stream';
import { memoryStore } from 'tokenweir';
import { rateLimit } from 'tokenweir/express';
import { describe, expect, test } from 'vitest';
import { chatReply, chatRequest, words } from '../support/chat.js';
import { policyFrameworks } from '../support/frameworks.js';
import { collect } from '../support/limiter.js';
import { serve } from '../support/serve.js';
import { setUpUpstream } from '../support/upstream.js';

const budget = (usd) => ({ limits: [{ usd, per: 'month' }], store: memoryStore() });

describe.each(policyFrameworks)('$name', (framework) => {
  test.each([
    ['another model is charged beside it', 'gpt-4.1-nano', ['gpt-4.1-nano', 'gpt-4.1']],
    ['the same model accounts for it', 'gpt-4.1', ['gpt-4.1']],
  ])('a stream has no usage, and a recorded call to %s', async (_name, model, charged) => {
    const event = { model: 'gpt-4.1-2025-04-14', choices: [{ delta: { content: words(100) } }] };
    function handler({ lease }) {
      lease.add({ model, inputTokens: 600, outputTokens: 1 });
      const body = Readable.from([`data: ${JSON.stringify(event)}\n\n`]);
      return { headers: { 'content-type': 'text/event-stream' }, body };
    }
    const app = await serve(framework, budget(10), { handler });
    const settled = collect(app.limiter, 'settle');
    await app.post(chatRequest(words(600), { stream: true }));
    await app.idle();
    expect(settled[0].calls.map((call) => call.model)).toEqual(charged);
  });

  test.each([
    ['a model is charged beside it', 'gpt-4.1-2025-04-14', 'text/event-stream', ['gpt-4.1-nano', 'gpt-4.1']],
    ['that same model is not', 'gpt-4.1-nano', 'text/event-stream', ['gpt-4.1-nano']],
    ["one of the app's own tiers is not", 'fast', 'text/event-stream', ['gpt-4.1-nano']],
    ['a model in plain text is not', 'gpt-4.1', 'text/plain', ['gpt-4.1-nano']],
  ])(
    'an API with its own shapes records a small call, and a stream that names %s',
    async (_name, model, type, charged) => {
      const event = { model, choices: [{ delta: { content: words(100) } }] };
      function handler({ lease }) {
        lease.add({ model: 'gpt-4.1-nano', inputTokens: 600, outputTokens: 1 });
        return { headers: { 'content-type': type }, body: `data: ${JSON.stringify(event)}\n\n` };
      }
      const app = await serve(framework, budget(10), { handler });
      const settled = collect(app.limiter, 'settle');
      await app.post({ question: words(600) }, { path: '/ask' });
      await app.idle();
      expect(settled[0].calls.map((call) => call.model)).toEqual(charged);
    },
  );

  test("a stream with no body or usage is charged beside another model's call", async () => {
    const event = { model: 'gpt-4.1', choices: [{ delta: { content: words(100) } }] };
    function handler({ lease }) {
      lease.add({ model: 'gpt-4.1-nano', inputTokens: 600, outputTokens: 1 });
      return { headers: { 'content-type': 'text/event-stream' }, body: `data: ${JSON.stringify(event)}\n\n` };
    }
    const estimate = { model: 'gpt-4.1', inputTokens: 600 };
    const app = await serve(framework, { ...budget(10), estimate }, { handler });
    const settled = collect(app.limiter, 'settle');
    await app.post(null, { method: 'GET', path: '/events' });
    await app.idle();
    expect(settled[0].calls.map((call) => call.model)).toEqual(['gpt-4.1-nano', 'gpt-4.1']);
  });

  test.each([
    ['a larger prompt', { inputTokens: 3000 }, 3000],
    ['only a cap', { maxOutputTokens: 50 }, 107],
  ])('a reply has no usage, after an extension with %s', async (_name, call, inputTokens) => {
    async function handler({ lease }) {
      await lease.extend(call);
      return { body: { ...chatReply(0, 0), usage: undefined } };
    }
    const app = await serve(framework, budget(10), { handler });
    const settled = collect(app.limiter, 'settle');
    await app.post(chatRequest(words(100)));
    await app.idle();
    expect(settled).toMatchObject([{ source: 'estimated', usage: { inputTokens, outputTokens: 1 } }]);
  });

  test('a proxy that is mounted nowhere changes no answer, and no price', async () => {
    async function observe() {
      const app = await serve(framework, budget(0.1), { parser: 'after', handler: () => ({ body: { ok: true } }) });
      const settled = collect(app.limiter, 'settle');
      const { status } = await app.post(chatRequest(words(100), { max_tokens: 32_000 }));
      await app.idle();
      return { status, sent: app.seen[0].body, usd: settled[0].usd };
    }
    const without = await observe();
    setUpUpstream([{ url: 'http://127.0.0.1' }], { routes: { 'gpt-4.1': ['gpt-4.1-nano'] } }).upstream.proxy();
    expect(await observe()).toEqual(without);
  });

  test('every turn of a cached conversation is served, where cache reads do not count', async () => {
    let turn = 0;
    function handler() {
      const reply = chatReply(++turn * 9000, 10);
      reply.usage.prompt_tokens_details = { cached_tokens: (turn - 1) * 9000 };
      return { body: reply };
    }
    const app = await serve(framework, { limits: [{ tokens: 40_000, countCached: false }], maxWait: 0 }, { handler });
    const statuses = [];
    for (let count = 1; count <= 7; count++) {
      statuses.push((await app.post(chatRequest(words(count * 9000)))).status);
      await app.idle();
      await app.clock.advance('20s');
    }
    expect(statuses).toEqual(Array(7).fill(200));
  });
});

describe("a route's skip", () => {
  test('is an error at start-up if it is always true, which says how to exempt the route', () => {
    expect(() => rateLimit({ limits: [{ requests: 1 }] }).route({ skip: true })).toThrow(/mount the route before it/);
  });

  test.each([
    ["gives back what the app's middleware took", {}, [200, 200]],
    ['means only its own limits, if it has any', { limits: [{ requests: 5 }] }, [200, 429]],
  ])('%s', async (_name, options, expected) => {
    const routes = { '/health': { ...options, skip: () => true } };
    const app = await serve(policyFrameworks[0], { limits: [{ requests: 1 }], maxWait: 0 }, { routes });
    const status = async () => (await app.post(undefined, { path: '/health' })).status;
    expect([await status(), await status()]).toEqual(expected);
  });
});

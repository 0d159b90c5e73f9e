import { gzipSync } from 'node:zlib';
import { memoryStore } from 'tokenweir';
import { describe, expect, test } from 'vitest';
import { chatReply, chatRequest } from '../support/chat.js';
import { frameworks } from '../support/frameworks.js';
import { collect, setUp } from '../support/limiter.js';
import { latch, serve, until } from '../support/serve.js';
import { setUpOn, stores } from '../support/stores.js';
import { setUpUpstream, startProvider } from '../support/upstream.js';

const HEADER = 'x-tokenweir-max-output-tokens';
const plan = (usd, rest = {}) => ({ store: memoryStore(), limits: [{ usd, per: 'month', ...rest }] });
const hi = [{ role: 'user', content: 'hi' }];
const gpt5 = (rest = {}) => ({ model: 'gpt-5', messages: hi, ...rest });
const reply = (model, input, output, rest = {}) => ({ body: { ...chatReply(input, output), model, ...rest } });

describe.each(frameworks)('$name', (framework) => {
  test('a coding agent with a cap of 64,000 is served until its small plan is spent, with the alerts', async () => {
    const handler = ({ body }) => reply(body.model, 8, Math.min(2000, body.max_tokens));
    const app = await serve(framework, plan(0.5), { handler });
    const alerts = collect(app.limiter, 'threshold');
    const body = { model: 'claude-sonnet-4-5', messages: hi, max_tokens: 64_000 };
    const responses = [];
    while (responses.at(-1)?.status !== 402) responses.push(await app.post(body, { path: '/v1/messages' }));

    // A quarter of the plan pays for 8,331 tokens. Later the cap stays at 8,192 while it can, and then shrinks.
    const caps = responses.slice(0, -1).map(({ headers }) => Number(headers[HEADER]));
    expect([caps[0], caps[1], caps[10], caps.at(-1) < 2000]).toEqual([8331, 8192, 8192, true]);
    expect(app.seen.map(({ body }) => body.max_tokens)).toEqual(caps);
    expect(app.seen.map(({ lease }) => lease.maxOutputTokens)).toEqual(caps);
    expect(app.seen.map(({ headers, body }) => headers['content-length'] - JSON.stringify(body).length)).toEqual(
      caps.map(() => 0),
    );
    expect((await app.left())[0]).toBeLessThan(0.005);
    expect(alerts.map(({ threshold }) => threshold)).toEqual([0.5, 0.8, 0.95, 1]);
  });

  test('a route that ignores the cap gets a warning, and is then refused a cap that does not fit', async () => {
    const app = await serve(framework, plan(0.6), { handler: () => reply('gpt-5', 8, 20_000) });
    const body = gpt5({ max_completion_tokens: 64_000 });
    expect((await app.post(body)).status).toBe(200);
    await app.idle();
    expect(app.warnings.map(({ code }) => code)).toEqual(['cap_ignored']);
    expect((await app.post(body)).json().error.message).toMatch(/An output cap of 39998 tokens would fit/);
    expect((await app.post(gpt5())).headers[HEADER]).toBeUndefined();
  });

  test("a route's tighter budget lowers the cap further", async () => {
    const routes = { '/v1/chat/completions': { limits: [{ name: 'route', usd: 0.4, per: 'day' }] } };
    const app = await serve(framework, plan(1), { routes });
    const { headers } = await app.post(gpt5());
    const [{ body, lease }] = app.seen;
    expect([body.max_completion_tokens, lease.maxOutputTokens, headers[HEADER]]).toEqual([9999, 9999, '9999']);
  });
});

describe.each(stores)('$name store', (store) => {
  test('50 parallel calls with no cap spend $1 of $1, four at a time', async () => {
    const { limiter, left } = setUpOn(store)([{ usd: 1, per: 'month' }]);
    const { opened, open } = latch();
    let billed = 0;
    async function handler({ body }) {
      await opened;
      const output = Math.min(20_000, body.max_completion_tokens);
      billed += (7 * 1.25 + output * 10) / 1e6;
      return reply('gpt-5', 7, output);
    }
    const app = await serve(frameworks[1], { limiter }, { handler });
    const responses = Array.from({ length: 50 }, () => app.post(gpt5()));
    await until(() => limiter.stats().queued === 46 && app.seen.length === 4);
    open();
    const statuses = (await Promise.all(responses)).map(({ status }) => status);
    expect(new Set(statuses)).toEqual(new Set([200, 402]));
    expect([billed > 0.995, billed <= 1]).toEqual([true, true]);
    expect((await left({ key: '127.0.0.1' }))[0]).toBeCloseTo(1 - billed, 9);
  });
});

const gemini = '/v1beta/models/gemini-2.5-pro:generateContent';
const contents = [{ parts: [{ text: 'hi' }] }];
const claude = (rest) => ({ model: 'claude-sonnet-4-5', messages: hi, max_tokens: 64_000, ...rest });
const thinking = (budget_tokens) => ({ thinking: { type: 'enabled', budget_tokens } });

/** The path, the body, the size of the budget, and the fields that must change. */
const bodies = [
  ['/v1/chat/completions', gpt5(), 0.2, { max_completion_tokens: 8192 }],
  ['/v1/chat/completions', gpt5({ max_tokens: 99_999 }), 0.2, { max_tokens: 8192 }],
  [
    '/v1/chat/completions',
    gpt5({ max_tokens: 10, max_completion_tokens: 30_000 }),
    0.2,
    { max_completion_tokens: 8192 },
  ],
  ['/v1/chat/completions', gpt5({ n: 2 }), 0.2, { max_completion_tokens: 8192 }],
  ['/v1/chat/completions', { model: 'gpt-4.1', messages: hi, max_tokens: null }, 0.2, { max_tokens: 8192 }],
  ['/v1/chat/completions', gpt5({ max_completion_tokens: 19_000 }), 0.2, {}],
  ['/v1/chat/completions', gpt5(), 6, {}],
  ['/v1/chat/completions', { model: 'gpt-4o-2024-05-13', messages: hi }, 0.1, {}],
  ['/v1/chat/completions', { model: 'deepseek-v3.2', messages: hi }, 0.1, {}],
  ['/openai/deployments/gpt-4o/chat/completions', { messages: hi }, 0.1, {}],
  ['/v1/responses', { model: 'gpt-5', input: 'hi' }, 0.2, { max_output_tokens: 8192 }],
  ['/v1/messages', claude(thinking(60_000)), 0.2, { max_tokens: 8192, ...thinking(6144) }],
  ['/v1/messages', claude(thinking(2000)), 0.2, { max_tokens: 8192 }],
  ['/v1/messages', claude(thinking(60_000)), 0.016_61, { max_tokens: 1100, ...thinking(1024) }],
  [gemini, { contents }, 0.2, { generationConfig: { maxOutputTokens: 8192 } }],
  [
    gemini,
    { contents, generation_config: { max_output_tokens: 65_000, thinking_config: { thinking_budget: 32_768 } } },
    0.2,
    { generation_config: { max_output_tokens: 8192, thinking_config: { thinking_budget: 6144 } } },
  ],
];

test.each(bodies)('%s with %j on $%d has %j written into it', async (path, body, usd, changes) => {
  const app = await serve(frameworks[1], plan(usd));
  await app.post(body, { path });
  expect(app.seen[0].body).toEqual({ ...body, ...changes });

  const provider = await startProvider();
  const { upstream } = setUpUpstream([{ url: provider.url, own: { baseURL: provider.url } }]);
  const { limiter } = setUp(plan(usd).limits, { store: memoryStore() });
  const response = await limiter.run({ maxOutputTokens: 0 }, (lease) =>
    upstream.fetchFor(lease)(provider.url + path, { method: 'POST', body: JSON.stringify(body) }),
  );
  expect(provider.calls[0].body).toEqual({ ...body, ...changes });
  expect(response.headers.has(HEADER)).toBe(Object.keys(changes).length > 0);
});

test('a call is refused if what is left cannot pay for the least thinking that it asks for', async () => {
  const app = await serve(frameworks[1], plan(1));
  await app.limiter.adjust({ key: '127.0.0.1' }, { usd: 0.99 });
  expect((await app.post(claude(thinking(2000)), { path: '/v1/messages' })).status).toBe(402);
  expect((await app.post(claude(), { path: '/v1/messages' })).status).toBe(200);
});

test.each([
  ["an app's own path", '/api/messages', {}, {}],
  ['a cap that the app states', '/v1/messages', { estimate: { maxOutputTokens: 64_000 } }, {}],
])('%s is not changed, so a cap that does not fit is refused', async (_name, path, options, given) => {
  const app = await serve(frameworks[1], { ...plan(0.5), ...options }, given);
  const response = await app.post(claude(), { path });
  expect([response.status, response.json().error.message]).toEqual([402, expect.stringMatching(/cap of 33331 tokens/)]);
});

test.each([
  ['a stated cap', JSON.stringify(claude()), {}],
  ['a compressed body', gzipSync(JSON.stringify(claude())), { 'content-encoding': 'gzip' }],
])('%s is lowered for a parser that comes later', async (_name, body, headers) => {
  for (const framework of frameworks.slice(0, 4)) {
    const app = await serve(framework, plan(0.5), { parser: 'after' });
    const response = await app.post(body, { path: '/v1/messages', headers });
    const cap = Number(response.headers['x-tokenweir-max-output-tokens']);
    expect([response.status, cap < 64_000, app.seen[0].body]).toEqual([200, true, { ...claude(), max_tokens: cap }]);
  }
});

test("upstream lowers a cap for a target's own budget, and tells the client of a request that it is made for", async () => {
  const provider = await startProvider();
  const target = { limits: [{ usd: 0.2, per: 'day' }] };
  const { upstream, ask } = setUpUpstream([provider], { target, store: memoryStore() });
  const handler = async ({ lease }) => ({
    body: await (await ask({ max_tokens: 32_000 }, {}, upstream.fetchFor(lease))).json(),
  });
  const app = await serve(frameworks[1], plan(100), { handler });
  const { headers } = await app.post(chatRequest(), { path: '/ask' });
  expect([provider.calls[0].body.max_tokens, headers[HEADER]]).toEqual([8192, '8192']);
});

describe('input that the body does not show', () => {
  const path = '/v1/responses';
  const response = (id, input_tokens, output_tokens) => ({
    body: { id, object: 'response', model: 'gpt-5', usage: { input_tokens, output_tokens } },
  });
  const heldFor = async (usd, body, earlier = undefined) => {
    const { opened, open } = latch();
    const handler = (request) => (request.body.input === 'earlier' ? earlier : opened.then(() => response('x', 1, 1)));
    const app = await serve(frameworks[1], plan(usd), { handler });
    if (earlier) await app.post({ model: 'gpt-5', input: 'earlier', max_output_tokens: 1000 }, { path });
    const pending = app.post({ model: 'gpt-5', input: 'hi', max_output_tokens: 1000, ...body }, { path });
    await until(() => app.seen.at(-1)?.body.input === 'hi');
    const [{ held }] = await app.limiter.remaining({ key: '127.0.0.1' });
    open();
    await pending;
    return held;
  };

  test('is held at its size, if this process has seen the stored response', async () => {
    const held = await heldFor(10, { previous_response_id: 'resp_seen' }, response('resp_seen', 150_000, 10_000));
    expect(held).toBeCloseTo(0.2 + 0.01, 2);
  });

  test("is otherwise held at the model's whole context, up to a quarter of what is left", async () => {
    expect(await heldFor(10, { previous_response_id: 'resp_new' })).toBeCloseTo(0.5 + 0.01, 4);
    expect(await heldFor(1, { tools: [{ type: 'file_search' }] })).toBeCloseTo(0.25 + 0.01, 4);
  });

  test('50 parallel calls that continue a long conversation keep within the budget', async () => {
    let billed = 0;
    function handler({ body }) {
      billed += 0.25 + 0.01;
      return response(body.previous_response_id ? 'resp_next' : 'resp_long', 200_000, 1000);
    }
    const app = await serve(frameworks[1], plan(1), { handler });
    await app.post({ model: 'gpt-5', input: 'hi' }, { path });
    const next = { model: 'gpt-5', input: 'hi', previous_response_id: 'resp_long' };
    await Promise.all(Array.from({ length: 50 }, () => app.post(next, { path })));
    expect(billed).toBeCloseTo(0.78);
  });
});

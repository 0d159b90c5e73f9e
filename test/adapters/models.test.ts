import { gzipSync } from 'node:zlib';
import { keys } from 'tokenweir/express';
import { describe, expect, test } from 'vitest';
import { chatRequest } from '../support/chat.js';
import { clients } from '../support/clients.js';
import { frameworks, policyFrameworks } from '../support/frameworks.js';
import { chat } from '../support/instrument.js';
import { collect } from '../support/limiter.js';
import { serve } from '../support/serve.js';
import { startProvider } from '../support/upstream.js';

const LIST = { name: 'plan', models: ['gpt-4.1', 'claude-haiku-*', 'gemini-2.5-flash'] };
const asking = (model, rest = {}) => chatRequest('hi', { model, ...rest });
const claude = (rest) => asking('claude-haiku-4-5', rest);

test.each(frameworks)('$name answers 403 with no time to retry, and runs no handler', async (framework) => {
  const app = await serve(framework, { limits: [LIST, { requests: 5 }] });
  const { status, headers, json } = await app.post(asking('o3'));
  expect({ status, retryAfter: headers['retry-after'], shouldRetry: headers['x-should-retry'], ...json() }).toEqual({
    status: 403,
    retryAfter: undefined,
    shouldRetry: 'false',
    error: {
      message: 'The model "o3" is not allowed. Limit "plan" allows only gpt-4.1, claude-haiku-*, gemini-2.5-flash.',
      type: 'permission_error',
      code: 'model_not_allowed',
      limit: 'plan',
    },
  });
  expect({ handled: app.seen.length, left: await app.left() }).toEqual({ handled: 0, left: [5] });
  expect((await app.post(asking('gpt-4.1'))).status).toBe(200);
});

test.each(clients)("$name's client gets the refusal in its own shape", async ({ name, connect }) => {
  const app = await serve(frameworks[1], { limits: [{ models: 'o3' }] });
  const error = await connect(app.url)
    .whole()
    .catch((error) => error);
  const shapes = {
    OpenAI: { code: 'model_not_allowed' },
    Anthropic: { error: { type: 'error', error: { type: 'permission_error' } } },
    Google: { message: expect.stringContaining('PERMISSION_DENIED') },
  };
  expect(error).toMatchObject({ status: 403, ...shapes[name] });
});

describe.each(policyFrameworks)('$name', (framework) => {
  describe.each([
    ['alone', { limits: [LIST] }],
    ['beside a limit on tokens', { limits: [LIST, { tokens: 100_000 }] }],
    ['with no estimate', { limits: [{ ...LIST, tokens: 100_000 }], estimate: false }],
  ])('a list %s', (_name, options) => {
    test('goes by the model in a path', async () => {
      const app = await serve(framework, options);
      const statusAt = async (path) =>
        (await app.post({ model: 'gpt-4.1', contents: [], messages: [] }, { path })).status;
      expect({
        gemini: await statusAt('/v1beta/models/gemini-2.5-flash:generateContent'),
        otherGemini: await statusAt('/v1beta/models/gemini-2.5-pro:streamGenerateContent?alt=sse'),
        bedrock: await statusAt('/model/us.anthropic.claude-haiku-4-5-20251001-v1%3A0/converse'),
        otherBedrock: await statusAt('/model/us.anthropic.claude-opus-4-1-20250805-v1%3A0/converse'),
        otherAzure: await statusAt('/openai/deployments/o3/chat/completions'),
      }).toEqual({ gemini: 200, otherGemini: 403, bedrock: 200, otherBedrock: 403, otherAzure: 403 });
    });

    test('checks the further models that a body asks for', async () => {
      const app = await serve(framework, options);
      const statusOf = async (body, path = '/v1/messages') => (await app.post(body, { path })).status;
      const batchOf = (...bodies) => ({ requests: bodies.map((params) => ({ params })) });
      expect({
        allowed: await statusOf(claude({ fallbacks: [{ model: 'claude-haiku-5' }], tools: [{ name: 'search' }] })),
        fallback: await statusOf(claude({ fallbacks: [{ model: 'claude-opus-4-1' }] })),
        providersChoice: await statusOf(claude({ fallbacks: 'default' })),
        advisor: await statusOf(claude({ tools: [{ type: 'advisor_20260301', model: 'claude-opus-4-1' }] })),
        openRouter: await statusOf(asking('gpt-4.1', { models: ['openai/o3'] }), '/v1/chat/completions'),
        onlyList: await statusOf(asking(undefined, { models: ['openai/o3'] }), '/v1/chat/completions'),
        cheaperInBatch: await statusOf(batchOf(claude(), asking('claude-3-haiku')), '/v1/messages/batches'),
      }).toEqual({
        allowed: 200,
        fallback: 403,
        providersChoice: 403,
        advisor: 403,
        openRouter: 403,
        onlyList: 403,
        cheaperInBatch: 403,
      });
    });

    test('reads a body that no parser has, and refuses one that may name any model', async () => {
      const app = await serve(framework, options, { parser: 'after' });
      const zipped = gzipSync(JSON.stringify(asking('o3')));
      expect({
        compressed: (await app.post(zipped, { headers: { 'content-encoding': 'gzip' } })).status,
        invalid: (await app.post('{"model":"o3",}')).json().error.message,
      }).toEqual({ compressed: 403, invalid: expect.stringMatching(/^The request may be for any model/) });
    });

    test('lets through a request that names no model', async () => {
      const app = await serve(framework, options);
      expect({
        own: (await app.post({ question: 'Why?' }, { path: '/ask' })).status,
        listing: (await app.post(null, { path: '/v1/models', method: 'GET' })).status,
      }).toEqual({ own: 200, listing: 200 });
    });
  });

  test.each([{ requests: 5 }, { tokens: 1000 }])("a route's list holds there alone, under %o", async (limit) => {
    const app = await serve(framework, { limits: [limit] }, { routes: { '/cheap': { limits: [LIST] } } });
    const before = await app.left();
    expect((await app.post(asking('o3'), { path: '/cheap' })).status).toBe(403);
    expect(await app.left()).toEqual(before);
    expect({
      allowed: (await app.post(asking('gpt-4.1'), { path: '/cheap' })).status,
      elsewhere: (await app.post(asking('o3'))).status,
    }).toEqual({ allowed: 200, elsewhere: 200 });
  });

  test("the model in `estimate` is checked in place of the body's", async () => {
    const statusUnder = async (model) =>
      (await (await serve(framework, { limits: [LIST], estimate: { model } })).post(asking('o4-mini'))).status;
    expect({ allowed: await statusUnder('gpt-4.1'), other: await statusUnder('o3') }).toEqual({
      allowed: 200,
      other: 403,
    });
  });

  test('a list that setLimits adds holds for the next request', async () => {
    const app = await serve(framework, { limits: [{ requests: 5 }] });
    expect((await app.post(asking('o3'))).status).toBe(200);
    app.limiter.setLimits([{ requests: 5 }, LIST]);
    expect((await app.post(asking('o3'))).status).toBe(403);
  });

  test('a shadow list reports a request, and serves it', async () => {
    const app = await serve(framework, { limits: [{ ...LIST, shadow: true }] });
    const refusals = collect(app.limiter, 'refuse');
    expect((await app.post(asking('o3'))).status).toBe(200);
    await expect.poll(() => refusals).toMatchObject([{ code: 'model_not_allowed', model: 'o3', shadow: true }]);
  });

  test('a watched call to another model goes ahead, and is charged', async () => {
    const provider = await startProvider();
    const handler = async () => ({ body: { id: (await (await chat(provider, { model: 'o3' })).json()).id } });
    const app = await serve(framework, { limits: [{ ...LIST, tokens: 5000 }] }, { handler });
    const { status } = await app.post({}, { path: '/ask' });
    expect({ status, left: await app.left() }).toEqual({ status: 200, left: [4950] });
  });

  describe('a request that no limit covers', () => {
    const FREE = { name: 'free', when: { plan: 'free' }, requests: 5 };
    const PRO = { name: 'pro', when: { plan: 'pro' }, requests: 50 };

    test.each([
      ["warns under the app's limits", [FREE], {}, ['call_not_covered']],
      ["warns under a route's limits", [], { '/paid': { limits: [FREE] } }, ['call_not_covered']],
      ['does not warn if all limits are on routes', [], { '/paid': { limits: [PRO] } }, []],
      ['does not warn if a route goes on to cover it', [FREE], { '/paid': { limits: [PRO] } }, []],
    ])('%s', async (_name, limits, routes, codes) => {
      const app = await serve(framework, { limits, labels: () => ({ plan: 'pro' }) }, { routes });
      for (const path of ['/other', '/paid']) await app.post(chatRequest(), { path });
      expect(app.warnings.map(({ code }) => code)).toEqual(codes);
    });
  });
});

test('under keys.apiKey(), allows takes the API key or its hash', async () => {
  const lists = new Map();
  const app = await serve(frameworks[1], { key: keys.apiKey(), limits: [{ models: ({ key }) => lists.get(key) }] });
  const refusals = collect(app.limiter, 'refuse');
  const apiKey = 'sk-proj-0123456789abcdefghijklmnop';
  await app.post(asking('o3'), { headers: { authorization: `Bearer ${apiKey}` } });
  const hash = refusals[0].key;
  lists.set(hash, ['o3']);
  const allows = (key) => app.limiter.allows({ key, model: 'o3' });
  expect({ apiKey: allows(apiKey), hash: allows(hash), other: allows(`${apiKey}2`) }).toEqual({
    apiKey: true,
    hash: true,
    other: false,
  });
});

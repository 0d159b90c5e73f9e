import { memoryStore } from 'tokenweir';
import { keys } from 'tokenweir/express';
import { describe, expect, test } from 'vitest';
import { chatRequest } from '../support/chat.js';
import { policyFrameworks } from '../support/frameworks.js';
import { collect } from '../support/limiter.js';
import { serve } from '../support/serve.js';

const encode = (value) => Buffer.from(JSON.stringify(value)).toString('base64url');
const bearer = (claims) => ({
  headers: { authorization: `Bearer ${encode({ alg: 'HS256' })}.${encode(claims)}.c2ln` },
});
const GEMINI = '/v1beta/models/gemini-2.5-flash:generateContent';

describe.each(policyFrameworks)('$name', (framework) => {
  describe('a limit on one model', () => {
    const limits = [{ name: 'dear', requests: 1, per: '1h', when: { model: 'gpt-4.1' } }];
    const asText = { headers: { 'content-type': 'text/plain' } };

    test.each([
      ['a routing suffix', chatRequest('hi', { model: 'openai/gpt-4.1:nitro' }), {}],
      ['a variant of a snapshot', chatRequest('hi', { model: 'gpt-4.1-2025-04-14:extended' }), {}],
      ['a trailing comma', '{"model":"gpt-4.1","messages":[],}', asText],
      ['NaN and a decoy', '{"a":{"model":"x"},"mod\\u0065l":"gpt-4.1","temperature":NaN}', asText],
    ])('applies to a body with %s', async (_name, body, init) => {
      const app = await serve(framework, { limits });
      expect([(await app.post()).status, (await app.post(body, init)).status]).toEqual([200, 429]);
    });

    test('does not apply to other models, or to text that names none', async () => {
      const app = await serve(framework, { limits });
      await app.post();
      const other = await app.post(chatRequest('hi', { model: 'gpt-4.1-mini:nitro' }));
      expect([other.status, (await app.post('[note] hello', asText)).status]).toEqual([200, 200]);
    });
  });

  describe('keys', () => {
    async function keysOf(key, requests) {
      const app = await serve(framework, { limits: [{ requests: 9 }], key });
      const admitted = collect(app.limiter, 'admit');
      const responses = [];
      for (const init of requests) responses.push(await app.post(undefined, init));
      return { found: admitted.map((event) => event.key), responses };
    }

    test('a renewed JWT is the same caller to keys.jwt(), and an error to keys.apiKey()', async () => {
      const tokens = [1000, 5000].map((iat) => bearer({ iss: 'https://id.example', sub: 'a|1', iat, exp: iat + 3600 }));
      expect((await keysOf(keys.jwt(), tokens)).found).toEqual(Array(2).fill('https://id.example|a|1'));
      const { found, responses } = await keysOf(keys.apiKey(), tokens);
      expect([found, responses[0].json().message]).toEqual([[], expect.stringContaining('keys.jwt()')]);
    });

    test('a lasting JWT is an API key, and a token with no subject is no caller', async () => {
      const lasting = bearer({ iat: 1000, exp: 1000 + 365 * 86_400 });
      expect((await keysOf(keys.apiKey(), [lasting])).found).toHaveLength(1);
      expect((await keysOf(keys.jwt(), [lasting, {}])).found).toEqual([]);
    });

    test("Gemini's ?key= is read, and cannot differ from a header's", async () => {
      const inHeader = { 'x-goog-api-key': 'AIza1' };
      const { found, responses } = await keysOf(keys.apiKey(), [
        { path: `${GEMINI}?alt=sse&key=AIza1` },
        { path: GEMINI, headers: inHeader },
        { path: '/search?key=colour', headers: inHeader },
        { path: `${GEMINI}?key=AIza2`, headers: inHeader },
        { path: '/v1beta/cachedContents?key=AIza1' },
        { path: '/v1/tunedModels/mine:generateContent?key=AIza1' },
      ]);
      expect([found.length, new Set(found).size, responses[3].status]).toEqual([5, 1, 400]);
    });
  });

  test("a refusal has the shape of the API's own errors", async () => {
    const app = await serve(framework, { limits: [{ name: 'one', requests: 1 }], maxWait: 0 });
    await app.post();
    const message = expect.stringContaining('"one"');
    expect((await app.post(undefined, { path: '/v1/messages' })).json()).toEqual({
      type: 'error',
      error: { type: 'rate_limit_error', message, code: 'rate_limit_exceeded', limit: 'one' },
    });
    expect((await app.post(undefined, { path: GEMINI })).json().error).toMatchObject({
      code: 429,
      status: 'RESOURCE_EXHAUSTED',
      message,
      limit: 'one',
      details: [{ reason: 'rate_limit_exceeded' }, { retryDelay: '60s' }],
    });
  });

  describe('a budget', () => {
    const options = () => ({ limits: [{ usd: 1, per: 'month' }], store: memoryStore() });

    test("is not spent by a provider's outage", async () => {
      const app = await serve(framework, options(), { handler: () => ({ status: 500, body: 'down' }) });
      for (let count = 0; count < 20; count++) await app.post(chatRequest('hi', { max_tokens: 30_000 }));
      expect(await app.left()).toEqual([1]);
    });

    test.each([
      ['calls settle() in a finally', ({ lease }) => lease.settle() ?? { body: { ok: true } }],
      ['calls no model', () => ({ body: { ok: true } })],
      ['sends no body', () => ({ status: 204, body: '' })],
    ])('is charged no more than the text seen if the handler %s', async (_name, handler) => {
      const app = await serve(framework, options(), { handler });
      await app.post({ theme: 'dark' }, { path: '/settings' });
      expect((await app.left())[0]).toBeGreaterThan(0.999);
    });
  });
});

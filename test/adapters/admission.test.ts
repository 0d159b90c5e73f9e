import { createLimiter, fakeClock, memoryStore } from 'tokenweir';
import { keys } from 'tokenweir/express';
import { describe, expect, test } from 'vitest';
import { chatReply, chatRequest, words } from '../support/chat.js';
import { policyFrameworks } from '../support/frameworks.js';
import { collect, leftOf } from '../support/limiter.js';
import { latch, serve, until } from '../support/serve.js';

const heldBy = ({ opened }) => ({ handler: () => opened.then(() => ({ body: chatReply(20, 30) })) });

describe.each(policyFrameworks)('$name', (framework) => {
  describe('refusals', () => {
    test('a shared limit gives 503, and a long wait tells clients not to retry', async () => {
      const app = await serve(framework, { limits: [{ by: 'all', requests: 1, per: '1h' }] });
      await app.post();
      const { status, headers, json } = await app.post();
      expect([status, json().error.code]).toEqual([503, 'rate_limit_local_timeout']);
      expect(headers).toMatchObject({ 'retry-after': '3600', 'x-should-retry': 'false' });
    });

    test('a prompt that can never fit gets 413 at once, and the next one runs', async () => {
      const app = await serve(framework, { limits: [{ tokens: 100 }] });
      const { status, headers, json } = await app.post(chatRequest(words(200)));
      expect([status, json().error.code]).toEqual([413, 'request_too_large']);
      expect([headers['retry-after'], headers['x-should-retry']]).toEqual([undefined, 'false']);
      expect((await app.post(chatRequest(words(10)))).status).toBe(200);
    });

    test('a spent budget gives 402 until it resets, and is charged at the price of the model that served', async () => {
      const options = { limits: [{ usd: 0.001, per: 'day' }], store: memoryStore() };
      const app = await serve(framework, options);
      await app.post();
      expect(await app.left()).toEqual([0.00072]);
      const { status, headers, json } = await app.post();
      expect([status, json().error.code]).toEqual([402, 'insufficient_quota']);
      expect(headers).toMatchObject({ 'retry-after': '86400', 'x-should-retry': 'false' });
    });

    test.each([
      ['codex_exec/0.177.4', '1h', 10, 402, undefined],
      ['codex_exec/0.177.4', '10s', 10, 429, '10'],
      ['codex_exec/0.177.4', '1h', 200, 413, undefined],
      ['claude-cli/2.1.358 (external, cli)', '1h', 200, 402, undefined],
      ['claude-cli/2.1.358 (external, cli)', '1h', 10, 429, '3600'],
    ])('%s gets a refusal that it shows: per %s, %i words, %i', async (userAgent, per, length, status, wait) => {
      const app = await serve(framework, { limits: [{ requests: 1, tokens: 150, per }], maxWait: 0 });
      await app.post(chatRequest(words(10)));
      const answer = await app.post(chatRequest(words(length)), { headers: { 'user-agent': userAgent } });
      expect([answer.status, answer.headers['retry-after']]).toEqual([status, wait]);
    });

    test('a full queue gives 503', async () => {
      const app = await serve(framework, { limits: [{ requests: 1, per: '10s' }], maxQueue: 0 });
      await app.post();
      const { status, headers, json } = await app.post();
      expect([status, json().error.code, headers['retry-after']]).toEqual([503, 'queue_full', '10']);
    });

    test('the default output hold never makes a small prompt too large', async () => {
      const app = await serve(framework, { limits: [{ tokens: 1000 }] });
      expect((await app.post(chatRequest('hi', { max_tokens: undefined }))).status).toBe(200);
    });
  });

  describe('under load', () => {
    test('50 parallel calls reserving 300 of 1,000 tokens: 3 run', async () => {
      const hold = latch();
      const estimate = { inputTokens: 100, maxOutputTokens: 200 };
      const app = await serve(framework, { limits: [{ tokens: 1000 }], maxWait: 0, estimate }, heldBy(hold));
      const responses = Array.from({ length: 50 }, () => app.post());
      await until(() => app.limiter.stats().refused === 47);
      hold.open();
      expect((await Promise.all(responses)).filter(({ status }) => status === 200)).toHaveLength(3);
    });

    test('a refusal by one limit spends nothing of another', async () => {
      const app = await serve(framework, { limits: [{ requests: 10, per: '1s' }, { requests: 100 }], maxWait: 0 });
      await Promise.all(Array.from({ length: 100 }, () => app.post()));
      expect(app.seen).toHaveLength(10);
      expect(await app.left()).toEqual([0, 90]);
    });

    test('waiters are refused at their deadline, and no handler runs later', async () => {
      const hold = latch();
      const app = await serve(framework, { limits: [{ concurrency: 1 }], maxWait: 200 }, heldBy(hold));
      const responses = Array.from({ length: 101 }, () => app.post());
      await until(() => app.limiter.stats().queued === 100);
      await app.clock.advance(200);
      hold.open();
      expect((await Promise.all(responses)).filter(({ status }) => status === 429)).toHaveLength(100);
      expect(app.seen).toHaveLength(1);
    });
  });

  describe('headers', () => {
    const limits = [
      { name: 'wide', requests: 600, tokens: 60_000 },
      { name: 'tight "é"', requests: 60 },
    ];
    const estimate = { inputTokens: 400, maxOutputTokens: 100 };
    const provider = { 'X-RateLimit-Limit-Requests': '9999', 'x-ratelimit-remaining-tokens': '9999' };
    const handler = () => ({ headers: provider, body: chatReply(1, 1) });

    test("describe the tightest limit, in place of a provider's", async () => {
      const app = await serve(framework, { limits, estimate }, { handler });
      const { headers } = await app.post();
      expect(headers).toMatchObject({
        'x-ratelimit-limit-requests': '60',
        'x-ratelimit-remaining-requests': '59',
        'x-ratelimit-reset-requests': '1s',
        'x-ratelimit-limit-tokens': '60000',
        'x-ratelimit-remaining-tokens': '59500',
        'x-ratelimit-reset-tokens': '400ms',
      });
      expect(headers.ratelimit).toBeUndefined();
    });

    test("'ietf' adds the RateLimit fields", async () => {
      const { headers } = await (await serve(framework, { limits, estimate, headers: 'ietf' })).post();
      expect(headers['ratelimit-policy']).toBe(
        '"wide";q=600;w=60, "wide-tokens";q=60000;qu="tokens";w=60, "tight %22%c3%a9%22";q=60;w=60',
      );
      expect(headers.ratelimit).toContain('"wide";r=599;t=1;a=599;w=1');
    });

    test('false sends none', async () => {
      const { headers } = await (await serve(framework, { limits, headers: false })).post();
      expect(Object.keys(headers).filter((name) => name.includes('ratelimit'))).toEqual([]);
    });
  });

  describe('keys', () => {
    async function keysOf(options, headerSets, app = {}) {
      const served = await serve(framework, { limits: [{ requests: 100 }], ...options }, app);
      const admitted = collect(served.limiter, 'admit');
      for (const headers of headerSets) await served.post(undefined, { headers });
      return admitted.map(({ key }) => key);
    }
    const from = (...addresses) => addresses.map((address) => ({ 'x-forwarded-for': address }));

    test.skipIf(framework.lacksProxyTrust)(
      'every spelling of an address is one key, and IPv6 is grouped by /56',
      async () => {
        const ipv4 = from('192.0.2.1', '::ffff:192.0.2.1', '::FFFF:c000:201', '192.0.2.1:4711', '192.0.2.2');
        const ipv6 = from('2001:db8:0:1::1', '[2001:DB8:0:ff::2]:80', '2001:db8:0:100::1');
        expect(await keysOf({}, [...ipv4, ...ipv6], { proxied: true })).toEqual([
          ...Array(4).fill('192.0.2.1'),
          '192.0.2.2',
          '2001:db8::/56',
          '2001:db8::/56',
          '2001:db8:0:100::/56',
        ]);
      },
    );

    test('an unverified header is not the default key', async () => {
      expect(await keysOf({}, from('192.0.2.1'))).toEqual(['127.0.0.1']);
    });

    test('an API key is hashed, wherever it is sent', async () => {
      const sent = [{ authorization: 'Bearer sk-1' }, { authorization: 'bearer  sk-1' }, { 'x-api-key': 'sk-1' }];
      const found = await keysOf({ key: keys.apiKey() }, [...sent, { 'api-key': 'sk-2' }]);
      expect(new Set(found.slice(0, 3)).size).toBe(1);
      expect(found[3]).not.toBe(found[0]);
      expect(found.join()).not.toContain('sk-');
      expect(await keysOf({ key: keys.header('Authorization') }, sent.slice(0, 1))).toEqual(found.slice(0, 1));
    });

    test('a second, different API key cannot buy a fresh limit', async () => {
      const app = await serve(framework, { limits: [{ requests: 1 }], key: keys.apiKey() });
      const { status } = await app.post(undefined, { headers: { authorization: 'Bearer new', 'x-api-key': 'sk-1' } });
      expect(status).toBe(400);
    });

    test('an empty key is an error that names the likely cause, unless there is a fallback', async () => {
      const app = await serve(framework, { limits: [{ requests: 1 }], key: ({ user }) => user?.id });
      const { status, json } = await app.post();
      expect([status, json().message]).toEqual([500, expect.stringMatching(/Authentication.*public.*skip/)]);
      if (framework.lacksAddress) return;
      const options = { key: keys.header('X-Tenant'), fallback: 'ip' };
      expect(await keysOf(options, [{}, { 'x-tenant': 'acme' }])).toEqual(['127.0.0.1', 'acme']);
    });

    test('options may be async functions of the request', async () => {
      const app = await serve(framework, {
        limits: [{ by: 'project', tokens: 1000 }],
        key: async () => 7,
        labels: async (request) => ({ project: request.headers.project }),
        priority: async () => 'high',
        estimate: async () => ({ model: 'Mine', inputTokens: 5 }),
      });
      const admitted = collect(app.limiter, 'admit');
      await app.post(undefined, { headers: { project: 'p' } });
      expect(admitted).toMatchObject([
        { key: '7', labels: { project: 'p' }, priority: 'high', model: 'mine', inputTokens: 5 },
      ]);
    });
  });

  test('a given limiter is shared with code outside HTTP', async () => {
    const limiter = createLimiter({ limits: [{ by: 'all', tokens: 1000 }], clock: fakeClock() });
    const app = await serve(framework, { limiter });
    await app.post();
    await app.idle();
    expect(await leftOf(limiter)).toEqual([950]);
  });

  test.each([
    [{ limits: [{ requests: 1 }], priority: 'urgent' }, /priority must be one of .* but got 'urgent'/],
    [{ limits: [{ requests: 1 }], windowMs: 5 }, /windowMs/],
    [{ limits: [{ requests: 1 }], headers: 'draft-8' }, /headers must be true, false or 'ietf'/],
    [{ limiter: {} }, /limiter must be the result of createLimiter/],
    [{ limiter: createLimiter({ limits: [] }), limits: [] }, /but got 'limits'/],
    [{}, /limits must be a list/],
  ])('bad options throw at construction: %#', async (options, message) => {
    await expect(framework.build({ options })).rejects.toThrow(message);
  });
});

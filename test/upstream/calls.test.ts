import { createUpstream, refusalOf } from 'tokenweir/upstream';
import { describe, expect, onTestFinished, test } from 'vitest';
import { providers as quotas } from '../../bench/quota/provider.js';
import { simulate } from '../../bench/quota/simulate.js';
import { throughUpstream } from '../../bench/quota/through-upstream.js';
import { arrivalsOf, workloads } from '../../bench/quota/workloads.js';
import { seeded } from '../../bench/support/random.js';
import { chatChunk, chatReply } from '../support/chat.js';
import { clients } from '../support/clients.js';
import { collect, track } from '../support/limiter.js';
import { until } from '../support/serve.js';
import { setUpUpstream, startProvider } from '../support/upstream.js';

const failing = (status, error = {}, headers = {}) => startProvider(() => [status, { error }, headers]);
const counts = (...providers) => providers.map(({ calls }) => calls.length);

describe.each(clients)('the $name client', (client) => {
  const keyOf = ({ headers }) =>
    [headers.authorization, headers['x-api-key'], headers['x-goog-api-key']].join('').replace('Bearer ', '');

  test('works streamed and not, fails over with the right key and path, and is refused as it would expect', async () => {
    const [first, second] = [
      await startProvider(({ number }) => (number === 1 ? [503, {}] : undefined)),
      await startProvider(),
    ];
    const suffix = client.name === 'OpenAI' ? '/v1' : '';
    const providers = [first, second].map(({ url }) => ({ url, own: { baseURL: url + suffix } }));
    const { upstream } = setUpUpstream(providers, { target: { limits: [{ requests: 2, per: '1h' }] } });
    const settled = collect(upstream.limiter, 'settle');
    const { whole, streamed } = client.connect(first.url, upstream.fetch);

    expect([await whole(), await streamed(), await whole()]).toEqual(['Hello', 'Hello', 'Hello']);
    expect([first.calls.map(keyOf), second.calls.map(keyOf)]).toEqual([
      ['key-a', 'key-a'],
      ['key-b', 'key-b'],
    ]);
    expect(second.calls.map(({ url }) => url)).toEqual([first.calls[1].url, first.calls[0].url]);
    expect(settled.map(({ usage }) => usage.inputTokens + usage.outputTokens)).toEqual([50, 0, 50, 50]);
    const refusal = refusalOf(await whole().catch((error) => error));
    expect(refusal).toMatchObject({
      status: 503,
      code: 'rate_limit_local_timeout',
      limit: 'a:1',
      retryAfterMs: 1_800_000,
    });
  });
});

describe('retries', () => {
  test.each([408, 429, 500, 502, 503, 504, 529, 'a dropped connection'])('%s is tried again', async (failure) => {
    const provider = await startProvider(({ number }, res) =>
      number > 1 ? undefined : failure > 0 ? [failure, {}] : res.destroy(),
    );
    const { ask, elapse, upstream } = setUpUpstream([provider]);
    const attempts = collect(upstream.limiter, 'attempt');
    expect((await elapse(ask())).status).toBe(200);
    expect(attempts.map(({ kind }) => kind)).toEqual(['first', 'retry', 'retry']);
  });

  test.each([
    [429, { type: 'insufficient_quota' }],
    [429, { code: 'project_spend_limit_exceeded' }],
    [429, { code: 'rate_limit_exceeded', message: 'Request too large for gpt-4.1' }],
    [429, { type: 'rate_limit_error', details: { error_code: 'enforced_spend_limit_reached' } }],
    [429, { details: [{ violations: [{ quotaId: 'RequestsPerDayPerProject' }] }, { retryDelay: '3s' }] }],
    [400, { message: 'You have reached your specified API usage limits.' }],
    [402, {}],
    [413, { code: 'rate_limit_exceeded' }],
  ])('%i %j gets one attempt on that target', async (status, error) => {
    const [first, second] = [await failing(status, error), await failing(status, error)];
    const response = await setUpUpstream([first, second]).ask();
    expect([response.status, await response.json(), response.headers.get('x-should-retry')]).toEqual([
      status,
      { error },
      'false',
    ]);
    expect(counts(first, second)).toEqual([1, 1]);
  });

  test("a bad request is the caller's, and goes nowhere else", async () => {
    const [first, second] = [await failing(400), await startProvider()];
    expect((await setUpUpstream([first, second]).ask()).status).toBe(400);
    expect(counts(first, second)).toEqual([1, 0]);
  });

  test('they stop at the attempt ceiling, and at the deadline', async () => {
    const [always, slow] = [await failing(500), await failing(503, {}, { 'retry-after': '4' })];
    for (const [provider, options] of [
      [always, { maxAttempts: 3 }],
      [slow, { deadline: '6s' }],
    ]) {
      const { ask, elapse } = setUpUpstream([provider], options);
      expect((await elapse(ask())).ok).toBe(false);
    }
    expect(counts(always, slow)).toEqual([3, 2]);
  });

  test('nonsense headers are ignored, and a day is never slept', async () => {
    const nonsense = {
      'x-ratelimit-limit-tokens': '-1',
      'x-ratelimit-remaining-tokens': '-1',
      'x-ratelimit-reset-tokens': '0',
    };
    const provider = await startProvider(({ number }) =>
      number === 0 ? [429, {}, { ...nonsense, 'retry-after': '86400' }] : [200, undefined, nonsense],
    );
    const { ask } = setUpUpstream([provider]);
    expect([(await ask()).status, (await ask()).status, (await ask()).status]).toEqual([429, 200, 200]);
  });

  test('an attempt that hangs is given up at attemptTimeout, and an abort ends the call', async () => {
    const [hanging, healthy] = [await startProvider((_call, res) => res), await startProvider()];
    const { ask, clock, upstream } = setUpUpstream([hanging, healthy], { attemptTimeout: '5s' });
    const controller = new AbortController();
    const calls = [ask(), track(ask({}, { signal: controller.signal }))];
    await until(() => hanging.calls.length === 2);
    controller.abort('gone');
    await clock.advance('5s');
    expect([(await calls[0]).status, calls[1].value, upstream.limiter.stats().active]).toEqual([200, 'gone', 0]);
  });
});

describe('quota', () => {
  test("a 429 pauses that model's queue alone, and it resumes gradually", async () => {
    const provider = await startProvider(({ number }) =>
      number === 0 ? [429, {}, { 'retry-after-ms': '2000' }] : undefined,
    );
    const { ask, clock, upstream, elapse } = setUpUpstream([provider]);
    const [attempts, admitted] = [collect(upstream.limiter, 'attempt'), collect(upstream.limiter, 'admit')];
    const first = ask();
    await until(() => attempts.length === 1);
    const others = Array.from({ length: 50 }, () => ask());
    await ask({ model: 'another' });
    await clock.advance(1999);
    expect(admitted).toHaveLength(2);
    await clock.advance(500);
    expect(admitted.length).toSatisfy((count) => count > 2 && count < 12);
    expect((await elapse(Promise.all([first, ...others]))).every(({ ok }) => ok)).toBe(true);
  });

  test.each([
    { 'x-ratelimit-limit-requests': '6', 'x-ratelimit-remaining-requests': '0', 'x-ratelimit-reset-requests': '1m0s' },
    { 'anthropic-ratelimit-output-tokens-limit': '600', 'anthropic-ratelimit-output-tokens-remaining': '0' },
  ])('room that something else has used is waited for: %j', async (headers) => {
    const { ask, clock, elapse, upstream } = setUpUpstream([await startProvider(() => [200, undefined, headers])], {
      maxWait: '1m',
    });
    await ask();
    const next = ask();
    await clock.advance('9s');
    expect(upstream.limiter.stats().admitted).toBe(1);
    expect((await elapse(next)).status).toBe(200);
  });

  test.each(['Chat, cap 32,000', 'Reasoning'])(
    '%s: with no limits configured, the quota is used and hardly passed',
    async (name) => {
      const provider = quotas.bucket();
      const { used, refused } = await simulate(
        arrivalsOf(workloads[name], 20, 31),
        provider,
        throughUpstream(provider, (upstream) => onTestFinished(() => upstream.close())),
      );
      expect(used).toBeGreaterThanOrEqual(0.9);
      expect(refused).toBeLessThanOrEqual(0.01);
    },
  );
});

describe('routes', () => {
  const routes = { classify: ['small', 'large'] };
  const modelOf = async (response) => (await (await response).json()).model;

  test('a task goes to its first model, and to the next when that is full', async () => {
    const { ask } = setUpUpstream([await startProvider()], {
      routes,
      target: { limits: [{ by: 'model', requests: 1 }] },
    });
    expect([await modelOf(ask({ model: 'Classify' })), await modelOf(ask({ model: 'classify' }))]).toEqual([
      'small',
      'large',
    ]);
  });

  test('a failing model is rested, then probed by one call, and comes back', async () => {
    let isDown = true;
    const provider = await startProvider(({ body }) => (isDown && body.model === 'small' ? [500, {}] : undefined));
    const { ask, clock } = setUpUpstream([provider], { routes });
    const burst = () => Promise.all(Array.from({ length: 10 }, () => modelOf(ask({ model: 'classify' }))));
    const triesOfSmall = () => provider.calls.filter(({ body }) => body.model === 'small').length;
    for (let call = 0; call < 10; call++) await ask({ model: 'classify' });
    expect(triesOfSmall()).toBe(5);
    await clock.advance('5s');
    await burst();
    expect(triesOfSmall()).toBe(6);
    isDown = false;
    await clock.advance('30s');
    await ask({ model: 'classify' });
    expect(await burst()).toEqual(Array(10).fill('small'));
  });

  test('with 20% of calls failing and the first model down for a minute, 99.9% succeed', async () => {
    const random = seeded(7);
    async function fetch(_url, { body }) {
      const isDown = body.includes('small') && Math.abs(clock.now() - start - 90_000) < 30_000;
      return isDown || random() < 0.2 ? new Response('', { status: 503 }) : Response.json(chatReply(20, 30));
    }
    const { ask, clock } = setUpUpstream([{ url: 'http://127.0.0.1' }], { routes, fetch });
    const start = clock.now();
    const calls = [];
    for (let call = 0; call < 5000; call++) await clock.advance(calls.push(ask({ model: 'classify' })) && 36);
    await clock.advance('2m');
    expect((await Promise.all(calls)).filter(({ ok }) => ok).length / 5000).toBeGreaterThanOrEqual(0.999);
  });

  test('failover stays within the wire format, and never follows the first byte', async () => {
    const broken = await startProvider(({ number }, res) => {
      res
        .writeHead(200, { 'content-type': 'text/event-stream' })
        .write(number === 0 ? '' : chatChunk('Hel'), () => res.socket.end());
      return res;
    });
    const [foreign, healthy] = [await startProvider(), await startProvider()];
    const { ask } = setUpUpstream([broken, { ...foreign, own: { format: 'anthropic' } }, healthy]);
    expect(await (await ask({ stream: true })).text()).toContain('[DONE]');
    await expect((await ask({ stream: true })).text()).rejects.toThrow();
    expect(counts(broken, foreign, healthy)).toEqual([2, 0, 1]);
  });
});

describe('streams', () => {
  test('usage is asked for, and hidden from a caller who did not ask', async () => {
    const { ask, upstream } = setUpUpstream([await startProvider()]);
    const settled = collect(upstream.limiter, 'settle');
    expect(await (await ask({ stream: true })).text()).toBe(`${chatChunk('Hel')}${chatChunk('lo')}data: [DONE]\n\n`);
    expect(await (await ask({ stream: true, stream_options: { include_usage: true } })).text()).toContain(
      'prompt_tokens',
    );
    expect(settled.map(({ usage }) => usage.outputTokens)).toEqual([30, 30]);
  });

  test('one that is cancelled, aborted or never read still ends its lease', async () => {
    const provider = await startProvider((_call, res) => res.write(chatChunk(' word word')) && res);
    const { ask, upstream, clock } = setUpUpstream([provider]);
    const settled = collect(upstream.limiter, 'settle');
    const controller = new AbortController();
    await (await ask({ stream: true })).body.cancel();
    await ask({ stream: true }, { signal: controller.signal });
    controller.abort();
    await ask({ stream: true });
    await clock.advance('10m');
    expect(settled.map(({ usage }) => [usage.inputTokens, usage.outputTokens])).toEqual(Array(3).fill([8, 2]));
  });
});

describe('keys', () => {
  test("go only to their own target: not along a redirect, to an unknown host, or with another's secrets", async () => {
    const elsewhere = await startProvider();
    const first = await startProvider(({ number }) =>
      number === 0 ? [307, {}, { location: elsewhere.url }] : [500, {}],
    );
    const second = await startProvider();
    const { ask, upstream } = setUpUpstream([first, second]);
    expect((await ask()).status).toBe(307);
    expect((await upstream.fetch(`${elsewhere.url}/v1/files`)).status).toBe(404);
    await ask(
      {},
      {
        headers: {
          authorization: 'Bearer own',
          'openai-organization': 'org',
          'helicone-auth': 'secret',
          'x-trace': '1',
        },
      },
    );
    expect(elsewhere.calls).toEqual([]);
    expect(second.calls[0].headers).toMatchObject({ authorization: 'Bearer key-b', 'x-trace': '1' });
    expect(JSON.stringify(second.calls)).not.toMatch(/org|secret|key-a|own/);
  });

  const target = { name: 'a', baseURL: 'https://api.example.com/v1', apiKey: 'sk-4f9a' };
  test.each([
    ...[undefined, '', ' ', 'sk-...', 'YOUR_API_KEY', 'sk-your-key-here', '<key>', 'changeme'].map((apiKey) => [
      { targets: [{ ...target, apiKey }] },
      /targets\[0\].apiKey must be a real API key/,
    ]),
    [
      { targets: [{ ...target, models: ['gpt-*'] }], routes: { task: ['claude'] } },
      /routes\['task'\] must be served .* 'claude'/,
    ],
    [
      { targets: [target], allowedHosts: ['example.com', '*.example.org'] },
      /allowedHosts .* but got 'api.example.com'/,
    ],
    [{ targets: [target, target] }, /targets\[1\].name must be different/],
    [{ targets: [target], downgrade: { at: 95, to: 'small' } }, /downgrade.at must be a share/],
  ])('and other settings are checked at start-up: %#', (options, message) => {
    expect(() => createUpstream(options)).toThrow(message);
  });
});

test('a response has the URL that was asked for, whether or not the call is metered', async () => {
  const provider = await startProvider((call) => (call.url.endsWith('/models') ? [200, { data: [] }] : undefined));
  const { upstream, ask } = setUpUpstream([provider]);
  const responses = [await ask(), await upstream.fetch(`${provider.url}/v1/models`)];
  await Promise.all(responses.map((response) => response.text()));
  expect(responses.map(({ url }) => url)).toEqual([`${provider.url}/v1/chat/completions`, `${provider.url}/v1/models`]);
});

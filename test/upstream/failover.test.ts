import { fileStore, memoryStore } from 'tokenweir';
import { createUpstream } from 'tokenweir/upstream';
import { describe, expect, test } from 'vitest';
import { chatChunk, chatEnd, chatRequest, event } from '../support/chat.js';
import { collect, leftOf, setUp, track } from '../support/limiter.js';
import { until } from '../support/serve.js';
import { scratchFile } from '../support/stores.js';
import { setUpUpstream, startProvider } from '../support/upstream.js';

const SSE = { 'content-type': 'text/event-stream' };
const targetOf = (response) => response.headers.get('x-tokenweir-target');
const hangs = (_call, res) => res;

describe('a provider that hangs', () => {
  test.each([
    ['a stream', { stream: true }, 30],
    ['a whole reply with a small cap', { max_tokens: 150 }, 40],
    ['a whole reply with a large cap', { max_tokens: 3000 }, 230],
    ['a whole reply with no cap', { max_tokens: undefined }, 296],
    ['a stream that reasons first', { stream: true, model: 'o3', max_tokens: 6000 }, 430],
  ])('is waited for as long as %s could take, and then another serves', async (_name, body, seconds) => {
    const providers = [await startProvider(hangs), await startProvider()];
    const { ask, clock } = setUpUpstream(providers);
    const asking = ask(body);
    const tracked = track(asking);
    await until(() => providers[0].calls.length === 1);
    await clock.advance(seconds * 1000 - 1);
    expect([tracked.state, providers[1].calls]).toEqual(['waiting', []]);
    await clock.advance('1s');
    expect(targetOf(await asking)).toBe('b');
  });

  test('is waited for without end if there is nowhere else to go', async () => {
    let finish;
    const provider = await startProvider(() => new Promise((resolve) => (finish = resolve)));
    const { ask, clock } = setUpUpstream([provider]);
    const asking = ask();
    await until(() => finish);
    await clock.advance('1h');
    finish();
    expect([(await asking).status, provider.calls.length]).toEqual([200, 1]);
  });

  test('counts on shared limits, and not on the caller', async () => {
    const providers = [await startProvider(hangs), await startProvider()];
    const { ask, clock, upstream } = setUpUpstream(providers);
    const { limiter, left } = setUp(
      [
        { tokens: 1000, per: 'day' },
        { by: 'all', tokens: 1000, per: 'day' },
      ],
      { clock, store: memoryStore() },
    );
    const running = limiter.run({ maxOutputTokens: 0 }, (lease) => ask({}, {}, upstream.fetchFor(lease)));
    await until(() => providers[0].calls.length === 1);
    await clock.advance('1m');
    await running;
    expect(await left()).toEqual([950, 950 - 108]);
  });

  test.each([': keep-alive\n\n', event({ type: 'ping' })])(
    'and sends only %j is left before its first event',
    async (keepAlive) => {
      let stream;
      const providers = [
        await startProvider((_call, res) => (stream = res.writeHead(200, SSE))),
        await startProvider(),
      ];
      const { ask, clock } = setUpUpstream(providers);
      const asking = ask({ stream: true });
      await until(() => stream);
      for (let second = 0; second < 31; second++) {
        await new Promise((resolve) => stream.write(keepAlive, resolve));
        await clock.advance('1s');
      }
      expect(targetOf(await asking)).toBe('b');
    },
  );

  test('after its first event ends the stream with an error, but a slow stream or reader does not', async () => {
    let stream;
    function open(_call, res) {
      stream = res.writeHead(200, SSE);
      res.write(chatChunk('a'));
      return res;
    }
    const providers = [await startProvider(open), await startProvider()];
    const { ask, clock } = setUpUpstream(providers);
    const reader = (await ask({ stream: true })).body.getReader();
    await clock.advance('2m');
    await reader.read();
    for (let round = 0; round < 3; round++) {
      const reading = reader.read();
      await clock.advance('25s');
      stream.write(chatChunk('b'));
      await reading;
    }
    const stalled = reader.read().catch((error) => error);
    await clock.advance('31s');
    expect([(await stalled).name, providers[1].calls]).toEqual(['TimeoutError', []]);
  });
});

const google = (code, message, reason) => [code, { error: { code, message, details: reason && [{ reason }] } }];

test.each([
  [
    'an error as the first event',
    [200, [': hello\n\n', event({ error: { message: 'Provider down', code: 502 } })]],
    'b',
    2,
  ],
  [
    "Anthropic's overload as the first event",
    [200, [event({ type: 'error', error: { type: 'overloaded_error' } })]],
    'b',
    2,
  ],
  ['an error as a whole reply', [200, { error: { message: 'Provider down' } }], 'b', 2],
  ["the caller's own error as the first event", [200, [event({ error: { code: 'invalid_prompt' } })]], 'a', 2],
  ['an error after the first event', [200, [chatChunk('a'), event({ error: { code: 502 } }), chatEnd(1, 1)]], 'a', 2],
  [
    "Google's 400 for a bad key",
    google(400, 'API key not valid. Please pass a valid API key.', 'API_KEY_INVALID'),
    'b',
    1,
  ],
  ["Google's 403 for a leaked key", google(403, 'Your API key was reported as leaked.'), 'b', 1],
  ["Google's 403 for a file", google(403, 'You do not have permission to access the File.'), 'a', 2],
  ...[409, 520, 522, 524].map((status) => [status, [status, {}], 'b', 2]),
  ['x-should-retry', [422, {}, { 'x-should-retry': 'true' }], 'b', 2],
])('after %s, two calls are answered as they should be', async (_name, answer, target, callsToFirst) => {
  const providers = [await startProvider(() => answer), await startProvider()];
  const { ask } = setUpUpstream(providers);
  const body = { stream: Array.isArray(answer[1]) };
  const responses = [await ask(body), await ask(body)];
  await Promise.all(responses.map((response) => response.text()));
  expect([...responses.map(targetOf), providers[0].calls.length]).toEqual([target, target, callsToFirst]);
});

test('when every call fails, each target gets about 1.2 attempts for each', async () => {
  const providers = [await startProvider(() => [500, {}]), await startProvider(() => [500, {}])];
  const { ask, elapse } = setUpUpstream(providers);
  const responses = await elapse(Promise.all(Array.from({ length: 100 }, () => ask())));
  expect(new Set(responses.map(({ status }) => status))).toEqual(new Set([500]));
  for (const { calls } of providers) expect(calls.length).toSatisfy((count) => count >= 100 && count <= 125);
});

test.each([500, 401])('a caller that is refused does not use up the probe after %d', async (status) => {
  let isDown = true;
  const providers = [await startProvider(() => (isDown ? [status, {}] : undefined)), await startProvider()];
  const { ask, clock, upstream } = setUpUpstream(providers);
  const { limiter } = setUp([{ tokens: 5 }], { clock });
  for (let call = 0; call < 5; call++) await ask();
  isDown = false;
  await clock.advance('61s');
  const refused = await limiter.run({ maxOutputTokens: 0 }, (lease) => ask({}, {}, upstream.fetchFor(lease)));
  expect([refused.status, targetOf(await ask())]).toEqual([413, 'a']);
});

test('a call that has made something is not made again if its reply is cut', async () => {
  const provider = await startProvider((_call, res) => {
    res.writeHead(200, { 'content-type': 'application/json' }).write('{"id":', () => res.destroy());
    return res;
  });
  const { upstream } = setUpUpstream([provider, provider]);
  const response = await upstream.fetch(`${provider.url}/v1/batches`, { method: 'POST', body: '{}' });
  await expect(response.text()).rejects.toThrow();
  expect(provider.calls).toHaveLength(1);
});

test("a model's name that is not well formed is no failure", async () => {
  const provider = await startProvider();
  expect([(await setUpUpstream([provider]).ask({ model: 'a\ud800' })).status, provider.calls.length]).toEqual([200, 1]);
});

test('a long event is passed on before it is complete', async () => {
  const start = `data: {"choices":[{"delta":{"content":"${'x'.repeat(20_000)}`;
  const provider = await startProvider((_call, res) => {
    res.writeHead(200, SSE).write(start);
    return res;
  });
  const reader = (await setUpUpstream([provider]).ask({ stream: true })).body.getReader();
  expect((await reader.read()).value.length).toBeGreaterThan(16_000);
  await reader.cancel();
});

describe('loose ends', () => {
  const target = { name: 'a', baseURL: 'http://127.0.0.1', apiKey: false };

  test("the targets' limits are listed", async () => {
    const { upstream, ask } = setUpUpstream([await startProvider()], { target: { limits: [{ tokens: 1000 }] } });
    await ask();
    expect(await leftOf(upstream.limiter)).toEqual([950]);
  });

  test('a createUpstream that throws lets go of its file', async () => {
    const path = scratchFile();
    expect(() => createUpstream({ store: fileStore(path), targets: [target], routes: { a: [] } })).toThrow(/routes/);
    await createUpstream({ store: fileStore(path), targets: [target] }).close();
  });

  test('a batch keeps its results if its iterable throws', async () => {
    const error = new Error('The cursor has closed.');
    function* items() {
      yield* [1, 2, 3];
      throw error;
    }
    const { upstream } = setUpUpstream([{ url: target.baseURL }]);
    const results = await upstream.batchEmbeddings(items(), async (group) => group, { size: 2 });
    expect(results).toEqual([...[1, 2, 3].map((value) => ({ ok: true, value })), { ok: false, error }]);
  });
});

describe('failover to another kind of host', () => {
  const token = async () => 'token';
  const bearer = { authorization: 'Bearer token' };
  const vertex = '/v1/projects/p/locations/global';
  const chat = ['/v1/chat/completions', chatRequest()];
  const gemini = ['/v1/models/gemini-2.5-flash:generateContent', { contents: [{ parts: [{ text: 'hi' }] }] }];
  const claude = ['/v1/messages', chatRequest('hi', { model: 'claude-sonnet-4-5' })];

  test.each([
    [
      chat,
      '/openai/deployments/mine?api-version=2024-10-21',
      {},
      '/openai/deployments/mine/chat/completions?api-version=2024-10-21',
      { 'api-key': 'key-b' },
    ],
    [
      chat,
      '?api-version=2024-10-21',
      { apiKey: token },
      '/openai/deployments/gpt-4.1/chat/completions?api-version=2024-10-21',
      bearer,
    ],
    [chat, '/openai/v1', { provider: 'azure' }, '/openai/v1/chat/completions', { 'api-key': 'key-b' }],
    ...[
      ['preview', '?api-version=preview'],
      ['2024-10-21', ''],
    ].map(([version, query]) => [
      [`/v1/chat/completions?api-version=${version}`, chatRequest()],
      '/openai/v1',
      { provider: 'azure' },
      `/openai/v1/chat/completions${query}`,
      { 'api-key': 'key-b' },
    ]),
    [
      ['/v1/responses', { model: 'gpt-4.1', input: 'hi' }],
      '/openai/deployments/mine',
      {},
      '/openai/responses?api-version=2025-04-01-preview',
      { 'api-key': 'key-b' },
    ],
    [gemini, vertex, { apiKey: token }, `${vertex}/publishers/google/models/gemini-2.5-flash:generateContent`, bearer],
    [
      claude,
      `${vertex}/publishers/anthropic`,
      { apiKey: token },
      `${vertex}/publishers/anthropic/models/claude-sonnet-4-5:rawPredict`,
      bearer,
    ],
    [chat, `${vertex}/endpoints/openapi`, { apiKey: token }, `${vertex}/endpoints/openapi/chat/completions`, bearer],
    [chat, '', { provider: 'ollama', apiKey: false }, '/v1/chat/completions', {}],
  ])('%#: has its URL and its credentials', async ([path, body], base, own, url, credentials) => {
    const [first, second] = [await startProvider(() => [503, {}]), await startProvider()];
    const { upstream } = setUpUpstream([first, { ...second, own: { baseURL: second.url + base, ...own } }]);
    const headers = { authorization: 'Bearer unused', 'x-api-key': 'unused' };
    await upstream.fetch(first.url + path, { method: 'POST', headers, body: JSON.stringify(body) });
    const [call] = second.calls;
    const sent = Object.entries(call.headers).filter(([name]) => /authorization|api-key/.test(name));
    expect([call.url, Object.fromEntries(sent)]).toEqual([url, credentials]);
    if (url.endsWith('rawPredict'))
      expect([call.body.model, call.body.anthropic_version]).toEqual([undefined, 'vertex-2023-10-16']);
  });

  test("from Azure, the model goes into the body and Azure's version is dropped", async () => {
    const [azure, other] = [await startProvider(() => [503, {}]), await startProvider()];
    const { upstream } = setUpUpstream([{ ...azure, own: { baseURL: `${azure.url}/openai` } }, other]);
    const body = JSON.stringify(chatRequest('hi', { model: undefined }));
    await upstream.fetch(`${azure.url}/openai/deployments/gpt-4.1/chat/completions?api-version=1`, {
      method: 'POST',
      body,
    });
    expect([other.calls[0].url, other.calls[0].body.model]).toEqual(['/v1/chat/completions', 'gpt-4.1']);
  });

  test('a key that cannot be fetched is a failure like any other', async () => {
    const failing = { ...(await startProvider()), own: { apiKey: () => Promise.reject(new Error('No token.')) } };
    expect(targetOf(await setUpUpstream([failing, await startProvider()]).ask())).toBe('b');
  });
});

describe('a request that cannot be sent', () => {
  const hasBug = (url, init) => (init.mode ? init.missing.field : fetch(url, init));
  const mistakes = [
    ['a control character in a header', { headers: { 'x-note': 'a\x01b' } }],
    ['a header that fetch does not allow', { headers: { 'transfer-encoding': 'chunked' } }],
    ['a header that fetch does not support', { headers: { expect: '100-continue' } }],
    ['a GET with a body', { method: 'GET' }],
    ['a bad option', { cache: 'network' }],
    ["a bug in the app's own fetch", { mode: 'cors' }, { fetch: hasBug }],
  ];

  test.each(mistakes)('%s is thrown at once, costs nothing and rests no target', async (_name, init, options = {}) => {
    const providers = [await startProvider(), await startProvider()];
    const { ask, upstream, elapse } = setUpUpstream(providers, options);
    const { limiter, left } = setUp([{ tokens: 1000, per: 'day' }], { store: memoryStore() });
    const attempts = collect(upstream.limiter, 'attempt');
    for (let count = 0; count < 6; count++) {
      const running = limiter.run({ maxOutputTokens: 0 }, (lease) => ask({}, init, upstream.fetchFor(lease)));
      await expect(elapse(running)).rejects.toThrow(TypeError);
    }
    expect([attempts.length, await left()]).toEqual([0, [1000]]);
    expect(targetOf(await ask())).toBe('a');
  });

  test('leaves the probing of a rested target to the next call', async () => {
    const providers = [
      await startProvider(({ number }) => (number < 5 ? [500, {}] : undefined)),
      await startProvider(),
    ];
    const { ask, clock } = setUpUpstream(providers);
    for (let count = 0; count < 5; count++) await ask();
    await clock.advance('6s');
    await expect(ask({}, { cache: 'network' })).rejects.toThrow(TypeError);
    expect(targetOf(await ask())).toBe('a');
  });

  test.each([
    new TypeError('fetch failed', { cause: Object.assign(new Error('refused'), { code: 'ECONNREFUSED' }) }),
    new TypeError('fetch failed'),
    new TypeError('Failed to fetch'),
    new TypeError('error sending request for url (http://127.0.0.1/)'),
    Object.assign(new TypeError('Unable to connect.'), { code: 'ConnectionRefused' }),
    new Error('Network connection lost.'),
  ])('is not what %s means, so another target serves', async (error) => {
    const providers = [await startProvider(), await startProvider()];
    const send = (url, init) => (url.startsWith(`${providers[0].url}/`) ? Promise.reject(error) : fetch(url, init));
    expect(targetOf(await setUpUpstream(providers, { fetch: send }).ask())).toBe('b');
  });
});

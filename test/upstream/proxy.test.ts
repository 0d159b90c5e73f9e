import { once } from 'node:events';
import http from 'node:http';
import { buffer } from 'node:stream/consumers';
import { setTimeout as pause } from 'node:timers/promises';
import { gzipSync } from 'node:zlib';
import express from 'express';
import OpenAI, { toFile } from 'openai';
import { rateLimit } from 'tokenweir/express';
import { describe, expect, test } from 'vitest';
import { chatChunk, chatEnd, chatReply, chatRequest, words } from '../support/chat.js';
import { clients } from '../support/clients.js';
import { gateways, startGateway } from '../support/gateway.js';
import { collect } from '../support/limiter.js';
import { host, send, until } from '../support/serve.js';
import { isSoak } from '../support/soak.js';
import { bytesOf, exchanges, moreExchanges, NEEDS_TRAFFIC } from '../support/traffic.js';
import { setUpUpstream, startProvider } from '../support/upstream.js';

const SSE = { 'content-type': 'text/event-stream' };
const streamed = chatRequest('hi', { stream: true });

/** A provider that keeps each request's bytes, and answers as `answer` says. */
async function startRawProvider(answer) {
  const calls = [];
  const server = http.createServer(async (req, res) => {
    calls.push({
      url: req.url,
      method: req.method,
      headers: req.headers,
      bytes: await buffer(req),
      socket: req.socket,
    });
    answer(res, calls.at(-1));
  });
  return { url: await host(server), calls };
}
const answerJson = (res) => res.setHeader('content-type', 'application/json').end(JSON.stringify(chatReply(20, 30)));

describe.each(gateways)('on $name', (gateway) => {
  test.each(clients)("$name's client is served and charged, whole and streamed", async (client) => {
    const app = await startGateway(gateway, [await startProvider()], { limits: [{ tokens: 100_000 }] });
    const { whole, streamed } = client.connect(app.url);
    expect([await whole(), await streamed(), await app.left()]).toEqual(['Hello', 'Hello', [99_900]]);
  });

  test('recorded exchanges pass byte for byte, and are charged their usage', async (t) => {
    // The gateways share the recordings out among them. In a soak, each takes them all.
    const isOwn = (_row, index) => isSoak || gateways[index % gateways.length] === gateway;
    const rows = [...exchanges, ...moreExchanges].filter(isOwn);
    t.skip(rows.length === 0, NEEDS_TRAFFIC);
    let row;
    const provider = await startRawProvider((res) => res.writeHead(200, row.responseHeaders).end(bytesOf(row)));
    const limits = [{ inputTokens: 1e9, outputTokens: 1e9 }];
    // A recording has the usage that it has, however it is asked.
    const files = [
      'gs://cloud-samples-data',
      'gs://pydantic-ai-dev',
      'gs://pydantic-ai-test-files-vertex',
      's3://pydantic-ai-test-files',
    ];
    const app = await startGateway(gateway, [provider], { limits, target: { askForUsage: false }, proxy: { files } });
    const wrong = [];
    for (row of rows) {
      // The recorded headers say that quota is running out.
      await app.clock.advance('1d');
      const sent = JSON.stringify(row.request, undefined, gateway.parses ? 0 : 1);
      const { bytes } = await app.post(sent, { path: row.path });
      const [input, output] = (await app.left()).map((left) => 1e9 - left);
      const isCharged = row.usage ? input === row.usage.input && output === row.usage.output : input > 0;
      // Azure has the model in its path, and any other host needs it in the body.
      const isSentWhole = row.path.includes('/deployments/') || String(provider.calls.at(-1).bytes) === sent;
      if (!isCharged || !isSentWhole || !bytes.equals(bytesOf(row)))
        wrong.push([row.id, row.path, isCharged, isSentWhole]);
    }
    expect(wrong).toEqual([]);
  });

  test('credentials, cookies and account headers stay on their own side', async () => {
    const account = { 'openai-organization': 'org', 'set-cookie': 'a=b', 'anthropic-ratelimit-tokens-remaining': '9' };
    const provider = await startProvider(() => [
      200,
      undefined,
      { ...account, 'x-ratelimit-limit-tokens': '7', 'x-request-id': 'r1' },
    ]);
    const app = await startGateway(gateway, [provider], { proxy: { headers: ['X-Title'] } });
    const secrets = {
      authorization: 'Bearer SECRET',
      cookie: 'SECRET',
      'x-api-key': 'SECRET',
      'openai-project': 'SECRET',
    };
    const hops = { connection: 'keep-alive, openai-beta', 'openai-beta': 'SECRET', 'x-forwarded-for': 'SECRET' };
    const { headers } = await app.post(chatRequest(), {
      path: '/v1/chat/completions?key=SECRET',
      headers: { ...secrets, ...hops, 'x-title': 'Mine' },
    });
    expect(JSON.stringify(provider.calls)).not.toContain('SECRET');
    expect(provider.calls[0].headers).toMatchObject({ authorization: 'Bearer key-a', 'x-title': 'Mine' });
    expect(Object.keys(account).filter((name) => name in headers)).toEqual([]);
    expect(headers).toMatchObject({ 'x-request-id': 'r1', 'x-ratelimit-limit-tokens': '1000' });
  });

  test('a cap that the budget cannot afford is lowered', async () => {
    const provider = await startProvider();
    const app = await startGateway(gateway, [provider], { limits: [{ usd: 0.1, per: 'month' }] });
    const { status, headers } = await app.post(chatRequest('hi', { max_tokens: 32_000 }));
    expect([status, provider.calls[0].body.max_tokens, headers['x-tokenweir-max-output-tokens']]).toEqual([
      200,
      8192,
      '8192',
    ]);
    expect(await app.left()).toEqual([0.09972]);
  });

  test.each([
    ['estimate: false', { limits: [{ tokens: 1000 }], options: { estimate: false } }, 950],
    ['only a limit on requests', { limits: [{ requests: 5 }] }, 4],
  ])('with %s, the proxy reads the body itself', async (_name, settings, left) => {
    const app = await startGateway(gateway, [await startProvider()], settings);
    const settled = collect(app.limiter, 'settle');
    expect([(await app.post()).status, await app.left()]).toEqual([200, [left]]);
    expect(settled.map(({ usage }) => usage.outputTokens)).toEqual([30]);
  });

  test("a refusal of the call is the middleware's own, and costs nothing", async () => {
    const provider = await startProvider();
    const app = await startGateway(gateway, [provider], { options: { estimate: false } });
    const refused = await app.post(chatRequest(words(2000)));
    expect([refused.status, refused.json().error.code, provider.calls, await app.left()]).toEqual([
      413,
      'request_too_large',
      [],
      [1000],
    ]);
  });

  test('usage is asked for and hidden, and all other bytes stay', async () => {
    const kept = `: comment\r\n\r\nid: 1\r\n${chatChunk('é').replaceAll('\n', '\r\n')}`;
    const provider = await startRawProvider(async (res) => {
      res.writeHead(200, SSE);
      const bytes = Buffer.from(kept + chatEnd(20, 30));
      for (let at = 0; at < bytes.length; at += 61) await pause(1, res.write(bytes.subarray(at, at + 61)));
      res.end();
    });
    const app = await startGateway(gateway, [provider]);
    expect([String((await app.post(streamed)).bytes), await app.left()]).toEqual([`${kept}data: [DONE]\n\n`, [950]]);
  });

  test('a client that leaves stops the provider, and pays for what was produced', async () => {
    const provider = await startRawProvider((res) => res.writeHead(200, SSE).write(chatChunk(words(40))));
    const app = await startGateway(gateway, [provider], { limits: [{ tokens: 1000, per: 'day' }] });
    const call = app.start(streamed);
    await once(await call.head, 'data');
    call.leave();
    await until(async () => provider.calls[0].socket.destroyed || (await app.clock.advance(100)));
    expect(await app.left()).toEqual([1000 - 8 - 40]);
  });

  test('a stream that breaks is an error for the client', async () => {
    let breakOff;
    const provider = await startRawProvider((res) => {
      res.writeHead(200, SSE).write(chatChunk('Hel'));
      breakOff = () => res.destroy();
    });
    const app = await startGateway(gateway, [provider]);
    const response = await app.start(streamed).head;
    breakOff();
    await expect(buffer(response)).rejects.toThrow();
    expect(await app.left()).toEqual([991]);
  });

  test('a client that does not read holds the provider back', async () => {
    const chunk = chatChunk('x'.repeat(60_000));
    let written = 0;
    let chunks = 1000;
    const provider = await startRawProvider(async (res) => {
      res.writeHead(200, SSE);
      for (; written < chunks; written++) if (!res.write(chunk)) await once(res, 'drain');
      res.end(chatEnd(20, 30));
    });
    const app = await startGateway(gateway, [provider]);
    const response = await app.start(streamed).head;
    await pause(200);
    expect(written).toBeLessThan(500);
    // A few more show that the stream flows again.
    chunks = written + 5;
    await once(response.resume(), 'end');
    expect(await app.left()).toEqual([950]);
  });

  test('an upload is forwarded whole', async () => {
    const provider = await startRawProvider((res) =>
      res.setHeader('content-type', 'application/json').end('{"text":"Hi"}'),
    );
    const app = await startGateway(gateway, [provider], { limits: [{ tokens: 100_000 }] });
    const audio = Buffer.from(Array.from({ length: 100_000 }, (_, index) => index % 251));
    const openai = new OpenAI({ baseURL: `${app.url}/v1`, apiKey: 'unused', maxRetries: 0 });
    const { text } = await openai.audio.transcriptions.create({
      model: 'whisper-1',
      file: await toFile(audio, 'a.mp3'),
    });
    expect([text, provider.calls[0].url, provider.calls[0].bytes.includes(audio)]).toEqual([
      'Hi',
      '/v1/audio/transcriptions',
      true,
    ]);
  });
});

describe('the proxy', () => {
  const [gateway] = gateways;

  test.each([
    ['GET', '/v1/files', undefined],
    ['DELETE', '/v1/files/file-1', undefined],
    ['POST', '/v1/fine_tuning/jobs', undefined],
    ['GET', '/v1/chat/completions', undefined],
    ['POST', '/v1/chat/completions/../../files', undefined],
    ['POST', '/v1/files?x=/chat/completions', undefined],
    ['POST', '/v1beta/models/..:generateContent', undefined],
    ['POST', '/v1beta/models/..%2F..%2Ffiles%3F:generateContent', undefined],
    ['POST', '/model/..%2F../invoke', undefined],
    ['POST', '/v1/files#/chat/completions', undefined],
    ['GET', '/v1/responses/..', undefined],
    ['GET', '/v1/responses/%2e%2e', undefined],
    ['GET', '/v1/responses/a\\..\\..\\files', undefined],
    ['GET', '/v1/responses/resp_1?$httpMethod=DELETE&include=x', '/v1/responses/resp_1?include=x'],
    ['GET', '/v1/models', '/v1/models'],
    ['POST', '/v1/../../admin/chat/completions?admin=1', '/v1/chat/completions'],
    ['POST', '//other.invalid/@other.invalid/chat/completions/', '/v1/chat/completions'],
  ])('sends %s %s to %s', async (method, path, expected) => {
    const provider = await startRawProvider(answerJson);
    const app = await startGateway(gateway, [provider], {
      proxy: { endpoints: ['GET /models', 'get /v1/responses/*'] },
    });
    const request = http.request(app.url, { method, path, headers: { host: 'other.invalid' } });
    const [response] = await once(
      request.end(method === 'POST' ? JSON.stringify(chatRequest()) : undefined),
      'response',
    );
    expect([response.resume().statusCode, provider.calls[0]?.url]).toEqual([expected ? 200 : 404, expected]);
  });

  test.each(['{"model":"gpt-4.1","messages":[],}', '[]', 'model=gpt-4.1', ''])(
    'does not forward the body %j',
    async (body) => {
      const provider = await startRawProvider(answerJson);
      const app = await startGateway(gateway, [provider], { limits: [{ tokens: 100_000 }] });
      expect([(await app.post(body)).status, provider.calls, await app.left()]).toEqual([400, [], [100_000]]);
    },
  );

  test('takes a compressed request, and a reply that is compressed unasked', async () => {
    const reply = JSON.stringify(chatReply(20, 30));
    const provider = await startRawProvider((res) => res.setHeader('content-encoding', 'gzip').end(gzipSync(reply)));
    const app = await startGateway(gateway, [provider]);
    const sent = JSON.stringify(chatRequest());
    const { bytes } = await app.post(gzipSync(sent), { headers: { 'content-encoding': 'gzip' } });
    expect([String(provider.calls[0].bytes), String(bytes), await app.left()]).toEqual([sent, reply, [950]]);
  });

  test('keeps its connection to the provider open', async () => {
    const provider = await startRawProvider(answerJson);
    const app = await startGateway(gateway, [provider]);
    for (let call = 0; call < 3; call++) await app.post();
    expect(new Set(provider.calls.map(({ socket }) => socket)).size).toBe(1);
  });

  test.each([
    [[401, { error: { message: 'Incorrect key sk-SECRET' } }], 502, ['upstream_failed']],
    [[429, { error: { message: 'Limit of org-SECRET' } }, { 'retry-after': '3600' }], 429, []],
    [[307, {}, { location: 'http://127.0.0.1/SECRET' }], 502, []],
    [[403, { error: { message: 'proj_SECRET has no access' } }], 403, ['upstream_failed']],
    [[200, { error: { code: 429, message: 'Limit of org-SECRET' } }, { 'retry-after': '3600' }], 429, []],
    [[404, { error: { message: 'No model "unregistered callers"' } }], 404, []],
    [[400, { error: { message: 'Bad temperature' } }], 400, []],
  ])('answers %j with %d, and charges nothing', async (answer, status, warnings) => {
    const app = await startGateway(gateway, [await startProvider(() => answer)]);
    const reply = await app.post();
    expect([reply.status, app.warnings.map(({ code }) => code), await app.left()]).toEqual([status, warnings, [1000]]);
    expect(JSON.stringify([reply.headers, reply.json()])).not.toContain('SECRET');
  });

  test('waits for a whole reply whose client has left, and charges its real usage', async () => {
    let reply;
    const provider = await startRawProvider((res) => (reply = () => res.end(JSON.stringify(chatReply(20, 700)))));
    const app = await startGateway(gateway, [provider]);
    const finished = app.start();
    await until(() => reply);
    finished.leave();
    await pause(20);
    reply();
    expect(await app.left()).toEqual([280]);

    const call = app.start();
    await until(() => provider.calls.length === 2);
    call.leave();
    await app.elapse(once(provider.calls[1].socket, 'close'));
  });

  test("holds a route at its first model's price", async () => {
    const provider = await startProvider();
    const app = await startGateway(gateway, [provider], {
      limits: [{ usd: 1, per: 'month' }],
      routes: { cheap: ['gpt-4.1-mini'] },
    });
    await app.post(chatRequest(words(40_000), { model: 'cheap', max_tokens: 16_000 }));
    expect(provider.calls[0].body).toMatchObject({ model: 'gpt-4.1-mini', max_tokens: 16_000 });
  });

  test.each(['/v1', '/llm'])('under %s, moderates for free', async (mount) => {
    const app = await startGateway(gateway, [await startProvider(() => [200, { results: [] }])], {
      options: { estimate: false },
    });
    const { status } = await app.post(
      { model: 'omni-moderation-latest', input: words(50) },
      { path: `${mount}/moderations` },
    );
    expect([status, await app.left()]).toEqual([200, [1000]]);
  });

  test.each([
    ['/v1/images/generations', { model: 'dall-e-3', prompt: 'A cat', id: 'resp_1' }],
    ['/v1/images/generations', { prompt: 'A cat' }],
    ['/v2/chat', chatRequest()],
  ])('keeps %s %j from targets that do not serve it', async (path, body) => {
    const provider = await startProvider(() => [200, { ...chatReply(1, 1), id: 'resp_1' }]);
    const app = await startGateway(gateway, [provider, provider], {
      target: { models: ['gpt-4.1'], format: 'openai' },
    });
    await app.post();
    expect([(await app.post(body, { path })).status, provider.calls.length]).toEqual([404, 1]);
  });

  test('fails over and follows routes', async () => {
    const providers = [await startProvider(() => [503, {}]), await startProvider()];
    const app = await startGateway(gateway, providers, { routes: { smart: ['gpt-4.1'] } });
    const { headers } = await app.post(chatRequest('hi', { model: 'smart' }));
    expect([headers['x-tokenweir-target'], providers[1].calls[0].body.model, await app.left()]).toEqual([
      'b',
      'gpt-4.1',
      [950],
    ]);
  });

  test('counts a prompt once, unless later middleware has added to it', async () => {
    const provider = await startProvider();
    const { upstream } = setUpUpstream([provider]);
    let counts = 0;
    const countTokens = (text) => Number(text === 'prompt' && ++counts > 0);
    function addContext(req, _res, next) {
      if (req.body.user) req.body = chatRequest(words(2000));
      next();
    }
    const limit = rateLimit({ limits: [{ tokens: 1000 }], countTokens });
    const url = `${await host(http.createServer(express().use(express.json(), limit, addContext, upstream.proxy())))}/v1/chat/completions`;
    expect([(await send(url, chatRequest('prompt')).whole()).status, counts]).toEqual([200, 1]);
    expect((await send(url, chatRequest('hi', { user: 'u' })).whole()).status).toBe(413);
  });

  test('serves nobody without a limiter before it', async () => {
    const provider = await startProvider();
    const app = express().use(setUpUpstream([provider]).upstream.proxy());
    app.use((error, _req, res, _next) => res.status(500).json(error.message));
    const reply = await send(`${await host(http.createServer(app))}/v1/chat/completions`, chatRequest()).whole();
    expect([reply.json(), provider.calls]).toEqual([expect.stringContaining('needs rateLimit()'), []]);
  });

  test.each([
    [{ endpoints: ['/models'] }, /each of endpoints must be a method and a path/],
    [{ endpoints: ['GET /../admin'] }, /each of endpoints/],
    [{ headers: ['Authorization'] }, /each of headers/],
    [{ headers: ['host'] }, /each of headers/],
    [{ paths: [] }, /one of endpoints, headers/],
  ])('throws on %j', (options, message) => {
    expect(() => setUpUpstream([{ url: 'http://127.0.0.1' }]).upstream.proxy(options)).toThrow(message);
  });
});

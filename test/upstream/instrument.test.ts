import { once } from 'node:events';
import http from 'node:http';
import net from 'node:net';
import { buffer } from 'node:stream/consumers';
import { setTimeout } from 'node:timers/promises';
import { gzipSync } from 'node:zlib';
import express from 'express';
import OpenAI from 'openai';
import { rateLimit } from 'tokenweir/express';
import { refusalOf } from 'tokenweir/upstream';
import * as undici from 'undici';
import { describe, expect, onTestFinished, test } from 'vitest';
import { chatChunk, chatEnd, chatReply, chatRequest, words } from '../support/chat.js';
import { frameworks } from '../support/frameworks.js';
import {
  Agent,
  budgetOf,
  chargesIn,
  chat,
  instrumented,
  NOTHING,
  openLease,
  post,
  useDispatcher,
} from '../support/instrument.js';
import { collect } from '../support/limiter.js';
import { host, latch, serve, until } from '../support/serve.js';
import { setUpUpstream, startProvider } from '../support/upstream.js';

const costing = (input, output) => ({ input, output, micros: 2 * input + 8 * output });
const ONE_CALL = costing(20, 30);
/** The input of a request that says "hi". */
const HI = 8;
const SSE = { 'content-type': 'text/event-stream' };

async function setUp(script = undefined, usd = undefined) {
  const stop = instrumented();
  const provider = await startProvider(script);
  const payer = await openLease(usd);
  const ask = (body = undefined, init = undefined) => payer.run(() => chat(provider, body, init));
  const { completions } = new OpenAI({ baseURL: `${provider.url}/v1`, apiKey: 'unused' }).chat;
  return { ...payer, provider, stop, ask, askSdk: () => payer.run(() => completions.create(chatRequest())) };
}

/** A provider's script that sends `text` of a stream, if there is any, and then hangs. */
function hanging(text = undefined) {
  const closed = latch();
  function script(_call, res) {
    res.on('close', closed.open);
    if (text) res.writeHead(200, SSE).write(text);
    return res;
  }
  return { script, closed: closed.opened };
}

describe('dispatchers', () => {
  /** Makes a dispatcher that puts `x-via` on what it sends. */
  const marking = (dispatch) => (options, handler) =>
    dispatch({ ...options, headers: { ...options.headers, 'x-via': 'own' } }, handler);
  const kinds = {
    'a subclass'() {
      class Own extends Agent {
        dispatch(options, handler) {
          return marking(super.dispatch.bind(this))(options, handler);
        }
      }
      return new Own();
    },
    'one with interceptors': () => new Agent().compose(marking),
  };

  describe.each(Object.entries(kinds))('%s', (_name, make) => {
    test.each(['before', 'after', 'in the handler', 'on the call'])('is kept when it is set %s', async (when) => {
      if (when === 'before') useDispatcher(make());
      const { provider, run, charged } = await setUp();
      if (when === 'after') useDispatcher(make());
      const response = await run(() => {
        if (when === 'in the handler') useDispatcher(make());
        return chat(provider, {}, when === 'on the call' ? { dispatcher: make() } : {});
      });
      expect(await response.json()).toMatchObject({ usage: { total_tokens: 50 } });
      expect(provider.calls.map(({ headers }) => headers['x-via'])).toEqual(['own']);
      expect(await charged()).toEqual(ONE_CALL);
    });

    test('is counted once by two of instrument()', async () => {
      useDispatcher(make());
      const { ask, charged } = await setUp();
      instrumented();
      await (await ask()).text();
      expect(await charged()).toEqual(ONE_CALL);
    });

    test("is kept as a client's own", async () => {
      const { provider, run, charged } = await setUp();
      const client = new OpenAI({
        baseURL: `${provider.url}/v1`,
        apiKey: 'unused',
        fetchOptions: { dispatcher: make() },
      });
      for (let count = 0; count < 2; count++) await run(() => client.chat.completions.create(chatRequest()));
      expect(provider.calls.map(({ headers }) => headers['x-via'])).toEqual(['own', 'own']);
      expect(await charged()).toEqual(costing(40, 60));
    });
  });

  test('one that retries through another does not charge whoever opened the connection', async () => {
    const inner = useDispatcher(new Agent({ connections: 1 }));
    const { provider, ask, charged } = await setUp(({ number }) => (number === 1 ? [500, {}] : undefined));
    const other = await openLease();
    await (await other.run(() => fetch(`${provider.url}/v1/models`))).text();
    /** Sends a request again from the callback of its first response, as undici's `RetryAgent` does. */
    function dispatch(options, handler) {
      const ignored = ['onConnect', 'onHeaders', 'onData', 'onError'];
      const again = () => inner.dispatch(options, handler);
      const older = { ...Object.fromEntries(ignored.map((name) => [name, () => true])), onComplete: again };
      const newer = {
        onRequestStart() {},
        onResponseStart() {},
        onResponseData() {},
        onResponseError() {},
        onResponseEnd: again,
      };
      return inner.dispatch(options, handler.onRequestStart ? newer : older);
    }
    expect((await ask({}, { dispatcher: { dispatch } })).status).toBe(200);
    expect([await charged(), await other.charged()]).toEqual([ONE_CALL, NOTHING]);
  });

  test.each(['before', 'after'])('a proxy agent that is set %s carries the call', async (when) => {
    const provider = await startProvider();
    const port = Number(new URL(provider.url).port);
    let proxied = 0;
    const proxy = http.createServer((req, res) => {
      proxied++;
      const { method, headers } = req;
      const onward = http.request(provider.url + new URL(req.url).pathname, { method, headers, agent: false });
      req.pipe(onward).on('response', (reply) => reply.pipe(res.writeHead(reply.statusCode, reply.headers)));
    });
    proxy.on('connect', (_req, socket) => {
      proxied++;
      socket.write('HTTP/1.1 200 OK\r\n\r\n');
      socket.pipe(net.connect(port, '127.0.0.1').on('error', () => {})).pipe(socket);
    });
    const url = await host(proxy);
    function useProxy() {
      if (http.setGlobalProxyFromEnv) onTestFinished(http.setGlobalProxyFromEnv({ http_proxy: url }));
      else useDispatcher(new undici.ProxyAgent(url));
    }
    if (when === 'before') useProxy();
    instrumented();
    if (when === 'after') useProxy();
    const { run, charged } = await openLease();
    await (await run(() => chat(provider))).text();
    expect([proxied, await charged()]).toEqual([1, ONE_CALL]);
  });
});

describe('other traffic', () => {
  /** A server that notes exactly what it gets. Its replies look like a model's. */
  async function startRecorder(onData = () => {}) {
    const seen = [];
    const server = http.createServer(async (req, res) => {
      req.once('readable', onData);
      seen.push({ url: req.url, headers: req.headers, body: (await buffer(req)).toString('latin1') });
      res.writeHead(200, { 'content-type': 'application/json' }).end(JSON.stringify(chatReply(20, 30)));
    });
    return { seen, url: await host(server) };
  }
  const typed = (type, body) => ({ method: 'POST', headers: { 'content-type': type }, body });
  const json = (body) => typed('application/json', JSON.stringify(body, null, 1));
  const FORM = 'multipart/form-data; boundary=b';
  const form = '--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n\xff\r\n--b--\r\n';

  test.each([
    ["another API's messages", '/v1/messages', json({ to: 'a', text: 'hi' })],
    ['a list of messages', '/channels/1/messages', json({ messages: [{ role: 'user', content: 'hi' }] })],
    ["a survey's responses", '/surveys/1/responses', json({ input: 'yes' })],
    ['a message that is not JSON', '/v1/messages', typed('application/json', '{"model":')],
    ['a message with no body', '/v1/messages', { method: 'POST' }],
    ['a message in a form', '/v3/messages', typed(FORM, Buffer.from(form, 'latin1'))],
    ['a broken form', '/v1/audio/transcriptions', typed(FORM, 'broken')],
    ['an upload', '/v1/files', typed(FORM, Buffer.from(form, 'latin1'))],
    ['a count of tokens', '/v1/messages/count_tokens', json(chatRequest())],
    ['a record that names a model', '/cars', json({ model: 'gpt-4.1' })],
    ['a GET', '/v1/chat/completions', {}],
  ])('%s is sent as it was, and is free', async (_name, path, init) => {
    const { url, seen } = await startRecorder();
    const plain = await (await fetch(url + path, init)).text();
    const { run, charged } = await setUp();
    expect(await (await run(() => fetch(url + path, init))).text()).toBe(plain);
    expect(seen[1]).toEqual(seen[0]);
    expect(await charged()).toEqual(NOTHING);
  });

  test('a model call with no lease is sent as it was', async () => {
    const recorder = await startRecorder();
    await (await chat(recorder, { stream: true })).text();
    const { charged } = await setUp();
    await (await chat(recorder, { stream: true })).text();
    expect(recorder.seen[1]).toEqual(recorder.seen[0]);
    expect(await charged()).toEqual(NOTHING);
  });

  test.each([
    ['/v1/files', FORM],
    ['/v3/messages', FORM],
    ['/v1/messages', 'application/octet-stream'],
  ])('an upload to %s as %s is not held back', async (path, type) => {
    const begun = latch();
    const { url, seen } = await startRecorder(begun.open);
    const { run } = await setUp();
    async function* parts() {
      yield Buffer.from('first ');
      await begun.opened;
      yield Buffer.from('last');
    }
    await run(() => fetch(url + path, { ...typed(type, parts()), duplex: 'half', signal: AbortSignal.timeout(2000) }));
    expect(seen[0].body).toBe('first last');
  });

  test("undici's own request() keeps its form and its headers", async () => {
    const { url, seen } = await startRecorder();
    const dispatcher = useDispatcher(new undici.Agent());
    const { run } = await setUp();
    const body = new undici.FormData();
    body.set('text', 'hello');
    const requests = [{ body }, { body: JSON.stringify(chatRequest()), headers: new Map([['x-own', 'kept']]) }];
    for (const init of requests) {
      await (
        await run(() => undici.request(`${url}/v1/messages`, { method: 'POST', dispatcher, ...init }))
      ).body.text();
    }
    expect(seen[0].body).toContain('hello');
    expect(seen[1].headers['x-own']).toBe('kept');
  });

  test('a pool that fetch has used still takes requests with no origin', async () => {
    const { provider, run } = await setUp();
    const dispatcher = new undici.Pool(provider.url);
    onTestFinished(() => dispatcher.destroy());
    // From Node 26, `fetch` cannot use this version of a pool.
    await fetch(provider.url, { dispatcher }).catch(() => {});
    const request = { path: '/v1/messages', method: 'POST', body: '{}' };
    expect((await run(() => dispatcher.request(request))).statusCode).toBe(200);
  });
});

describe('a call is counted once', () => {
  test.each(['fetch', 'fetchFor'])('through upstream.%s', async (name) => {
    const { provider, lease, run, charged } = await setUp();
    const { upstream, ask } = setUpUpstream([provider]);
    await (await run(() => ask({}, {}, name === 'fetch' ? upstream.fetch : upstream.fetchFor(lease)))).text();
    expect(await charged()).toEqual(ONE_CALL);
  });

  const handlers = {
    'a response that repeats its usage': (reply) => reply,
    'add()': (_reply, lease) => lease.add({ model: 'gpt-4.1', inputTokens: 20, outputTokens: 30 }) ?? {},
    'settle()': (_reply, lease) => lease.settle({ model: 'gpt-4.1', inputTokens: 20, outputTokens: 30 }) ?? {},
  };
  describe.each([false, undefined])('with estimate: %s', (estimate) => {
    async function chargedBy(framework, app) {
      instrumented();
      const { limiter, post, idle } = await serve(framework, { ...budgetOf(1), estimate }, app);
      const events = collect(limiter, 'settle');
      expect((await post()).status).toBe(200);
      await idle();
      return Object.values(chargesIn(events));
    }

    test.each(Object.entries(handlers))('beside %s', async (_name, report) => {
      const provider = await startProvider();
      const handler = async ({ lease }) => ({ body: report(await (await chat(provider)).json(), lease) });
      expect(await chargedBy(frameworks[1], { handler })).toEqual([ONE_CALL]);
    });

    test.each([
      ["Node's agents", {}],
      ['fetch', { fetch: (input, init) => fetch(input, init) }],
    ])('through a proxy that sends with %s', async (_name, options) => {
      const { upstream } = setUpUpstream([await startProvider()], options);
      async function build(app) {
        const limit = rateLimit(app.options);
        return { limiter: limit.limiter, server: http.createServer(express().use(limit, upstream.proxy())) };
      }
      expect(await chargedBy({ build }, {})).toEqual([ONE_CALL]);
    });
  });

  test('with a second instrument(), until both have been stopped', async () => {
    const { ask, stop, charged } = await setUp();
    const stopSecond = instrumented();
    for (const step of [() => {}, stop, stopSecond]) {
      step();
      await (await ask()).text();
    }
    expect(await charged()).toEqual(costing(40, 60));
  });

  test('and a stream that is running when it stops is still charged', async () => {
    const { ask, stop, charged } = await setUp();
    const response = await ask({ stream: true });
    stop();
    await response.text();
    expect(await charged()).toEqual(ONE_CALL);
  });
});

test('stopping puts the global fetch back', () => {
  const original = fetch;
  instrumented()();
  expect(fetch).toBe(original);
});

describe('aborts', () => {
  test('while a call waits, it is never sent', async () => {
    const gate = latch();
    const { ask, provider, limiter, charged } = await setUp(() => gate.opened, 0.01);
    const first = ask({ max_tokens: 1000 });
    await until(() => provider.calls.length === 1);
    const aborter = new AbortController();
    const second = ask({ max_tokens: 1000 }, { signal: aborter.signal });
    await until(() => limiter.stats().queued === 1);
    aborter.abort();
    await expect(second).rejects.toMatchObject({ name: 'AbortError' });
    await until(() => limiter.stats().queued === 0);
    gate.open();
    await (await first).text();
    expect([await charged(), provider.calls.length]).toEqual([ONE_CALL, 1]);
  });

  test('before the head, a reply that never comes is waited for five minutes, and then estimated', async () => {
    const { script, closed } = hanging();
    const { ask, provider, charged, limiter } = await setUp(script);
    const aborter = new AbortController();
    const asked = ask({}, { signal: aborter.signal });
    await until(() => provider.calls.length === 1);
    aborter.abort();
    await expect(asked).rejects.toMatchObject({ name: 'AbortError' });
    await limiter.clock.advance('5m');
    await closed;
    expect(await charged()).toEqual(costing(HI, 100));
  });

  test.each(['abort', 'cancel'])('%s in mid-stream charges the output that was seen', async (how) => {
    const { script, closed } = hanging(chatChunk(words(40)));
    const { ask, charged, limiter } = await setUp(script);
    const aborter = new AbortController();
    const reader = (await ask({ stream: true }, { signal: aborter.signal })).body.getReader();
    await reader.read();
    await (how === 'abort' ? aborter.abort() : reader.cancel());
    await limiter.clock.advance('1s');
    await closed;
    expect(await charged()).toEqual(costing(HI, 40));
  });
});

describe('providers', () => {
  test.each([400, 429, 500])('a %i is passed on, and is free', async (status) => {
    const { ask, charged } = await setUp(() => [status, { error: 'no' }, { 'x-request-id': 'a' }]);
    const response = await ask({ stream: true });
    expect([response.status, response.headers.get('x-request-id')]).toEqual([status, 'a']);
    expect([await response.json(), await charged()]).toEqual([{ error: 'no' }, NOTHING]);
  });

  test('a dropped connection fails as it would have, and is free', async () => {
    const { ask, charged } = await setUp((_call, res) => res.destroy());
    await expect(ask()).rejects.toMatchObject({ message: 'fetch failed', cause: { code: 'UND_ERR_SOCKET' } });
    expect(await charged()).toEqual(NOTHING);
  });

  test('a stream that breaks is an error, and is charged what was seen', async () => {
    const read = latch();
    const { ask, charged } = await setUp(async (_call, res) => {
      res.writeHead(200, SSE).write(chatChunk(words(40)));
      await read.opened;
      return res.destroy();
    });
    const reader = (await ask({ stream: true })).body.getReader();
    await reader.read().then(read.open);
    await expect(reader.read()).rejects.toThrow('terminated');
    expect(await charged()).toEqual(costing(HI, 40));
  });

  test('the head of a stream does not wait for its first event', async () => {
    const { ask } = await setUp((_call, res) => res.writeHead(200, SSE).flushHeaders() ?? res);
    const response = await ask({ stream: true }, { signal: AbortSignal.timeout(2000) });
    await response.body.cancel();
  });

  test("of an SDK's retries, only the one that succeeds is charged", async () => {
    const failing = ({ number }) => (number < 2 ? [500, {}, { 'retry-after-ms': '1' }] : undefined);
    const { askSdk, provider, charged } = await setUp(failing);
    await askSdk();
    expect([provider.calls.length, await charged()]).toEqual([3, ONE_CALL]);
  });

  test('a spent budget is a 402 that is neither sent nor retried', async () => {
    const { askSdk, provider, limiter, charged } = await setUp();
    await limiter.adjust({ key: 'tenant-0' }, { usd: 1 });
    const error = await askSdk().catch((error) => error);
    expect([error.status, refusalOf(error).limit, limiter.stats().refused]).toEqual([402, 'spend', 1]);
    expect([provider.calls, await charged()]).toEqual([[], NOTHING]);
  });

  test('a cap is lowered to what the budget can pay for', async () => {
    const { ask, provider } = await setUp(undefined, 0.01);
    await (await ask({ max_tokens: 5000, user: 'é' })).text();
    expect(provider.calls[0].body).toEqual(chatRequest('hi', { max_tokens: 1248, user: 'é' }));
  });

  test.each([
    ['reply', false, JSON.stringify(chatReply(20, 30)), ''],
    ['stream', true, chatChunk('Hi'), chatEnd(20, 30)],
  ])('a gzipped %s is read', async (_name, stream, shown, end) => {
    const headers = { 'content-type': 'application/json', ...(stream && SSE), 'content-encoding': 'gzip' };
    const { ask, charged } = await setUp((_call, res) => res.writeHead(200, headers).end(gzipSync(shown + end)));
    expect(await (await ask({ stream })).text()).toBe(stream ? `${shown}data: [DONE]\n\n` : shown);
    expect(await charged()).toEqual(ONE_CALL);
  });

  test.each([307, 308])('a redirect by %i is followed, and charged once', async (status) => {
    const location = '/v2/chat/completions';
    // Its body is still coming when `fetch` moves on.
    const redirect = (res) => res.writeHead(status, { location }).flushHeaders() ?? res;
    const { ask, charged } = await setUp(({ number }, res) => (number === 0 ? redirect(res) : undefined));
    const response = await ask();
    expect([response.redirected, (await response.json()).usage.total_tokens]).toEqual([true, 50]);
    expect(await charged()).toEqual(ONE_CALL);
  });

  test('a caller that asks for usage gets it', async () => {
    const { ask } = await setUp();
    const response = await ask({ stream: true, stream_options: { include_usage: true } });
    expect(await response.text()).toContain(chatEnd(20, 30));
  });

  test('a server that rejects stream_options is asked once, and its streams are estimated', async () => {
    const strict = ({ body }) =>
      body.stream_options ? [400, { error: 'Unknown field: stream_options' }] : [200, [chatChunk(words(40))]];
    const { run, provider, charged } = await setUp(strict);
    const ask = (body) => run(() => chat({ url: `${provider.url}/strict` }, body));
    for (let count = 0; count < 2; count++)
      expect(await (await ask({ stream: true })).text()).toBe(chatChunk(words(40)));
    expect(provider.calls.map(({ body }) => 'stream_options' in body)).toEqual([true, false, false]);
    expect(await charged()).toEqual(costing(2 * HI, 80));
  });

  test('an error that only quotes stream_options does not stop the asking', async () => {
    const quoting = ({ body }) =>
      body.temperature ? [400, { error: `Bad request: ${JSON.stringify(body)}` }] : undefined;
    const { run, provider, charged } = await setUp(quoting);
    const ask = (body) => run(async () => (await chat({ url: `${provider.url}/quoting` }, body)).text());
    await ask({ stream: true, temperature: 9 });
    await ask({ stream: true });
    expect(await charged()).toEqual(ONE_CALL);
  });

  test('a job that makes no call costs nothing', async () => {
    const { limiter, charged } = await setUp();
    await limiter.run({}, () => {});
    expect(await charged()).toEqual(costing(0, 0));
  });

  test('a background response is charged its hold, until a poll shows its usage', async () => {
    const queued = { id: 'resp_instrument', object: 'response', model: 'gpt-4.1', background: true, status: 'queued' };
    const done = { ...queued, status: 'completed', usage: { input_tokens: 20, output_tokens: 30 } };
    const { provider, run, budget, charged } = await setUp(({ number }) => [200, number < 2 ? queued : done]);
    const url = `${provider.url}/v1/responses`;
    const poll = async () => (await run(() => fetch(`${url}/${queued.id}`))).json();
    await run(() => post(url, { model: 'gpt-4.1', input: 'hi', background: true, max_output_tokens: 1000 }));
    await poll();
    expect(await budget()).toMatchObject({ held: 0, used: expect.closeTo(0.008, 3) });
    expect([await poll(), await poll()]).toEqual([done, done]);
    expect(await charged()).toEqual(ONE_CALL);
  });

  test('a transcription is metered from its form', async () => {
    const { provider, run, charged } = await setUp(() => [200, { usage: { type: 'duration', seconds: 600 } }]);
    const body = new FormData();
    body.set('model', 'whisper-1');
    body.set('file', new File(['sound'], 'a.wav'));
    await (await run(() => fetch(`${provider.url}/v1/audio/transcriptions`, { method: 'POST', body }))).text();
    expect((await charged()).micros).toBe(60_000);
  });
});

describe('a slow reader', () => {
  const chunk = chatChunk('a'.repeat(64 * 1024));
  const CHUNKS = 400;

  /** Starts a stream that is too long for any buffer, and waits until its provider can write no more. */
  async function stalled() {
    const closed = latch();
    let written = 0;
    const payer = await setUp(async (_call, res) => {
      res.writeHead(200, SSE).on('close', closed.open);
      for (; written < CHUNKS; written++) if (!res.write(chunk)) await once(res, 'drain');
      return res.end(chatEnd(20, 30));
    });
    const response = await payer.ask({ stream: true });
    for (let earlier = -1; earlier !== written; await setTimeout(50)) earlier = written;
    expect(written).toBeLessThan(CHUNKS);
    return { ...payer, response, closed: closed.opened };
  }

  test('holds its provider back, and gets every byte', async () => {
    const { response, charged } = await stalled();
    expect((await response.text()).length).toBe(CHUNKS * chunk.length + 'data: [DONE]\n\n'.length);
    expect(await charged()).toEqual(ONE_CALL);
  });

  test('that never comes back loses its stream after five minutes', async () => {
    const { response, clock, closed, charged } = await stalled();
    await clock.advance(10 * 60_000);
    await closed;
    expect(await charged()).toEqual(costing(HI, 100));
    await expect(response.text()).rejects.toThrow();
  });
});

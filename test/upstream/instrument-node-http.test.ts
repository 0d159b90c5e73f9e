import { once } from 'node:events';
import http from 'node:http';
import https from 'node:https';
import net from 'node:net';
import { buffer, json, text } from 'node:stream/consumers';
import { setTimeout } from 'node:timers/promises';
import { brotliCompressSync, constants, gzipSync } from 'node:zlib';
import KeepAliveAgent from 'agentkeepalive';
import axios from 'axios';
import express from 'express';
import { createProxyMiddleware, fixRequestBody } from 'http-proxy-middleware';
import { HttpsProxyAgent } from 'https-proxy-agent';
import OpenAI4 from 'openai4';
import selfsigned from 'selfsigned';
import { rateLimit } from 'tokenweir/express';
import { refusalOf } from 'tokenweir/upstream';
import { describe, expect, onTestFinished, test } from 'vitest';
import { chatChunk, chatEnd, chatReply, chatRequest, words } from '../support/chat.js';
import { frameworks } from '../support/frameworks.js';
import { budgetOf, chargesIn, chat, instrumented, NOTHING, openLease } from '../support/instrument.js';
import { collect } from '../support/limiter.js';
import { host, latch, send, serve, until } from '../support/serve.js';
import { startProvider } from '../support/upstream.js';

const costing = (input, output) => ({ input, output, micros: 2 * input + 8 * output });
const ONE_CALL = costing(20, 30);
/** The input of a request that says "hi". */
const HI = 8;
const PATH = '/v1/chat/completions';
const JSON_TYPE = { 'Content-Type': 'application/json' };
const SSE = { 'content-type': 'text/event-stream' };

const start = (url, options = {}) =>
  (url.startsWith('https') ? https : http).request(url, { method: 'POST', headers: JSON_TYPE, ...options });
const responseTo = async (request) => (await once(request, 'response'))[0];
const ask = (url, body = {}, options = {}) => start(url + PATH, options).end(JSON.stringify(chatRequest('hi', body)));
const replyTo = async (request) => json(await responseTo(request));

/* Each runs `work` on a tenant's behalf, and gives its result and what the tenant was charged. */

async function underInstrument(work) {
  instrumented();
  const { run, charged, clock } = await openLease();
  const result = await run(work);
  // A call that the app has left is read on for a while.
  await setTimeout(10);
  await clock.advance('5m');
  return { result, charged: await charged() };
}

async function underWatching(work) {
  let result: unknown;
  async function handler() {
    result = await work().catch((error) => error);
    return { body: {} };
  }
  const app = await serve(frameworks[1], { ...budgetOf(1), key: () => 'tenant-0' }, { handler });
  const events = collect(app.limiter, 'settle');
  await app.post({}, { path: '/ask' });
  await app.idle();
  expect(app.warnings.map(({ code }) => code)).not.toContain('call_after_response');
  return { result, charged: chargesIn(events)['tenant-0'] ?? NOTHING };
}

const { cert, private: key } = selfsigned.generate([{ name: 'commonName', value: 'provider' }], {
  keySize: 2048,
  algorithm: 'sha256',
  extensions: [
    {
      name: 'subjectAltName',
      altNames: [
        { type: 7, ip: '127.0.0.1' },
        { type: 2, value: 'localhost' },
      ],
    },
  ],
});

async function startSecureProvider() {
  const server = https.createServer({ cert, key }, (req, res) => {
    req.resume().on('end', () => res.writeHead(200, JSON_TYPE).end(JSON.stringify(chatReply(20, 30))));
  });
  return (await host(server)).replace('http:', 'https:');
}

/** A proxy that makes tunnels to one server, and lists them. */
async function startTunnel(to) {
  const tunnels = [];
  const server = http.createServer().on('connect', (req, client) => {
    tunnels.push(req.url);
    const far = net.connect(Number(new URL(to).port), '127.0.0.1');
    client.write('HTTP/1.1 200 OK\r\n\r\n');
    for (const socket of [client, far]) socket.on('error', () => {});
    client.pipe(far).pipe(client);
    onTestFinished(() => void [client.destroy(), far.destroy()]);
  });
  return { url: new URL(await host(server)), tunnels };
}

/** A provider that sends `first` of a stream, if there is any, and then hangs. */
async function startHanging(first = undefined) {
  const closed = latch();
  const provider = await startProvider((_call, res) => {
    res.on('close', closed.open);
    if (first) res.writeHead(200, SSE).write(first);
    return res;
  });
  return { ...provider, closed: closed.opened };
}

describe.each([
  ['under instrument()', underInstrument],
  ['under the default watching', underWatching],
])('%s', (_name, meter) => {
  const served = { result: chatReply(20, 30), charged: ONE_CALL };
  const replying = () => startProvider(() => [200, chatReply(20, 30)]);

  test('a body may be written in pieces, which split a character', async () => {
    const provider = await replying();
    const bytes = Buffer.from(JSON.stringify(chatRequest(`é${words(10_000)}`)));
    const split = bytes.indexOf('é') + 1;
    const outcome = await meter(async () => {
      const request = start(provider.url + PATH);
      await new Promise((resolve) => request.write(bytes.subarray(0, split), resolve));
      await setTimeout(5);
      if (!request.write(bytes.subarray(split, -1).toString('hex'), 'hex')) await once(request, 'drain');
      return replyTo(request.end('}'));
    });
    expect(outcome).toEqual(served);
    expect(provider.calls[0].body).toEqual(JSON.parse(String(bytes)));
  });

  test('a client may wait for 100 Continue', async () => {
    const { url } = await replying();
    const outcome = await meter(async () => {
      const request = start(url + PATH, { headers: { ...JSON_TYPE, expect: '100-continue' } });
      await once(request, 'continue');
      return replyTo(request.end(JSON.stringify(chatRequest())));
    });
    expect(outcome).toEqual(served);
  });

  test.each([
    ["Node's agent", () => new http.Agent({ keepAlive: true, maxSockets: 1 })],
    ['agentkeepalive', () => new KeepAliveAgent({ maxSockets: 1 })],
  ])('%s keeps its one connection', async (_agent, make) => {
    const agent = make();
    const sockets = new Set();
    const { url } = await startProvider((_call, res) => void sockets.add(res.socket));
    const { charged } = await meter(() => Promise.all([1, 2, 3].map(() => replyTo(ask(url, {}, { agent })))));
    expect({ charged, connections: sockets.size }).toEqual({ charged: costing(60, 90), connections: 1 });
  });

  test('a certificate is trusted only with its `ca`, in the options or the agent', async () => {
    const url = await startSecureProvider();
    const options = [{ ca: cert }, { agent: new https.Agent({ ca: cert }) }, {}];
    const idOrError = (each) =>
      replyTo(ask(url, {}, each)).then(
        ({ id }) => id,
        ({ code }) => code,
      );
    expect(await meter(() => Promise.all(options.map(idOrError)))).toEqual({
      result: ['chatcmpl-1', 'chatcmpl-1', 'DEPTH_ZERO_SELF_SIGNED_CERT'],
      charged: costing(40, 60),
    });
  });

  test("https-proxy-agent makes its tunnel, as does axios's older copy", async () => {
    // That copy names the host to TLS, which takes no IP address from Node 26.
    const url = (await startSecureProvider()).replace('127.0.0.1', 'localhost');
    const { url: proxy, tunnels } = await startTunnel(url);
    const { charged } = await meter(async () => {
      await replyTo(ask(url, {}, { agent: new HttpsProxyAgent(proxy), ca: cert }));
      await axios.post(url + PATH, chatRequest(), {
        proxy: { protocol: 'http', host: proxy.hostname, port: Number(proxy.port) },
        httpsAgent: new https.Agent({ ca: cert }),
      });
    });
    expect({ charged, tunnels }).toEqual({ charged: costing(40, 60), tunnels: Array(2).fill(new URL(url).host) });
  });

  test('a plain proxy is sent the whole URL', async () => {
    const { url, calls } = await replying();
    const proxy = { protocol: 'http', host: '127.0.0.1', port: Number(new URL(url).port) };
    expect(await meter(async () => (await axios.post(url + PATH, chatRequest(), { proxy })).data)).toEqual(served);
    expect(calls[0].url).toBe(url + PATH);
  });

  test('a gzip reply is read', async () => {
    const { url } = await startProvider((_call, res) =>
      res.writeHead(200, { ...JSON_TYPE, 'content-encoding': 'gzip' }).end(gzipSync(JSON.stringify(chatReply(20, 30)))),
    );
    expect(await meter(async () => (await axios.post(url + PATH, chatRequest(), { proxy: false })).data)).toEqual(
      served,
    );
  });

  test('a slow reader holds its provider back, and gets every byte', async () => {
    const chunk = chatChunk('a'.repeat(64 * 1024));
    const CHUNKS = 400;
    let written = 0;
    const { url } = await startProvider(async (_call, res) => {
      res.writeHead(200, SSE);
      for (; written < CHUNKS; written++) if (!res.write(chunk)) await once(res, 'drain');
      return res.end(chatEnd(20, 30));
    });
    const outcome = await meter(async () => {
      const response = await responseTo(ask(url, { stream: true, stream_options: { include_usage: true } }));
      for (let earlier = -1; earlier !== written; await setTimeout(50)) earlier = written;
      return { isHeldBack: written < CHUNKS, bytes: (await buffer(response)).length };
    });
    const bytes = CHUNKS * chunk.length + chatEnd(20, 30).length;
    expect(outcome).toEqual({ result: { isHeldBack: true, bytes }, charged: ONE_CALL });
  });

  test('an abort in mid-stream stops the provider, and charges the output that was seen', async () => {
    const { url, closed } = await startHanging(chatChunk(words(40)));
    const { charged } = await meter(async () => {
      const aborter = new AbortController();
      const request = ask(url, { stream: true }, { signal: aborter.signal });
      await once(await responseTo(request), 'data');
      aborter.abort();
      await once(request, 'error');
    });
    await closed;
    expect(charged).toEqual(costing(HI, 40));
  });

  test("a stream that the provider cuts gives what came, and then Node's error", async () => {
    const { url } = await startProvider((_call, res) => {
      res.writeHead(200, SSE).write(chatChunk(words(40)), () => res.destroy());
      return res;
    });
    const outcome = await meter(async () => {
      let seen = '';
      const response = (await responseTo(ask(url, { stream: true }))).on('data', (chunk) => (seen += chunk));
      const [{ code }] = await once(response, 'error');
      return { seen, code };
    });
    expect(outcome).toEqual({ result: { seen: chatChunk(words(40)), code: 'ECONNRESET' }, charged: costing(HI, 40) });
  });

  test.each([
    ['axios', (url) => axios.post(url + PATH, chatRequest(), { timeout: 300, proxy: false }), /timeout of 300ms/],
    ['fetch', (url) => chat({ url }, {}, { signal: AbortSignal.timeout(300) }), /TimeoutError/],
    [
      'the `timeout` option',
      (url) => {
        const request = ask(url, {}, { timeout: 300 });
        return responseTo(request.on('timeout', () => request.destroy(new Error('Too slow.'))));
      },
      /Too slow/,
    ],
  ])('a call that times out by %s is still charged', async (_client, call, message) => {
    const { url, closed } = await startHanging();
    const outcome = await meter(() => call(url).catch(String));
    await closed;
    expect(outcome).toMatchObject({ result: expect.stringMatching(message), charged: { input: HI } });
  });

  test("an agent's timeout applies, unless the request has its own", async () => {
    const { url } = await startProvider(() => setTimeout(300));
    const agent = new KeepAliveAgent({ timeout: 100 });
    const status = (request) =>
      responseTo(request).then(
        (response) => response.resume().statusCode,
        ({ code }) => code,
      );
    const { result } = await meter(() =>
      Promise.all([status(ask(url, {}, { agent })), status(ask(url, {}, { agent }).setTimeout(30_000))]),
    );
    expect(result).toEqual(['ERR_SOCKET_TIMEOUT', 200]);
  });

  test('a connection that fails costs nothing, and a retry from its listener is charged', async () => {
    const { url } = await startProvider(({ number }, res) => (number === 0 ? res.destroy() : [200, chatReply(20, 30)]));
    const retried = () => new Promise((resolve) => ask(url).on('error', () => resolve(replyTo(ask(url)))));
    expect(await meter(retried)).toEqual(served);
  });

  test("another API's request to a path like a provider's arrives as it was sent", async () => {
    const server = http.createServer(async (req, res) => {
      res
        .writeHead(201, 'Made', { 'set-cookie': ['a=1', 'b=2'] })
        .end(JSON.stringify([req.rawHeaders, await text(req)]));
    });
    const url = `${await host(server)}/v1/messages`;
    async function exchange() {
      const response = await responseTo(start(url).end('{ "to": "Ann" }'));
      const { date: _date, ...headers } = response.headers;
      return { status: response.statusMessage, headers, body: await text(response) };
    }
    const plain = await exchange();
    expect((await meter(exchange)).result).toEqual(plain);
  });

  test('other traffic has its real socket, and the same events', async () => {
    const { url } = await startProvider();
    async function exchange() {
      const events = [];
      const request = start(`${url}/orders`, { agent: new http.Agent() });
      for (const name of ['socket', 'finish', 'response', 'close']) request.on(name, () => events.push(name));
      request.end('{}').on('response', (response) => response.resume());
      await once(request, 'close');
      return { events, isReal: request.socket instanceof net.Socket, keys: Object.keys(request).sort() };
    }
    const plain = await exchange();
    expect((await meter(exchange)).result).toEqual({ ...plain, isReal: true });
  });
});

test('a watched call has its real socket, and its bytes go both ways unchanged', async () => {
  const bytes = gzipSync(chatChunk('Hello'));
  const { url, calls } = await startProvider((_call, res) =>
    res.writeHead(200, { ...SSE, 'content-encoding': 'gzip' }).end(bytes),
  );
  async function exchange() {
    const response = await responseTo(ask(url, { stream: true, max_tokens: 30_000 }));
    return { isReal: response.socket instanceof net.Socket, bytes: await buffer(response) };
  }
  await exchange();
  expect((await underWatching(exchange)).result).toEqual({ isReal: true, bytes });
  expect(calls[1]).toEqual({ ...calls[0], number: 1 });
});

describe('instrument()', () => {
  async function setUp(usd, script = undefined) {
    instrumented();
    return { ...(await startProvider(script)), ...(await openLease(usd)) };
  }

  test('lowers a cap that the budget cannot afford', async () => {
    const { url, calls, run } = await setUp(0.01);
    await run(() => replyTo(ask(url, { max_tokens: 30_000 })));
    expect(calls[0].body.max_tokens).toBeGreaterThan(1000);
    expect(calls[0].body.max_tokens).toBeLessThan(1250);
  });

  test("gives a refusal that is found behind the client's error", async () => {
    const { url, run } = await setUp(0.000001);
    const { completions } = new OpenAI4({ baseURL: `${url}/v1`, apiKey: 'unused' }).chat;
    const error = await run(() => completions.create(chatRequest())).catch((error) => error);
    expect(refusalOf(error)?.status).toBe(402);
    const ofAxios = await run(() => axios.post(url + PATH, chatRequest(), { proxy: false })).catch((error) => error);
    expect(refusalOf(ofAxios)?.status).toBe(402);
  });

  test('never sends a call that is destroyed at once, or while it waits', async () => {
    const gate = latch();
    const { url, calls, run, limiter, charged } = await setUp(0.01, () => gate.opened);
    await once(run(() => ask(url)).destroy(), 'error');
    const first = run(() => replyTo(ask(url, { max_tokens: 1000 })));
    await until(() => calls.length === 1);
    const second = run(() => ask(url, { max_tokens: 1000 }));
    await until(() => limiter.stats().queued === 1);
    await once(second.destroy(), 'error');
    await until(() => limiter.stats().queued === 0);
    gate.open();
    await first;
    expect({ charged: await charged(), sent: calls.length }).toEqual({ charged: ONE_CALL, sent: 1 });
  });

  test('charges the real bill of a whole reply that the app has left', async () => {
    const gate = latch();
    const { url, calls, run, charged } = await setUp(1, () => gate.opened);
    const request = run(() => ask(url));
    await until(() => calls.length === 1);
    await once(request.destroy(), 'error');
    gate.open();
    expect(await charged()).toEqual(ONE_CALL);
  });

  test.each([false, undefined])('charges once for what http-proxy forwards, with estimate: %s', async (estimate) => {
    instrumented();
    const { url: target, calls } = await startProvider();
    const limit = rateLimit({ ...budgetOf(1), key: () => 'tenant-0', estimate });
    const events = collect(limit.limiter, 'settle');
    function proxyReq(request, req) {
      request.setHeader('authorization', 'Bearer ours');
      fixRequestBody(request, req);
    }
    const app = express().use(express.json(), limit, createProxyMiddleware({ target, on: { proxyReq } }));
    const { status } = await send((await host(http.createServer(app))) + PATH, chatRequest()).whole();
    await until(() => limit.limiter.stats().active === 0);
    expect({ status, key: calls[0].headers.authorization, charged: chargesIn(events)['tenant-0'] }).toEqual({
      status: 200,
      key: 'Bearer ours',
      charged: ONE_CALL,
    });
  });

  test.each([
    ['fetch', (url) => chat({ url }).then((response) => response.json())],
    ['node:http', (url) => replyTo(ask(url))],
  ])('warns once of model calls with no lease over %s, and sends them as they are', async (_client, call) => {
    const { url, calls } = await setUp(1);
    const codes = [];
    const listener = ({ code }) => codes.push(code);
    process.on('warning', listener);
    onTestFinished(() => void process.off('warning', listener));
    await replyTo(start(`${url}/v1/messages`).end('{ "to": "Ann" }'));
    expect(codes).toEqual([]);
    await Promise.all([call(url), call(url)]);
    await call(url);
    expect(codes).toEqual(['call_without_lease']);
    expect(calls.slice(1).map(({ body }) => body)).toEqual(Array(3).fill(chatRequest()));
  });
});

describe('the default watching', () => {
  describe.each([
    ['gzip', gzipSync, constants.Z_SYNC_FLUSH],
    ['br', brotliCompressSync, constants.BROTLI_OPERATION_FLUSH],
  ])('a %s reply that the app has before tokenweir has read it', (encoding, compress, finishFlush) => {
    // The padding takes many turns of the event loop to decompress.
    const padding = ' '.repeat(500_000);
    const stream = compress(`:${padding}\n\n${chatChunk('Hello')}${chatEnd(20, 30)}`, { finishFlush });

    /** The handler answers as soon as `receive` has resolved, and decompresses nothing. */
    async function firstCharge(type, reply, receive) {
      const { url } = await startProvider((_call, res) => {
        reply(res.writeHead(200, { ...type, 'content-encoding': encoding }));
        return res;
      });
      async function handler() {
        await receive(await responseTo(ask(url, { stream: type === SSE })));
        return { body: {} };
      }
      const app = await serve(frameworks[1], { ...budgetOf(1), key: () => 'tenant-0' }, { handler });
      const events = collect(app.limiter, 'settle');
      await app.post({}, { path: '/ask' });
      await app.idle();
      return events[0];
    }
    const REPORTED = { source: 'reported', usage: { inputTokens: 20, outputTokens: 30 } };

    test('is charged its usage at once, if it is whole', async () => {
      const bytes = compress(padding + JSON.stringify(chatReply(20, 30)));
      expect(await firstCharge(JSON_TYPE, (res) => res.end(bytes), buffer)).toMatchObject(REPORTED);
    });

    test.each([
      ['leaves open', (response) => once(response, 'data')],
      ['closes', (response) => once(response, 'data').then(() => response.destroy())],
    ])('is charged its usage at once, if it is a stream that the app %s', async (_name, receive) => {
      expect(await firstCharge(SSE, (res) => res.write(stream), receive)).toMatchObject(REPORTED);
    });
  });

  test('leaves the estimate with `watch: false`', async () => {
    const { url } = await startProvider();
    const handler = async () => ({ body: { text: (await replyTo(ask(url))).id } });
    const app = await serve(frameworks[1], { ...budgetOf(1), watch: false }, { handler });
    const events = collect(app.limiter, 'settle');
    await app.post({}, { path: '/ask' });
    await app.idle();
    expect(events).toMatchObject([{ source: 'estimated' }]);
  });

  test('warns of a call that ends after the response, and does not charge it', async () => {
    const gate = latch();
    const { url } = await startProvider(() => gate.opened);
    let late: unknown;
    function handler() {
      late = replyTo(ask(url));
      return { body: {} };
    }
    const app = await serve(frameworks[1], { limits: [{ tokens: 10_000 }] }, { handler });
    await app.post({}, { path: '/ask' });
    const left = await app.left();
    gate.open();
    await late;
    expect(app.warnings.map(({ code }) => code)).toContain('call_after_response');
    expect(await app.left()).toEqual(left);
  });
});

import { AsyncResource } from 'node:async_hooks';
import http from 'node:http';
import { PassThrough, Readable } from 'node:stream';
import { brotliCompressSync, gzipSync } from 'node:zlib';
import express from 'express';
import OpenAI from 'openai';
import { memoryStore } from 'tokenweir';
import { rateLimit } from 'tokenweir/express';
import { describe, expect, test } from 'vitest';
import { prices } from '../support/billing-provider.js';
import { chatReply, chatRequest, words } from '../support/chat.js';
import { frameworks, policyFrameworks } from '../support/frameworks.js';
import { chat, instrumented, post } from '../support/instrument.js';
import { collect, leftOf, setUp } from '../support/limiter.js';
import { chatEvents, messagesEvents, responsesEvents, startManualProvider } from '../support/manual-provider.js';
import { startNode } from '../support/processes.js';
import { host, latch, send, serve, until } from '../support/serve.js';
import { startProvider } from '../support/upstream.js';

const LIMIT = 1_000_000;
const ANSWER = { body: { answer: 'Hello' } };

/** Each of its calls uses 1,000 input tokens and 500 of output. */
const startSteadyProvider = () =>
  startProvider(({ body }, res) => {
    if (!body.stream) return [200, { ...chatReply(1000, 500), model: body.model }];
    res.writeHead(200, { 'content-type': 'text/event-stream' });
    return res.end(chatEvents.text('Hello') + chatEvents.end(1000, 500));
  });

const clientOf = ({ url }) => new OpenAI({ baseURL: `${url}/v1`, apiKey: 'unused', maxRetries: 0 });
const ask = (provider, rest = {}) => clientOf(provider).chat.completions.create(chatRequest('hi', rest));

/** An app whose own API is `/summary`. */
async function startApp(framework, handler, options = {}, rest = {}) {
  const app = await serve(
    framework,
    { limits: [{ tokens: LIMIT, per: 'day' }], store: memoryStore(), ...options },
    { handler, ...rest },
  );
  const start = (path = '/summary', body = { id: 7 }) => app.start(body, { path });
  const used = async () => LIMIT - (await app.left())[0];
  return {
    ...app,
    start,
    used,
    codes: () => app.warnings.map(({ code }) => code),
    async charge(...request) {
      await start(...request).whole();
      return used();
    },
  };
}

/** What the same request and reply are charged when the handler calls nothing. */
const estimateOn = async (framework) => (await startApp(framework, () => ANSWER)).charge();

describe.each(frameworks)('$name', (framework) => {
  test('a plain middleware charges what the OpenAI client used, and refuses a request that may not fit', async () => {
    const provider = await startSteadyProvider();
    const limits = [{ tokens: 5000, per: '1h' }];
    const app = await startApp(framework, () => ask(provider).then(() => ANSWER), { limits });
    const statuses = [];
    for (let count = 0; count < 6; count++) {
      statuses.push((await app.start().whole()).status);
      await app.idle();
    }
    expect({ statuses, calls: provider.calls.length, warnings: app.codes() }).toEqual({
      statuses: [200, 200, 200, 429, 429, 429],
      calls: 3,
      warnings: [],
    });
  });

  test('a stream that the handler passes on as text is charged its usage', async () => {
    const provider = await startSteadyProvider();
    async function* texts(stream) {
      for await (const { choices } of stream) yield choices[0]?.delta.content ?? '.';
    }
    const app = await startApp(framework, async () => ({
      body: Readable.from(texts(await ask(provider, { stream: true })), { objectMode: false }),
    }));
    expect(await app.charge()).toBe(1500);
  });

  test.each([
    ['warns', () => {}, ['stream_without_usage']],
    ['is quiet if the handler reports it', (lease) => lease.settle({ inputTokens: 9, outputTokens: 1 }), []],
  ])('a stream that was not asked for its usage %s', async (_name, report, codes) => {
    const provider = await startProvider((_call, res) => {
      res.writeHead(200, { 'content-type': 'text/event-stream' });
      return res.end(`${chatEvents.text('Hello')}data: [DONE]\n\n`);
    });
    const app = await startApp(framework, async () => {
      await Readable.from(await ask(provider, { stream: true })).toArray();
      report(app.seen[0].lease);
      return ANSWER;
    });
    await app.charge();
    expect(app.codes()).toEqual(codes);
  });

  test('a handler that throws after its call is charged for it', async () => {
    const provider = await startSteadyProvider();
    const app = await startApp(framework, () => ask(provider).then(() => Promise.reject(new Error('A bug.'))));
    expect({ status: (await app.start().whole()).status, used: await app.used() }).toEqual({ status: 500, used: 1500 });
  });

  test.each(['5s', '1m'])('a call that ends %s after its client has left is charged its usage', async (delay) => {
    const provider = await startManualProvider();
    const app = await startApp(framework, () => ask(provider).then(() => ANSWER));
    const request = app.start();
    const call = await provider.call();
    request.leave();
    await until(() => app.seen[0].lease.signal.aborted);
    await app.clock.advance(delay);
    call.reply(chatReply(1000, 500));
    await expect.poll(app.used).toBe(1500);
    expect(app.codes()).toEqual([]);
  });

  test("a route's option turns watching off for that route", async () => {
    const provider = await startSteadyProvider();
    const routes = { '/unwatched': { watch: false } };
    const app = await startApp(framework, () => ask(provider).then(() => ANSWER), {}, { routes });
    const estimate = await estimateOn(framework);
    expect(await app.charge('/unwatched')).toBe(estimate);
    expect(await app.charge()).toBe(estimate + 1500);
  });
});

describe.each(policyFrameworks)('$name', (framework) => {
  test("a route's option turns watching on for that route", async () => {
    const provider = await startSteadyProvider();
    const routes = { '/watched': { watch: true } };
    const app = await startApp(framework, () => ask(provider).then(() => ANSWER), { watch: false }, { routes });
    expect(await app.charge('/watched')).toBe(1500);
  });

  test('each call is priced as its own model, in one settle event', async () => {
    const provider = await startSteadyProvider();
    async function handler() {
      await Promise.all([ask(provider), ask(provider)]);
      await ask(provider, { model: 'gemini-2.5-flash' });
      return ANSWER;
    }
    const app = await startApp(framework, handler, { limits: [{ usd: 1, per: 'day' }], store: memoryStore(), prices });
    const events = collect(app.limiter, 'settle');
    await app.charge();
    expect(await app.left()).toEqual([0.985]);
    expect(events).toMatchObject([
      { source: 'reported', usd: 0.015, usage: { inputTokens: 3000, outputTokens: 1500 } },
    ]);
    expect(events[0].calls.map(({ model, usd }) => `${model} ${usd}`)).toEqual([
      'gpt-4.1 0.006',
      'gpt-4.1 0.006',
      'gemini-2.5-flash 0.003',
    ]);
  });

  test("a call counts on its own model's limits", async () => {
    const provider = await startSteadyProvider();
    const limits = [{ tokens: LIMIT }, { tokens: 9000, by: ['key', 'model'] }];
    const app = await startApp(framework, () => ask(provider).then(() => ANSWER), { limits });
    await app.charge();
    expect(await leftOf(app.limiter, { key: '127.0.0.1', model: 'gpt-4.1' })).toEqual([LIMIT - 1500, 7500]);
  });

  test('requests that run at once each pay for their own call', async () => {
    const provider = await startManualProvider();
    const key = ({ originalUrl }) => originalUrl;
    const app = await startApp(framework, () => ask(provider).then(() => ANSWER), { key });
    const first = app.start('/a').whole();
    await provider.call(0);
    const second = app.start('/b').whole();
    (await provider.call(1)).reply(chatReply(200, 0));
    provider.calls[0].reply(chatReply(100, 0));
    await Promise.all([first, second]);
    expect({ a: await app.left('/a'), b: await app.left('/b') }).toEqual({ a: [LIMIT - 100], b: [LIMIT - 200] });
  });

  test.each([
    ['gzip', gzipSync],
    ['br', brotliCompressSync],
  ])('a reply in %s is charged, even if the handler answers before it is unpacked', async (encoding, compress) => {
    const bytes = compress(JSON.stringify(chatReply(1000, 500, words(100_000))));
    const provider = await startProvider((_call, res) =>
      res.writeHead(200, { 'content-type': 'application/json', 'content-encoding': encoding }).end(bytes),
    );
    for (const call of [ask, chat]) {
      const app = await startApp(framework, () => call(provider).then(() => ANSWER));
      await app.start().whole();
      await expect.poll(app.used).toBe(1500);
      expect(app.codes()).toEqual([]);
    }
  });

  test('a call is neither changed nor refused, however far it passes the limit', async () => {
    const provider = await startSteadyProvider();
    const body = { stream: true, max_tokens: 30_000 };
    async function handler() {
      for (let count = 0; count < 3; count++) await (await chat(provider, body)).text();
      return ANSWER;
    }
    const options = { limits: [{ usd: 0.01, per: 'day' }], store: memoryStore(), prices };
    const app = await startApp(framework, handler, { ...options, estimate: { inputTokens: 1, maxOutputTokens: 1 } });
    const statuses = [(await app.start().whole()).status, (await app.idle()) && (await app.start().whole()).status];
    expect(statuses).toEqual([200, 402]);
    expect(provider.calls.map((call) => call.body)).toEqual(Array(3).fill(chatRequest('hi', body)));
  });

  describe.each([
    ['a short request', chatRequest()],
    ['a long request', chatRequest(words(20_000))],
  ])('with %s', (_name, body) => {
    test.each([
      ['settles', 77, (lease) => lease.settle({ inputTokens: 70, outputTokens: 7 })],
      ['cancels', 0, (lease) => lease.cancel()],
      ['adds each call', 3000, (lease, replies) => replies.forEach((reply) => void lease.add(reply))],
      ['adds their sum', 3000, (lease) => lease.add({ inputTokens: 2000, outputTokens: 1000 })],
      ['forwards the usage', 1500, (_lease, replies) => ({ body: replies[1] })],
    ])('a handler that %s is charged the %i that it reports', async (_what, tokens, report) => {
      const provider = await startSteadyProvider();
      const handler = async ({ lease }) => report(lease, [await ask(provider), await ask(provider)]) ?? ANSWER;
      expect(await (await startApp(framework, handler)).charge('/summary', body)).toBe(tokens);
    });
  });

  test.each([
    ['an error', () => [500, { error: { message: 'Down.' } }]],
    ['a dropped connection', (_call, res) => res.destroy()],
  ])('a call that gets %s is free', async (_name, script) => {
    const provider = await startProvider(script);
    const app = await startApp(framework, () => ask(provider).catch(() => ANSWER));
    expect(await app.charge()).toBe(0);
  });

  test('a stream that the handler leaves is charged its input and the output that was seen', async () => {
    const provider = await startManualProvider();
    provider.call().then((call) => call.write(chatEvents.text(words(40))));
    async function handler() {
      for await (const _chunk of await ask(provider, { stream: true })) break;
      return ANSWER;
    }
    const app = await startApp(framework, handler);
    expect({ used: await app.charge(), warnings: app.codes() }).toEqual({ used: 8 + 40, warnings: [] });
    await provider.calls[0].stopped();
  });

  test.each([
    ['/v1/responses', { model: 'gpt-4.1', input: 'hi' }, responsesEvents],
    ['/v1/messages', chatRequest('hi', { model: 'claude-sonnet-4-5' }), messagesEvents],
  ])('the estimate for a stream of %s that is left has the fees of its searches', async (path, body, events) => {
    async function charged(searches) {
      const provider = await startManualProvider();
      async function handler({ lease }) {
        const reply = await post(provider.url + path, { ...body, stream: true }, { signal: lease.signal });
        const { value } = await reply.body.getReader().read();
        const text = new PassThrough();
        text.write(`Read ${value.length > 0}.`);
        return { body: text };
      }
      const app = await startApp(framework, handler, { limits: [{ usd: 10, per: 'day' }], store: memoryStore() });
      const request = app.start();
      (await provider.call()).write(events.opening, events.search.repeat(searches), events.text('Hello'));
      await request.head;
      request.leave();
      await provider.calls[0].stopped();
      return 10 - (await app.left())[0];
    }
    expect((await charged(3)) - (await charged(0))).toBeCloseTo(0.03, 3);
  });

  test('calls that a shared queue runs after the response are not charged, and raise one warning', async () => {
    const provider = await startSteadyProvider();
    const turn = latch();
    let queue;
    function handler() {
      queue ??= turn.opened.then(async () => [await ask(provider), await ask(provider)]);
      return ANSWER;
    }
    const app = await startApp(framework, handler);
    const estimate = await app.charge();
    turn.open();
    await queue;
    expect(await app.used()).toBe(estimate);
    expect(app.warnings.filter(({ code }) => code !== 'usage_not_reported')).toMatchObject([
      { code: 'call_after_response', message: expect.stringContaining('lease.bind') },
    ]);
  });

  test('a call that is still running when the response ends is not charged', async () => {
    const provider = await startManualProvider();
    let running;
    const app = await startApp(framework, () => {
      running = ask(provider);
      return provider.call().then(() => ANSWER);
    });
    await app.charge();
    provider.calls[0].reply(chatReply(1000, 500));
    await running;
    expect(await app.used()).toBe(await estimateOn(framework));
    expect(app.codes()).toContain('call_after_response');
  });

  test('lease.bind brings a queued call back to its request', async () => {
    const provider = await startSteadyProvider();
    const runElsewhere = AsyncResource.bind((work) => work());
    const handler = ({ lease }) => runElsewhere(lease.bind(() => ask(provider))).then(() => ANSWER);
    expect(await (await startApp(framework, handler)).charge()).toBe(1500);
  });

  test.each([
    ['watch: false', { watch: false }, '/summary'],
    ['estimate: false', { estimate: false }, '/summary'],
    ["a provider's own path", {}, '/v1/chat/completions'],
  ])('with %s, calls are not watched', async (_name, options, path) => {
    const provider = await startSteadyProvider();
    const charge = async (handler) => (await startApp(framework, handler, options)).charge(path, chatRequest());
    expect(await charge(() => ask(provider).then(() => ANSWER))).toBe(await charge(() => ANSWER));
  });

  test('a request to another API leaves the estimate', async () => {
    const other = await startProvider(() => [200, { sid: 'SM1' }]);
    const handler = () => post(`${other.url}/v1/messages`, { to: '+1555', text: 'hi' }).then(() => ANSWER);
    expect(await (await startApp(framework, handler)).charge()).toBe(await estimateOn(framework));
  });
});

test('two limiters each charge a call once', async () => {
  const provider = await startSteadyProvider();
  const both = [setUp([{ tokens: 10_000 }]), setUp([{ outputTokens: 10_000 }])];
  const app = express().use(both.map(({ limiter }) => rateLimit({ limiter, key: () => 'a' })));
  app.use((_req, res) => ask(provider).then(() => res.json({})));
  await send(await host(http.createServer(app)), { id: 7 }).whole();
  await expect.poll(() => Promise.all(both.map(({ left }) => left({ key: 'a' })))).toEqual([[8500], [9500]]);
});

test.each([
  [{ limits: [{ requests: 9 }] }, false],
  [{ limits: [{ tokens: 9000 }], watch: false }, false],
  [{ limits: [{ tokens: 9000 }], estimate: false }, false],
  [{ limits: [{ tokens: 9000 }] }, true],
])('with %j, whether the process is patched is %s', async (options, isPatched) => {
  const program = startNode([
    '-e',
    `const { rateLimit } = require('tokenweir/express');
    const http = require('node:http');
    new Headers();
    const dispatcher = () => globalThis[Symbol.for('undici.globalDispatcher.1')];
    const parts = () => [fetch, dispatcher(), dispatcher().dispatch, http.request, http.Agent.prototype.addRequest];
    const before = parts();
    const app = require('express')().use(rateLimit(${JSON.stringify(options)}), (req, res) => res.json({}));
    const server = app.listen(0, '127.0.0.1', async () => {
      const { status } = await fetch('http://127.0.0.1:' + server.address().port, { method: 'POST' });
      console.log('result', status, parts().some((part, index) => part !== before[index]));
      process.exit();
    });`,
  ]);
  expect((await program.printed(/result (.*)\n/))[1]).toBe(`200 ${isPatched}`);
});

describe.each(policyFrameworks)("$name, on an app's own API", (framework) => {
  test("a path that only looks like a provider's is watched", async () => {
    const provider = await startSteadyProvider();
    const app = await startApp(framework, () => ask(provider).then(() => ANSWER));
    expect(await app.charge('/api/v1/messages', { text: 'Hello' })).toBe(1500);
  });
});

test("a handler that goes on from an upload's end keeps its lease", async () => {
  const provider = await startSteadyProvider();
  instrumented();
  const limit = rateLimit({ limits: [{ tokens: LIMIT, per: 'day' }], store: memoryStore(), estimate: false });
  const handler = (req, res) => req.resume().on('end', () => ask(provider).then(() => res.end()));
  const url = await host(http.createServer(express().use(limit, handler)));
  await send(`${url}/upload`, Buffer.alloc(1e6), { headers: { 'content-type': 'application/pdf' } }).whole();
  await until(() => limit.limiter.stats().active === 0);
  expect(await leftOf(limit.limiter, { key: '127.0.0.1' })).toEqual([LIMIT - 1500]);
});

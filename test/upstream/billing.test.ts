import { execFileSync } from 'node:child_process';
import http from 'node:http';
import express from 'express';
import Fastify from 'fastify';
import Koa from 'koa';
import OpenAI from 'openai';
import PQueue from 'p-queue';
import { memoryStore } from 'tokenweir';
import * as forExpress from 'tokenweir/express';
import * as forFastify from 'tokenweir/fastify';
import * as forKoa from 'tokenweir/koa';
import { describe, expect, test } from 'vitest';
import { chatReply, chatRequest } from '../support/chat.js';
import { clients } from '../support/clients.js';
import { frameworks } from '../support/frameworks.js';
import { collect, setUp } from '../support/limiter.js';
import { root } from '../support/processes.js';
import { host, send, serve, until } from '../support/serve.js';
import { scaled } from '../support/soak.js';
import { setUpUpstream, startProvider } from '../support/upstream.js';

const REQUESTS_PER_TENANT = scaled(2, 20);
const prices = { dear: { input: 1000, output: 1000 }, cheap: { input: 1, output: 1 } };

describe.each(frameworks)('$name: an API with its own shapes', (framework) => {
  test.each(['in the handler', 'through a job queue', 'after the response'])(
    'is charged exactly, to the right tenant, for three calls made %s by each of many requests',
    async (where) => {
      const provider = await startProvider(({ body }) => [200, chatReply(Number(body.user) + 1, 7)]);
      const { upstream } = setUpUpstream([provider], { caller: 'context' });
      const openai = new OpenAI({
        baseURL: `${provider.url}/v1`,
        apiKey: 'unused',
        fetch: upstream.fetch,
        maxRetries: 0,
      });
      const jobs = new PQueue({ concurrency: REQUESTS_PER_TENANT, autoStart: where !== 'after the response' });
      async function handler({ lease, headers: { tenant } }) {
        const client = where === 'in the handler' ? openai : openai.withOptions({ fetch: upstream.fetchFor(lease) });
        const ask = () => client.chat.completions.create(chatRequest('hi', { user: tenant }));
        const work = () => ask().then(() => Promise.all([ask(), ask()]));
        const done = where === 'in the handler' ? work() : jobs.add(work);
        if (where !== 'after the response') await done;
        return { body: { answer: 'Because.' } };
      }
      const app = await serve(
        framework,
        { limits: [{ tokens: 100_000 }], key: (request) => request.headers.tenant },
        { handler },
      );
      const responses = Array.from({ length: 10 * REQUESTS_PER_TENANT }, (_, index) =>
        app.post({ question: 'Why?' }, { path: '/ask', headers: { tenant: index % 10 } }),
      );
      expect((await Promise.all(responses)).every(({ status }) => status === 200)).toBe(true);
      await app.idle();
      await jobs.start().onIdle();
      for (let tenant = 0; tenant < 10; tenant++)
        expect(await app.left(`${tenant}`)).toEqual([100_000 - REQUESTS_PER_TENANT * 3 * (tenant + 8)]);
    },
  );
});

test('a proxied stream is charged once, though both upstream and the middleware see its usage', async () => {
  const { ask } = setUpUpstream([await startProvider()], { caller: 'context' });
  const handler = async ({ body }) => ({ body: await (await ask(body)).text() });
  const app = await serve(frameworks[1], { limits: [{ tokens: 1000 }] }, { handler });
  await app.post(chatRequest('hi', { stream: true, stream_options: { include_usage: true } }));
  expect(await app.left()).toEqual([950]);
});

test('the model that served is the one charged, a caller is downgraded, and the budget stays a hard stop', async () => {
  const provider = await startProvider(({ body }) => (body.model === 'down' ? [500, {}] : undefined));
  const { ask, upstream } = setUpUpstream([provider], {
    routes: { task: ['down', 'dear'] },
    downgrade: { at: 0.2, to: 'cheap' },
  });
  const { limiter, left } = setUp([{ usd: 0.5, per: 'month' }], {
    prices: { ...prices, down: prices.cheap },
    store: memoryStore(),
  });
  const lease = await limiter.acquire({ model: 'cheap', maxOutputTokens: 0 });
  const call = () => ask({ model: 'task' }, {}, upstream.fetchFor(lease));
  const served = [];
  while (served.length < 3) served.push((await call()).headers.get('x-tokenweir-model'));
  expect([served, await left()]).toEqual([['dear', 'dear', 'cheap'], [0.39995]]);
  await limiter.adjust({}, { usd: 0.39995 });
  expect((await call()).status).toBe(402);
});

test.each(clients)("each adapter answers with the refusal behind the $name client's error", async (client) => {
  const provider = await startProvider();
  const { upstream } = setUpUpstream([{ own: { baseURL: provider.url } }], {
    caller: 'context',
    target: { limits: [{ requests: 1, per: '1h' }] },
  });
  const { whole } = client.connect(provider.url, upstream.fetch);
  await whole();
  const [onExpress, onKoa, onFastify] = [forExpress, forKoa, forFastify].map(({ rateLimit }) =>
    rateLimit({ limits: [{ requests: 9 }] }),
  );
  const fastify = Fastify().setErrorHandler(onFastify.answer).post('/', { preHandler: onFastify }, whole);
  await fastify.ready();
  const koa = new Koa()
    .use((ctx, next) => next().catch((error) => onKoa.answer(error, ctx)))
    .use(onKoa)
    .use(whole);
  const app = express().use(onExpress, whole, (error, req, res, _next) => onExpress.answer(error, req, res));

  for (const server of [http.createServer(app), http.createServer(koa.callback()), fastify.server]) {
    const { status, headers, json } = await send(await host(server), {}).whole();
    expect([status, headers['retry-after'], json().error.limit]).toEqual([503, '3600', 'a:1']);
  }
  expect(forExpress.refusalOf(new Error('{"error":{"code":"rate_limit_exceeded"}}'))).toBeUndefined();
});

test('an app without upstream never turns on async context', () => {
  const script = `
    require('node:async_hooks').AsyncLocalStorage.prototype.run = () => process.exit(1);
    const limit = require('tokenweir/express').rateLimit({ limits: [{ requests: 1 }] });
    const server = require('express')().use(limit, (req, res) => res.end()).listen(0, '127.0.0.1', async () => {
      console.log((await fetch('http://127.0.0.1:' + server.address().port)).status);
      process.exit();
    });`;
  expect(String(execFileSync(process.execPath, ['-e', script], { cwd: root, env: { NO_COLOR: '1' } }))).toBe('200\n');
});

describe('batches', () => {
  test('give a result or an error for each item in order, within their concurrency and at low priority', async () => {
    const { ask, upstream } = setUpUpstream([await startProvider()]);
    const admitted = collect(upstream.limiter, 'admit');
    const progress = [];
    let [running, most] = [0, 0];
    async function* items() {
      for (let item = 0; item < 20; item++) yield item;
    }
    async function work(item) {
      most = Math.max(most, ++running);
      await ask().finally(() => running--);
      return item === 3 ? Promise.reject('no') : item * 2;
    }
    const results = await upstream.batch(items(), work, { concurrency: 4, onProgress: (each) => progress.push(each) });
    expect(results.map(({ value, error }) => value ?? error)).toEqual(
      Array.from({ length: 20 }, (_, item) => (item === 3 ? 'no' : item * 2)),
    );
    expect([most, progress.at(-1), admitted[0].priority]).toEqual([
      4,
      { done: 20, failed: 1, total: undefined },
      'low',
    ]);
  });

  test('keep their results when aborted', async () => {
    const provider = await startProvider(({ number }, res) => (number < 2 ? undefined : res));
    const { ask, upstream } = setUpUpstream([provider]);
    const controller = new AbortController();
    const results = upstream.batch([1, 2, 3, 4, 5], () => ask(), { concurrency: 1, signal: controller.signal });
    await until(() => provider.calls.length === 3);
    controller.abort('stop');
    expect((await results).map(({ ok, error }) => error ?? ok)).toEqual([true, true, 'stop', 'stop', 'stop']);
  });

  test('end at an abort though their items have stalled', async () => {
    const { upstream } = setUpUpstream([{ url: 'http://127.0.0.1' }]);
    const controller = new AbortController();
    async function* items() {
      yield 1;
      await new Promise(() => controller.abort());
    }
    expect(await upstream.batch(items(), String, { signal: controller.signal })).toEqual([{ ok: true, value: '1' }]);
  });

  test('pack embedding inputs 32 to a request', async () => {
    const { upstream } = setUpUpstream([{ url: 'http://127.0.0.1' }]);
    const sizes = [];
    const inputs = Array.from({ length: 70 }, (_, index) => `text ${index}`);
    const results = await upstream.batchEmbeddings(
      inputs,
      async (group) => sizes.push(group.length) && group.map((text) => [text]),
    );
    expect([sizes, results.map(({ value }) => value[0])]).toEqual([[32, 32, 6], inputs]);
    expect(await upstream.batchEmbeddings(['a', 'b'], async () => [[1]])).toMatchObject([{ ok: false }, { ok: false }]);
  });
});

import { execFileSync } from 'node:child_process';
import { readFile } from 'node:fs';
import http from 'node:http';
import { Readable } from 'node:stream';
import { json } from 'node:stream/consumers';
import express from 'express';
import Fastify from 'fastify';
import Koa from 'koa';
import { createLimiter, fakeClock } from 'tokenweir';
import * as forExpress from 'tokenweir/express';
import tokenweir, * as forFastify from 'tokenweir/fastify';
import * as forKoa from 'tokenweir/koa';
import { describe, expect, test } from 'vitest';
import { chatEnd, chatReply, chatRequest, words } from '../support/chat.js';
import { collect, leftOf } from '../support/limiter.js';
import { root } from '../support/processes.js';
import { host, send, until } from '../support/serve.js';

const post = (url, headers = {}) => send(url, chatRequest(), { headers }).whole();
const statuses = async (url, count) => {
  const found = [];
  while (found.length < count) found.push((await post(url)).status);
  return found;
};
const hourly = (requests) => ({ limits: [{ requests, per: '1h' }] });

describe('Fastify', () => {
  test("the limiter runs after a route's own authentication", async () => {
    const fastify = Fastify();
    await fastify.register(tokenweir, { ...hourly(5), key: (request) => request.user });
    const admitted = collect(fastify.tokenweir.limiter, 'admit');
    const preHandler = async (request) => {
      request.user = 'ada';
    };
    fastify.post('/', { preHandler }, async () => 'ok');
    await fastify.inject({ method: 'POST', url: '/' });
    expect(admitted).toMatchObject([{ key: 'ada' }]);
  });

  test('routes declared earlier are limited too, and false exempts one', async () => {
    const fastify = Fastify();
    fastify.post('/early', async () => 'ok');
    fastify.post('/free', { config: { tokenweir: false } }, async () => 'ok');
    await fastify.register(tokenweir, hourly(1));
    fastify.post('/late', { config: { tokenweir: false } }, async () => 'ok');
    await fastify.ready();
    const url = await host(fastify.server);
    expect(await statuses(`${url}/early`, 2)).toEqual([200, 429]);
    expect([...(await statuses(`${url}/free`, 1)), ...(await statuses(`${url}/late`, 1))]).toEqual([200, 200]);
  });

  test.each([
    ['no onRefused', undefined],
    ['an onRefused that returns the reply', (_error, _request, reply) => reply.header('x-upgrade', '/plans')],
    ['an async one that does', async (_error, _request, reply) => reply.type('text/plain')],
  ])('a refusal is sent though a content type has been set, with %s', async (_name, onRefused) => {
    const fastify = Fastify().addHook('onRequest', async (_request, reply) => void reply.type('text/event-stream'));
    await fastify.register(tokenweir, { ...hourly(1), onRefused });
    await fastify.post('/', async () => 'ok').ready();
    expect(await statuses(await host(fastify.server), 2)).toEqual([200, 429]);
  });

  test('an injected body that no parser reads is estimated', async () => {
    const fastify = Fastify();
    fastify.addContentTypeParser('application/json', (_request, payload, done) => done(null, payload));
    await fastify.register(tokenweir, { limits: [{ tokens: 1000 }] });
    const admitted = collect(fastify.tokenweir.limiter, 'admit');
    const response = await fastify
      .post('/', (request) => json(request.body))
      .inject({ method: 'POST', url: '/', payload: chatRequest() });
    expect([response.json(), admitted[0].inputTokens]).toEqual([chatRequest(), 8]);
  });

  test('hijacked and injected replies are settled once', async () => {
    const fastify = Fastify();
    await fastify.register(tokenweir, { limits: [{ by: 'all', tokens: 1000 }], clock: fakeClock() });
    const url = '/v1/chat/completions';
    fastify.post(url, (_request, reply) => void reply.hijack().raw.end(JSON.stringify(chatReply(20, 30))));
    const response = await fastify.inject({ method: 'POST', url, payload: chatRequest() });
    expect(response.headers['x-ratelimit-limit-tokens']).toBe('1000');
    await until(() => fastify.tokenweir.limiter.stats().active === 0);
    expect(await leftOf(fastify.tokenweir.limiter)).toEqual([950]);
  });
});

test('two limiters on one request are both settled, and a refusal by the second spends neither', async () => {
  const [first, second] = [{}, { requests: 1 }].map((extra) =>
    createLimiter({ limits: [{ by: 'all', requests: 9, tokens: 1000, ...extra }], clock: fakeClock(), maxWait: 0 }),
  );
  const twice = forExpress.rateLimit({ limiter: first });
  const app = express().use(twice, twice, forExpress.rateLimit({ limiter: second }), (req, res) => {
    req.tokenweir.settle({ inputTokens: 10, outputTokens: 5 });
    res.end();
  });
  expect(await statuses(await host(http.createServer(app)), 2)).toEqual([200, 503]);
  expect([await leftOf(first), await leftOf(second)]).toEqual([
    [8, 985],
    [0, 985],
  ]);
});

test("a route's own key applies to its limits, and the app's key to the app's", async () => {
  const limit = forExpress.rateLimit(hourly(3));
  const perUser = limit.route({ ...hourly(1), key: (req) => req.headers.user });
  const url = await host(http.createServer(express().use(limit, perUser, (_req, res) => res.end())));
  const found = [];
  for (const user of ['a', 'a', 'b', 'c', 'd']) found.push((await post(url, { user })).status);
  expect(found).toEqual([200, 429, 200, 200, 429]);
});

test('admit() serves as a guard in each framework', async () => {
  const onExpress = forExpress.rateLimit(hourly(1));
  const onKoa = forKoa.rateLimit(hourly(1));
  const onFastify = forFastify.rateLimit(hourly(1));
  const fastify = Fastify().post('/', async (request, reply) =>
    (await onFastify.admit(request, reply)) ? 'ok' : reply,
  );
  await fastify.ready();
  const koa = new Koa().use(async (ctx) => {
    if (await onKoa.admit(ctx)) ctx.body = 'ok';
  });
  const app = express().use(async (req, res) => (await onExpress.admit(req, res)) && res.send('ok'));
  for (const server of [http.createServer(app), http.createServer(koa.callback()), fastify.server]) {
    expect(await statuses(await host(server), 2)).toEqual([200, 429]);
  }
});

test.each([
  ['standard', []],
  ['legacy', ['--experimentalDecorators']],
])('decorate() type-checks and limits under %s decorators', async (kind, flags) => {
  const outDir = `${root}.cache/decorators-${kind}`;
  const options = ['--ignoreConfig', '--strict', '--skipLibCheck', '--target', 'es2022', '--module', 'nodenext'];
  const paths = ['--rootDir', 'test/fixtures', '--outDir', outDir, 'test/fixtures/decorated.ts'];
  execFileSync('node_modules/.bin/tsc', [...options, ...flags, ...paths], { cwd: root, stdio: 'inherit' });

  for (const server of await (await import(`${outDir}/decorated.js`)).servers()) {
    const url = await host(server);
    expect(String((await post(url)).bytes)).toBe('hello');
    expect((await post(url)).json().error.limit).toBe('greetings');
  }
});

test.each([
  ['render', (res) => res.render('package.json')],
  ['sendFile', (res) => res.sendFile('package.json', { root })],
  ['a pipe', (res) => Readable.from(['{"name":"tokenweir"}']).pipe(res)],
])("Express's onRefused may reply later, with %s", async (_name, reply) => {
  const limit = forExpress.rateLimit({ ...hourly(1), onRefused: (_error, _req, res) => reply(res) });
  const app = express()
    .set('views', root)
    .engine('json', (path, _options, done) => readFile(path, 'utf8', done));
  const url = await host(http.createServer(app.use(limit, (_req, res) => res.end())));
  await post(url);
  const refused = await post(url);
  expect([refused.status, refused.json().name]).toEqual([429, 'tokenweir']);
});

test('a limiter that runs after the response has begun still sees the body', async () => {
  const [first, second] = [0, 1].map(() => forExpress.rateLimit({ limits: [{ tokens: 100_000 }] }));
  const admitted = collect(second.limiter, 'admit');
  function ping(_req, res, next) {
    res.write(': ping\n\n');
    next();
  }
  const app = express().use(express.json(), first, ping, second, (_req, res) => res.end(chatEnd(20, 30)));
  await send(`${await host(http.createServer(app))}/v1/chat/completions`, chatRequest(words(500))).whole();
  expect(admitted).toMatchObject([{ model: 'gpt-4.1', inputTokens: 507 }]);
});

import http from 'node:http';
import { PassThrough } from 'node:stream';
import express from 'express';
import { memoryStore } from 'tokenweir';
import { rateLimit } from 'tokenweir/express';
import { describe, expect, test } from 'vitest';
import { chatReply, chatRequest, words } from '../support/chat.js';
import { frameworks } from '../support/frameworks.js';
import { collect } from '../support/limiter.js';
import { host, latch, send, serve, until } from '../support/serve.js';

const shadow = { tokens: 1000, shadow: true };
const watchers = [
  ['nothing', [], () => {}],
  ['a settle listener', [], (limiter) => collect(limiter, 'settle')],
  ['a shadow limit', [shadow], () => {}],
];

describe.each(frameworks)('$name', (framework) => {
  describe.each(watchers)('watched by %s', (_name, more, watch) => {
    test('a large or deep body passes a limit on requests', async () => {
      const options = { limits: [{ requests: 9 }, ...more], maxBodyBytes: 1000 };
      const app = await serve(framework, options, { parser: 'after' });
      watch(app.limiter);
      const deep = `{"a":${'['.repeat(400)}${']'.repeat(400)}}`;
      const statuses = [(await app.post(chatRequest(words(50_000)))).status, (await app.post(deep)).status];
      expect([statuses, app.seen[0].body.messages[0].content.length]).toEqual([[200, 200], 250_000]);
    });

    test('keys with no limit on tokens still take turns, and a route does not make them queue again', async () => {
      const hold = latch();
      const handler = () => hold.opened.then(() => ({ body: chatReply(1, 1) }));
      const options = { limits: [{ by: 'all', concurrency: 1 }, ...more], key: ({ headers }) => headers.tenant };
      const routes = { '/chat': { limits: more } };
      const app = await serve(framework, options, { handler, routes });
      watch(app.limiter);
      const responses = [];
      for (const tenant of 'xaaabbb') {
        responses.push(app.post(chatRequest(words(tenant === 'a' ? 900 : 1)), { path: '/chat', headers: { tenant } }));
        await until(() => app.seen.length + app.limiter.stats().queued === responses.length);
      }
      hold.open();
      await Promise.all(responses);
      expect(app.seen.map(({ headers }) => headers.tenant).join('')).toBe('xababab');
    });

    test('a body does not count against maxQueueBytes', async () => {
      const hold = latch();
      const handler = () => hold.opened.then(() => ({ body: 'ok' }));
      const app = await serve(framework, { limits: [{ concurrency: 1 }, ...more], maxQueueBytes: 100 }, { handler });
      watch(app.limiter);
      const responses = [app.post(), app.post(chatRequest(words(500))), app.post(chatRequest(words(500)))];
      await until(() => app.limiter.stats().queued === 2);
      hold.open();
      expect((await Promise.all(responses)).map(({ status }) => status)).toEqual([200, 200, 200]);
    });
  });

  test("a listener still gets the response's usage under a limit on requests", async () => {
    const handler = () => ({ body: chatReply(20, 30) });
    const app = await serve(framework, { limits: [{ requests: 9 }] }, { handler, parser: 'after' });
    const settled = collect(app.limiter, 'settle');
    await app.post(undefined, { path: '/chat' });
    await app.idle();
    expect(settled).toMatchObject([{ model: 'gpt-4.1', usage: { inputTokens: 20, outputTokens: 30 } }]);
  });

  test.each(['before', 'after'])('a shadow limit counts a body that is parsed %s it', async (parser) => {
    const handler = () => ({ body: { choices: [{ message: { content: words(3) } }] } });
    const app = await serve(framework, { limits: [{ requests: 9 }, shadow] }, { handler, parser });
    const [refused, settled] = [collect(app.limiter, 'refuse'), collect(app.limiter, 'settle')];
    for (const count of [593, 593]) await app.post(chatRequest(words(count)));
    expect([await app.left(), refused, settled[0].model]).toMatchObject([[7, 397], [{ shadow: true }], 'gpt-4.1']);
  });

  test("adjust and remaining cover a route's budget", async () => {
    const routes = {
      '/report': { limits: [{ name: 'reports', usd: 5, per: 'month' }] },
      '/plans': { limits: [{ requests: ({ labels }) => ({ pro: 5 })[labels.plan] }] },
    };
    const app = await serve(framework, { limits: [], store: memoryStore(), key: 'a' }, { routes });
    await app.limiter.adjust({ key: 'a' }, { usd: 5 });
    expect(await app.limiter.remaining({ key: 'a' })).toMatchObject([{ limit: 'reports', remaining: 0 }]);
    expect((await app.post(undefined, { path: '/report' })).status).toBe(402);
  });
});

test.each(watchers)('watched by %s, a request does not wait for its body', async (_name, more, watch) => {
  const limit = rateLimit({ limits: [{ requests: 9 }, ...more] });
  watch(limit.limiter);
  const url = await host(http.createServer(express().use(limit, (_req, res) => res.end('early'))));
  const endless = new PassThrough();
  endless.write('{"messages":');
  expect(String((await send(url, endless).whole()).bytes)).toBe('early');
});

test('admit() gives the same answer each time, on the same middleware or a route of it', async () => {
  const limit = rateLimit({ limits: [{ requests: 1, per: '1h' }] });
  const route = limit.route({ maxWait: 0 });
  const answers = [];
  async function guard(req, res) {
    const together = await Promise.all([limit.admit(req, res), limit.admit(req, res)]);
    answers.push([...together, await limit.admit(req, res), await route.admit(req, res)]);
    if (together[0]) res.end();
  }
  const url = await host(http.createServer(express().use(guard)));
  const statuses = [(await send(url).whole()).status, (await send(url).whole()).status];
  await until(() => answers.length === 2);
  expect([statuses, answers]).toEqual([
    [200, 429],
    [Array(4).fill(true), Array(4).fill(false)],
  ]);
  expect(limit.limiter.stats()).toMatchObject({ admitted: 1, refused: 1 });
});

test("another middleware decides for itself, after the first one's error or inside its onRefused", async () => {
  const spare = rateLimit({ limits: [{ requests: 9 }] });
  const broken = rateLimit({ limits: [{ requests: 9 }], key: () => JSON.parse('{') });
  const onRefused = async (_error, req, res) => (await spare.admit(req, res)) && res.status(200).end();
  const full = rateLimit({ limits: [{ requests: () => 0 }], onRefused });
  const app = express()
    .use(
      '/broken',
      broken,
      (_error, _req, _res, next) => next(),
      spare,
      (_req, res) => res.end(),
    )
    .use('/full', full);
  const url = await host(http.createServer(app));
  expect([(await send(`${url}/broken`).whole()).status, (await send(`${url}/full`).whole()).status]).toEqual([
    200, 200,
  ]);
});

test('a listener gets the model and usage of a handler that answers at once', async () => {
  const limit = rateLimit({ limits: [{ requests: 5 }] });
  const settled = collect(limit.limiter, 'settle');
  const app = express().use(limit, express.json(), (_req, res) => res.json(chatReply(20, 30)));
  await send(`${await host(http.createServer(app))}/v1/chat/completions`, chatRequest()).whole();
  await until(() => settled.length > 0);
  expect(settled).toMatchObject([{ model: 'gpt-4.1', source: 'reported', usage: { outputTokens: 30 } }]);
});

import http from 'node:http';
import http2 from 'node:http2';
import { PassThrough } from 'node:stream';
import { setTimeout as pause } from 'node:timers/promises';
import v8 from 'node:v8';
import vm from 'node:vm';
import zlib from 'node:zlib';
import { memoryStore } from 'tokenweir';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { chatReply, chatRequest, words } from '../support/chat.js';
import { frameworks, policyFrameworks } from '../support/frameworks.js';
import { collect } from '../support/limiter.js';
import { latch, serve, until } from '../support/serve.js';

const KB = 1000;
const MB = 1000 * KB;
v8.setFlagsFromString('--expose-gc');
const gc = vm.runInNewContext('gc');

const key = ({ headers }) => headers.tenant ?? 'a';
const tokens = { tokens: 1e9 };
const audio = (bytes) => Buffer.alloc(bytes, Buffer.of(0, 0xff));
const as = (tenant, more = {}) => ({ headers: { tenant, 'content-type': 'audio/mpeg', ...more } });
const codeOf = ({ status, json }) => (status === 200 ? 200 : `${status} ${json().error.code}`);

/** Sends that many bytes of a body, and the rest when `finish` is called. */
function upload(app, bytes, init) {
  const body = new PassThrough();
  body.write(audio(bytes));
  const sending = { code: undefined, finish: () => body.end(), ...app.start(body, init) };
  sending.ended = sending.whole().then((response) => (sending.code = codeOf(response)));
  return sending;
}

const refusedOf = (uploads) => uploads.filter(({ code }) => code !== undefined);

describe.each(policyFrameworks)('$name', (framework) => {
  const start = (options, app = {}) =>
    serve(framework, { key, store: memoryStore(), ...options }, { parser: 'after', ...app });
  const large = { 'content-length': 30 * MB };

  describe('a caller that is sure to be refused', () => {
    test.each([
      ['its wait is short enough', { limits: [{ tokens: 100_000, per: '10s' }] }, { tokens: 100_000 }, {}],
      ['its path is free', { limits: [{ tokens: 9, per: 'month' }] }, { tokens: 9 }, { path: '/v1/files' }],
      [
        'its model is free',
        { limits: [{ usd: 1, per: 'month' }], prices: { own: { input: 0, output: 0 } } },
        { usd: 1 },
        {},
      ],
      [
        'its model has a limit of its own',
        { limits: [{ requests: ({ model }) => (model ? 9 : 1), per: 'month' }] },
        { requests: 1 },
        {},
      ],
    ])('is not one that is served because %s', async (_name, options, spent, init) => {
      const app = await start({ ...options, countTokens: () => 1 });
      await app.limiter.adjust({ key: 'a' }, spent);
      const response = app.post(chatRequest(words(250_000), { model: 'own' }), init);
      await until(() => app.seen.length + app.limiter.stats().queued + app.limiter.stats().refused > 0);
      await app.clock.advance(5000);
      expect((await response).status).toBe(200);
    });
  });

  test('only a large body costs a second question to the store, which takes nothing', async () => {
    const store = memoryStore();
    const questions = [vi.spyOn(store, 'reserve'), vi.spyOn(store, 'inspect')];
    const asked = () => questions.reduce((sum, { mock }) => sum + mock.calls.length, 0);
    const app = await start({ limits: [{ requests: 9, tokens: 1e6 }], store });
    const chunked = upload(app, 500 * KB, as('a'));
    chunked.finish();
    await Promise.all([app.post(), chunked.ended]);
    expect(asked()).toBe(2);
    await app.post(audio(2 * MB), as('a'));
    expect([asked(), (await app.left('a'))[0], app.limiter.stats().admitted]).toEqual([4, 6, 3]);
  });

  test('a body that has been read outlasts garbage collection while its request waits', async () => {
    const hold = latch();
    const handler = () => hold.opened.then(() => ({ body: chatReply(1, 1) }));
    const app = await start({ limits: [{ ...tokens, concurrency: 1 }] }, { handler });
    const responses = [app.post(), app.post()];
    await until(() => app.limiter.stats().queued === 1);
    for (let round = 0; round < 3; round++) await pause(10).then(() => gc());
    hold.open();
    expect((await Promise.all(responses)).map(({ status }) => status)).toEqual([200, 200]);
    expect(app.seen.map(({ body }) => body)).toEqual([chatRequest(), chatRequest()]);
  });

  test.each([
    ['JSON', `{"model":"gpt-4.1","input":"${words(40_000)}`],
    ['audio', audio(200 * KB)],
  ])('an upload of %s that its client abandons is neither refused nor admitted', async (_name, beginning) => {
    const app = await start({ limits: [tokens] });
    const body = new PassThrough();
    body.write(beginning);
    const sending = app.start(body, { headers: { 'content-length': 900 * KB } });
    await pause(50);
    sending.leave();
    await pause(50);
    expect([app.limiter.stats(), app.seen]).toMatchObject([{ refused: 0, admitted: 0 }, []]);
  });

  test.each([
    ['has no NUL', Buffer.alloc(500 * KB, 0xc8), 'application/octet-stream', 1000],
    ['is all NUL', Buffer.alloc(500 * KB), 'audio/pcm', 1000],
    ['begins with a brace', Buffer.concat([Buffer.from('{'), audio(500 * KB - 1)]), 'audio/mpeg', 1000],
  ])('binary data that %s is judged by its size, read whole or not', async (_name, bytes, type, expected) => {
    for (const maxBodyBytes of [100 * KB, MB]) {
      const app = await start({ limits: [tokens], maxBodyBytes });
      const admitted = collect(app.limiter, 'admit');
      await app.post(bytes, as('a', { 'content-type': type }));
      expect(admitted).toMatchObject([{ inputTokens: expected }]);
    }
  });

  test.each([
    ['text in Latin-1', Buffer.from('déjà vu '.repeat(1000), 'latin1'), 'application/octet-stream'],
    ['what is labelled as text', Buffer.alloc(8000, 0xc8), 'text/plain'],
    ['JSON', Buffer.from(JSON.stringify(chatRequest('È'.repeat(8000))), 'latin1'), 'application/octet-stream'],
  ])('%s is counted as text, though it is not UTF-8', async (_name, bytes, type) => {
    const app = await start({ limits: [tokens] });
    const admitted = collect(app.limiter, 'admit');
    await app.post(bytes, as('a', { 'content-type': type }));
    expect(admitted[0].inputTokens).toBeGreaterThan(500);
  });

  describe('maxQueueBytes', () => {
    const options = { limits: [tokens], maxQueueBytes: MB };

    test.each([
      ['chunked', {}],
      ['of a stated length', { 'content-length': 900 * KB }],
    ])('bounds unfinished bodies that are %s, and their key gives way to another', async (_name, headers) => {
      const app = await start(options);
      const uploads = Array.from({ length: 6 }, () => upload(app, 400 * KB, as('a', headers)));
      await until(() => refusedOf(uploads).length >= 4);
      expect(codeOf(await app.post(audio(450 * KB), as('b')))).toBe(200);
      expect(new Set(refusedOf(uploads).map(({ code }) => code))).toEqual(new Set(['503 queue_full']));
    });

    test('does not count a length that is only stated', async () => {
      const app = await start(options);
      const uploads = Array.from({ length: 6 }, () => upload(app, 2, as('a', large)));
      expect([codeOf(await app.post(audio(900 * KB), as('a'))), refusedOf(uploads)]).toEqual([200, []]);
    });

    test('gets back the bytes of bodies that were admitted, refused or left', async () => {
      const app = await start({ ...options, limits: [{ tokens: ({ key }) => (key === 'small' ? 1 : 1e9) }] });
      expect((await app.post(audio(400 * KB), as('small'))).status).toBe(413);
      expect((await app.post(audio(400 * KB), as('b'))).status).toBe(200);
      const left = upload(app, 400 * KB, as('c'));
      await pause(20);
      left.leave();
      await vi.waitFor(async () => expect((await app.post(audio(MB), as('d'))).status).toBe(200));
    });

    test('counts a compressed body as it is decompressed', async () => {
      const hold = latch();
      const handler = () => hold.opened.then(() => ({ body: chatReply(1, 1) }));
      const app = await start({ ...options, limits: [{ ...tokens, concurrency: 1 }] }, { handler });
      const init = as('a', { 'content-encoding': 'gzip' });
      const responses = [];
      for (let count = 1; count <= 3; count++) {
        responses.push(app.post(zlib.gzipSync(audio(400 * KB)), init));
        await until(() => app.seen.length + app.limiter.stats().queued === count);
      }
      expect(codeOf(await app.post(zlib.gzipSync(audio(400 * KB)), init))).toBe('503 queue_full');
      hold.open();
      expect((await Promise.all(responses)).map(codeOf)).toEqual([200, 200, 200]);
    });

    test.each([
      ['normal', [200, [200, 200, '503 queue_full']]],
      ['high', ['503 queue_full', [200, 200, 200]]],
    ])("is shared between an upload and another key's waiters of %s priority", async (priority, expected) => {
      const hold = latch();
      const handler = ({ headers }) => (headers.tenant === 'a' ? hold.opened : pause(0)).then(() => ({ body: 'ok' }));
      const routes = { '/a': { priority }, '/b': {} };
      const app = await start(
        { ...options, limits: [{ ...tokens, concurrency: 1 }] },
        { handler, routes, appWide: false },
      );
      const responses = [];
      for (let count = 1; count <= 3; count++) {
        responses.push(app.post(audio(450 * KB), { ...as('a'), path: '/a' }));
        await until(() => app.seen.length + app.limiter.stats().queued === count);
      }
      const other = codeOf(await app.post(audio(400 * KB), { ...as('b'), path: '/b' }));
      hold.open();
      expect([other, (await Promise.all(responses)).map(codeOf)]).toEqual(expected);
    });

    test('refuses JSON that could never fit with 413', async () => {
      const app = await start({ ...options, maxQueueBytes: 100 * KB });
      const response = await app.post(chatRequest(words(30_000)), as('a'));
      expect([response.status, response.json().error.message]).toEqual([
        413,
        'The request body is larger than 100000 bytes.',
      ]);
    });

    test('bounds what is read for a listener, which refuses nobody', async () => {
      const hold = latch();
      const handler = () => hold.opened.then(() => ({ body: 'ok' }));
      const app = await start({ limits: [{ requests: 9 }], maxQueueBytes: MB }, { handler });
      const settled = collect(app.limiter, 'settle');
      const post = () => app.post(chatRequest(words(120_000)), as('a'));
      const responses = [post(), post(), post()];
      await until(() => app.seen.length === 3);
      await pause(50);
      hold.open();
      expect((await Promise.all(responses)).map(codeOf)).toEqual([200, 200, 200]);
      await app.idle();
      expect(settled.filter(({ model }) => model).length).toBeLessThan(2);
    });

    test('lets a client finish sending a body that was refused part-way', async () => {
      const app = await start(options);
      const request = http.request(app.url, { method: 'POST', ...as('a') }).on('error', () => {});
      const status = new Promise((resolve) => request.on('response', ({ statusCode }) => resolve(statusCode)));
      await new Promise((resolve) => request.end(`{${' '.repeat(12 * MB)}}`, resolve));
      expect(await status).toBe(413);
    });
  });
});

test.each(frameworks.filter(({ hasHttp2 }) => hasHttp2))('$name: maxQueueBytes holds on HTTP/2', async (framework) => {
  const app = await serve(framework, { key, limits: [tokens], maxQueueBytes: MB }, { parser: 'after', http2: true });
  const session = http2.connect(app.url).on('error', () => {});
  onTestFinished(() => session.destroy());
  const statuses = [];
  const streams = Array.from({ length: 6 }, () => session.request({ ':method': 'POST', ...as('a').headers }));
  for (const stream of streams) {
    stream.on('response', (headers) => statuses.push(headers[':status'])).on('error', () => {});
    stream.resume().write(audio(400 * KB));
  }
  await until(() => statuses.length >= 4);
  expect(new Set(statuses)).toEqual(new Set([503]));
  for (const stream of streams) stream.end();
  await until(() => streams.every(({ closed }) => closed));
  expect(statuses).toContain(200);
});

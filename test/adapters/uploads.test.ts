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

/** Sends a chunked body, whose chunks have the given sizes in turn. */
function inChunks(app, bytes, sizes) {
  const request = http.request(`${app.url}/v1/chat/completions`, {
    method: 'POST',
    headers: { 'content-type': 'application/json' },
  });
  for (let start = 0, index = 0; start < bytes.length; start += sizes[index++ % sizes.length]) {
    request.write(bytes.subarray(start, start + sizes[index % sizes.length]));
  }
  request.end();
  return new Promise((resolve, reject) =>
    request.on('error', reject).on('response', (response) => resolve(response.resume().statusCode)),
  );
}

const refusedOf = (uploads) => uploads.filter(({ code }) => code !== undefined);

describe.each(policyFrameworks)('$name', (framework) => {
  const start = (options, app = {}) =>
    serve(framework, { key, store: memoryStore(), ...options }, { parser: 'after', ...app });
  const large = { 'content-length': 30 * MB };
  // Fastify parses JSON before any limiter can run, and refuses a compressed body itself.
  const parsesFirst = framework.name.startsWith('Fastify');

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

  test.skipIf(parsesFirst).each([
    ['nested too deeply', `{"messages":${'['.repeat(15 * MB)}${']'.repeat(15 * MB)}}`, /nest/],
    ['made of too many parts', `{"messages":[${'{},'.repeat(10 * MB)}{}]}`, /parts|values/],
  ])('a small gzip that is %s is refused before it is parsed', async (_name, json, message) => {
    const app = await start({ limits: [tokens] });
    const parse = vi.spyOn(JSON, 'parse');
    onTestFinished(() => parse.mockRestore());
    const response = await app.post(zlib.gzipSync(json, { level: 1 }), { headers: { 'content-encoding': 'gzip' } });
    expect([response.status, response.json().error.message]).toEqual([413, expect.stringMatching(message)]);
    expect(parse.mock.calls.filter(([text]) => text.length > MB).length).toBe(0);
  });

  test.skipIf(parsesFirst || zlib.createZstdDecompress)(
    'a call in an encoding that Node cannot read gets a 415 that names it',
    async () => {
      const app = await start({ limits: [tokens] });
      const zstd = Buffer.from('28b52ffd0058110000' + '7b7d', 'hex');
      const response = await app.post(zstd, { path: '/v1/responses', headers: { 'content-encoding': 'zstd' } });
      expect([response.status, response.json().error.message]).toEqual([415, expect.stringContaining('zstd')]);
    },
  );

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

    test.each([[[32]], [[1, 5000]]])('reads a body that comes in chunks of %j', async (sizes) => {
      const sent = chatRequest(Array.from({ length: 15_000 }, (_, index) => index).join(' '));
      const app = await start(options);
      const admitted = collect(app.limiter, 'admit');
      expect(await inChunks(app, Buffer.from(JSON.stringify(sent)), sizes)).toBe(200);
      expect([app.seen[0].body, admitted[0].model]).toEqual([sent, sent.model]);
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

    test('counts the bodies of running and waiting requests, decompressed, and leaves room for another key', async () => {
      const hold = latch();
      const handler = () => hold.opened.then(() => ({ body: chatReply(1, 1) }));
      const app = await start({ ...options, limits: [{ ...tokens, concurrency: 1 }] }, { handler });
      const post = (tenant) => app.post(zlib.gzipSync(audio(300 * KB)), as(tenant, { 'content-encoding': 'gzip' }));
      const responses = [];
      for (const [index, tenant] of ['a', 'a', 'b'].entries()) {
        if (tenant === 'b') expect(codeOf(await post('a'))).toBe('503 queue_full');
        responses.push(post(tenant));
        await until(() => app.seen.length + app.limiter.stats().queued === index + 1);
      }
      expect(codeOf(await post('c'))).toBe('503 queue_full');
      hold.open();
      expect((await Promise.all(responses)).map(codeOf)).toEqual([200, 200, 200]);
    });

    test('counts JSON as what it parses to', async () => {
      const app = await start(options);
      const response = await app.post(JSON.stringify({ messages: Array(50_000).fill({}) }), as('a'));
      expect([response.status, response.json().error.message]).toEqual([
        413,
        expect.stringContaining('bytes of memory'),
      ]);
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

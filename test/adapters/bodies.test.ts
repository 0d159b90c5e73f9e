import http from 'node:http';
import { PassThrough, Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { setTimeout as pause } from 'node:timers/promises';
import zlib from 'node:zlib';
import fastifyProxy from '@fastify/http-proxy';
import express from 'express';
import express4 from 'express4';
import Fastify from 'fastify';
import { createProxyMiddleware } from 'http-proxy-middleware';
import iconv from 'iconv-lite';
import { createLimiter, fakeClock } from 'tokenweir';
import { rateLimit } from 'tokenweir/express';
import tokenweir from 'tokenweir/fastify';
import { describe, expect, test } from 'vitest';
import { chatChunk, chatEnd, chatReply, chatRequest, words } from '../support/chat.js';
import { policyFrameworks } from '../support/frameworks.js';
import { collect, leftOf } from '../support/limiter.js';
import { host, send, serve, until } from '../support/serve.js';

const limits = [{ by: 'all', tokens: 1_000_000 }];
const json = (tokens) => JSON.stringify(chatRequest(words(tokens - 7)));
const chunked = (text) => Readable.from([text.slice(0, 10), text.slice(10)]);

describe.each(policyFrameworks)('$name', (framework) => {
  async function admit(body, headers = {}, options = {}) {
    const app = await serve(framework, { limits, ...options }, { parser: 'after' });
    const admitted = collect(app.limiter, 'admit');
    const response = await app.post(body, { headers });
    return { response, tokens: admitted[0]?.inputTokens, parsed: app.seen[0]?.body };
  }

  test.each([
    ['small', 20, (text) => text],
    ['800 KB', 160_000, (text) => text],
    ['chunked', 50_000, chunked],
  ])('a %s body is estimated, and left for the parser', async (_name, size, encode) => {
    const { tokens, parsed } = await admit(encode(json(size)));
    expect([tokens, parsed]).toEqual([size, JSON.parse(json(size))]);
  });

  test.each([
    ['a form label, as curl sends', json(500), { 'content-type': 'application/x-www-form-urlencoded' }],
    ['a text label and a byte order mark', `\ufeff\r\n${json(500)}`, { 'content-type': 'text/plain' }],
    ['gzip', zlib.gzipSync(json(500)), { 'content-type': 'application/x-json', 'content-encoding': 'GZIP' }],
    ['UTF-16', Buffer.from(`\ufeff${json(500)}`, 'utf16le'), { 'content-type': 'text/json; charset=UTF-16' }],
    ['UTF-16BE', Buffer.from(json(500), 'utf16le').swap16(), { 'content-type': 'text/json; charset=utf-16be' }],
    ['UTF-32', iconv.encode(json(500), 'utf-32'), { 'content-type': 'text/json; charset="utf-32"' }],
    ['the wrong charset', json(500), { 'content-type': 'text/json; charset=utf-16' }],
    ['plain text', words(500), { 'content-type': 'text/plain' }],
  ])('a body with %s counts the same', async (_name, body, headers) => {
    expect((await admit(body, headers)).tokens).toBe(500);
  });

  test('an upload is judged by its size, even past the cap', async () => {
    const upload = Buffer.alloc(1_000_000, Buffer.of(0, 0xff));
    const { response, tokens } = await admit(upload, { 'content-type': 'audio/mpeg' }, { maxBodyBytes: 100_000 });
    expect([response.status, tokens]).toEqual([200, 2000]);
  });

  test.each([
    ['/v1/audio/transcriptions', 202, 50],
    ['/v1/files', 0, 0],
  ])('a form that is sent to %s names its model, reserves %i tokens and is charged %i', async (path, input, used) => {
    const handler = () => ({ body: { text: 'Hello', usage: { input_tokens: 20, output_tokens: 30 } } });
    const app = await serve(framework, { limits }, { parser: 'after', handler });
    const admitted = collect(app.limiter, 'admit');
    const body = new FormData();
    body.set('model', 'scribe');
    body.set('file', new Blob([Buffer.alloc(100_000, Buffer.of(0, 0xff))]));
    await (await fetch(app.url + path, { method: 'POST', body })).text();
    expect(admitted).toMatchObject([{ model: 'scribe', inputTokens: expect.closeTo(input, -1) }]);
    expect(await app.left()).toEqual([1_000_000 - used]);
  });

  describe('a form', () => {
    const part = (disposition, content) =>
      `--x\r\nContent-Disposition: form-data; ${disposition}\r\n\r\n${content}\r\n`;
    const headers = { 'content-type': 'multipart/form-data; boundary=x' };
    const file = (size) => part("name=file; filename=a.txt; filename*=utf-8''a.txt", 'a'.repeat(size));

    test.each([
      ['as .NET writes it', `${part('name=model', 'scribe')}${file(9)}--x--`],
      ['with a preamble', `hi\r\n${file(9)}${part('name="model"', 'scribe')}--x--\r\n`],
      ['with its model after a large file', `${file(600_000)}${part('name="model"', 'scribe')}--x--\r\n`],
      ['past the cap', `${part('name="model"', 'scribe')}${file(1_500_000)}--x--\r\n`],
    ])('%s names its model', async (_name, body) => {
      const app = await serve(framework, { limits, maxBodyBytes: 1_000_000 }, { parser: 'after' });
      const admitted = collect(app.limiter, 'admit');
      await app.post(body, { headers });
      expect(admitted).toMatchObject([{ model: 'scribe' }]);
    });

    test('of too many parts gets 413', async () => {
      const { response } = await admit(`${file(1).repeat(1001)}--x--`, headers);
      expect([response.status, response.json().error.message]).toEqual([413, 'The form has more than 1000 parts.']);
    });
  });

  test.each([
    ['/chat?q=hello', 50],
    ['/chat?q=/responses/resp_1', 50],
    ['/v1/responses/resp_1?stream=true', 0],
  ])("a provider's stream in answer to GET %s is charged %i", async (path, used) => {
    const app = await serve(
      framework,
      { limits },
      {
        handler: () => ({ headers: { 'content-type': 'text/event-stream' }, body: chatChunk('Hi') + chatEnd(20, 30) }),
      },
    );
    await app.post(null, { method: 'GET', path });
    expect(await app.left()).toEqual([1_000_000 - used]);
  });

  test('a stream that is cut after only its gzip header keeps the reservation', async () => {
    const body = new PassThrough();
    body.write(zlib.gzipSync('').subarray(0, 10));
    const handler = () => ({ headers: { 'content-encoding': 'gzip' }, body });
    const app = await serve(framework, { limits, estimate: { inputTokens: 100, maxOutputTokens: 50 } }, { handler });
    const request = app.start();
    await request.head;
    request.leave();
    expect(await app.left()).toEqual([1_000_000 - 150]);
  });

  test('unparsed JSON past the cap, and JSON nested too deeply, get 413', async () => {
    const unparsed = { 'content-type': 'application/x-json' };
    const bomb = zlib.gzipSync(json(100_000));
    const refusals = [
      await admit(json(100_000), unparsed, { maxBodyBytes: 1000 }),
      await admit(bomb, { ...unparsed, 'content-encoding': 'gzip' }, { maxBodyBytes: 10_000 }),
      await admit(`${'['.repeat(1000)}${']'.repeat(1000)}`, unparsed),
    ];
    expect(refusals.map(({ response }) => [response.status, response.json().error.message])).toEqual([
      [413, 'The request body is larger than 1000 bytes.'],
      [413, 'The request body is larger than 10000 bytes.'],
      [413, 'The request body is nested more than 200 levels deep.'],
    ]);
  });

  test('a client that leaves a large body in the queue is noticed', async () => {
    const app = await serve(framework, { limits: [{ requests: 1, tokens: 1e6, per: '10s' }] }, { parser: 'after' });
    await app.post();
    const request = app.start(json(100_000));
    await until(() => app.limiter.stats().queued === 1);
    request.leave();
    await until(() => app.limiter.stats().queued === 0);
    expect(app.seen).toHaveLength(1);
  });
});

const expressProxy = (create, forward) => async (limiter, target) => {
  // The pause stands for authentication, during which part of the body arrives.
  const app = create().use((req, _res, next) => (req.headers.slow ? pause(5).then(next) : next()));
  return http.createServer(app.use(rateLimit({ limiter })).use(forward(target)));
};
const withFetch = (target) => async (req, res) => {
  const answer = await fetch(target, { method: 'POST', body: req, duplex: 'half' });
  res.writeHead(200, [...answer.headers].filter(([name]) => /^x-|^content-type/.test(name)).flat());
  Readable.fromWeb(answer.body).pipe(res);
};
async function fastifyProxyServer(limiter, upstream) {
  const fastify = Fastify();
  await fastify.register(tokenweir, { limiter });
  await fastify.register(fastifyProxy, { upstream }).ready();
  return fastify.server;
}

test.each([
  ['http-proxy-middleware on Express 4', expressProxy(express4, (target) => createProxyMiddleware({ target }))],
  ['http-proxy-middleware on Express 5', expressProxy(express, (target) => createProxyMiddleware({ target }))],
  ['fetch with the request as its body', expressProxy(express, withFetch)],
  ['@fastify/http-proxy', fastifyProxyServer],
])('%s forwards the body whole, and is settled', async (_name, build) => {
  const received = [];
  const provider = http.createServer(async (req, res) => {
    received.push(String(await buffer(req)));
    res.writeHead(200, {
      'content-type': 'application/json',
      'x-ratelimit-limit-requests': '5000',
      'x-ratelimit-limit-tokens': '5000',
    });
    res.end(JSON.stringify(chatReply(20, 30)));
  });
  const limiter = createLimiter({ limits, clock: fakeClock() });
  const admitted = collect(limiter, 'admit');
  const url = await host(await build(limiter, await host(provider)));

  const sizes = [20, 160_000, 20, 160_000, 50_000];
  for (const [index, size] of sizes.entries()) {
    const body = index === 4 ? chunked(json(size)) : json(size);
    const { headers } = await send(url, body, { headers: index < 2 ? {} : { slow: 'yes' } }).whole();
    expect([headers['x-ratelimit-limit-tokens'], headers['x-ratelimit-limit-requests']]).toEqual([
      '1000000',
      undefined,
    ]);
  }
  await until(() => limiter.stats().active === 0);
  expect(received).toEqual(sizes.map(json));
  expect(admitted.map(({ inputTokens }) => inputTokens)).toEqual(sizes);
  expect(await leftOf(limiter)).toEqual([1_000_000 - 250]);
});

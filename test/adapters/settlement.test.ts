import { once } from 'node:events';
import http2 from 'node:http2';
import { PassThrough, Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { setTimeout as pause } from 'node:timers/promises';
import zlib from 'node:zlib';
import { memoryStore } from 'tokenweir';
import { describe, expect, onTestFinished, test } from 'vitest';
import { chatChunk, chatEnd, chatReply, chatRequest, words } from '../support/chat.js';
import { frameworks } from '../support/frameworks.js';
import { collect } from '../support/limiter.js';
import { anthropicEvents } from '../support/providers.js';
import { latch, serve, until } from '../support/serve.js';

const limits = [{ tokens: 10_000 }];
const estimate = { inputTokens: 1000, maxOutputTokens: 500 };
const streamed = (body) => ({ headers: { 'content-type': 'text/event-stream' }, body });

describe.each(frameworks)('$name', (framework) => {
  async function charged(handler, body = undefined, app = {}) {
    const served = await serve(framework, { limits, estimate }, { handler, ...app });
    await served.post(body);
    return 10_000 - (await served.left())[0];
  }

  describe('what is charged', () => {
    test("the handler's settle overrules the response, and what it adds comes on top", async () => {
      const reporting = (method) => (request) => {
        request.lease[method]({ inputTokens: 3, outputTokens: 4 });
        request.lease[method]({ inputTokens: 3, outputTokens: 4 });
        return { body: chatReply(20, 30) };
      };
      expect(await charged(reporting('settle'))).toBe(7);
      expect(await charged(reporting('add'))).toBe(64);
    });

    test('then the usage in the response', async () => {
      expect(await charged(() => ({ body: chatReply(20, 30) }))).toBe(50);
      expect(await charged(() => ({ status: 400, body: chatReply(20, 30) }))).toBe(50);
      expect(await charged(() => streamed(Readable.from([chatChunk('Hi'), chatEnd(2000, 900)])))).toBe(2900);
    });

    test('but not for a request in no known format, nor from inside the content', async () => {
      expect(await charged(() => ({ body: { usage: chatReply(1, 1).usage } }), { question: 'hi' })).toBe(1000);
      const quoting = { choices: [{ message: { content: '', echo: chatReply(1, 1) } }] };
      expect(await charged(() => ({ body: quoting }))).toBe(1000);
    });

    test('an error gives the tokens back and keeps the request', async () => {
      const handler = ({ headers }) => ({ status: Number(headers.status), body: 'no' });
      const app = await serve(framework, { limits: [{ requests: 10, tokens: 10_000 }], estimate }, { handler });
      for (const status of [401, 429, 500, 502]) await app.post(undefined, { headers: { status } });
      expect(await app.left()).toEqual([6, 10_000]);
    });

    test("the app's own timeout is a reply that nobody saw, until the handler reports it", async () => {
      const app = await serve(framework, { limits, estimate }, { handler: () => ({ status: 504, body: 'Too slow' }) });
      await app.post();
      expect(await app.left()).toEqual([8500]);
      app.seen[0].lease.add({ inputTokens: 900, outputTokens: 20 });
      expect(await app.left()).toEqual([9080]);
    });

    test.each([
      ['', '好'],
      ['', ' человек'],
      ['', 'edited '],
      ['[1]', ' человек'],
      ['\ufffd', ' word'],
    ])('plain text is counted, however it is sent: %s%s', async (opening, word) => {
      const text = opening + word.repeat(200);
      const bytes = Buffer.from(text);
      const pieces = Readable.from([bytes.subarray(0, 100), bytes.subarray(100)]);
      for (const body of [text, bytes, pieces]) {
        const output = (await charged(() => ({ headers: { 'content-type': 'text/plain' }, body }))) - 1000;
        expect(Math.abs(output - 200)).toBeLessThanOrEqual(15);
      }
    });

    test('audio has no tokens, even if it opens with silence or with letters', async () => {
      const silence = Buffer.alloc(8000, 0xff);
      const wav = Readable.from([Buffer.from('RIFF'), silence]);
      expect(await charged(() => ({ headers: { 'content-type': 'text/plain; charset=UTF-8' }, body: silence }))).toBe(
        1000,
      );
      expect(await charged(() => ({ headers: { 'content-type': 'audio/wav' }, body: wav }))).toBe(1000);
    });

    test('text in another encoding is not taken for audio, which is free', async () => {
      const body = Buffer.alloc(400, 'bac3', 'hex');
      const headers = { 'content-type': 'text/plain; charset=gbk' };
      expect(await charged(() => ({ headers, body }))).toBeGreaterThan(1040);
    });

    test('otherwise the estimate and the output seen, with one warning per route', async () => {
      const handler = () => streamed(Readable.from([chatChunk(words(30)), chatChunk(words(10)), 'data: [DONE]\n\n']));
      const app = await serve(framework, { limits, estimate }, { handler, routes: { '/other': {} } });
      for (const path of ['/chat/1', '/chat/2', '/other']) await app.post(undefined, { path });
      expect(await app.left()).toEqual([10_000 - 3 * 1040]);
      expect(app.warnings.map(({ code }) => code)).toEqual(['usage_not_reported', 'usage_not_reported']);
    });

    test('a stream that breaks off after its opening usage is charged the output seen', async () => {
      const broken = anthropicEvents(...Array(40).fill(words(5))).slice(0, -3);
      expect(await charged(() => streamed(Readable.from(broken)))).toBe(220);
    });

    test('an allowance for unseen input never makes a request too large', async () => {
      const app = await serve(framework, { limits: [{ tokens: 1000 }] });
      expect((await app.post(chatRequest('hi', { web_search_options: {} }))).status).toBe(200);
    });

    test('output in an unknown format counts up to the hold', async () => {
      expect(await charged(() => ({ body: { answer: words(70) } }), { question: 'hi' })).toBe(1070);
      expect(await charged(() => ({ body: { answer: words(7000) } }), { question: 'hi' })).toBe(1500);
    });

    test('no body is 0 tokens', async () => {
      const app = await serve(framework, { limits }, { handler: () => ({ body: words(100) }) });
      await app.post(null, { method: 'GET' });
      expect([await app.left(), app.warnings]).toEqual([[10_000], []]);
    });

    test('usage that is reported later replaces an estimate, once', async () => {
      const app = await serve(framework, { limits, estimate }, { handler: () => ({ body: { answer: words(900) } }) });
      const settled = collect(app.limiter, 'settle');
      await app.post({ question: 'hi' });
      expect(await app.left()).toEqual([8500]);
      app.seen[0].lease.settle({ inputTokens: 900, outputTokens: 20 });
      app.seen[0].lease.settle({ inputTokens: 1, outputTokens: 1 });
      expect(await app.left()).toEqual([9080]);
      expect(settled).toMatchObject([{ source: 'estimated' }, { source: 'reported', replaces: settled[0] }]);
    });
  });

  describe('the response', () => {
    const reply = JSON.stringify(chatReply(20, 30, words(500)));

    test.each([
      ['gzip', zlib.gzipSync(reply)],
      ['br', zlib.brotliCompressSync(reply)],
      ['deflate', zlib.deflateSync(reply)],
      ['gzip', Buffer.from(reply)],
    ])('labelled %s is read, and its bytes are unchanged: %#', async (encoding, body) => {
      const handler = () => ({ headers: { 'content-encoding': encoding }, body });
      const app = await serve(framework, { limits }, { handler });
      expect((await app.post()).bytes.equals(body)).toBe(true);
      expect(await app.left()).toEqual([9950]);
    });

    const { encodings = ['gzip', 'br'] } = framework;
    test.runIf(encodings.length > 0).each(['before', 'after'])(
      'is read with compression %s the limiter',
      async (compress) => {
        const handler = ({ body }) =>
          body.stream ? streamed(Readable.from([chatChunk('Hi'), chatEnd(20, 30)])) : { body: JSON.parse(reply) };
        const app = await serve(framework, { limits }, { handler, compress });
        for (const encoding of encodings) {
          const headers = { 'accept-encoding': encoding };
          expect((await app.post(chatRequest(), { headers })).headers['content-encoding']).toBe(encoding);
          await app.post(chatRequest('hi', { stream: true }), { headers });
        }
        expect(await app.left()).toEqual([10_000 - 100 * encodings.length]);
      },
    );

    test('can arrive one byte at a time', async () => {
      const bytes = Buffer.from(chatChunk('héllo 你好') + chatEnd(20, 30));
      expect(await charged(() => streamed(Readable.from([...bytes].map((byte) => Buffer.of(byte)))))).toBe(50);
    });

    test('keeps its back-pressure', async () => {
      let produced = 0;
      function* chunks() {
        for (; produced < 2000; produced++) yield Buffer.from(chatChunk('x'.repeat(16_000)));
        yield Buffer.from(chatEnd(20, 30));
      }
      const app = await serve(framework, { limits }, { handler: () => streamed(Readable.from(chunks())) });
      const request = app.start();
      await request.head;
      for (let before = -1; before !== produced; await pause(30)) before = produced;
      expect(produced).toBeLessThan(1000);
      await request.whole();
      expect([produced, await app.left()]).toEqual([2000, [9950]]);
    });
  });

  describe('a client that leaves', () => {
    test('mid-stream is charged its prompt and what it was sent', async () => {
      const body = new PassThrough();
      body.write(chatChunk(' word').repeat(200));
      const app = await serve(framework, { limits }, { handler: () => streamed(body) });
      const request = app.start(chatRequest(words(993), { max_tokens: 4000 }));
      await once(await request.head, 'data');
      request.leave();
      expect(await app.left()).toEqual([10_000 - 1200]);
      expect(app.seen[0].lease.signal.aborted).toBe(true);
    });

    test('before the response began keeps its slot until the handler finishes, 30 s at most', async () => {
      const hold = latch();
      const handler = ({ headers }) =>
        headers.hang ? new Promise(() => {}) : hold.opened.then(() => ({ body: 'ok' }));
      const app = await serve(
        framework,
        { limits: [{ tokens: 10_000, per: 'month' }], store: memoryStore(), estimate },
        { handler },
      );
      const requests = [app.start(), app.start(undefined, { headers: { hang: 'yes' } })];
      await until(() => app.seen.length === 2);
      for (const request of requests) request.leave();
      await until(() => app.seen.every(({ lease }) => lease.signal.aborted));
      expect(app.limiter.stats().active).toBe(2);
      hold.open();
      await until(() => app.limiter.stats().active === 1);
      await app.clock.advance('30s');
      expect(await app.left()).toEqual([7000]);
    });

    test('does not get its tokens back from an error status set afterwards', async () => {
      const handler = ({ lease }) => once(lease.signal, 'abort').then(() => ({ status: 499, body: 'gone' }));
      const app = await serve(framework, { limits, estimate }, { handler });
      const request = app.start();
      await until(() => app.seen.length === 1);
      request.leave();
      expect(await app.left()).toEqual([8500]);
    });

    test('never leaks a slot, at any stage, and nor does a handler that throws', async () => {
      async function handler({ lease, headers: { stage } }) {
        if (stage === 'throw') throw new Error('broken');
        if (stage === 'head') await once(lease.signal, 'abort');
        if (stage !== 'stream') return { body: 'ok' };
        const body = new PassThrough();
        body.write(chatChunk('Hi'));
        return streamed(body);
      }
      const app = await serve(framework, { limits: [{ concurrency: 1 }] }, { handler });
      const start = (stage) => app.start(undefined, { headers: { stage } });
      for (let round = 0; round < 100; round++) {
        const running = start('head');
        await until(() => app.seen.length === round * 3 + 1);
        const queued = start('queued');
        await until(() => app.limiter.stats().queued === 1);
        queued.leave();
        await until(() => app.limiter.stats().queued === 0);
        running.leave();
        const streaming = start('stream');
        await streaming.head;
        streaming.leave();
        expect((await start('throw').whole()).status).toBe(500);
      }
      expect(await app.left()).toEqual([1]);
      expect(app.seen.some(({ headers }) => headers.stage === 'queued')).toBe(false);
      expect((await app.post()).status).toBe(200);
    });
  });

  test.runIf(framework.hasHttp2)('HTTP/2: an unparsed body, usage counted once, and a cancelled stream', async () => {
    const handler = async ({ lease, body }) => {
      if (body.stream) await once(lease.signal, 'abort');
      return { body: chatReply(20, 30) };
    };
    const app = await serve(framework, { limits: [{ tokens: 100_000 }] }, { handler, http2: true, parser: 'after' });
    const session = http2.connect(app.url);
    onTestFinished(() => session.destroy());
    const post = (body) =>
      session
        .request({ ':method': 'POST', ':path': '/chat', 'content-type': 'application/json' })
        .end(JSON.stringify(body));

    const request = post(chatRequest(words(39_993)));
    const [[headers], reply] = await Promise.all([once(request, 'response'), text(request)]);
    expect([headers['x-ratelimit-remaining-tokens'], JSON.parse(reply)]).toEqual(['59900', chatReply(20, 30)]);
    expect(await app.left()).toEqual([99_950]);

    const cancelled = post(chatRequest('hi', { stream: true }));
    await until(() => app.seen.length === 2);
    cancelled.close(http2.constants.NGHTTP2_CANCEL);
    expect((await app.left())[0]).toBeLessThan(99_950);
  });
});

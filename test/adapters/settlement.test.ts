import { Readable } from 'node:stream';
import zlib from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { chatChunk, chatEnd, chatReply, chatRequest, words } from '../support/chat.js';
import { policyFrameworks } from '../support/frameworks.js';
import { collect } from '../support/limiter.js';
import { anthropicEvents } from '../support/providers.js';
import { serve } from '../support/serve.js';

const limits = [{ tokens: 10_000 }];
const estimate = { inputTokens: 1000, maxOutputTokens: 500 };
const streamed = (body) => ({ headers: { 'content-type': 'text/event-stream' }, body });

describe.each(policyFrameworks)('$name', (framework) => {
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

    test('but not for a request in no known format, nor from inside the content', async () => {
      expect(await charged(() => ({ body: { usage: chatReply(1, 1).usage } }), { question: 'hi' })).toBe(1000);
      const quoting = { choices: [{ message: { content: '', echo: chatReply(1, 1) } }] };
      expect(await charged(() => ({ body: quoting }))).toBe(1000);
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

    test('audio has no tokens, even if it opens with letters', async () => {
      const wav = Readable.from([Buffer.from('RIFF'), Buffer.alloc(8000, 0xff)]);
      expect(await charged(() => ({ headers: { 'content-type': 'audio/wav' }, body: wav }))).toBe(1000);
    });

    test('text in another encoding is not taken for audio, which is free', async () => {
      const body = Buffer.alloc(400, 'bac3', 'hex');
      const headers = { 'content-type': 'text/plain; charset=gbk' };
      expect(await charged(() => ({ headers, body }))).toBeGreaterThan(1040);
    });

    test('otherwise the estimate and the output seen, with one warning for all routes', async () => {
      const handler = () => streamed(Readable.from([chatChunk(words(30)), chatChunk(words(10)), 'data: [DONE]\n\n']));
      const app = await serve(framework, { limits, estimate }, { handler, routes: { '/other': {} } });
      for (const path of ['/chat/1', '/chat/2', '/other']) await app.post(undefined, { path });
      expect(await app.left()).toEqual([10_000 - 3 * 1040]);
      expect(app.warnings.map(({ code }) => code)).toEqual(['usage_not_reported']);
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

    test('can arrive one byte at a time', async () => {
      const bytes = Buffer.from(chatChunk('héllo 你好') + chatEnd(20, 30));
      expect(await charged(() => streamed(Readable.from([...bytes].map((byte) => Buffer.of(byte)))))).toBe(50);
    });
  });
});

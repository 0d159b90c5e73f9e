// What each adapter translates for itself. The policy that they share is tested on `policyFrameworks`, in the other files.
import { once } from 'node:events';
import http2 from 'node:http2';
import { PassThrough, Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { setTimeout as pause } from 'node:timers/promises';
import { memoryStore } from 'tokenweir';
import { keys } from 'tokenweir/express';
import { describe, expect, onTestFinished, test } from 'vitest';
import { chatChunk, chatEnd, chatReply, chatRequest, words } from '../support/chat.js';
import { frameworks } from '../support/frameworks.js';
import { collect } from '../support/limiter.js';
import { latch, serve, until } from '../support/serve.js';
import { scaled } from '../support/soak.js';

const limits = [{ tokens: 10_000 }];
const estimate = { inputTokens: 1000, maxOutputTokens: 500 };
const streamed = (body) => ({ headers: { 'content-type': 'text/event-stream' }, body });

describe.each(frameworks)('$name', (framework) => {
  async function charged(handler) {
    const app = await serve(framework, { limits, estimate }, { handler });
    await app.post();
    return 10_000 - (await app.left())[0];
  }

  async function admitted(options, init, app = {}) {
    const served = await serve(framework, { limits, ...options }, app);
    const events = collect(served.limiter, 'admit');
    await served.post(chatRequest(words(13)), init);
    return { ...events[0], parsed: served.seen[0].body };
  }

  describe('admission', () => {
    test('429 says when to come back, and a retry then is served', async () => {
      const app = await serve(framework, { limits: [{ name: 'slow', requests: 1, per: 1200 }], maxWait: 0 });
      await app.post();
      const refused = await app.post();
      expect(refused.status).toBe(429);
      expect(refused.headers).toMatchObject({
        'content-type': 'application/json; charset=utf-8',
        'retry-after': '2',
        'retry-after-ms': '1200',
        'x-ratelimit-remaining-requests': '0',
      });
      expect(refused.headers['x-should-retry']).toBeUndefined();
      expect(refused.json()).toEqual({
        error: {
          message: 'Rate limit "slow" reached for requests. Try again in 2 s.',
          type: 'rate_limit_error',
          code: 'rate_limit_exceeded',
          limit: 'slow',
        },
      });
      await app.clock.advance(1200);
      expect((await app.post()).status).toBe(200);
      expect(app.seen).toHaveLength(2);
    });

    test('onRefused may reply, only look, or throw', async () => {
      const onRefused = (error, request, reply) => {
        if (request.headers.mode === 'throw') throw error;
        if (request.headers.mode !== 'reply') return;
        if (reply.send) return reply.send({ sorry: error.code });
        reply.body = { sorry: error.code };
      };
      const app = await serve(framework, { limits: [{ requests: 1 }], onRefused });
      await app.post();
      const post = (mode) => app.post(undefined, { headers: { mode } });
      const replied = await post('reply');
      expect([replied.status, replied.headers['retry-after']]).toEqual([429, '60']);
      expect(replied.json()).toEqual({ sorry: 'rate_limit_exceeded' });
      expect((await post('look')).json().error.code).toBe('rate_limit_exceeded');
      expect((await post('throw')).json()).toEqual({ message: expect.stringContaining('Rate limit') });
    });

    test('a request waits, and runs when there is room', async () => {
      const app = await serve(framework, { limits: [{ requests: 1, per: '10s' }] });
      await app.post();
      const waiting = app.post();
      await until(() => app.limiter.stats().queued === 1);
      await app.clock.advance('10s');
      expect((await waiting).status).toBe(200);
    });

    test('skip is asked first, and its handlers still find a lease', async () => {
      const handler = ({ lease }) => {
        lease.settle({ inputTokens: 5 });
        return { body: 'ok' };
      };
      const app = await serve(framework, { limits: [{ tokens: 10 }], skip: () => true, key: () => '' }, { handler });
      expect((await app.post()).status).toBe(200);
      expect(app.limiter.stats().admitted).toBe(0);
    });

    test('a CORS preflight is free', async () => {
      const app = await serve(framework, { limits: [{ requests: 1 }] });
      await app.post(null, { method: 'OPTIONS', headers: { 'access-control-request-method': 'POST' } });
      expect([app.seen.length, await app.left()]).toEqual([1, [1]]);
    });

    test("the limiter's headers replace a provider's", async () => {
      const handler = () => ({ headers: { 'X-RateLimit-Remaining-Tokens': '1' }, body: chatReply(1, 1) });
      const app = await serve(framework, { limits, estimate }, { handler });
      expect((await app.post()).headers['x-ratelimit-remaining-tokens']).toBe('8500');
    });

    test.each(['before', 'after'])('a body is estimated, and reaches a parser %s the limiter', async (parser) => {
      expect(await admitted({}, {}, { parser })).toMatchObject({ inputTokens: 20, parsed: chatRequest(words(13)) });
    });

    test('a large body that comes in chunks is left whole for the parser', async () => {
      const sent = chatRequest(words(49_993));
      const app = await serve(framework, { limits: [{ tokens: 100_000 }] }, { parser: 'after' });
      const { headers } = await app.post(Readable.from(JSON.stringify(sent).match(/.{1,100000}/g)));
      expect(headers['x-ratelimit-remaining-tokens']).toBe('49900');
      expect(app.seen[0].body).toEqual(sent);
    });

    test('a key is read from the headers or the query', async () => {
      const options = { key: keys.apiKey() };
      const { key } = await admitted(options, { headers: { authorization: 'Bearer sk-1' } });
      expect(await admitted(options, { path: '/v1beta/models/gemini-2.5-pro:generateContent?key=sk-1' })).toMatchObject(
        { key },
      );
    });

    test.skipIf(framework.lacksProxyTrust)(
      'a forwarded address is the key only if the framework trusts it',
      async () => {
        const init = { headers: { 'x-forwarded-for': '192.0.2.1' } };
        expect(await admitted({}, init, { proxied: true })).toMatchObject({ key: '192.0.2.1' });
        expect(await admitted({}, init)).toMatchObject({ key: '127.0.0.1' });
      },
    );

    test('an error in an option reaches the error handler', async () => {
      const app = await serve(framework, { limits, key: () => Promise.reject(new Error('broken')) });
      const { status, json } = await app.post();
      expect({ status, ...json() }).toEqual({ status: 500, message: 'broken' });
    });
  });

  describe.each([true, false])('routes, app-wide use: %s', (appWide) => {
    const routes = { '/report': { limits: [{ name: 'reports', requests: 1, tokens: 500, per: '20s' }] } };
    const report = { path: '/report' };

    test('a request is charged once per limit, and a refusal spends nothing', async () => {
      const app = await serve(framework, { limits: [{ requests: 10, tokens: 1000 }], maxWait: 0 }, { routes, appWide });
      const served = await app.post(undefined, report);
      expect(served.headers['x-ratelimit-limit-requests']).toBe('1');
      expect((await app.post(undefined, report)).json().error.limit).toBe('reports');
      expect(await app.left()).toEqual([9, 950, 0, 450]);
      expect(app.limiter.stats()).toMatchObject({ admitted: 1, refused: 1 });
      expect((await app.post()).status).toBe(200);
    });

    test('a route that must wait holds nothing meanwhile', async () => {
      const app = await serve(framework, { limits: [{ concurrency: 1 }] }, { routes, appWide });
      await app.post(undefined, report);
      const waiting = app.post(undefined, report);
      await until(() => app.limiter.stats().queued === 1);
      expect((await app.post()).status).toBe(200);
      await app.clock.advance('20s');
      expect((await waiting).status).toBe(200);
      expect(await app.left()).toEqual([1, 0, 450]);
    });

    test("a route's estimate replaces the app's", async () => {
      const own = { '/report': { estimate: { inputTokens: 600 } } };
      const handler = () => ({ body: { choices: [{ message: { content: words(100) } }] } });
      const app = await serve(framework, { limits: [{ tokens: 1000 }] }, { routes: own, appWide, handler });
      await app.post(undefined, report);
      expect(await app.left()).toEqual([300]);
    });
  });

  describe('settlement', () => {
    test('the usage in a whole reply or a stream is charged', async () => {
      expect(await charged(() => ({ body: chatReply(20, 30) }))).toBe(50);
      expect(await charged(() => ({ status: 400, body: chatReply(20, 30) }))).toBe(50);
      expect(await charged(() => streamed(Readable.from([chatChunk('Hi'), chatEnd(2000, 900)])))).toBe(2900);
    });

    test('an error gives the tokens back and keeps the request', async () => {
      const handler = ({ headers }) => ({ status: Number(headers.status), body: 'no' });
      const app = await serve(framework, { limits: [{ requests: 10, tokens: 10_000 }], estimate }, { handler });
      for (const status of [401, 429, 500, 502]) await app.post(undefined, { headers: { status } });
      expect(await app.left()).toEqual([6, 10_000]);
    });

    const { encodings = ['gzip', 'br'] } = framework;
    test.runIf(encodings.length > 0).each(['before', 'after'])(
      'a reply is read with compression %s the limiter',
      async (compress) => {
        const handler = ({ body }) =>
          body.stream
            ? streamed(Readable.from([chatChunk('Hi'), chatEnd(20, 30)]))
            : { body: chatReply(20, 30, words(500)) };
        const app = await serve(framework, { limits }, { handler, compress });
        for (const encoding of encodings) {
          const headers = { 'accept-encoding': encoding };
          expect((await app.post(chatRequest(), { headers })).headers['content-encoding']).toBe(encoding);
          await app.post(chatRequest('hi', { stream: true }), { headers });
        }
        expect(await app.left()).toEqual([10_000 - 100 * encodings.length]);
      },
    );

    test('a stream keeps its back-pressure', async () => {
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

  describe('a limit on requests alone', () => {
    const options = { limits: [{ requests: 10 }] };

    test("sends its headers in place of a provider's, and keeps no lease open for a stream", async () => {
      const body = new PassThrough();
      body.write(chatChunk('Hi'));
      const provider = { 'x-ratelimit-remaining-requests': '4999', 'x-ratelimit-remaining-tokens': '1' };
      const app = await serve(framework, options, { handler: () => ({ headers: provider, body }) });
      const { headers } = await app.start().head;
      expect({
        requests: headers['x-ratelimit-remaining-requests'],
        tokens: headers['x-ratelimit-remaining-tokens'],
        active: app.limiter.stats().active,
      }).toEqual({ requests: '9', tokens: undefined, active: 0 });
    });

    test.each(['before', 'after'])('has a signal that is first read %s a client leaves its stream', async (when) => {
      const body = new PassThrough();
      body.write(chatChunk('Hi'));
      const app = await serve(framework, options, { handler: () => streamed(body) });
      const request = app.start();
      await request.head;
      const [{ lease }] = app.seen;
      if (when === 'before') expect(lease.signal.aborted).toBe(false);
      request.leave();
      if (when === 'after') await pause(50);
      await until(() => lease.signal.aborted);
      expect(await app.left()).toEqual([9]);
    });

    test('has a signal that does not abort after a whole reply', async () => {
      const app = await serve(framework, options);
      await app.post();
      const { signal } = app.seen[0].lease;
      expect({ left: await app.left(), isAborted: signal.aborted }).toEqual({ left: [9], isAborted: false });
    });

    test('does not run the handler of a client that has left', async () => {
      const [arrived, allowed] = [latch(), latch()];
      function key({ headers }) {
        if (!headers.slow) return 'k';
        arrived.open();
        return allowed.opened;
      }
      const app = await serve(framework, { ...options, key });
      const request = app.start(undefined, { headers: { slow: 'yes' } });
      await arrived.opened;
      request.leave();
      await app.post();
      allowed.open('k');
      await app.post();
      expect({ served: app.seen.length, left: await app.left('k') }).toEqual({ served: 2, left: [8] });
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
      for (let round = 0; round < scaled(3, 100); round++) {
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

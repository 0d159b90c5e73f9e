import { once } from 'node:events';
import http from 'node:http';
import { getRequestListener } from '@hono/node-server';
import { RESPONSE_ALREADY_SENT } from '@hono/node-server/utils/response';
import { Hono } from 'hono';
import { fakeClock } from 'tokenweir';
import { rateLimit } from 'tokenweir/hono';
import { describe, expect, test } from 'vitest';
import { chatChunk, chatReply, chatRequest, words } from '../support/chat.js';
import { collect } from '../support/limiter.js';
import { host, latch, send, until } from '../support/serve.js';

const JSON_TYPE = { 'content-type': 'application/json' };
const REPLY = JSON.stringify(chatReply(20, 30));

async function serve(handler, { before = (_c, next) => next(), outer = (app) => app, ...options } = {}) {
  const clock = fakeClock();
  const limit = rateLimit({ limits: [{ tokens: 10_000, concurrency: 1 }], maxWait: 0, clock, ...options });
  const errors = [];
  const app = new Hono().use(before, limit).post('*', handler);
  app.onError((error, c) => errors.push(error) && c.text('Failed', 500));
  const url = await host(http.createServer(getRequestListener(outer(app).fetch, { overrideGlobalObjects: false })));
  const settled = collect(limit.limiter, 'settle');
  const start = (body = chatRequest()) => send(`${url}/v1/chat/completions`, body);
  async function charges() {
    await until(() => limit.limiter.stats().active === 0);
    return settled.map(({ usage }) => [usage.inputTokens, usage.outputTokens]);
  }
  return { clock, limiter: limit.limiter, errors, start, charges };
}

/** An app whose handler gives Node's response to `write`, and tells Hono that it has answered. */
const serveDirect = (write, options = {}) =>
  serve(async (c) => {
    await write(c.env.outgoing, c.get('tokenweir'));
    return RESPONSE_ALREADY_SENT;
  }, options);

describe("a Hono handler that writes to Node's response", () => {
  const USAGE = { inputTokens: 20, outputTokens: 30 };
  const ESTIMATE = [8, 100];
  const answer = (outgoing) => outgoing.writeHead(200, JSON_TYPE).end(REPLY);

  describe.each([
    ['at once', answer],
    ['after it has returned', (outgoing) => void setImmediate(answer, outgoing)],
    ['long before it returns', (outgoing) => once(answer(outgoing), 'close')],
  ])('%s', (_name, write) => {
    test('is charged an estimate, and its client gets the limit headers', async () => {
      const app = await serveDirect(write);
      const { headers, bytes } = await app.start().whole();
      expect({ body: String(bytes), limit: headers['x-ratelimit-limit-tokens'] }).toEqual({
        body: REPLY,
        limit: '10000',
      });
      expect({ charges: await app.charges(), errors: app.errors }).toEqual({ charges: [ESTIMATE], errors: [] });
    });

    test('is charged the usage that it reports', async () => {
      const app = await serveDirect(async (outgoing, lease) => {
        await write(outgoing);
        lease.settle(USAGE);
      });
      await app.start().whole();
      expect(await app.charges()).toEqual([[20, 30]]);
    });
  });

  test('is charged an estimate of output for a stream too', async () => {
    const app = await serveDirect((outgoing) => outgoing.end(chatChunk(words(40))));
    await app.start(chatRequest('hi', { stream: true })).whole();
    expect(await app.charges()).toEqual([ESTIMATE]);
  });

  test('is charged an estimate in a mounted app', async () => {
    const app = await serveDirect(answer, { outer: (inner) => new Hono().mount('/v1', inner.fetch) });
    expect(String((await app.start().whole()).bytes)).toBe(REPLY);
    expect(await app.charges()).toEqual([ESTIMATE]);
  });

  test('is charged an estimate if it throws after it began', async () => {
    const app = await serveDirect(async (outgoing) => {
      await new Promise((resolve) => outgoing.write(chatChunk(words(40)), resolve));
      throw new Error('The stream broke.');
    });
    await app.start().head;
    expect(await app.charges()).toEqual([ESTIMATE]);
  });

  test('keeps its slot while it streams, and is stopped when its client leaves', async () => {
    let signal;
    const app = await serveDirect((outgoing, lease) => {
      signal = lease.signal;
      outgoing.write(chatChunk(words(40)));
    });
    const client = app.start();
    await client.head;
    expect(app.limiter.stats().active).toBe(1);
    client.leave();
    expect({ charges: await app.charges(), isAborted: signal.aborted }).toEqual({
      charges: [ESTIMATE],
      isAborted: true,
    });
  });
});

test("a Hono handler keeps its slot past an earlier middleware's timeout, and its reply is one that nobody saw", async () => {
  const [arrived, finished] = [latch(), latch()];
  let passing;
  async function before(c, next) {
    passing = next();
    await arrived.opened;
    return c.text('Too slow', 408);
  }
  async function handler(c) {
    arrived.open(c.get('tokenweir').signal);
    await finished.opened;
    return c.json(chatReply(20, 30));
  }
  const app = await serve(handler, { before });
  expect((await app.start().whole()).status).toBe(408);
  const signal = await arrived.opened;
  await until(() => signal.aborted);
  expect(app.limiter.stats().active).toBe(1);
  finished.open();
  await passing;
  expect([await app.charges(), app.errors]).toEqual([[[8, 100]], []]);
});

describe("a request that a Hono app makes to itself, with the server's bindings,", () => {
  /** `outer` gets Node's response, and a function that makes the inner request. */
  async function chargesOf(outer, beforeReply = () => {}) {
    const limit = rateLimit({ limits: [{ tokens: 10_000 }], maxWait: 0 });
    const settled = collect(limit.limiter, 'settle');
    let outgoing;
    const app = new Hono().post('/v1/chat/completions', limit, async (c) => {
      await beforeReply(outgoing);
      return c.json(chatReply(20, 30));
    });
    const done = latch();
    app.post('/agent/v1/chat/completions', (c) => {
      const init = { method: 'POST', headers: JSON_TYPE, body: JSON.stringify(chatRequest()) };
      const ask = async () => (await app.request(new URL('/v1/chat/completions', c.req.url), init, c.env)).text();
      outgoing = c.env.outgoing;
      done.open(outer(outgoing, ask));
      return RESPONSE_ALREADY_SENT;
    });
    const url = await host(http.createServer(getRequestListener(app.fetch, { overrideGlobalObjects: false })));
    await send(`${url}/agent/v1/chat/completions`, {}).whole();
    await done.opened;
    expect(limit.limiter.stats().active).toBe(0);
    return settled.map(({ usage }) => usage.inputTokens + usage.outputTokens);
  }

  test('is charged its own reply while the outer one streams', async () => {
    const charges = await chargesOf(async (outgoing, ask) => {
      const first = ask();
      outgoing.write(chatChunk('Thinking'));
      await first;
      await ask();
      outgoing.end();
    });
    expect(charges).toEqual([50, 50]);
  });

  test('gets its reply if the outer one closes while it runs', async () => {
    let reply;
    const charges = await chargesOf(
      async (_outgoing, ask) => (reply = await ask()),
      (outgoing) => once(outgoing.end(), 'close'),
    );
    expect([charges, JSON.parse(reply).usage.completion_tokens]).toEqual([[50], 30]);
  });

  test('is charged its own reply after the outer one has closed', async () => {
    expect(await chargesOf((outgoing, ask) => once(outgoing.end(), 'close').then(ask))).toEqual([50]);
  });
});

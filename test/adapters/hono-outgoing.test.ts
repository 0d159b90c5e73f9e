import { once } from 'node:events';
import http from 'node:http';
import { gzipSync } from 'node:zlib';
import { getRequestListener } from '@hono/node-server';
import { RESPONSE_ALREADY_SENT } from '@hono/node-server/utils/response';
import { Hono } from 'hono';
import { fakeClock, memoryStore } from 'tokenweir';
import { rateLimit } from 'tokenweir/hono';
import { describe, expect, test, vi } from 'vitest';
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
  const answer = (outgoing) => outgoing.writeHead(200, JSON_TYPE).end(REPLY);

  test.each([
    ['at once', answer],
    ['after it has returned', (outgoing) => void setImmediate(answer, outgoing)],
    ['long before it returns', (outgoing) => once(answer(outgoing), 'close')],
  ])('is charged its usage, and keeps its signal, if it answers %s', async (_name, write) => {
    let signal;
    const app = await serveDirect((outgoing, lease) => {
      signal = lease.signal;
      return write(outgoing);
    });
    const { headers, bytes } = await app.start().whole();
    expect([String(bytes), headers['x-ratelimit-limit-tokens']]).toEqual([REPLY, '10000']);
    expect([await app.charges(), signal.aborted]).toEqual([[[20, 30]], false]);
  });

  test('pays nothing for an error', async () => {
    const app = await serveDirect((outgoing) => outgoing.writeHead(400).end('No'));
    expect([(await app.start().whole()).status, await app.charges()]).toEqual([400, [[0, 0]]]);
  });

  test('tells its client of a lowered cap', async () => {
    const prices = { 'gpt-4.1': { input: 0, output: 1000 } };
    const app = await serveDirect(answer, { limits: [{ usd: 1, per: 'month' }], store: memoryStore(), prices });
    const { headers } = await app.start(chatRequest('hi', { max_tokens: 30_000 })).whole();
    expect(headers['x-tokenweir-max-output-tokens']).toBe('1000');
  });

  test('is charged what it wrote before it threw', async () => {
    const app = await serveDirect(async (outgoing) => {
      await new Promise((resolve) => outgoing.write(chatChunk(words(40)), resolve));
      throw new Error('The stream broke.');
    });
    await app.start().head;
    expect(await app.charges()).toEqual([[8, 40]]);
  });

  test('is stopped, and charged what it wrote, when its client leaves a stream', async () => {
    let signal;
    const app = await serveDirect((outgoing, lease) => {
      signal = lease.signal;
      outgoing.write(chatChunk(words(40)));
    });
    const client = app.start();
    await client.head;
    expect(app.limiter.stats().active).toBe(1);
    client.leave();
    expect([await app.charges(), signal.aborted]).toEqual([[[8, 40]], true]);
  });

  test.each([
    ['it has answered', (outgoing) => answer(outgoing), [20, 30]],
    ['its grace is over', (_outgoing, clock) => clock.advance(30_000), [8, 100]],
  ])('keeps its slot after its client has left, until %s', async (_name, finish, charge) => {
    const arrived = latch();
    const app = await serveDirect(arrived.open);
    const client = app.start();
    const outgoing = await arrived.opened;
    client.leave();
    await once(outgoing, 'close');
    expect((await app.start().whole()).status).toBe(429);
    await finish(outgoing, app.clock);
    expect(await app.charges()).toEqual([charge]);
  });
});

async function copyRequest(c, next) {
  c.req.raw = new Request(c.req.url, { method: 'POST', headers: c.req.raw.headers, body: await c.req.raw.text() });
  await next();
}

function dropHeader(c, next) {
  c.req.raw.headers.delete('connection');
  return next();
}

const forward = (inner) => (c) => inner.fetch(new Request('http://inner/other/chat/completions', c.req.raw), c.env);

describe.each([
  ['in a mounted app', { outer: (app) => new Hono().mount('/v1', app.fetch) }],
  ['after its request was copied', { before: copyRequest }],
  ['after a header was removed', { outer: (app) => new Hono().use(dropHeader).mount('/v1', app.fetch) }],
  ['at a rewritten URL', { outer: (app) => new Hono().post('*', forward(app)) }],
])("a Hono handler that writes to Node's response %s", (_name, options) => {
  test('is charged the usage in a compressed reply', async () => {
    const headers = { ...JSON_TYPE, 'content-encoding': 'gzip' };
    const app = await serveDirect((outgoing) => outgoing.writeHead(200, headers).end(gzipSync(REPLY)), options);
    await app.start().whole();
    expect(await app.charges()).toEqual([[20, 30]]);
  });

  test('is charged its usage if it throws afterwards', async () => {
    const app = await serveDirect((outgoing) => {
      outgoing.writeHead(200, JSON_TYPE).end(REPLY);
      throw new Error('The database is down.');
    }, options);
    await app.start().whole();
    expect(await app.charges()).toEqual([[20, 30]]);
  });

  test.each([
    ['never returns, as with Connect middleware', () => new Promise(() => {})],
    ['later returns a reply that cannot be sent', (c) => once(c.env.outgoing, 'close').then(() => c.text('OK'))],
  ])('is charged its usage if it %s', async (_name, finish) => {
    const app = await serve((c) => {
      c.env.outgoing.writeHead(200, JSON_TYPE).end(REPLY);
      return finish(c);
    }, options);
    await app.start().whole();
    expect(await app.charges()).toEqual([[20, 30]]);
  });

  test('is charged what it wrote if it throws when its client leaves', async () => {
    const app = await serveDirect(async (outgoing) => {
      outgoing.write(chatChunk(words(40)));
      await once(outgoing, 'close');
      throw new Error('The pipe broke.');
    }, options);
    const client = app.start();
    await client.head;
    client.leave();
    expect(await app.charges()).toEqual([[8, 40]]);
  });
});

test.each([
  ['mounted', (app, inner) => app.mount('/v1', inner.fetch)],
  ['forwarded to', (app, inner) => app.post('*', forward(inner))],
])("a Hono app that is %s is told of the outer app's timeout, and keeps its slot", async (_name, attach) => {
  const [arrived, finished] = [latch(), latch()];
  const timeout = (c, next) => Promise.race([next(), arrived.opened.then(() => c.text('Too slow', 408))]);
  async function handler(c) {
    arrived.open(c.get('tokenweir').signal);
    await finished.opened;
    return c.json(chatReply(20, 30));
  }
  const app = await serve(handler, { outer: (inner) => attach(new Hono().use(timeout), inner) });
  expect((await app.start().whole()).status).toBe(408);
  const signal = await arrived.opened;
  await until(() => signal.aborted);
  expect(app.limiter.stats().active).toBe(1);
  finished.open();
  expect(await app.charges()).toEqual([[20, 30]]);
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

test('a Hono handler is not run for a replaced request that earlier middleware has answered', async () => {
  let passing;
  function before(c, next) {
    c.req.raw = new Request(c.req.url, { method: 'POST' });
    passing = once(c.env.outgoing, 'close').then(next);
    return c.text('Too slow', 504);
  }
  const handler = vi.fn();
  const app = await serve(handler, { before });
  await app.start().whole();
  await passing;
  expect([handler.mock.calls, await app.charges()]).toEqual([[], []]);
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
    // Its path ends with the inner one, as that of a mounted app does.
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

  test('adds no more to the outer response than the first such request did', async () => {
    const states = [];
    const charges = await chargesOf(async (outgoing, ask) => {
      for (const count of [1, 20]) {
        await Promise.all(Array.from({ length: count }, ask));
        states.push([outgoing.listenerCount('close'), outgoing.write, outgoing.writeHead]);
      }
      outgoing.end();
    });
    expect([charges, states[1]]).toEqual([Array(21).fill(50), states[0]]);
  });

  test('is charged its own reply after the outer one has closed', async () => {
    expect(await chargesOf((outgoing, ask) => once(outgoing.end(), 'close').then(ask))).toEqual([50]);
  });
});

describe("a Hono app's request to itself, which looks like the outer one, is not charged the outer reply", () => {
  async function chargesOf(reply, { begin, outerMiddleware = [] } = {}) {
    const [arrived, finished] = [latch(), latch()];
    async function handler(c) {
      begin?.(c);
      arrived.open();
      await finished.opened;
      return reply(c);
    }
    let closed;
    const outer = (inner) =>
      new Hono().post('*', ...outerMiddleware, async (c) => {
        closed = once(c.env.outgoing, 'close');
        inner.request(c.req.url, { method: 'POST', headers: c.req.raw.headers, body: await c.req.text() }, c.env);
        await arrived.opened;
        return c.json(chatReply(700, 800));
      });
    const app = await serve(handler, { outer });
    await app.start().whole();
    await closed;
    expect(app.limiter.stats().active).toBe(1);
    finished.open();
    return app.charges();
  }

  describe.each([
    ['succeeds', (c) => c.json(chatReply(20, 30)), [20, 30]],
    ['fails', (c) => c.text('Failed', 500), [0, 0]],
  ])('if it %s', (_outcome, reply, charge) => {
    test('under an unlimited request', async () => {
      expect(await chargesOf(reply)).toEqual([charge]);
    });

    test.each([
      ['its bindings untouched', undefined],
      ["a look at Node's response", (c) => c.env.outgoing],
      ['copied bindings', (c) => Object.assign(c, { env: { ...c.env } })],
    ])('under a limited request, with %s', async (_name, begin) => {
      const outerMiddleware = [rateLimit({ limits: [{ tokens: 10_000 }] })];
      expect(await chargesOf(reply, { begin, outerMiddleware })).toEqual([charge]);
    });
  });
});

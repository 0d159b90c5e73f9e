import { once } from 'node:events';
import { createAdaptorServer } from '@hono/node-server';
import { Hono } from 'hono';
import { cors } from 'hono/cors';
import { validator } from 'hono/validator';
import { createLimiter, fakeClock, memoryStore } from 'tokenweir';
import * as forFetch from 'tokenweir/fetch';
import * as forHono from 'tokenweir/hono';
import { dashboard } from 'tokenweir/monitor';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { chatChunk, chatReply, chatRequest } from '../support/chat.js';
import { collect } from '../support/limiter.js';
import { host, latch, send as post, until } from '../support/serve.js';
import { setUpOn, stores } from '../support/stores.js';
import { setUpUpstream, startProvider } from '../support/upstream.js';

const limits = [{ requests: 1, tokens: 10_000 }];
const request = (body = chatRequest(), init = {}) =>
  new Request('http://127.0.0.1/v1/chat/completions', { method: 'POST', body: JSON.stringify(body), ...init });
const reply = () => Response.json(chatReply(20, 30));

/** Each gives a function from a request to its response. */
const servers = [
  [
    'Hono',
    forHono,
    (limit, handler) => new Hono().use(limit).all('*', (c) => handler(c.req.raw, c.get('tokenweir'))).fetch,
  ],
  ['fetch', forFetch, (limit, handler) => limit.wrap(handler)],
];

describe.each(servers)('%s', (_name, { rateLimit, keys }, serverFor) => {
  function setUp(handler, options = {}) {
    const clock = fakeClock();
    const limit = rateLimit(
      options.limiter ? { key: 'k', ...options } : { key: 'k', limits, clock, maxWait: 0, ...options },
    );
    return {
      clock,
      limiter: limit.limiter,
      settled: collect(limit.limiter, 'settle'),
      send: serverFor(limit, handler),
    };
  }

  function endless() {
    const source = { pulls: 0, isCancelled: false };
    const stream = new ReadableStream({
      pull(controller) {
        source.pulls++;
        controller.enqueue(Buffer.from(chatChunk('Hi')));
      },
      cancel() {
        source.isCancelled = true;
      },
    });
    return { source, handler: () => new Response(stream, { headers: { 'content-type': 'text/event-stream' } }) };
  }

  test('a stream is pulled no faster than it is read, and cancelling it ends the lease', async () => {
    const { source, handler } = endless();
    const { send, limiter, settled } = setUp(handler);
    const reader = (await send(request())).body.getReader();
    for (let count = 0; count < 5; count++) await reader.read();
    await new Promise(setImmediate);
    expect(source.pulls).toBeLessThan(10);
    expect(limiter.stats().active).toBe(1);
    await reader.cancel();
    expect([source.isCancelled, limiter.stats().active, settled[0].source]).toEqual([true, 0, 'estimated']);
  });

  test('a stream that nobody reads is given up', async () => {
    const { source, handler } = endless();
    const { send, clock, limiter } = setUp(handler);
    await send(request());
    await new Promise(setImmediate);
    await clock.advance('5m');
    expect([source.isCancelled, limiter.stats().active]).toEqual([true, 0]);
  });

  test('a whole reply settles even if its body is never read', async () => {
    const { send, settled } = setUp(reply);
    await send(request());
    await until(() => settled.length > 0);
    expect(settled[0].usage).toMatchObject({ inputTokens: 20, outputTokens: 30 });
  });

  test("a limit on requests alone passes on the handler's own response, or a copy if its headers are fixed", async () => {
    const given = [reply(), Response.redirect('http://127.0.0.1/other')];
    const responses = given.values();
    const limit = rateLimit({ key: 'k', limits: [{ requests: 10 }] });
    const send = serverFor(limit, () => responses.next().value);
    const [own, copy] = [await send(request()), await send(request())];
    expect(own).toBe(given[0]);
    expect(own.headers.get('x-ratelimit-remaining-requests')).toBe('9');
    expect({ status: copy.status, ...Object.fromEntries(copy.headers) }).toMatchObject({
      status: 302,
      location: 'http://127.0.0.1/other',
      'x-ratelimit-remaining-requests': '8',
    });
  });

  test('a lowered cap reaches the handler', async () => {
    const options = { limits: [{ usd: 0.01, per: 'day' }], store: memoryStore() };
    const { send } = setUp(async (incoming) => Response.json(await incoming.json()), options);
    const response = await send(request(chatRequest('hi', { max_tokens: 20_000 })));
    const { max_tokens } = await response.json();
    expect([max_tokens < 1250, response.headers.get('x-tokenweir-max-output-tokens')]).toEqual([
      true,
      String(max_tokens),
    ]);
  });

  test("calls that a stream makes as it is pulled are the request's", async () => {
    const fetch = async () => reply();
    const { ask } = setUpUpstream([{ url: 'http://127.0.0.1' }], { fetch, caller: 'context' });
    async function* steps() {
      for (let step = 0; step < 5; step++) yield Buffer.from(await (await ask()).text());
    }
    const { send, settled } = setUp(() => new Response(ReadableStream.from(steps())));
    await (await send(request({ question: 'Why?' }))).text();
    expect(settled[0].calls).toHaveLength(5);
  });

  test('a stream that is already whole is not labelled as chunked', async () => {
    const { send } = setUp(() => new Response('done', { headers: { 'transfer-encoding': 'chunked' } }));
    expect((await send(request())).headers.has('transfer-encoding')).toBe(false);
  });

  test('a chunk that is not bytes ends the lease', async () => {
    const { send, limiter } = setUp(() => new Response(ReadableStream.from([{}])));
    await expect((await send(request())).text()).rejects.toThrow();
    expect(limiter.stats().active).toBe(0);
  });

  test('its keys read its own kind of request', async () => {
    const { send } = setUp(reply, { key: keys.apiKey() });
    const statuses = [];
    for (const key of 'aba') statuses.push((await send(request(undefined, { headers: { 'x-api-key': key } }))).status);
    expect(statuses).toEqual([200, 200, 429]);
    expect(() => rateLimit({ limits, key: keys.apiKey })).toThrow(/calling it/);
  });

  test("the platform's waitUntil lasts until the charge is stored", async () => {
    const pending = [];
    vi.stubGlobal(Symbol.for('@vercel/request-context'), { get: () => ({ waitUntil: (work) => pending.push(work) }) });
    onTestFinished(() => vi.unstubAllGlobals());
    const { limiter } = setUpOn(stores.at(-1))(limits);
    const { send, settled } = setUp(reply, { limiter });
    await send(request());
    await Promise.all(pending);
    expect([pending.length, settled.length]).toEqual([1, 1]);
  });

  test('on Lambda a response ends only once it has been charged', async () => {
    vi.stubEnv('AWS_LAMBDA_FUNCTION_NAME', 'chat');
    onTestFinished(() => vi.unstubAllEnvs());
    const { send, settled } = setUp(reply);
    await (await send(request())).text();
    expect(settled).toHaveLength(1);
  });
});

test('Hono keeps the headers of earlier middleware on a refusal, and uses its own waitUntil', async () => {
  const app = new Hono().use(cors(), forHono.rateLimit({ limits, maxWait: 0 })).post('*', reply);
  const waitUntil = vi.fn();
  await app.fetch(request(), {}, { waitUntil });
  const { status, headers } = await app.fetch(request());
  expect([status, headers.get('access-control-allow-origin'), waitUntil.mock.calls.length]).toEqual([429, '*', 1]);
});

test('after a validator, a cap that the budget cannot afford is refused', async () => {
  const limit = forHono.rateLimit({ limits: [{ usd: 0.01, per: 'day' }], store: memoryStore() });
  const app = new Hono().post(
    '*',
    validator('json', (json) => json),
    limit,
    reply,
  );
  const headers = { 'content-type': 'application/json' };
  expect((await app.fetch(request(chatRequest('hi', { max_tokens: 20_000 }), { headers }))).ok).toBe(false);
});

test('a form that Hono has parsed already shows its model', async () => {
  const limit = forHono.rateLimit({ limits });
  const admitted = collect(limit.limiter, 'admit');
  const body = new FormData();
  body.set('model', 'whisper-1');
  await new Hono().use((c, next) => c.req.formData().then(next), limit, reply).fetch(request(undefined, { body }));
  expect(admitted[0].model).toBe('whisper-1');
});

test('Hono and a fetch handler behind it charge once', async () => {
  const limit = forHono.rateLimit({ limits, key: 'k' });
  const settled = collect(limit.limiter, 'settle');
  const inner = forFetch.rateLimit({ limiter: limit.limiter, key: 'k' }).wrap(reply);
  await new Hono().use(limit, (c) => inner(c.req.raw)).fetch(request());
  expect(settled).toHaveLength(1);
});

test('two different API keys get a 400, with no error handler', async () => {
  const limits = [{ requests: 1 }];
  const handlers = [
    new Hono().use(forHono.rateLimit({ limits, key: forHono.keys.apiKey() })).post('*', reply).fetch,
    forFetch.rateLimit({ limits, key: forFetch.keys.apiKey() }).wrap(reply),
  ];
  const init = { method: 'POST', headers: { authorization: 'Bearer sk-1', 'x-api-key': 'sk-2' } };
  for (const handler of handlers) {
    const response = await handler(new Request('http://localhost/v1/chat/completions', init));
    expect([response.status, (await response.json()).error.message]).toEqual([
      400,
      expect.stringContaining('Send one'),
    ]);
  }
});

/** Hono's server for Node replaces these globals with its own. */
function restoreGlobals() {
  const globals = { Request, Response };
  onTestFinished(() => void Object.defineProperties(globalThis, Object.getOwnPropertyDescriptors(globals)));
}

describe("under Hono's own server", () => {
  async function serve(before, handler) {
    restoreGlobals();
    const limit = forHono.rateLimit({ limits: [{ tokens: 10_000 }] });
    const url = await host(createAdaptorServer(new Hono().use(before, limit).post('*', handler)));
    const [admitted, settled] = ['admit', 'settle'].map((name) => collect(limit.limiter, name));
    const start = () => post(`${url}/v1/chat/completions`, chatRequest());
    return { admitted, settled, start, ask: () => start().whole() };
  }
  const echo = async (c) => c.json(await c.req.raw.json());

  test('a body that earlier middleware has replaced is the one that counts', async () => {
    const other = chatRequest('hi', { model: 'gpt-4o' });
    const { ask, admitted } = await serve((c, next) => {
      c.req.raw = request(other);
      return next();
    }, echo);
    expect([(await ask()).json(), admitted[0].model]).toEqual([other, 'gpt-4o']);
  });

  test.each([
    ['at once', () => {}],
    ['after a turn', () => new Promise(setImmediate)],
  ])('a body whose stream has been made is read whole, %s', async (_name, pause) => {
    const { ask, admitted } = await serve(async (c, next) => {
      const waiting = c.req.raw.body && pause();
      if (waiting) await waiting;
      await next();
    }, echo);
    expect([(await ask()).json(), admitted[0].model]).toEqual([chatRequest(), 'gpt-4.1']);
  });

  test('a client that leaves after earlier middleware has read its key is not served', async () => {
    const [arrived, passed, handler] = [latch(), latch(), vi.fn(reply)];
    const { start } = await serve(async (c, next) => {
      forHono.keys.ip()(c);
      arrived.open();
      await once(c.env.outgoing, 'close');
      await next().finally(passed.open);
    }, handler);
    const client = start();
    await arrived.opened;
    client.leave();
    await passed.opened;
    expect(handler).not.toHaveBeenCalled();
  });

  test('a whole reply is charged before earlier middleware wraps it, and keeps its status and cookies', async () => {
    const { ask, settled } = await serve(
      async (c, next) => {
        await next();
        c.res = c.json({ data: await c.res.json() }, c.res.status);
      },
      (c) => c.json(chatReply(20, 30), 201, { 'set-cookie': ['a=1', 'b=2'] }),
    );
    const { status, headers, json } = await ask();
    expect([status, headers['set-cookie'], json().data]).toEqual([201, ['a=1', 'b=2'], chatReply(20, 30)]);
    expect(headers['x-ratelimit-limit-tokens']).toBe('10000');
    expect(settled).toMatchObject([{ source: 'reported', usage: { inputTokens: 20, outputTokens: 30 } }]);
  });
});

test("under Hono's own server, upstream calls once, and a discarded stream frees its slot", async () => {
  restoreGlobals();
  const provider = await startProvider();
  const { upstream, ask } = setUpUpstream([provider]);
  const limit = forHono.rateLimit({ limits: [{ tokens: 10_000 }] });
  const app = new Hono()
    .use('/discarded', (_c, next) => next().then(() => Promise.reject(new Error('Late'))))
    .post('/discarded', limit, () => new Response(new ReadableStream()))
    .post('/', limit, (c) => ask({}, {}, upstream.fetchFor(c.get('tokenweir'))))
    .onError((_error, c) => c.text('Failed', 500));
  const url = await host(createAdaptorServer(app));
  const { status, headers } = await post(url, {}).whole();
  expect([status, provider.calls.length, headers['content-length'] > 0]).toEqual([200, 1, true]);
  await post(`${url}/discarded`, {}).whole();
  await until(() => limit.limiter.stats().active === 0);
});

test('a refusal that a handler throws is answered', async () => {
  const spent = createLimiter({ limits, maxWait: 0 });
  spent.tryAcquire();
  const handler = () => spent.acquire();
  const limit = forHono.rateLimit({ limits });
  const app = new Hono()
    .use(limit)
    .post('*', handler)
    .onError((error, c) => limit.answer(error, c));
  for (const send of [app.fetch, forFetch.rateLimit({ key: 'k', limits }).wrap(handler)]) {
    const { status, headers } = await send(request());
    expect([status, headers.has('retry-after')]).toEqual([429, true]);
  }
});

test('a fetch handler gets what its server passes, and nested wrappers charge once', async () => {
  const limit = forFetch.rateLimit({ key: 'k', limits });
  const settled = collect(limit.limiter, 'settle');
  const inner = limit.route().wrap((_request, _lease, { params }) => Response.json({ ...chatReply(20, 30), params }));
  const outer = limit.wrap((incoming, _lease, context) => inner(incoming, context));
  expect((await (await outer(request(), { params: 7 })).json()).params).toBe(7);
  expect(settled).toHaveLength(1);
});

test('nested wrappers admit a body once, even if it comes a byte at a time', async () => {
  const limit = forFetch.rateLimit({ key: 'k', limits: [{ tokens: 100_000 }] });
  const inner = limit.route().wrap(async (incoming) => Response.json(await incoming.json()));
  const outer = limit.wrap((incoming) => inner(incoming));
  const json = chatRequest(' word'.repeat(2000));
  const body = ReadableStream.from(Array.from(Buffer.from(JSON.stringify(json)), (byte) => Uint8Array.of(byte)));
  const response = await outer(
    new Request('http://127.0.0.1/v1/chat/completions', { method: 'POST', body, duplex: 'half' }),
  );
  expect([await response.json(), limit.limiter.stats().admitted]).toEqual([json, 1]);
});

test('fetch handlers need a key', () => {
  expect(() => forFetch.rateLimit({ limits })).toThrow(/key must be/);
});

test('the dashboard answers Hono and a plain request', async () => {
  const page = dashboard(createLimiter({ limits }), { authorize: () => true });
  onTestFinished(page.close);
  expect(await (await new Hono().get('/', page).request('/')).text()).toContain('<title>tokenweir');
  expect((await page(new Request('http://127.0.0.1/?data'))).headers.get('content-type')).toContain('json');
});

import http from 'node:http';
import express from 'express';
import { rateLimit } from 'tokenweir/express';
import { ledger } from 'tokenweir/ledger';
import { describe, expect, onTestFinished, test } from 'vitest';
import { chatReply, chatRequest } from '../support/chat.js';
import { chat, instrumented } from '../support/instrument.js';
import { setUpLedger } from '../support/ledger.js';
import { chatEvents } from '../support/manual-provider.js';
import { usePglite } from '../support/postgres.js';
import { host, latch, send, until } from '../support/serve.js';
import { setUpUpstream, startProvider } from '../support/upstream.js';

const { newDb } = usePglite();

const PATH = '/v1/chat/completions';
const BAD_REQUEST = [400, { error: { message: 'Bad request.' } }];
const answers = ({ body }) =>
  body.user === 'bad' ? BAD_REQUEST : [200, { ...chatReply(1000, 500), model: body.model }];

/** An Express app with a ledger. `request` gives the status, once the request's lease has ended. */
async function startApp(context, handler, options = {}) {
  const limit = rateLimit({ limiter: context.limiter, key: (req) => req.query.key ?? 'a', ...options });
  const url = await host(http.createServer(express().use(express.json(), limit, handler)));
  return async (path, body = undefined) => {
    const { status } = body ? await send(url + path, body).whole() : await fetch(url + path);
    await until(() => context.limiter.stats().active === 0);
    return status;
  };
}

async function startProxy(providers, options = {}) {
  const context = setUpLedger(await newDb());
  const { upstream, elapse } = setUpUpstream(providers, { clock: context.clock, ...options });
  return { ...context, upstream, elapse, request: await startApp(context, upstream.proxy()) };
}

describe('through the proxy', () => {
  test('a call has the target that served it, the model that was asked for, its status and its duration', async () => {
    const slow = await startProvider((call) => app.clock.advance(1200).then(() => answers(call)));
    const app = await startProxy([await startProvider(() => [503, {}]), slow], { routes: { smart: ['large'] } });
    await app.request(PATH, chatRequest('hi', { model: 'smart' }));
    expect(await app.book.recent()).toMatchObject([
      { target: 'b', requestedModel: 'smart', model: 'large', status: 200, durationMs: 1200, failed: false, usd: 0.02 },
    ]);
    expect(await app.book.query({ by: 'target' })).toMatchObject([{ target: 'b', calls: 1 }]);
    expect(await app.book.query({ where: { target: 'a' } })).toMatchObject([{ calls: 0 }]);
  });

  test('a call that fails has one row, however often it was tried, and is not summed', async () => {
    const provider = await startProvider((call) => (call.body.user === 'down' ? [503, {}] : answers(call)));
    const app = await startProxy([provider]);
    await app.request(PATH, chatRequest('hi', { model: 'small', user: 'bad' }));
    await app.elapse(app.request(PATH, chatRequest('hi', { model: 'small', user: 'down' })));
    expect(provider.calls.length).toBeGreaterThan(2);
    const failure = { failed: true, calls: 0, inputTokens: 0, usd: 0, target: 'a', model: 'small' };
    expect(await app.book.recent()).toMatchObject([
      { ...failure, status: 503 },
      { ...failure, status: 400 },
    ]);
    expect({ all: await app.book.query(), byKey: await app.book.query({ by: 'key' }) }).toMatchObject({
      all: [{ calls: 0 }],
      byKey: [],
    });
  });

  test('a call whose connection fails has no status', async () => {
    const app = await startProxy([await startProvider((_call, res) => res.destroy())]);
    await app.elapse(app.request(PATH, chatRequest()));
    expect(await app.book.recent()).toMatchObject([{ failed: true, status: null, target: 'a' }]);
  });

  test("free calls and tokenweir's own refusals have no row", async () => {
    const provider = await startProvider(() => [200, { data: [] }]);
    const app = await startProxy([{ ...provider, own: { models: ['small'] } }]);
    await app.limiter.override({ key: 'spent' }, { limit: 'spend', usd: 0 });
    const statuses = {
      free: await app.request('/v1/responses/input_tokens', { model: 'small', input: 'hi' }),
      noTarget: await app.request(PATH, chatRequest('hi', { model: 'large' })),
      notForwarded: await app.request('/v1/organization/users'),
      spent: await app.request(`${PATH}?key=spent`, chatRequest('hi', { model: 'small' })),
    };
    expect(statuses).toEqual({ free: 200, noTarget: 404, notForwarded: 404, spent: 402 });
    expect((await app.book.feed()).rows).toEqual([]);
  });
});

test("a ledger on an upstream's own limiter has every attempt", async () => {
  const { upstream, ask } = setUpUpstream([await startProvider(() => [503, {}]), await startProvider(answers)]);
  const book = ledger(upstream.limiter, { db: await newDb() });
  onTestFinished(() => book.close());
  await (await ask()).text();
  expect(await book.recent()).toMatchObject([
    { target: 'b', status: 200, calls: 1 },
    { target: 'a', status: 503, calls: 0 },
  ]);
});

describe("a handler's calls", () => {
  const handlerFor = (provider) => async (req, res) => {
    if (req.path === '/profile') return res.json({ name: 'Acme' });
    const reply = await chat(provider, { model: 'small', user: req.query.user });
    await reply.text();
    res.status(reply.status).json({ done: true });
  };

  test.each(['instrumented', 'watched'])('that are %s are counted as the provider counts them', async (how) => {
    const provider = await startProvider(answers);
    const context = setUpLedger(await newDb());
    if (how === 'instrumented') instrumented();
    const request = await startApp(context, handlerFor(provider), how === 'watched' ? {} : { estimate: false });
    await context.limiter.override({ key: 'spent' }, { limit: 'spend', usd: 0 });
    const statuses = {
      profile: await request('/profile'),
      served: await request('/summary', {}),
      failed: await request('/summary?user=bad', {}),
      refused: await request('/summary?key=spent', {}),
    };
    expect(statuses).toEqual({ profile: 200, served: 200, failed: 400, refused: 402 });
    expect(await context.book.query()).toMatchObject([{ calls: 1, inputTokens: 1000 }]);
    expect((await context.book.feed()).rows).toMatchObject([
      { status: 200, durationMs: 0, requestedModel: 'small', target: null, failed: false },
      { status: 400, durationMs: 0, requestedModel: 'small', failed: true },
    ]);
  });

  test('a watched stream that ends after the response, with the usage that it had shown, is not corrected', async () => {
    const answered = latch();
    const provider = await startProvider((_call, res) => {
      res
        .writeHead(200, { 'content-type': 'text/event-stream' })
        .write(chatEvents.text('Hi') + chatEvents.end(1000, 500));
      answered.opened.then(() => res.end());
      return res;
    });
    const context = setUpLedger(await newDb());
    let reader;
    const request = await startApp(context, async (_req, res) => {
      reader = (await chat(provider, { model: 'small', stream: true })).body.getReader();
      await reader.read();
      res.json({ done: true });
    });
    await request('/summary', {});
    answered.open();
    await until(async () => (await reader.read()).done);
    expect((await context.book.feed()).rows).toMatchObject([{ kind: 'call', inputTokens: 1000 }]);
  });

  test("one that only the response shows has the response's status and time, which a later report keeps", async () => {
    const context = setUpLedger(await newDb());
    let lease;
    const request = await startApp(context, async (req, res) => {
      lease = req.tokenweir;
      await context.clock.advance(300);
      res.status(201).json(chatReply(1000, 500));
    });
    await request(PATH, chatRequest('hi', { model: 'Small' }));
    const seen = { requestedModel: 'Small', status: 201, durationMs: 300 };
    expect(await context.book.recent()).toMatchObject([{ ...seen, inputTokens: 1000 }]);
    await context.clock.advance('1m');
    lease.settle({ inputTokens: 7, outputTokens: 0 });
    expect(await context.book.recent()).toMatchObject([{ ...seen, kind: 'correction', inputTokens: 7 }]);
  });
});

test('`recent` gives the latest calls that match, newest first', async () => {
  const { book, spend, clock } = setUpLedger(await newDb());
  for (let call = 1; call <= 60; call++) {
    await spend(call, { key: call % 2 ? 'odd' : 'even', labels: { team: call < 4 ? 'early' : 'late' } });
    if (call % 10 === 0) await clock.advance('1d');
  }
  const tokensOf = async (query) => (await book.recent(query)).map(({ inputTokens }) => inputTokens);
  expect({
    count: (await book.recent()).length,
    ofKey: await tokensOf({ where: { key: 'odd' }, top: 3 }),
    ofKeys: await tokensOf({ where: { key: ['odd', 'even', 'odd'] }, top: 3 }),
    ofLabel: await tokensOf({ where: { labels: { team: 'early' } } }),
    earlier: await tokensOf({ to: '2027-01-03', top: 2 }),
  }).toEqual({ count: 50, ofKey: [59, 57, 55], ofKeys: [60, 59, 58], ofLabel: [3, 2, 1], earlier: [20, 19] });
  await expect(book.recent({ where: { key: undefined } })).rejects.toThrow('where.key must be text');
  await expect(book.recent({ by: 'key' })).rejects.toThrow("but got 'by'");
});

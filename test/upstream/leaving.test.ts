import { once } from 'node:events';
import http from 'node:http';
import { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import express from 'express';
import { memoryStore } from 'tokenweir';
import { rateLimit } from 'tokenweir/express';
import { describe, expect, test } from 'vitest';
import { chatReply, chatRequest, event, words } from '../support/chat.js';
import { instrumented } from '../support/instrument.js';
import { collect, setUp } from '../support/limiter.js';
import { chatEvents, messagesEvents, responsesEvents, startManualProvider } from '../support/manual-provider.js';
import { host, send, until } from '../support/serve.js';
import { setUpUpstream } from '../support/upstream.js';

const CHAT = '/v1/chat/completions';
const RESPONSES = '/v1/responses';
const MESSAGES = '/v1/messages';
const GEMINI = '/v1/models/gemini-2.5-flash:streamGenerateContent?alt=sse';
const LONG = words(20_000);

const chatStream = (content = 'hi', rest = {}) => chatRequest(content, { stream: true, ...rest });
const messagesStream = (content, rest = {}) => chatStream(content, { model: 'claude-sonnet-4-5', ...rest });
const responsesStream = (rest) => ({ model: 'gpt-4.1', input: 'hi', stream: true, max_output_tokens: 100, ...rest });
const withFile = responsesStream({ input: [{ role: 'user', content: [{ type: 'input_file', file_id: 'file-1' }] }] });
const geminiSoFar = (candidatesTokenCount) =>
  event({
    candidates: [{ content: { parts: [{ text: 'a' }] } }],
    usageMetadata: { promptTokenCount: 9, candidatesTokenCount },
  });
const withSearch = responsesStream({ tools: [{ type: 'web_search' }] });

/** An app that sends its requests on to a provider in one of the three ways, and aborts a call when its client leaves. */
async function startApp(way, limits = [{ usd: 10, per: 'month' }]) {
  const provider = await startManualProvider();
  const { upstream, clock } = setUpUpstream([provider]);
  const { limiter } = setUp(limits, { clock, store: memoryStore() });
  const events = collect(limiter, 'settle');
  const errors = [];
  let closed = 0;
  if (way === 'instrument()') instrumented();

  async function forward({ tokenweir: lease, url, body }, res) {
    const init = { method: 'POST', body: JSON.stringify(body), signal: lease.signal };
    try {
      const reply = await (way === 'fetchFor' ? upstream.fetchFor(lease) : fetch)(provider.url + url, init);
      await pipeline(Readable.fromWeb(reply.body), res.status(reply.status).type(reply.headers.get('content-type')));
    } catch (error) {
      errors.push(error);
      res.end();
    }
  }
  const app = express().use(express.json({ limit: '9mb' }), rateLimit({ limiter, key: () => 'a' }));
  app.use((_req, res, next) => res.on('close', () => closed++) && next());
  const url = await host(http.createServer(app.use(way === 'the proxy' ? upstream.proxy() : forward)));
  const meters = () => limiter.remaining({ key: 'a' });

  return {
    clock,
    errors,
    meters,
    /** Makes a call, and leaves once the client has had `first`. It gives nothing if the call is refused. */
    async leave(path, body, first = undefined) {
      const [number, closedBefore] = [provider.calls.length, closed];
      const request = send(url + path, body);
      const call = await Promise.race([provider.call(number).catch(() => {}), request.head.then(() => {})]);
      if (!call) return undefined;
      if (first) {
        call.write(first);
        await once(await request.head, 'data');
      }
      request.leave();
      await until(() => closed > closedBefore);
      return call;
    },
    /** What stands in the `settle` events once nothing is held. The first limit has to agree. */
    async charged() {
      await until(async () => !(await meters())[0].held && limiter.stats().active === 0);
      const replaced = new Set(events.map(({ replaces }) => replaces?.id));
      const calls = events.filter(({ id }) => !replaced.has(id)).flatMap((event) => event.calls);
      const sum = (figure) => calls.reduce((total, call) => total + figure(call), 0);
      const usd = (await meters())[0].used;
      expect(sum((call) => call.usd)).toBeCloseTo(usd, 9);
      return { usd, input: sum(({ usage }) => usage.inputTokens), output: sum(({ usage }) => usage.outputTokens) };
    },
  };
}

describe.each(['the proxy', 'fetchFor', 'instrument()'])('a client that leaves a call through %s', (way) => {
  test('a whole reply is waited for', async () => {
    const app = await startApp(way);
    const call = await app.leave(CHAT, chatRequest());
    await app.clock.advance('299s');
    call.reply(chatReply(1000, 77));
    expect(await app.charged()).toMatchObject({ input: 1000, output: 77 });
  });

  test.each([
    ['a file', RESPONSES, withFile, responsesEvents, ''],
    ['a stored response', RESPONSES, responsesStream({ previous_response_id: 'resp_never_seen' }), responsesEvents, ''],
    ["OpenAI's search", RESPONSES, withSearch, responsesEvents, responsesEvents.search],
    ["Anthropic's search", MESSAGES, messagesStream('hi'), messagesEvents, messagesEvents.search],
    [
      'a file at Anthropic',
      MESSAGES,
      messagesStream([{ type: 'document', source: { type: 'file', file_id: 'file_1' } }]),
      messagesEvents,
      '',
    ],
    ['a long prompt', CHAT, chatStream(LONG), chatEvents, ''],
  ])('a stream with %s is read to its end', async (_name, path, body, events, tool) => {
    const app = await startApp(way);
    const call = await app.leave(path, body, events.opening + tool + events.text('Hello'));
    await app.clock.advance('299s');
    call.end(events.text(words(50_000)), events.end(30_000, 77));
    expect(await app.charged()).toMatchObject({ input: 30_000, output: 77 });
  });

  test('so is one that is left before its first byte', async () => {
    const app = await startApp(way);
    const call = await app.leave(RESPONSES, withFile);
    await app.clock.advance('1m');
    call.end(responsesEvents.opening, responsesEvents.end(30_000, 77));
    expect(await app.charged()).toMatchObject({ input: 30_000, output: 77 });
  });

  test('any other stream is read for one more second', async () => {
    const app = await startApp(way);
    const call = await app.leave(CHAT, chatStream(), chatEvents.text('Hello'));
    await app.clock.advance(999);
    call.end(chatEvents.end(9, 77));
    expect(await app.charged()).toMatchObject({ input: 9, output: 77 });
  });

  test.each([
    ['Anthropic', MESSAGES, messagesStream('hi'), messagesEvents.openingWith(9), messagesEvents.end(9, 77)],
    ['Google', GEMINI, { contents: [{ parts: [{ text: 'hi' }] }] }, geminiSoFar(5), geminiSoFar(77)],
  ])('the running total that it saw from %s is not charged besides', async (_name, path, body, first, last) => {
    const app = await startApp(way);
    const call = await app.leave(path, body, first);
    await app.clock.advance(500);
    call.end(last);
    expect(await app.charged()).toMatchObject({ input: 9, output: 77 });
  });

  test.each([
    ['a short prompt', CHAT, chatStream(), chatEvents.text(words(40)), 8],
    [
      'a long prompt whose usage has come',
      MESSAGES,
      messagesStream(LONG),
      messagesEvents.openingWith(21_000) + messagesEvents.text(words(40)),
      21_000,
    ],
  ])('after that second, a stream with %s is stopped and estimated', async (_name, path, body, first, input) => {
    const app = await startApp(way);
    const call = await app.leave(path, body, first);
    await app.clock.advance('1s');
    await call.stopped();
    expect(await app.charged()).toMatchObject({ input, output: expect.closeTo(40, -1.5) });
  });

  test.each([
    ['a whole reply', chatRequest(LONG), undefined, 100],
    ['a stream', chatStream(LONG), chatEvents.text(words(40)), 40],
  ])('reading %s ends after five minutes, with an estimate', async (_name, body, first, output) => {
    const app = await startApp(way);
    const call = await app.leave(CHAT, body, first);
    await app.clock.advance('5m');
    await call.stopped();
    expect(await app.charged()).toMatchObject({ input: 20_007, output });
  });

  test('an error that comes after it has left is free', async () => {
    const app = await startApp(way);
    const call = await app.leave(CHAT, chatRequest());
    await app.clock.advance('5s');
    call.reply({ error: { message: 'Down.' } }, 500);
    expect(await app.charged()).toMatchObject({ usd: 0 });
  });

  describe.each([
    ['a whole reply', chatRequest(LONG), undefined, (call) => call.reply(chatReply(20_000, 77))],
    ['a stream', chatStream(LONG), chatEvents.text('Hello'), (call) => call.end(chatEvents.end(20_000, 77))],
  ])('while %s is read on', (_name, body, first, finish) => {
    const limits = [{ usd: 10, per: 'month' }, { concurrency: 1 }];

    test('its hold stays until it is charged, and its slot for 30 s', async () => {
      const app = await startApp(way, limits);
      const call = await app.leave(CHAT, body, first);
      async function after(delay) {
        await app.clock.advance(delay);
        const [{ used, held }, slots] = await app.meters();
        return { used, held, freeSlots: slots.remaining };
      }
      const held = expect.closeTo(0.041, 2);
      expect(await after(29_999)).toEqual({ used: 0, held, freeSlots: 0 });
      expect(await after(1)).toEqual({ used: 0, held, freeSlots: 1 });
      finish(call);
      expect(await app.charged()).toMatchObject({ input: 20_000, output: 77 });
    });

    test('its slot is freed as soon as it ends', async () => {
      const app = await startApp(way, limits);
      finish(await app.leave(CHAT, body, first));
      await app.charged();
      expect((await app.meters())[1].remaining).toBe(1);
    });

    test.skipIf(way === 'the proxy')("the app's abort has taken effect for the app", async () => {
      const app = await startApp(way);
      await app.leave(CHAT, body, first);
      await expect.poll(() => app.errors).toHaveLength(1);
    });
  });

  test.each([
    ['a file of 100,000 tokens', withFile, 100_000, 0, 0.2004],
    ['three searches', withSearch, 20_000, 3, 0.0704],
  ])('with %s each time, it passes a budget by one call at most', async (_name, body, input, searches, price) => {
    const app = await startApp(way, [{ usd: 1, per: 'month' }]);
    const { opening, search, text, end } = responsesEvents;
    let bill = 0;
    while (bill < 2) {
      const call = await app.leave(RESPONSES, body, opening + search.repeat(searches) + text('Hello'));
      if (!call) break;
      await app.clock.advance('5s');
      call.end(end(input, 50, searches));
      bill += price;
      expect((await app.charged()).usd).toBeCloseTo(bill, 6);
    }
    expect(Math.abs(bill - 1)).toBeLessThanOrEqual(price);
  });

  test('it cannot teach the meter that a model reasons slowly', async () => {
    const app = await startApp(way);
    const body = chatStream('hi', { model: 'gpt-5', max_tokens: undefined });
    const slow = await app.leave(CHAT, chatStream(LONG, { model: 'gpt-5' }), chatEvents.opening);
    await app.clock.advance('1m');
    slow.end(chatEvents.text('a'), chatEvents.end(20_000, 1));
    await app.charged();

    const call = await app.leave(CHAT, body, chatEvents.opening);
    await app.clock.advance('1s');
    await call.stopped();
    const tokensInThatSecond = (await app.charged()).output - 1;
    expect(tokensInThatSecond).toBe(75);
  });

  test.each(['100ms', '20s'])('a cached prompt is charged as cached, if the usage comes %s later', async (delay) => {
    const app = await startApp(way);
    const body = chatStream(words(100_000), { model: 'gpt-5', max_tokens: undefined });
    const call = await app.leave(CHAT, body, chatEvents.text('Hello'));
    await app.clock.advance(delay);
    call.end(chatEvents.end(100_000, 40, 99_000));
    expect((await app.charged()).usd).toBeCloseTo(0.014, 4);
  });
});

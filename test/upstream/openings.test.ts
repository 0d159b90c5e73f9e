import { setTimeout as pause } from 'node:timers/promises';
import Anthropic from '@anthropic-ai/sdk';
import { GoogleGenAI } from '@google/genai';
import OpenAI from 'openai';
import { describe, expect, test } from 'vitest';
import { chatReply, chatRequest, event, words } from '../support/chat.js';
import { gateways, startGateway } from '../support/gateway.js';
import { chatEvents, messagesEvents, responsesEvents, startManualProvider } from '../support/manual-provider.js';
import { until } from '../support/serve.js';
import { exchanges, NEEDS_TRAFFIC } from '../support/traffic.js';
import { setUpUpstream, startProvider } from '../support/upstream.js';

const SSE = { 'content-type': 'text/event-stream' };
const LIMIT = 100_000;
const limits = [{ tokens: LIMIT, per: 'day' }];
const [express] = gateways;
const openai = (url) => new OpenAI({ baseURL: `${url}/v1`, apiKey: 'unused', maxRetries: 0 });
const candidate = (text, rest) => event({ candidates: [{ content: { role: 'model', parts: [{ text }] } }], ...rest });

/** Each format, with a stream that its official client asks for. */
const formats = [
  {
    api: 'openai-chat',
    events: chatEvents,
    open: (url) => openai(url).chat.completions.create(chatRequest('hi', { stream: true })),
    textOf: ({ choices }) => choices[0]?.delta.content,
  },
  {
    api: 'openai-responses',
    events: responsesEvents,
    open: (url) => openai(url).responses.create({ model: 'gpt-4.1', input: 'hi', stream: true }),
    textOf: ({ delta }) => delta,
  },
  {
    api: 'anthropic-messages',
    events: messagesEvents,
    open: (baseURL) =>
      new Anthropic({ baseURL, apiKey: 'unused', maxRetries: 0 }).messages.create(
        chatRequest('hi', { model: 'claude-sonnet-4-6', stream: true }),
      ),
    textOf: ({ delta }) => delta?.text,
  },
  {
    api: 'gemini',
    events: {
      opening: '',
      text: candidate,
      end: (promptTokenCount, candidatesTokenCount) =>
        candidate('', { usageMetadata: { promptTokenCount, candidatesTokenCount } }),
      overloaded: event({ error: { code: 503, status: 'UNAVAILABLE', message: 'Overloaded' } }),
    },
    open: (baseUrl) =>
      new GoogleGenAI({ vertexai: false, apiKey: 'unused', httpOptions: { baseUrl } }).models.generateContentStream({
        model: 'gemini-2.5-flash',
        contents: 'hi',
      }),
    textOf: ({ text }) => text,
  },
];

/** A provider that sends these parts of a stream, with time for each to arrive alone. */
const startStreaming = (...parts) =>
  startProvider(async (_call, res) => {
    res.writeHead(200, SSE);
    for (const part of parts) await new Promise((resolve) => res.write(part, () => pause(5).then(resolve)));
    return res.end();
  });

describe.each(formats)('$api', ({ api, events, open, textOf }) => {
  const answer = events.opening + events.text('Hello') + events.end(20, 30);
  async function read(stream) {
    let text = '';
    for await (const each of await stream) text += textOf(each) ?? '';
    return text;
  }

  describe('an error after the opening events', () => {
    test('goes to the next target, and the one that failed comes to rest', async () => {
      const providers = [await startStreaming(events.opening, events.overloaded), await startStreaming(answer)];
      const app = await startGateway(express, providers, { limits });
      for (let count = 0; count < 8; count++) expect(await read(open(app.url))).toBe('Hello');
      expect(await app.left()).toEqual([LIMIT - 8 * 50]);
      expect(providers[0].calls.length).toBeLessThan(8);
    });

    test('is free when there is no other target', async () => {
      const provider = await startManualProvider();
      const app = await startGateway(express, [provider], { limits });
      const stream = open(app.url);
      (await provider.call()).write(events.opening || ': wait\n\n');
      await stream;
      provider.calls[0].end(events.overloaded);
      await read(stream).catch(() => {});
      expect(await app.left()).toEqual([LIMIT]);
    });
  });

  test('an error after output is passed on, and the output is charged', async () => {
    const failing = await startStreaming(events.opening, events.text(words(40)), events.overloaded);
    const spare = await startStreaming(answer);
    const app = await startGateway(express, [failing, spare], { limits });
    await read(open(app.url)).catch(() => {});
    expect(spare.calls).toEqual([]);
    expect(LIMIT - (await app.left())[0]).toBeGreaterThan(40);
  });

  describe.each(gateways.filter(({ name }) => name === 'Express 5' || name === 'Hono'))('on $name', (gateway) => {
    /** The client has been given a stream, though the first of two targets has sent no output. */
    async function startSilence() {
      const providers = [await startManualProvider(), await startManualProvider()];
      const app = await startGateway(gateway, providers, { limits, maxAttempts: 2 });
      const opening = open(app.url);
      const first = await providers[0].call();
      first.write(events.opening, ': wait\n\n');
      return { app, first, spare: providers[1], stream: await app.elapse(opening) };
    }

    test('a stream that was kept alive goes on with its answer', async () => {
      const { app, first, stream } = await startSilence();
      first.end(events.text('Hello'), events.end(20, 30));
      expect({ text: await read(stream), left: await app.left() }).toEqual({ text: 'Hello', left: [LIMIT - 50] });
    });

    test('it can still go to the next target', async () => {
      const { app, first, spare, stream } = await startSilence();
      first.end(events.overloaded);
      (await spare.call()).end(answer);
      expect({ text: await read(stream), left: await app.left() }).toEqual({ text: 'Hello', left: [LIMIT - 50] });
    });

    test.each([
      ['an error in its stream', (call) => call.end(events.opening, events.overloaded), /has failed/],
      ['an error', (call) => call.reply({ error: { code: 503, message: 'Down' } }, 503), /Down/],
      ['an error in no known shape', (call) => call.reply({ detail: 'Down' }, 503), /Down/],
      ['no answer', (call) => call.cut(), /could not be reached/],
    ])('if that gives %s, the client throws and pays nothing', async (_name, fail, message) => {
      const { app, first, spare, stream } = await startSilence();
      first.end(events.overloaded);
      fail(await spare.call());
      await expect(read(stream)).rejects.toThrow(message);
      expect(await app.left()).toEqual([LIMIT]);
    });
  });

  test.skipIf(exchanges.length === 0 || api === 'gemini')(
    `recorded openings fail over (${NEEDS_TRAFFIC})`,
    async () => {
      const recorded = exchanges.filter((each) => each.api === api && each.stream && each.status === 200);
      const openings = recorded.map(({ responseBody }) => openingOf(responseBody)).filter(Boolean);
      const failing = await startProvider(({ body }, res) =>
        res.writeHead(200, SSE).end(body.user + events.overloaded),
      );
      const spare = await startProvider((_call, res) => res.writeHead(200, SSE).end(answer));
      const path = { 'openai-chat': 'chat/completions', 'openai-responses': 'responses' }[api] ?? 'messages';
      const missed = [];
      for (const user of openings) {
        const body = JSON.stringify(chatRequest('hi', { stream: true, input: 'hi', user }));
        const { upstream } = setUpUpstream([failing, spare]);
        const reply = await upstream.fetch(`${failing.url}/v1/${path}`, { method: 'POST', body });
        if (!(await reply.text()).includes(events.text('Hello'))) missed.push(user);
      }
      expect(openings.length).toBeGreaterThan(30);
      expect(missed).toEqual([]);
    },
  );
});

/** The events of a recorded stream that come before the model has produced anything. */
function openingOf(stream) {
  const events = stream.split(/(?<=\n\r?\n)/);
  const firstOutput = events.findIndex((text) => {
    const { type, choices = [] } = JSON.parse(/^data: ?(\{.*)/m.exec(text)?.[1] ?? '{}');
    if (type) return !/^(message_start|ping|response\.(created|queued|in_progress))$/.test(type);
    return choices.some(({ delta: { role, ...rest } }) => Object.values(rest).some((value) => value?.length > 0));
  });
  return events.slice(0, Math.max(firstOutput, 0)).join('');
}

test.each([
  ['Azure', { delta: { content: '', refusal: null, role: 'assistant' } }],
  ['OpenRouter', { delta: { role: 'assistant', content: '', reasoning: null, reasoning_details: [] } }],
])('the opening of a chat at %s is no output', async (_name, choice) => {
  const opening = event({ id: '', prompt_filter_results: [], choices: [] }) + event({ choices: [choice] });
  const providers = [await startStreaming(opening, chatEvents.overloaded), await startProvider()];
  const reply = await setUpUpstream(providers).ask({ stream: true });
  expect(reply.headers.get('x-tokenweir-target')).toBe('b');
});

test('a stream that is held back gets a comment every two seconds, until its client leaves', async () => {
  const providers = [await startManualProvider(), await startManualProvider()];
  const app = await startGateway(express, providers, { limits });
  const request = app.start(chatRequest('hi', { stream: true }));
  const call = await providers[0].call();
  call.write(chatEvents.opening, ': wait\n\n');
  let text = '';
  (await app.elapse(request.head)).on('data', (data) => (text += data)).on('error', () => {});
  await app.clock.advance('20s');
  await until(() => text.split('\n\n').length > 11);
  expect(text).toMatch(/^(:.*\n\n)+$/);
  request.leave();
  await app.elapse(call.stopped());
  expect({ left: await app.left(), spareCalls: providers[1].calls }).toEqual({ left: [LIMIT - 8], spareCalls: [] });
});

describe('attempts that are cut', () => {
  const shared = [...limits, { tokens: LIMIT, per: 'day', by: 'all' }];
  const start = JSON.stringify(chatReply(8, 90, words(90))).slice(0, -100);
  const startCutting = (cuts) =>
    startProvider(({ number }, res) => {
      if (number >= cuts) return undefined;
      res.writeHead(200, { 'content-type': 'application/json' }).write(start, () => res.destroy());
      return res;
    });

  test.each([
    [6, 502, 0],
    [2, 200, 50],
  ])("with %i of them, only the operator's limits count them", async (cuts, status, served) => {
    const provider = await startCutting(cuts);
    const app = await startGateway(express, [provider], { limits: shared, deadline: '1h' });
    expect((await app.elapse(app.post())).status).toBe(status);
    const [callers, operators] = (await app.left()).map((left) => LIMIT - left);
    expect(callers).toBe(served);
    expect((operators - served) / cuts).toBeGreaterThan(98 / 2);
    expect((operators - served) / cuts).toBeLessThan(98 * 2);
  });
});

import http from 'node:http';
import { json } from 'node:stream/consumers';
import { createOpenAI } from '@ai-sdk/openai';
import { AbstractChat, convertToModelMessages, DefaultChatTransport, streamText, type UIMessage } from 'ai';
import { memoryStore } from 'tokenweir';
import { rateLimit, refusalOf } from 'tokenweir/fetch';
import { instrument } from 'tokenweir/upstream';
import { expect, onTestFinished, test } from 'vitest';
import { readChatError } from '../../examples/chat-error.js';
import { chatChunk, chatEnd, event } from '../support/chat.js';
import { collect } from '../support/limiter.js';
import { chargesOf, startExample, warningsOf } from '../support/processes.js';
import { host, until } from '../support/serve.js';

/** What `useChat` runs, with its state in a plain object instead of React's. */
class Chat extends AbstractChat<UIMessage> {
  statuses = [];

  constructor(api, send = fetch) {
    const state = {
      status: 'ready' as const,
      error: undefined,
      messages: [],
      pushMessage: (message) => state.messages.push(message),
      popMessage: () => state.messages.pop(),
      replaceMessage: (index, message) => state.messages.splice(index, 1, message),
      snapshot: (value) => structuredClone(value),
    };
    const noteStatus = (response) => this.statuses.push(response.status) && response;
    super({ state, transport: new DefaultChatTransport({ api, fetch: (...args) => send(...args).then(noteStatus) }) });
  }

  get shown() {
    return {
      status: this.statuses.at(-1),
      text: this.lastMessage.parts.map((part) => (part.type === 'text' ? part.text : '')).join(''),
      error: this.error && readChatError(this.error),
    };
  }
}

const finish = (finish_reason, delta = {}) => event({ choices: [{ index: 0, delta, finish_reason }] });
const tool_calls = [{ index: 0, id: 'call_1', type: 'function', function: { name: 'time', arguments: '{}' } }];
const answer = (inputTokens) => chatChunk('It is noon.') + finish('stop') + chatEnd(inputTokens, 100);
const toolCall = (inputTokens) =>
  chatChunk('One moment. ') + finish('tool_calls', { tool_calls }) + chatEnd(inputTokens, 100);

/** gpt-4.1-mini costs $0.40 for a million tokens in, and $1.60 out. The example's budget is a cent. */
const chargeFor = (inputTokens) => ({ usd: expect.closeTo((inputTokens * 0.4 + 160) / 1e6, 9), source: 'reported' });
const spent = { code: 'insufficient_quota', message: expect.stringMatching(/^Budget "daily" has too little left/) };

/** Runs the Hono example before a provider that gives these streams in turn, and then errors. */
async function startChat(...streams) {
  const calls = [];
  const provider = http.createServer(async (req, res) => {
    const stream = streams[calls.push(await json(req)) - 1];
    if (stream) res.writeHead(200, { 'content-type': 'text/event-stream' }).end(stream);
    else res.writeHead(400).end(JSON.stringify({ error: { message: 'A secret of the provider.' } }));
  });
  const example = startExample('hono', {
    PROVIDER_BASE_URL: `${await host(provider)}/v1`,
    PROVIDER_API_KEY: 'sk-test',
  });
  const [, url] = await example.printed(/Listening on (\S+)/);
  const charges = async (count) => (await until(() => chargesOf(example).length >= count)) && chargesOf(example);
  return { example, calls, charges, chat: new Chat(`${url}/api/chat`) };
}

test('useChat is charged each step, and learns at the door that the budget is spent', async () => {
  const { example, calls, charges, chat } = await startChat(toolCall(50), answer(24_000));
  await chat.sendMessage({ text: 'What time is it?' });
  expect(chat.shown).toEqual({ status: 200, text: 'One moment. It is noon.', error: undefined });

  await chat.sendMessage({ text: 'And now?' });
  expect(chat.shown).toMatchObject({ status: 402, error: spent });
  expect(await charges(2)).toEqual([chargeFor(50), chargeFor(24_000)]);
  expect({ calls: calls.length, warnings: warningsOf(example) }).toEqual({ calls: 2, warnings: [] });
});

test('useChat learns that the budget ran out between steps, and keeps the text so far', async () => {
  const { example, calls, charges, chat } = await startChat(toolCall(24_000));
  await chat.sendMessage({ text: 'What time is it?' });
  expect(chat.shown).toEqual({ status: 200, text: 'One moment. ', error: spent });
  expect(await charges(1)).toEqual([chargeFor(24_000)]);
  expect({ calls: calls.length, warnings: warningsOf(example) }).toEqual({ calls: 1, warnings: [] });
  expect(example.output()).not.toContain('What time');
});

test("useChat is not shown a provider's error", async () => {
  const { example, chat } = await startChat();
  await chat.sendMessage({ text: 'What time is it?' });
  expect(chat.shown).toMatchObject({ status: 200, error: { message: 'Something went wrong.' } });
  expect(chat.error.message).toBe('An error occurred.');
  await example.printed(/A secret of the provider/);
});

test('a fetch handler with no estimate tells useChat of a spent budget in its stream', async () => {
  onTestFinished(instrument());
  const calls = [];
  const baseURL = `${await host(http.createServer((req, res) => calls.push(req.url) && res.end()))}/v1`;
  const limits = [{ name: 'daily', usd: 0.01, per: 'day' as const }];
  const limit = rateLimit({ key: () => 'acme', estimate: false, store: memoryStore(), limits });
  const warnings = collect(limit.limiter, 'warning');
  await limit.limiter.adjust({ key: 'acme' }, { usd: 0.01 });
  const POST = limit.wrap(async (request) => {
    const messages = await convertToModelMessages((await request.json()).messages);
    const model = createOpenAI({ baseURL, apiKey: 'sk-test' })('gpt-4.1-mini');
    return streamText({ model, messages, onError() {} }).toUIMessageStreamResponse({
      onError: (error) => JSON.stringify({ error: refusalOf(error) }),
    });
  });

  const chat = new Chat('http://127.0.0.1/api/chat', (url, init) => POST(new Request(url, init)));
  await chat.sendMessage({ text: 'What time is it?' });
  expect(chat.shown).toMatchObject({ status: 200, error: spent });
  const [{ used }] = await limit.limiter.remaining({ key: 'acme' });
  expect({ used, calls, warnings }).toEqual({ used: 0.01, calls: [], warnings: [] });
});

import { text as textOf } from 'node:stream/consumers';
import { createAnthropic } from '@ai-sdk/anthropic';
import { createAnthropic as createAnthropic2 } from '@ai-sdk/anthropic2';
import { createOpenAI } from '@ai-sdk/openai';
import Anthropic from '@anthropic-ai/sdk';
import { GoogleGenAI } from '@google/genai';
import { ChatAnthropic } from '@langchain/anthropic';
import { tool as langChainTool } from '@langchain/core/tools';
import { createReactAgent } from '@langchain/langgraph/prebuilt';
import { ChatOpenAI, OpenAIEmbeddings } from '@langchain/openai';
import * as agents from '@openai/agents';
import * as ai from 'ai';
import * as ai5 from 'ai5';
import axios from 'axios';
import { Gaxios } from 'gaxios';
import { Ollama } from 'ollama';
import OpenAI from 'openai';
import OpenAI4 from 'openai4';
import { refusalOf } from 'tokenweir/upstream';
import { beforeEach, describe, expect, test } from 'vitest';
import { z } from 'zod';
import { startBillingProvider } from '../support/billing-provider.js';
import { chatRequest } from '../support/chat.js';
import { joined } from '../support/clients.js';
import { frameworks } from '../support/frameworks.js';
import { Agent, budgetOf, chargesIn, instrumented, useDispatcher } from '../support/instrument.js';
import { collect } from '../support/limiter.js';
import { latch, serve } from '../support/serve.js';
import { startProvider } from '../support/upstream.js';

agents.setTracingDisabled(true);
// With no names to look up, no SDK can reach a host of its own.
beforeEach(() => void useDispatcher(new Agent({ connect: { lookup: (name, _, done) => done(new Error(name)) } })));

const MAX_STEPS = 50;
const apiKey = 'unused';
const model = 'gpt-4.1';
const openai = (url) => new OpenAI({ baseURL: `${url}/v1`, apiKey });
const langChain = (url) => ({ model, apiKey, configuration: { baseURL: `${url}/v1` } });
const look = { name: 'look', description: 'Looks.', execute: async () => 'nothing there' };

function aiSdk(model, { generateText, stepCountIs, streamText } = ai) {
  const tools = { look: { ...look, inputSchema: z.object({}) } };
  const options = { model, tools, stopWhen: stepCountIs(MAX_STEPS), maxOutputTokens: 1000 };
  return async (prompt, stream) => {
    if (!stream) return (await generateText({ ...options, prompt })).text;
    return joined(streamText({ ...options, prompt, onError() {} }).fullStream, (part) => {
      if (part.type === 'error') throw part.error;
      return part.text;
    });
  };
}

/* Each makes one client, and gives a function from a prompt to the text of its reply. */

const loops = {
  'the AI SDK on chat': (url) => aiSdk(createOpenAI({ baseURL: `${url}/v1`, apiKey }).chat(model)),
  'the AI SDK on Responses': (url) => aiSdk(createOpenAI({ baseURL: `${url}/v1`, apiKey })(model)),
  LangGraph(url) {
    const tools = [langChainTool(look.execute, { ...look, schema: z.object({}) })];
    const agent = createReactAgent({ llm: new ChatOpenAI({ ...langChain(url), maxTokens: 1000 }), tools });
    const options = { recursionLimit: 2 * MAX_STEPS };
    return async (content, stream) => {
      const input = { messages: [{ role: 'user', content }] };
      if (!stream) return (await agent.invoke(input, options)).messages.at(-1).content;
      const chunks = agent.stream(input, { ...options, streamMode: 'messages' });
      return joined(chunks, ([{ type, content }]) => (type === 'ai' ? content : ''));
    };
  },
  '@openai/agents'(url) {
    const agent = new agents.Agent({
      name: 'Looker',
      model: new agents.OpenAIResponsesModel(openai(url), model),
      modelSettings: { maxTokens: 1000 },
      tools: [agents.tool({ ...look, parameters: z.object({}) })],
    });
    const runner = new agents.Runner({ tracingDisabled: true });
    return async (prompt, stream) => {
      const result = await runner.run(agent, prompt, { stream, maxTurns: MAX_STEPS });
      return stream ? joined(result.toTextStream(), (text) => text) : result.finalOutput;
    };
  },
};

function openaiChat({ chat: { completions } }) {
  return async (prompt, stream) => {
    const reply = await completions.create(chatRequest(prompt, { stream }));
    // This would throw on the chunk that has only usage.
    return stream ? joined(reply, ({ choices }) => choices[0].delta.content) : reply.choices[0].message.content;
  };
}

/** `request` is that of axios or of gaxios, which take the same options. */
function httpClient(url, request) {
  return async (prompt, stream) => {
    const body = chatRequest(prompt, { model: 'claude-sonnet-5', stream });
    const responseType = stream ? 'stream' : 'json';
    const { data } = await request({ url: `${url}/v1/messages`, method: 'POST', data: body, responseType });
    return stream ? /"text":"(\w+)"/.exec(await textOf(data))[1] : data.content[0].text;
  };
}

const clients = {
  'OpenAI chat': (url) => openaiChat(openai(url)),
  'OpenAI 4': (url) => openaiChat(new OpenAI4({ baseURL: `${url}/v1`, apiKey })),
  'OpenAI Responses'(url) {
    const { responses } = openai(url);
    return async (input, stream) => {
      const reply = await responses.create({ model, input, stream });
      return stream ? joined(reply, ({ delta }) => delta) : reply.output_text;
    };
  },
  Anthropic(url) {
    const { messages } = new Anthropic({ baseURL: url, apiKey });
    return async (prompt, stream) => {
      const request = chatRequest(prompt, { model: 'claude-sonnet-5' });
      return stream ? messages.stream(request).finalText() : (await messages.create(request)).content[0].text;
    };
  },
  Google(url) {
    const { models } = new GoogleGenAI({ vertexai: false, apiKey, httpOptions: { baseUrl: url } });
    return async (contents, stream) => {
      const request = { model: 'gemini-2.5-flash', contents };
      if (stream) return joined(models.generateContentStream(request), ({ text }) => text);
      return (await models.generateContent(request)).text;
    };
  },
  'the AI SDK on Anthropic': (url) => aiSdk(createAnthropic({ baseURL: `${url}/v1`, apiKey })('claude-sonnet-5')),
  'the AI SDK 5': (url) => aiSdk(createAnthropic2({ baseURL: `${url}/v1`, apiKey })('claude-sonnet-5'), ai5),
  'LangChain on Anthropic'(url) {
    const chat = new ChatAnthropic({ model: 'claude-sonnet-5', apiKey, anthropicApiUrl: url, maxTokens: 100 });
    return async (prompt, stream) =>
      stream ? joined(chat.stream(prompt), ({ text }) => text) : (await chat.invoke(prompt)).text;
  },
  Ollama(host) {
    const ollama = new Ollama({ host });
    return async (content, stream) => {
      const reply = await ollama.chat({ model, messages: [{ role: 'user', content }], stream });
      return stream ? joined(reply, ({ message }) => message.content) : reply.message.content;
    };
  },
  axios: (url) => httpClient(url, axios.create({ proxy: false }).request),
  gaxios: (url) => httpClient(url, (options) => new Gaxios().request({ ...options, noProxy: [url] })),
  ...loops,
};

/** Ollama's own API, with a bill for each tenant. */
async function startOllama() {
  const bills = {};
  const provider = await startProvider(({ body }, res) => {
    const [tenant, index] = /tenant-(\d+)/.exec(body.messages[0].content);
    const [input, output] = [100 + Number(index), 20];
    bills[tenant] = { input, output, micros: 2 * input + 8 * output };
    const part = (content) => ({ model, message: { role: 'assistant', content }, done: false });
    const last = (content) => ({ ...part(content), done: true, prompt_eval_count: input, eval_count: output });
    if (!body.stream) return [200, last('Hello')];
    res.writeHead(200, { 'content-type': 'application/x-ndjson' });
    return res.end(`${JSON.stringify(part('Hello'))}\n${JSON.stringify(last(''))}\n`);
  });
  return { ...provider, bills };
}

const providerFor = (name) => (name === 'Ollama' ? startOllama() : startBillingProvider());

/** An app whose handler knows nothing of tokenweir. Its handlers start together, once all the tenants have come. */
async function askAll(ask, { framework = frameworks[1], tenants = 50, usd = 10, isWatched = false } = {}) {
  if (!isWatched) instrumented();
  const arrived = latch();
  async function handler({ headers }) {
    if (app.seen.length === tenants) arrived.open();
    await arrived.opened;
    return { body: { text: await ask(headers['x-tenant']) } };
  }
  const key = ({ headers }) => headers['x-tenant'];
  const app = await serve(framework, { ...budgetOf(usd), key, ...(!isWatched && { estimate: false }) }, { handler });
  const events = collect(app.limiter, 'settle');
  const names = Array.from({ length: tenants }, (_, index) => `tenant-${index}`);
  const replies = await Promise.all(names.map((name) => app.post({}, { path: '/ask', headers: { 'x-tenant': name } })));
  await app.idle();

  const charges = chargesIn(events);
  for (const key of names) {
    const [{ used, held }] = await app.limiter.remaining({ key });
    expect([Math.round(used * 1e6), held]).toEqual([charges[key]?.micros ?? 0, 0]);
  }
  return { app, charges, replies: replies.map((reply) => reply.json()) };
}

describe.each([
  ['whole', false],
  ['streamed', true],
])('%s replies', (_name, stream) => {
  test.each(Object.keys(clients))('50 tenants who share %s, made earlier, each pay their own bill', async (name) => {
    const provider = await providerFor(name);
    const ask = clients[name](provider.url);
    const { app, charges, replies } = await askAll((prompt) => ask(prompt, stream));
    expect(replies).toEqual(Array(50).fill({ text: 'Hello' }));
    expect(provider.calls).toHaveLength(name in loops ? 100 : 50);
    expect(charges).toEqual(provider.bills);
    expect(app.warnings).toEqual([]);
  });

  test.each(Object.keys(clients))('a plain app.use() charges 10 tenants who share %s their own bills', async (name) => {
    const provider = await providerFor(name);
    const ask = clients[name](provider.url);
    const { app, charges, replies } = await askAll((prompt) => ask(prompt, stream), { tenants: 10, isWatched: true });
    expect(replies).toEqual(Array(10).fill({ text: 'Hello' }));
    expect(app.warnings.map(({ code }) => code)).not.toContain('call_after_response');
    // Watching changes no call, so a chat stream that does not ask for its usage has none.
    const hasUsage = !stream || !['OpenAI chat', 'OpenAI 4'].includes(name);
    if (hasUsage) expect(charges).toEqual(provider.bills);
    else expect(charges['tenant-0']).toEqual({ input: 10, output: 1, micros: 28 });
  });

  test.each(Object.keys(clients))('%s is stopped by a budget that cannot pay, and does not retry', async (name) => {
    const provider = await providerFor(name);
    const ask = clients[name](provider.url);
    const stopped = (prompt) => ask(prompt, stream).catch(() => 'stopped');
    const { app, replies } = await askAll(stopped, { tenants: 1, usd: 0.000001 });
    expect({ replies, sent: provider.calls.length, refused: app.limiter.stats().refused }).toEqual({
      replies: [{ text: 'stopped' }],
      sent: 0,
      refused: 1,
    });
  });

  test.each(Object.keys(loops))('a loop of %s stops at the budget, and does not retry', async (name) => {
    const provider = await startBillingProvider({ toolCalls: Infinity, usage: [10, 1000] });
    const ask = loops[name](provider.url);
    const stopped = (prompt) => ask(prompt, stream).catch((error) => refusalOf(error)?.status ?? String(error));
    const { app, charges, replies } = await askAll(stopped, { tenants: 1, usd: 0.03 });
    expect(replies).toEqual([{ text: 402 }]);
    expect(app.limiter.stats().refused).toBe(1);
    expect(charges).toEqual(provider.bills);
    // Three whole replies fit, and a fourth with a lowered cap.
    expect(provider.calls).toHaveLength(4);
    expect(charges['tenant-0'].micros).toBeGreaterThan(29_000);
    expect(charges['tenant-0'].micros).toBeLessThanOrEqual(30_000);
  });
});

test.each(frameworks)('each tenant pays its own bill on $name', async (framework) => {
  const provider = await startBillingProvider();
  const ask = clients['OpenAI chat'](provider.url);
  const { charges } = await askAll((prompt) => ask(prompt, true), { framework, tenants: 10 });
  expect(charges).toEqual(provider.bills);
});

test.each([
  [{ maxConcurrency: Infinity }, true],
  [{}, false],
])("LangChain's shared embeddings with %o bill the right tenants: %s", async (options, isRight) => {
  const provider = await startBillingProvider();
  const embeddings = new OpenAIEmbeddings({ ...langChain(provider.url), ...options });
  const { charges } = await askAll((prompt) => embeddings.embedQuery(prompt), { tenants: 10 });
  (isRight ? expect(charges) : expect(charges).not).toEqual(provider.bills);
});

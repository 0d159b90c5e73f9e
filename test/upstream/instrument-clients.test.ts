import { createAnthropic } from '@ai-sdk/anthropic';
import { createOpenAI } from '@ai-sdk/openai';
import Anthropic from '@anthropic-ai/sdk';
import { GoogleGenAI } from '@google/genai';
import { tool as langChainTool } from '@langchain/core/tools';
import { createReactAgent } from '@langchain/langgraph/prebuilt';
import { ChatOpenAI, OpenAIEmbeddings } from '@langchain/openai';
import * as agents from '@openai/agents';
import { generateText, stepCountIs, streamText } from 'ai';
import OpenAI from 'openai';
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

agents.setTracingDisabled(true);
// With no names to look up, no SDK can reach a host of its own.
beforeEach(() => void useDispatcher(new Agent({ connect: { lookup: (name, _, done) => done(new Error(name)) } })));

const MAX_STEPS = 50;
const apiKey = 'unused';
const model = 'gpt-4.1';
const openai = (url) => new OpenAI({ baseURL: `${url}/v1`, apiKey });
const langChain = (url) => ({ model, apiKey, configuration: { baseURL: `${url}/v1` } });
const look = { name: 'look', description: 'Looks.', execute: async () => 'nothing there' };

function aiSdk(model) {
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

const clients = {
  'OpenAI chat'(url) {
    const { completions } = openai(url).chat;
    return async (prompt, stream) => {
      const reply = await completions.create(chatRequest(prompt, { stream }));
      // This would throw on the chunk that has only usage.
      return stream ? joined(reply, ({ choices }) => choices[0].delta.content) : reply.choices[0].message.content;
    };
  },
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
  ...loops,
};

/** An app whose handler knows nothing of tokenweir. Its handlers start together, once all the tenants have come. */
async function askAll(ask, { framework = frameworks[1], tenants = 50, usd = 10 } = {}) {
  instrumented();
  const arrived = latch();
  async function handler({ headers }) {
    if (app.seen.length === tenants) arrived.open();
    await arrived.opened;
    return { body: { text: await ask(headers['x-tenant']) } };
  }
  const key = ({ headers }) => headers['x-tenant'];
  const app = await serve(framework, { ...budgetOf(usd), key, estimate: false }, { handler });
  const events = collect(app.limiter, 'settle');
  const names = Array.from({ length: tenants }, (_, index) => `tenant-${index}`);
  const replies = await Promise.all(names.map((name) => app.post({}, { path: '/ask', headers: { 'x-tenant': name } })));
  await app.idle();

  const charges = chargesIn(events);
  for (const key of names) {
    const [{ used, held }] = await app.limiter.remaining({ key });
    expect([Math.round(used * 1e6), held]).toEqual([charges[key].micros, 0]);
  }
  return { app, charges, replies: replies.map((reply) => reply.json()) };
}

describe.each([
  ['whole', false],
  ['streamed', true],
])('%s replies', (_name, stream) => {
  test.each(Object.keys(clients))('50 tenants who share %s, made earlier, each pay their own bill', async (name) => {
    const provider = await startBillingProvider();
    const ask = clients[name](provider.url);
    const { app, charges, replies } = await askAll((prompt) => ask(prompt, stream));
    expect(replies).toEqual(Array(50).fill({ text: 'Hello' }));
    expect(provider.calls).toHaveLength(name in loops ? 100 : 50);
    expect(charges).toEqual(provider.bills);
    expect(app.warnings).toEqual([]);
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

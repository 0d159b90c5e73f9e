import { createAnthropic } from '@ai-sdk/anthropic';
import { createAnthropic as createAnthropic2 } from '@ai-sdk/anthropic2';
import { createOpenAI } from '@ai-sdk/openai';
import Anthropic from '@anthropic-ai/sdk';
import { BedrockRuntimeClient, ConverseCommand, InvokeModelCommand } from '@aws-sdk/client-bedrock-runtime';
import { GoogleGenAI } from '@google/genai';
import { ChatAnthropic } from '@langchain/anthropic';
import { ChatOpenAI } from '@langchain/openai';
import { NodeHttpHandler } from '@smithy/node-http-handler';
import { embed, generateText } from 'ai';
import { generateText as generateText5 } from 'ai5';
import OpenAI from 'openai';
import { expect, test } from 'vitest';
import { chatReply } from '../support/chat.js';
import { collect, setUp } from '../support/limiter.js';
import { setUpUpstream, startProvider } from '../support/upstream.js';

// Every call has 10,000 tokens in and 1,000 out. 4,000 are cache reads, and for Claude 1,000 more are cache writes.
const GPT = { usd: 0.022, usage: { inputTokens: 10_000, cacheReadTokens: 4000, outputTokens: 1000 } };
const CLAUDE = { usd: 0.03495, usage: { ...GPT.usage, cacheWriteTokens: 1000 } };
const GEMINI = { ...GPT, usd: 0.018 };
const claude = 'claude-sonnet-4-6';
const onBedrock = `global.anthropic.${claude}`;

const message = {
  id: 'msg_1',
  type: 'message',
  role: 'assistant',
  model: claude,
  content: [{ type: 'text', text: 'Hello' }],
  stop_reason: 'end_turn',
  usage: { input_tokens: 5000, cache_read_input_tokens: 4000, cache_creation_input_tokens: 1000, output_tokens: 1000 },
};

function replyAt(path) {
  if (/messages|invoke/.test(path)) return message;
  if (path.includes('converse')) {
    const usage = {
      inputTokens: 5000,
      cacheReadInputTokens: 4000,
      cacheWriteInputTokens: 1000,
      outputTokens: 1000,
      totalTokens: 11_000,
    };
    return { output: { message: { role: 'assistant', content: [{ text: 'Hello' }] } }, stopReason: 'end_turn', usage };
  }
  if (path.includes('generateContent')) {
    const usageMetadata = {
      promptTokenCount: 10_000,
      cachedContentTokenCount: 4000,
      candidatesTokenCount: 400,
      thoughtsTokenCount: 600,
    };
    return { candidates: [{ content: { parts: [{ text: 'Hello' }] } }], usageMetadata };
  }
  if (path.includes('interactions')) {
    const usage = {
      total_input_tokens: 10_000,
      total_cached_tokens: 4000,
      total_output_tokens: 400,
      total_thought_tokens: 600,
    };
    return { id: 'v1_a', status: 'completed', steps: [], usage };
  }
  if (path.includes('responses')) {
    const usage = { input_tokens: 10_000, input_tokens_details: { cached_tokens: 4000 }, output_tokens: 1000 };
    return { id: 'resp_1', object: 'response', created_at: 1, model: 'gpt-4.1', output: [], usage };
  }
  const reply = chatReply(10_000, 1000);
  return { ...reply, usage: { ...reply.usage, prompt_tokens_details: { cached_tokens: 4000 } } };
}

const apiKey = 'unused';
const messages = [{ role: 'user', content: 'hi' }];
const openai = (url) => new OpenAI({ baseURL: url, apiKey });
const google = (url) => new GoogleGenAI({ vertexai: false, apiKey, httpOptions: { baseUrl: url } });
const credentials = { accessKeyId: 'unused', secretAccessKey: 'unused' };
const bedrock = (endpoint) =>
  new BedrockRuntimeClient({ endpoint, region: 'us-east-1', credentials, requestHandler: new NodeHttpHandler() });
const prompt = 'hi';

/** The SDK, the model, what it must cost, how to get its response, and the field of that with the usage object. */
const sdks = [
  ['OpenAI chat', 'gpt-4.1', GPT, (url, model) => openai(url).chat.completions.create({ model, messages }), 'usage'],
  ['OpenAI responses', 'gpt-4.1', GPT, (url, model) => openai(url).responses.create({ model, input: 'hi' }), 'usage'],
  [
    'Anthropic',
    claude,
    CLAUDE,
    (url, model) => new Anthropic({ baseURL: url, apiKey }).messages.create({ model, messages, max_tokens: 9 }),
    'usage',
  ],
  [
    'Google',
    'gemini-2.5-pro',
    GEMINI,
    (url, model) => google(url).models.generateContent({ model, contents: 'hi' }),
    'usageMetadata',
  ],
  [
    'Google interactions',
    'gemini-2.5-pro',
    GEMINI,
    (url, model) => google(url).interactions.create({ model, input: 'hi' }),
    'usage',
  ],
  [
    'AWS Converse',
    onBedrock,
    CLAUDE,
    (url, modelId) => bedrock(url).send(new ConverseCommand({ modelId, messages: [] })),
    'usage',
  ],
  [
    'AWS InvokeModel',
    onBedrock,
    CLAUDE,
    (url, modelId) => bedrock(url).send(new InvokeModelCommand({ modelId, body: '{}' })),
  ],
  [
    'AI SDK 6 on OpenAI',
    'gpt-4.1',
    GPT,
    (baseURL, id) => generateText({ model: createOpenAI({ baseURL, apiKey })(id), prompt }),
    'usage',
  ],
  [
    'AI SDK 6 on Anthropic',
    claude,
    CLAUDE,
    (baseURL, id) => generateText({ model: createAnthropic({ baseURL, apiKey })(id), prompt }),
    'totalUsage',
  ],
  [
    'AI SDK 5 on Anthropic',
    claude,
    CLAUDE,
    (baseURL, id) => generateText5({ model: createAnthropic2({ baseURL, apiKey })(id), prompt }),
  ],
  [
    'LangChain on OpenAI',
    'gpt-4.1',
    GPT,
    (baseURL, model) => new ChatOpenAI({ model, apiKey, configuration: { baseURL } }).invoke('hi'),
    'usage_metadata',
  ],
  [
    'LangChain on Anthropic',
    claude,
    CLAUDE,
    (anthropicApiUrl, model) => new ChatAnthropic({ model, apiKey, anthropicApiUrl }).invoke('hi'),
    'usage_metadata',
  ],
];

test.each(sdks)('settle and add take a response from %s, and its usage', async (_name, model, expected, ask, field) => {
  const provider = await startProvider(({ url }) => [200, replyAt(url)]);
  const response = await ask(provider.url, model);
  const { limiter } = setUp([{ tokens: 1e6 }]);
  const settled = collect(limiter, 'settle');
  for (const report of field ? [response, response[field]] : [response]) {
    await limiter.run({ model }, (lease) => lease.settle(report));
    await limiter.run({ model }, (lease) => lease.add(report));
  }
  expect(settled).toMatchObject(Array(field ? 4 : 2).fill({ ...expected, source: 'reported' }));
});

const longCache = {
  ...message.usage,
  cache_creation: { ephemeral_1h_input_tokens: 1000 },
  server_tool_use: { web_search_requests: 5 },
};
const aiClaude = (baseURL) => generateText({ model: createAnthropic({ baseURL, apiKey })(claude), prompt });

test.each([
  ["Claude's cache and searches", { ...message, usage: longCache }, aiClaude, 0.0872],
  ['those in its usage alone', { ...message, usage: longCache }, async (url) => (await aiClaude(url)).usage, 0.0872],
  [
    "OpenAI's tier",
    { ...chatReply(10_000, 1000), service_tier: 'priority' },
    (baseURL) => generateText({ model: createOpenAI({ baseURL, apiKey }).chat('gpt-4.1'), prompt }),
    0.049,
  ],
  [
    'an embedding',
    { model: 'text-embedding-3-small', data: [{ embedding: [1] }], usage: { prompt_tokens: 1e6 } },
    (baseURL) => embed({ model: createOpenAI({ baseURL, apiKey }).embedding('text-embedding-3-small'), value: prompt }),
    0.02,
  ],
])("the AI SDK's result is charged for %s", async (_name, reply, ask, usd) => {
  const provider = await startProvider(() => [200, reply]);
  const { limiter } = setUp([{ tokens: 1e7 }]);
  const settled = collect(limiter, 'settle');
  await limiter.run({ model: claude }, async (lease) => lease.settle(await ask(provider.url)));
  expect(settled[0].usd).toBe(usd);
});

test("the AI SDK's result is the same call as the one that upstream saw", async () => {
  const provider = await startProvider(({ url }) => [200, replyAt(url)]);
  const { upstream } = setUpUpstream([provider]);
  const { limiter } = setUp([{ tokens: 1e6 }]);
  const settled = collect(limiter, 'settle');
  await limiter.run({}, async (lease) => {
    const model = createAnthropic({ baseURL: `${provider.url}/v1`, apiKey, fetch: upstream.fetchFor(lease) })(claude);
    lease.settle(await generateText({ model, prompt }));
  });
  expect(settled).toMatchObject([CLAUDE]);
});

test.each([
  {},
  { tokens: 5 },
  { choices: [{ text: 'a secret' }] },
  { usage: Promise.resolve({}) },
  { usage: { prompt_tokens: -1 } },
  'text',
  null,
])('%j has no usage, and throws without showing its text', async (report) => {
  const lease = await setUp([{ tokens: 1e6 }]).limiter.acquire();
  expect(() => lease.settle(report)).toThrow(/^tokenweir: usage must be (?!.*secret)/);
});

import { EventStreamCodec } from '@smithy/eventstream-codec';
import { memoryStore } from 'tokenweir';
import { describe, expect, test } from 'vitest';
import { chatReply, event, words } from '../support/chat.js';
import { frameworks } from '../support/frameworks.js';
import { collect, setUp } from '../support/limiter.js';
import { recordings } from '../support/media.js';
import { serve } from '../support/serve.js';
import { setUpUpstream } from '../support/upstream.js';

const limits = [{ usd: 100, per: 'month' }];
const hi = [{ role: 'user', content: 'hi' }];
const tokens = (input_tokens, output_tokens) => ({ input_tokens, output_tokens });
const MP3 = Buffer.concat([Buffer.from('ID3\x04\0'), Buffer.alloc(200_000, 0xff)]);

const codec = new EventStreamCodec(
  (bytes) => Buffer.from(bytes).toString(),
  (text) => Buffer.from(text),
);
const awsStream = (...events) =>
  Buffer.concat(events.map((each) => codec.encode({ headers: {}, body: Buffer.from(JSON.stringify(each)) })));
const wrapped = (each) => ({ bytes: Buffer.from(JSON.stringify(each)).toString('base64') });

function form(fields) {
  const data = new FormData();
  for (const [name, value] of Object.entries(fields))
    data.set(name, Buffer.isBuffer(value) ? new File([value], 'a') : value);
  return data;
}

const sonnet = 'us.anthropic.claude-sonnet-4-5-20250929-v1%3A0';
const converse = { messages: [{ role: 'user', content: [{ text: 'hi' }] }] };
const inBatch = (model) => ({
  params: { model, max_tokens: 1000, messages: [{ role: 'user', content: words(10_000) }] },
});

/** The name, path, request and reply of a call, what it costs, and any headers of the reply. */
const calls = [
  ['speech', '/v1/audio/speech', { model: 'tts-1', input: 'a'.repeat(200) }, MP3, 0.003],
  [
    'speech with no price',
    '/v1/audio/speech',
    { model: 'other', input: 'a'.repeat(200) },
    Buffer.alloc(2e5, 'a'),
    0.006,
  ],
  [
    'a transcript as text',
    '/v1/audio/transcriptions',
    form({ model: 'whisper-1', file: recordings.wav(30) }),
    'Hello',
    0.003,
  ],
  [
    'a transcript with usage',
    '/v1/audio/transcriptions',
    form({ model: 'whisper-1', file: recordings.wav(1) }),
    { usage: { type: 'duration', seconds: 600 } },
    0.06,
  ],
  [
    'a transcript by the token',
    '/v1/audio/transcriptions',
    form({ model: 'gpt-4o-transcribe', file: recordings.wav(1) }),
    { usage: { ...tokens(1000, 100), input_token_details: { audio_tokens: 1000 } } },
    0.007,
  ],
  [
    'images with no price',
    '/v1/images/generations',
    { model: 'other', prompt: 'a', n: 2, max_tokens: 1 },
    { data: [{ b64_json: 'A'.repeat(1e6) }] },
    0.5,
  ],
  [
    'an edited image',
    '/v1/images/edits',
    form({ model: 'gpt-image-1', prompt: 'a', image: MP3 }),
    { usage: tokens(100, 4000) },
    0.1605,
  ],
  ['a video', '/v1/videos', { model: 'sora-2', prompt: 'a', seconds: '8' }, { id: 'video_1' }, 0.8],
  [
    'a video from Veo',
    '/v1beta/models/veo-3.0-generate-001:predictLongRunning',
    { instances: [{ prompt: 'a' }] },
    { name: 'a' },
    4,
  ],
  ['pages', '/v1/ocr', { model: 'mistral-ocr-2505', document: {} }, { usage_info: { pages_processed: 20 } }, 0.02],
  [
    "Cohere's rerank",
    '/v2/rerank',
    { model: 'rerank-v3.5', query: 'a', documents: ['b'] },
    { meta: { billed_units: { search_units: 3 } } },
    0.006,
  ],
  [
    "Voyage's rerank",
    '/v1/rerank',
    { model: 'rerank-2.5', query: 'a', documents: ['b'] },
    { usage: { total_tokens: 1e6 } },
    0.05,
  ],
  [
    "Cohere's embed",
    '/v2/embed',
    { model: 'embed-v4.0', texts: ['a'] },
    { meta: { billed_units: { input_tokens: 1e6 } } },
    0.12,
  ],
  [
    "Cohere's chat",
    '/v1/chat',
    { model: 'command-a-03-2025', message: 'hi' },
    { meta: { billed_units: tokens(1000, 100), tokens: tokens(1500, 110) } },
    0.0035,
  ],
  [
    'moderation',
    '/v1/moderations',
    { model: 'omni-moderation-latest', input: words(500) },
    { results: [{ flagged: false }] },
    0,
  ],
  [
    "Gemini's embeddings",
    '/v1beta/models/gemini-embedding-001:embedContent',
    { content: { parts: [{ text: words(10_000) }] } },
    { embedding: {} },
    0.001575,
  ],
  [
    "Gemini's interactions",
    '/v1beta/interactions',
    { model: 'gemini-2.5-pro', input: 'hi', stream: true },
    event({
      event_type: 'interaction.completed',
      interaction: { usage: { total_input_tokens: 10_000, total_output_tokens: 1000 } },
    }),
    0.0225,
  ],
  [
    'Claude on Vertex',
    '/v1/projects/p/locations/global/publishers/anthropic/models/claude-sonnet-4-5@20250929:rawPredict',
    { anthropic_version: 'vertex-2023-10-16', max_tokens: 9, messages: hi },
    { type: 'message', usage: tokens(10_000, 1000) },
    0.045,
  ],
  [
    'a Converse stream',
    `/model/${sonnet}/converse-stream`,
    converse,
    awsStream(
      { contentBlockIndex: 0, delta: { text: 'Hello' } },
      { usage: { inputTokens: 10_000, outputTokens: 1000 } },
    ),
    0.0495,
  ],
  [
    'an InvokeModel stream',
    '/model/amazon.titan-text-express-v1/invoke-with-response-stream',
    { inputText: 'hi' },
    awsStream(
      wrapped({ outputText: 'a' }),
      wrapped({ 'amazon-bedrock-invocationMetrics': { inputTokenCount: 10_000, outputTokenCount: 1000 } }),
    ),
    0.0026,
  ],
  [
    'InvokeModel with counts in its headers',
    '/model/amazon.titan-embed-text-v2%3A0/invoke',
    { inputText: 'hi' },
    {},
    0.02,
    { 'x-amzn-bedrock-input-token-count': '1000000' },
  ],
  [
    "Ollama's chat",
    '/api/chat',
    { model: 'gpt-4.1', messages: hi },
    '{"done":false}\n{"prompt_eval_count":10000,"eval_count":1000}\n',
    0.028,
    { 'content-type': 'application/x-ndjson' },
  ],
  [
    'a tier that was asked for and not given',
    '/v1/chat/completions',
    { model: 'gpt-4.1', messages: hi, service_tier: 'priority' },
    { ...chatReply(10_000, 1000), service_tier: 'default' },
    0.028,
  ],
  [
    'a cheap tier that was not confirmed',
    '/v1/chat/completions',
    { model: 'gpt-5.5', messages: hi, service_tier: 'flex' },
    { usage: tokens(10_000, 1000) },
    0.08,
  ],
  [
    'nonsense for usage',
    '/v1/chat/completions',
    { model: 'gpt-4.1', messages: [{ role: 'user', content: words(993) }] },
    chatReply(-5, -5, words(100)),
    0.0028,
  ],
  [
    'a batch',
    '/v1/messages/batches',
    { requests: Array(30).fill(inBatch('claude-sonnet-4-5')) },
    { id: 'msgbatch_1' },
    30 * 0.02356,
  ],
  [
    'a batch of several models',
    '/v1/messages/batches',
    { requests: [inBatch('claude-haiku-4-5'), inBatch('claude-sonnet-4-5')] },
    {},
    2 * 0.02356,
  ],
  [
    'a path in no known format',
    '/v1/fim/complete',
    { model: 'gpt-4.1', prompt: words(997) },
    { text: words(100) },
    0.0028,
  ],
];

const asBody = (value) =>
  typeof value === 'string' || value instanceof FormData || Buffer.isBuffer(value) ? value : JSON.stringify(value);
const post = (request) => ({
  method: 'POST',
  body: asBody(request),
  headers: request instanceof FormData ? {} : { 'content-type': 'application/json' },
});

describe.each(calls)('%s', (_name, path, request, reply, usd, headers = {}) => {
  const expectCharge = (events) =>
    expect(events.reduce((sum, each) => sum + each.usd, 0)).toBeCloseTo(usd, usd > 0.04 ? 3 : 5);

  test.each([frameworks[1], frameworks[3], frameworks[4]])('is charged its price on $name', async (framework) => {
    const app = await serve(
      framework,
      { limits, store: memoryStore() },
      { handler: () => ({ headers: { 'content-type': 'application/octet-stream', ...headers }, body: asBody(reply) }) },
    );
    const settled = collect(app.limiter, 'settle');
    await (await fetch(app.url + path, post(request))).arrayBuffer();
    await app.idle();
    expectCharge(settled);
  });

  test('is charged its price through upstream', async () => {
    const fetch = async () => new Response(asBody(reply), { headers });
    const { upstream } = setUpUpstream([{ own: { baseURL: 'http://127.0.0.1' } }], { fetch });
    const { limiter } = setUp(limits, { store: memoryStore() });
    const settled = collect(limiter, 'settle');
    collect(limiter, 'warning');
    await limiter.run({ maxOutputTokens: 0 }, async (lease) => {
      await (await upstream.fetchFor(lease)(`http://127.0.0.1${path}`, post(request))).arrayBuffer();
    });
    expectCharge(settled);
  });
});

/** An upstream whose provider notes each request, and a function that makes one call under a budget. */
function upstreamAt(target, usd, reply = chatReply(10_000, 1000)) {
  const sent = [];
  const fetch = async (_url, init) => sent.push(init) && Response.json(reply);
  const { upstream } = setUpUpstream([{ own: target }], { fetch });
  const { limiter } = setUp([{ usd, per: 'month' }], { store: memoryStore() });
  const settled = collect(limiter, 'settle');
  const call = (path, init) =>
    limiter
      .run({ maxOutputTokens: 0 }, (lease) => upstream.fetchFor(lease)(target.baseURL + path, init))
      .then(({ status }) => [status, settled.at(-1).usd]);
  return { sent, call };
}

test.each([
  [{ baseURL: 'https://api.groq.com/openai/v1' }, 0.0021],
  [{ baseURL: 'http://127.0.0.1/v1', provider: 'cerebras' }, 0.00425],
])('the target %j is priced by its host', async (target, usd) => {
  const model = 'openai/gpt-oss-120b';
  const { call } = upstreamAt(target, 1, { ...chatReply(10_000, 1000), model });
  expect(await call('/chat/completions', post({ model, messages: hi }))).toEqual([200, usd]);
});

test.each([
  ['POST', '/fine_tuning/jobs', { model: 'gpt-4.1', training_file: 'a' }],
  ['GET', '/messages/batches/msgbatch_1/results'],
])('%s %s runs no model, and is free', async (method, path, body) => {
  const { call } = upstreamAt({ baseURL: 'http://127.0.0.1/v1' }, 1);
  expect(await call(path, { method, body: JSON.stringify(body) })).toEqual([200, 0]);
});

test('a cap is written into a Bedrock request, unless AWS has signed it', async () => {
  const { sent, call } = upstreamAt({ baseURL: 'http://127.0.0.1', apiKey: false }, 0.3, {});
  const init = post({ ...converse, inferenceConfig: { maxTokens: 64_000 } });
  const signed = (given) => ({ ...given, headers: { authorization: 'AWS4-HMAC-SHA256 a' } });
  await call(`/model/${sonnet}/converse`, init);
  expect(JSON.parse(sent[0].body).inferenceConfig).toEqual({ maxTokens: 8192 });
  expect((await call(`/model/${sonnet}/converse`, signed(init)))[0]).toBe(402);
  await call(`/model/${sonnet}/converse`, signed(post(converse)));
  expect([sent[1].body, sent[1].headers.get('authorization')]).toEqual([
    JSON.stringify(converse),
    'AWS4-HMAC-SHA256 a',
  ]);
});

test.each([
  ['the priority tier', { model: 'gpt-5.5', max_tokens: 1000, service_tier: 'priority' }, 0.075],
  ["reasoning that xAI's cap leaves out", { model: 'grok-4', max_tokens: 1000 }, 0.015 + 2.5],
  ["llama.cpp's n_predict", { model: 'gpt-4.1', max_tokens: 10, n_predict: 20_000 }, 0.16],
])('a budget holds for %s', async (_name, body, usd) => {
  let rows;
  const handler = async () => {
    rows = await app.limiter.remaining({ key: '127.0.0.1' });
    return { body: {} };
  };
  const app = await serve(frameworks[1], { limits: [{ usd: 10, per: 'month' }], store: memoryStore() }, { handler });
  await app.post({ messages: hi, ...body });
  expect(rows[0].held).toBeCloseTo(usd, 3);
});

describe('a cap in a field that the server may ignore', () => {
  const model = 'gpt-4.1';
  const chat = { model, messages: hi };

  test.each([
    ['/v1/chat/completions', { ...chat, n_predict: 1 }, { max_tokens: 8192, n_predict: 1 }],
    ['/v1/chat/completions', { ...chat, max_tokens: 1, n_predict: -2 }, { max_tokens: 1, n_predict: 8192 }],
    ['/v1/chat/completions', { ...chat, max_new_tokens: 1, max_output_tokens: 1 }, { max_tokens: 8192 }],
    ['/v1/chat/completions', { ...chat, num_predict: 1, options: { num_predict: 1 } }, { max_tokens: 8192 }],
    ['/v1/completions', { model, prompt: 'hi', max_tokens: null, n_predict: 1 }, { max_tokens: 8192 }],
    ['/v1/messages', { ...chat, n_predict: 1 }, { max_tokens: 8192 }],
    ['/v1/messages', { ...chat, max_completion_tokens: 1 }, { max_tokens: 8192 }],
    ['/v1/responses', { model, input: 'hi', max_tokens: 1 }, { max_output_tokens: 8192 }],
    ['/api/generate', { model, prompt: 'hi', max_tokens: 1 }, { options: { num_predict: 8192 } }],
    [
      `/model/${model}/converse`,
      { ...converse, inferenceConfig: { max_new_tokens: 1 } },
      { inferenceConfig: { maxTokens: 8192 } },
    ],
  ])('%s with %j gets a cap that binds', async (path, body, cap) => {
    const { sent, call } = upstreamAt({ baseURL: 'http://127.0.0.1' }, 0.1);
    await call(path, post(body));
    expect(JSON.parse(sent[0].body)).toMatchObject(cap);
  });

  async function heldFor(path, body) {
    const { limiter } = setUp([{ usd: 10, per: 'month' }], { store: memoryStore() });
    let rows;
    async function fetch() {
      rows = await limiter.remaining({});
      return Response.json({});
    }
    const { upstream } = setUpUpstream([{ own: { baseURL: 'http://127.0.0.1' } }], { fetch });
    await limiter.run({ maxOutputTokens: 0 }, (lease) =>
      upstream.fetchFor(lease)(`http://127.0.0.1${path}`, post(body)),
    );
    return rows[0].held;
  }

  test.each([
    ['/v1/chat/completions', { model, prompt: 'hi', options: { num_predict: 1 } }],
    ['/v1/chat/completions', { model, input: 'hi', max_output_tokens: 1 }],
    ['/api/chat', { ...chat, max_tokens: 1 }],
  ])('%s with %j holds the most that the model can produce', async (path, body) => {
    expect(await heldFor(path, body)).toBeCloseTo(0.262, 2);
  });

  test.each([
    ['/v1/chat/completions', { model, prompt: 'hi', max_tokens: 1000 }],
    ['/v1/completions', { model, prompt: 'hi', n_predict: 1000 }],
    ['/api/chat', { ...chat, options: { num_predict: 1000 } }],
    [`/model/${model}/invoke`, { ...converse, inferenceConfig: { max_new_tokens: 1000 } }],
  ])('%s with %j is not one, and holds only its cap', async (path, body) => {
    expect(await heldFor(path, body)).toBeCloseTo(0.008, 2);
  });

  test('the middleware writes one that binds into the parsed body', async () => {
    const app = await serve(frameworks[1], { limits: [{ usd: 0.1, per: 'month' }], store: memoryStore() });
    await app.post({ ...chat, n_predict: 1 });
    expect(app.seen[0].body.max_tokens).toBe(8192);
  });
});

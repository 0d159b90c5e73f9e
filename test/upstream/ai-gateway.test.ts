import http from 'node:http';
import { json } from 'node:stream/consumers';
import * as ai6 from 'ai';
import * as ai5 from 'ai5';
import { estimate, memoryStore, readUsage } from 'tokenweir';
import { refusalOf } from 'tokenweir/express';
import { createUpstream } from 'tokenweir/upstream';
import { describe, expect, onTestFinished, test } from 'vitest';
import { prices } from '../support/billing-provider.js';
import { words } from '../support/chat.js';
import { frameworks } from '../support/frameworks.js';
import { chargesIn, instrumented, openLease } from '../support/instrument.js';
import { collect, setUp } from '../support/limiter.js';
import { host, serve } from '../support/serve.js';

const event = (data) => `data: ${JSON.stringify(data)}\n\n`;

const USAGE = {
  2: { inputTokens: 1000, outputTokens: 500, totalTokens: 1500 },
  3: { inputTokens: { total: 1000, noCache: 1000 }, outputTokens: { total: 500, text: 500 } },
};
const PNG = 'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg==';
const OTHER_REPLIES = {
  embedding: { embeddings: [[0.1, 0.2]], usage: { tokens: 5000 } },
  reranking: { ranking: [{ index: 0, relevanceScore: 1 }] },
  image: { images: [PNG] },
  speech: { audio: 'AAAA' },
  transcription: { text: 'Hello' },
  video: { type: 'result', videos: [{ type: 'base64', data: 'AAAA', mediaType: 'video/mp4' }] },
};

/** A stand-in for the gateway. `stated` is what it says of the cost, and `hasUsage: false` ends its streams early. */
async function startGateway(ai, { stated = {}, hasUsage = true } = {}) {
  const bodies = [];
  const server = http.createServer(async (request, response) => {
    bodies.push(await json(request));
    const generationId = `gen_${bodies.length}`;
    const providerMetadata = { gateway: { generationId, ...stated } };
    const [, kind] = /(\w+)-model$/.exec(request.url);
    const version = request.headers['ai-language-model-specification-version'];
    const finishReason = version === '3' ? { unified: 'stop', raw: 'stop' } : 'stop';
    const ending = { finishReason, usage: USAGE[version], providerMetadata };
    const isStream = kind === 'video' || request.headers['ai-language-model-streaming'] === 'true';
    response.setHeader('content-type', isStream ? 'text/event-stream' : 'application/json');
    const whole = OTHER_REPLIES[kind] ?? { content: [{ type: 'text', text: 'Hello' }], ...ending };
    if (!isStream) return response.end(JSON.stringify({ ...whole, providerMetadata }));
    if (kind === 'video') return response.end(event({ ...whole, providerMetadata }));
    const events = [
      { type: 'stream-start', warnings: [] },
      { type: 'response-metadata', id: 'resp_1', modelId: 'gpt-4.1-2025-04-14' },
      { type: 'text-start', id: 'text_1', providerMetadata: { gateway: { generationId } } },
      { type: 'text-delta', id: 'text_1', delta: 'Hello' },
      { type: 'text-end', id: 'text_1' },
      ...(hasUsage ? [{ type: 'finish', ...ending }] : []),
    ];
    response.end(events.map(event).join(''));
  });
  const baseURL = `${await host(server)}/${ai === ai5 ? 'v1' : 'v3'}/ai`;
  const gateway = ai.createGateway({ baseURL, apiKey: 'unused' });
  return { gateway, baseURL, bodies, call: { model: gateway('openai/gpt-4.1'), prompt: 'Hi', maxRetries: 0 } };
}

const BILL = { input: 1000, output: 500, micros: 6000 };

describe.each([
  ['ai 5', ai5],
  ['ai 6', ai6],
])('%s', (_name, ai) => {
  const ways = [
    ['whole', async (call) => (await ai.generateText(call)).text],
    ['streamed', (call) => ai.streamText(call).text],
  ];

  describe.each(ways)('a %s reply', (_way, ask) => {
    test('is charged under instrument()', async () => {
      instrumented();
      const { call } = await startGateway(ai);
      const { run, charged } = await openLease();
      expect(await run(() => ask(call))).toBe('Hello');
      expect(await charged()).toEqual(BILL);
    });

    test('is charged under the default watching', async () => {
      const { call } = await startGateway(ai);
      const options = { limits: [{ usd: 100, per: 'month' }], store: memoryStore(), prices };
      const app = await serve(frameworks[1], options, { handler: async () => ({ body: { text: await ask(call) } }) });
      const events = collect(app.limiter, 'settle');
      expect((await app.post({ question: 'Why?' }, { path: '/ask' })).json()).toEqual({ text: 'Hello' });
      await app.idle();
      expect(chargesIn(events)).toEqual({ '127.0.0.1': BILL });
    });

    test.each([
      ['its stated cost', { cost: '0.0123', marketCost: '0.0123' }],
      ["the provider's price, with the user's own key", { cost: '0', marketCost: '0.0123' }],
    ])('costs %s', async (_what, stated) => {
      instrumented();
      const { call } = await startGateway(ai, { stated });
      const { run, charged } = await openLease(1, { prices: undefined });
      await run(() => ask(call));
      expect(await charged()).toEqual({ ...BILL, micros: 12_300 });
    });
  });

  test('calls that the handler also reports are charged once', async () => {
    instrumented();
    const { call } = await startGateway(ai, { stated: { cost: '0.0123' } });
    const { run, lease, charged } = await openLease(1, { prices: undefined });
    lease.add(await run(() => ai.generateText(call)));
    await run(() => ai.streamText({ ...call, onFinish: (result) => lease.add(result) }).consumeStream());
    expect(await charged()).toEqual({ input: 2000, output: 1000, micros: 24_600 });
  });

  test('a stream with no usage is charged an estimate of its text', async () => {
    instrumented();
    const { call } = await startGateway(ai, { hasUsage: false });
    const { run, charged } = await openLease();
    await run(() => ai.streamText({ ...call, prompt: words(300), onError() {} }).consumeStream());
    const { input, output } = await charged();
    expect({ input: Math.round(input / 100), output }).toEqual({ input: 3, output: 1 });
  });

  test('upstream.fetch charges it', async () => {
    const { baseURL, call } = await startGateway(ai);
    const upstream = createUpstream({ targets: [{ name: 'gateway', baseURL, apiKey: false }] });
    onTestFinished(() => upstream.close());
    const { lease, charged } = await openLease();
    const gateway = ai.createGateway({ baseURL, apiKey: 'unused', fetch: upstream.fetchFor(lease) });
    await ai.generateText({ ...call, model: gateway('openai/gpt-4.1') });
    expect(await charged()).toEqual(BILL);
  });

  test('a budget caps it', async () => {
    instrumented();
    const { call, bodies } = await startGateway(ai);
    const { run } = await openLease(0.008);
    await run(() => ai.generateText(call));
    expect(bodies[0].maxOutputTokens).toBeGreaterThan(900);
    expect(bodies[0].maxOutputTokens).toBeLessThan(1000);
  });

  test("Claude's thinking budget fits in a lowered cap, since it comes on top", async () => {
    instrumented();
    const { gateway, call, bodies } = await startGateway(ai);
    const { run } = await openLease(0.06);
    const providerOptions = { anthropic: { thinking: { type: 'enabled', budgetTokens: 20_000 } } };
    const model = gateway('anthropic/claude-sonnet-5');
    await run(() => ai.generateText({ ...call, model, maxOutputTokens: 2000, providerOptions }));
    const most = bodies[0].maxOutputTokens + bodies[0].providerOptions.anthropic.thinking.budgetTokens;
    expect(most).toBeGreaterThan(3900);
    expect(most).toBeLessThan(4000);
  });

  test('its client shows the refusal of a spent budget', async () => {
    instrumented();
    const { call, bodies } = await startGateway(ai);
    const { run, lease } = await openLease(0.006);
    lease.add({ model: 'gpt-4.1', inputTokens: 1000, outputTokens: 500 });
    const error = await run(() => ai.generateText(call)).catch((thrown) => thrown);
    expect(error).toMatchObject({ statusCode: 402, message: expect.stringContaining('"spend"') });
    expect({ code: refusalOf(error).code, bodies }).toEqual({ code: 'insufficient_quota', bodies: [] });
  });

  test('its client knows a rate limit as one', async () => {
    instrumented();
    const { call } = await startGateway(ai);
    const { limiter } = setUp([{ tokens: 1500 }], { maxWait: 0 });
    const ask = () => ai.generateText({ ...call, maxOutputTokens: 500 });
    const error = await limiter.run({}, () => ask().then(ask)).catch((thrown) => thrown);
    expect(error).toMatchObject({ name: 'GatewayRateLimitError', statusCode: 429 });
  });

  test('an embedding is charged', async () => {
    instrumented();
    const { gateway } = await startGateway(ai);
    const { run, charged } = await openLease();
    await run(() => ai.embed({ model: gateway.textEmbeddingModel('openai/text-embedding-3-small'), value: 'Hi' }));
    expect(await charged()).toEqual({ input: 5000, output: 0, micros: 100 });
  });
});

describe.each([
  [
    'an image of an unlisted model',
    250_000,
    (g) => ai6.generateImage({ model: g.imageModel('openai/dall-e-3'), prompt: 'A weir' }),
  ],
  [
    'a video',
    400_000,
    (g) => ai6.experimental_generateVideo({ model: g.videoModel('openai/sora-2'), prompt: 'A weir' }),
  ],
  ['speech', 7500, (g) => ai6.experimental_generateSpeech({ model: g.speechModel('openai/tts-1'), text: words(100) })],
  [
    'a transcript',
    1000,
    (g) =>
      ai6.experimental_transcribe({ model: g.transcriptionModel('openai/whisper-1'), audio: Buffer.alloc(40_000) }),
  ],
  [
    'a ranking',
    2000,
    (g) => ai6.rerank({ model: g.rerankingModel('cohere/rerank-v3.5'), query: 'a', documents: ['b'] }),
  ],
])('%s', (_name, listedMicros, make) => {
  async function chargeFor(stated) {
    instrumented();
    const { gateway } = await startGateway(ai6, { stated });
    const { run, charged } = await openLease(10);
    await run(() => make(gateway));
    return (await charged()).micros;
  }

  test('costs what the gateway states', async () => {
    expect(await chargeFor({ cost: '0.0123' })).toBe(12_300);
  });

  test('is priced by its request if no cost is stated', async () => {
    expect(await chargeFor({})).toBe(listedMicros);
  });
});

test('a request is estimated like the same one in the format of its provider', () => {
  const schema = { type: 'object', properties: { city: { type: 'string' } } };
  const image = `data:image/png;base64,${PNG}`;
  const own = {
    prompt: [
      { role: 'system', content: words(100) },
      { role: 'user', content: [{ type: 'file', mediaType: 'image/png', data: image }] },
      {
        role: 'assistant',
        content: [{ type: 'tool-call', toolCallId: 'a', toolName: 'look', input: { city: 'Oslo' } }],
      },
      { role: 'tool', content: [{ type: 'tool-result', toolCallId: 'a', output: { type: 'text', value: words(50) } }] },
    ],
    tools: [{ type: 'function', name: 'look', description: words(20), inputSchema: schema }],
    maxOutputTokens: 70,
  };
  const anthropics = {
    messages: [
      { role: 'user', content: words(100) },
      { role: 'user', content: [{ type: 'image', source: { type: 'base64', data: PNG } }] },
      { role: 'assistant', content: [{ type: 'tool_use', id: 'a', name: 'look', input: { city: 'Oslo' } }] },
      { role: 'user', content: [{ type: 'tool_result', tool_use_id: 'a', content: words(50) }] },
    ],
    tools: [{ name: 'look', description: words(20), input_schema: schema }],
    max_tokens: 70,
  };
  const model = 'claude-sonnet-5';
  expect(estimate({ ...own, model }, { path: '/v3/ai/language-model' })).toEqual(
    estimate({ ...anthropics, model }, { path: '/v1/messages' }),
  );
});

test.each([
  [2, { inputTokens: 100, outputTokens: 5, totalTokens: 105, cachedInputTokens: 700 }],
  [3, { inputTokens: { total: 1000, noCache: 100, cacheRead: 700, cacheWrite: 200 }, outputTokens: { total: 5 } }],
])("Claude's cached tokens are read from version %i of the protocol", (_version, usage) => {
  const providerMetadata = { anthropic: { cacheCreationInputTokens: 200 } };
  expect(readUsage(event({ type: 'finish', finishReason: 'stop', usage, providerMetadata }))).toMatchObject({
    inputTokens: 1000,
    outputTokens: 5,
    cacheReadTokens: 700,
    cacheWriteTokens: 200,
  });
});

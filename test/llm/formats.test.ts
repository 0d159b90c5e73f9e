import { estimate, readUsage } from 'tokenweir';
import { describe, expect, test } from 'vitest';
import { isClose, isMedia, isScorable } from '../../bench/support/recordings.js';
import { chatRequest, event, words } from '../support/chat.js';
import { exchanges, NEEDS_TRAFFIC } from '../support/traffic.js';

const contents = [{ parts: [{ text: words(100) }] }];

test.each([
  ['/v1/responses', { instructions: words(50), input: words(50), max_output_tokens: 70 }, undefined, 110, 70],
  ['/v1/embeddings', { model: 'm', input: [words(60), [1, 2, 3]] }, 'm', 63, 0],
  ['/v1/completions', { model: 'm', prompt: [words(5), words(5)], best_of: 3, n: 2 }, 'm', 10, 96],
  ['/v1/completions', { model: 'm', prompt: [7, 8, 9], max_tokens: 5 }, 'm', 3, 5],
  ['/openai/deployments/prod/chat/completions?api-version=1', chatRequest(words(100)), 'prod', 106, 100],
  ['/v1/messages/count_tokens', chatRequest(words(100)), 'gpt-4.1', 0, 0],
  ['/V1/Messages/', { messages: [], max_tokens: 0, model: 'gpt-4.1', system: words(100) }, 'gpt-4.1', 103, 0],
  [
    '/v1beta/models/gemini-2.0-flash:generateContent',
    { contents, generationConfig: { maxOutputTokens: 9, candidateCount: 2 } },
    'gemini-2.0-flash',
    102,
    18,
  ],
  [
    '/v1beta/models/gemini-2.0-flash%3AstreamGenerateContent?alt=sse',
    { contents, generation_config: { max_output_tokens: 9 } },
    'gemini-2.0-flash',
    102,
    9,
  ],
  ['/api/chat', { ...chatRequest(words(100)), max_tokens: undefined, options: { num_predict: 8 } }, 'gpt-4.1', 107, 8],
])('%s', (path, body, model, inputTokens, maxOutputTokens) => {
  expect(estimate(body, { path })).toEqual({ model, inputTokens, maxOutputTokens });
});

test("an unknown model gets its family's newest values", () => {
  const cost = (model) => estimate({ ...chatRequest(words(1000)), model }).inputTokens;
  expect(cost('anthropic/claude-poem-9')).toBe(cost('claude-sonnet-5'));
  expect(cost('claude-sonnet-5')).toBeGreaterThan(cost('claude-sonnet-4-5-20250929') * 1.25);
});

test.each([
  [{ previous_response_id: 'resp_1' }, 2000],
  [{ input: [{ role: 'user', content: [{ type: 'input_file', file_id: 'file-1' }] }] }, 2000],
  [{ tools: [{ type: 'code_interpreter' }] }, 2000],
  [{ tools: [{ type: 'web_search' }] }, 8000],
])('input that the body does not show holds an allowance: %j', (fields, allowance) => {
  const { inputTokens } = estimate({ model: 'gpt-4.1', input: 'hi', ...fields }, { path: '/v1/responses' });
  expect(inputTokens - allowance).toSatisfy((rest) => rest >= 0 && rest < 10);
});

describe('usage', () => {
  const geminiChunk = (output) => ({
    usageMetadata: { promptTokenCount: 9, candidatesTokenCount: output, thoughtsTokenCount: 5 },
  });
  const cached = { inputTokens: 10_000, cacheReadTokens: 8000 };

  test.each([
    [
      "Anthropic's running totals",
      event({ type: 'message_start', message: { usage: { input_tokens: 25, output_tokens: 1 } } }) +
        event({ type: 'message_delta', usage: { input_tokens: 25, cache_read_input_tokens: null, output_tokens: 15 } }),
      { inputTokens: 25, outputTokens: 15 },
    ],
    ["Anthropic's cache", { type: 'message', usage: { input_tokens: 2000, cache_read_input_tokens: 8000 } }, cached],
    ["OpenAI's cache", { usage: { prompt_tokens: 10_000, prompt_tokens_details: { cached_tokens: 8000 } } }, cached],
    ["DeepSeek's cache", { usage: { prompt_tokens: 10_000, prompt_cache_hit_tokens: 8000 } }, cached],
    [
      "xAI's reasoning",
      { usage: { prompt_tokens: 5, completion_tokens: 2, total_tokens: 107 } },
      { outputTokens: 102 },
    ],
    ["Groq's stream", event({ x_groq: { usage: { prompt_tokens: 5, completion_tokens: 2 } } }), { outputTokens: 2 }],
    [
      'an incomplete response',
      event({ type: 'response.incomplete', response: { usage: { input_tokens: 5, output_tokens: 2 } } }),
      { outputTokens: 2 },
    ],
    [
      "Gemini's array stream",
      JSON.stringify([1, 2, 3, 4, 5, 6].map(geminiChunk), null, 2),
      { inputTokens: 9, outputTokens: 11 },
    ],
    [
      "Ollama's NDJSON",
      '{"done":false}\r\n{"done":true,"prompt_eval_count":5,"eval_count":2}\r\n',
      { inputTokens: 5, outputTokens: 2 },
    ],
    [
      'a 5 MB embeddings reply',
      { data: Array(300).fill({ embedding: Array(1536).fill(-0.01234567) }), usage: { prompt_tokens: 5 } },
      { inputTokens: 5 },
    ],
  ])('in %s', (_name, response, usage) => {
    expect(readUsage(typeof response === 'string' ? response : JSON.stringify(response))).toMatchObject(usage);
  });
});

describe('on recorded traffic', () => {
  test('readUsage equals the recorded usage', ({ skip }) => {
    skip(exchanges.length === 0, NEEDS_TRAFFIC);
    for (const { id, responseBody, usage } of exchanges.filter((exchange) => exchange.usage)) {
      const {
        inputTokens: input,
        outputTokens: output,
        cacheReadTokens: cacheRead,
        cacheWriteTokens: cacheWrite,
      } = readUsage(responseBody);
      expect({ input, output, cacheRead, cacheWrite }, id).toEqual(usage);
    }
  });

  test('text estimates are close, and media within a factor of two', ({ skip }) => {
    skip(exchanges.length === 0, NEEDS_TRAFFIC);
    const pairsOf = (rows) =>
      rows.map(({ request, path, usage }) => [estimate(request, { path }).inputTokens, usage.input]);
    const share = (pairs, isGood) => pairs.filter((pair) => isGood(...pair)).length / pairs.length;
    const text = pairsOf(exchanges.filter((row) => isScorable(row) && !isMedia(row)));
    const media = pairsOf(exchanges.filter((row) => isScorable(row) && isMedia(row)));
    expect(share(text, isClose)).toBeGreaterThanOrEqual(0.9);
    expect(share(text, (guess, real) => Math.abs(guess / real - 1) <= 0.05)).toBeGreaterThanOrEqual(0.5);
    expect(share(media, (guess, real) => Math.abs(Math.log2(guess / real)) <= 1)).toBeGreaterThanOrEqual(0.8);
  });
});

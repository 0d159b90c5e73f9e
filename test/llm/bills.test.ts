import { readUsage } from 'tokenweir';
import { describe, expect, test } from 'vitest';
import { pricer, USUAL } from '../support/pricer.js';

const tokens = (input_tokens, output_tokens) => ({ input_tokens, output_tokens });
const stream = (events) => events.map((event) => `data: ${JSON.stringify(event)}\n\n`).join('');
/** More text than the reader keeps of one member, in strings that are each short. */
const bulk = (item) => Array.from({ length: 100 }, () => item('x'.repeat(1000)));

function costOf(model, reply) {
  const usage = readUsage(typeof reply === 'string' ? reply : JSON.stringify(reply));
  return Number(pricer().charge({ model }, usage).usd.toFixed(10));
}

test.each([
  ['rerank-2.5', { tokens: { input_tokens: 62_000 }, billed_units: { total_tokens: 62_000 } }, 0.0031],
  ['rerank-2.5', { billed_units: { total_tokens: 62_000 } }, 0.0031],
  ['rerank-2.5', { tokens: { input_tokens: 62_000 }, billed_units: {} }, 0.0031],
  ['rerank-2.5', { tokens: { input_tokens: 62_000 }, billed_units: { search_units: 1 } }, 0.0031],
  ['rerank-2.5', { tokens: { input_tokens: 62_000 } }, 0.0031],
  ['rerank-2.5', { billed_units: { search_units: 1 } }, 0.0025],
  ['rerank-v3.5', { tokens: { input_tokens: 62_000 }, billed_units: { search_units: 1 } }, 0.002],
  ['rerank-english-v3.0', { billed_units: { total_tokens: 62_000 } }, 0.004],
])('%s with %j costs %d', (model, meta, usd) => {
  expect(costOf(model, { results: [], meta })).toBe(usd);
});

describe('a large reply keeps', () => {
  test.each([
    [3, 1536],
    [2, 8000],
    [50, 768],
  ])("the counts of Vertex's %d embeddings of %d numbers", (texts, size) => {
    const embeddings = { values: Array(size).fill(-0.0123456789012345), statistics: { token_count: 7 } };
    const reply = JSON.stringify({ predictions: Array(texts).fill({ embeddings }), metadata: {} });
    expect(readUsage(reply)?.inputTokens).toBe(7 * texts);
  });

  test("Gemini's searches", () => {
    const groundingMetadata = { webSearchQueries: ['a', 'b'], groundingSupports: bulk((text) => ({ text })) };
    const reply = { candidates: [{ groundingMetadata }], usageMetadata: { promptTokenCount: 9 } };
    expect(readUsage(JSON.stringify(reply)).webSearches).toBe(2);
  });

  test("Titan's output", () => {
    const reply = { inputTextTokenCount: 9, results: bulk((outputText) => ({ outputText, tokenCount: 3 })) };
    expect(readUsage(JSON.stringify(reply)).outputTokens).toBe(300);
  });
});

describe('an attempt that Claude declines', () => {
  const [first, second] = ['claude-fable-5', 'claude-opus-4-8'];
  const answer = tokens(50_000, 400);
  const usageWith = (declinedOutput) => ({
    ...answer,
    iterations: [
      { type: 'message', model: first, ...tokens(50_000, declinedOutput) },
      { type: 'fallback_message', model: second, ...answer },
    ],
  });
  const handOver = (category) => ({
    type: 'fallback',
    from: { model: first },
    to: { model: second },
    trigger: { type: 'refusal', category },
  });

  test.each([
    ['cyber', 0, 0.26],
    [null, 0, 0.26],
    ['bio', 0, 0.76],
    ['cyber', 100, 0.765],
  ])('for %s after %d tokens makes the call cost %d', (category, output, usd) => {
    const message = { type: 'message', model: second, content: [handOver(category)], usage: usageWith(output) };
    const large = { ...message, content: [handOver(category), ...bulk((text) => ({ type: 'text', text }))] };
    const events = stream([
      { type: 'message_start', message: { model: second, usage: tokens(50_000, 1) } },
      { type: 'content_block_start', index: 0, content_block: handOver(category) },
      { type: 'message_delta', delta: { stop_reason: 'end_turn' }, usage: usageWith(output) },
    ]);
    expect({ whole: costOf(first, message), large: costOf(first, large), streamed: costOf(first, events) }).toEqual({
      whole: usd,
      large: usd,
      streamed: usd,
    });
  });

  test('is not billed if the reply gives no category', () => {
    expect(costOf(first, { type: 'message', model: second, usage: usageWith(0) })).toBe(0.26);
  });

  test.each([
    ['refusal', 'cyber', 0],
    ['refusal', 'frontier_llm', 0.5],
    ['end_turn', undefined, 0.5],
  ])('with no fallback, ending in %s for %s, costs %d', (stop_reason, category, usd) => {
    const reply = { type: 'message', model: first, stop_reason, stop_details: { category }, usage: tokens(50_000, 0) };
    expect(costOf(first, reply)).toBe(usd);
  });
});

test.each([
  [{ audio_tokens: 2000, cached_tokens_details: { audio_tokens: 2000 } }, 0.0088],
  [{ image_tokens: 2000, cached_tokens_details: { image_tokens: 2000 } }, 0.0088],
  [{ audio_tokens: 2000, cached_tokens_details: { text_tokens: 2000 } }, 0.0648],
])('Realtime usage with %j costs %d', (details, usd) => {
  const usage = { ...tokens(4000, 0), input_token_details: { text_tokens: 2000, cached_tokens: 2000, ...details } };
  expect(costOf('gpt-realtime', { type: 'response.done', response: { usage } })).toBe(usd);
});

describe('a dearer option', () => {
  const search = { output: [{ type: 'web_search_call' }] };
  const ranCode = { output: [{ type: 'code_interpreter_call' }, { type: 'code_interpreter_call' }] };
  const interpreter = (container) => ({ type: 'code_interpreter', container });
  const large = interpreter({ type: 'auto', memory_limit: '64g' });
  const functions = bulk((description) => ({ type: 'function', description }));
  const cache_write_tokens_details = { ttl_30m_tokens: 4000, ttl_12h_tokens: 6000 };
  const input_tokens_details = { cache_write_tokens: 10_000, cache_write_tokens_details };

  test.each([
    ['ultrafast', 'gpt-6-astra', { service_tier: 'ultrafast' }, 0.9],
    ['a cache of 12 hours', 'gpt-6-astra', { usage: { ...tokens(10_000, 0), input_tokens_details } }, 0.2],
    ['the preview search', 'gpt-4.1', { ...search, tools: [{ type: 'web_search_preview' }] }, 0.053],
    ['its dated name', 'gpt-4.1', { ...search, tools: [{ type: 'web_search_preview_2025_03_11' }] }, 0.053],
    ['the same on a model that reasons', 'o3', { ...search, tools: [{ type: 'web_search_preview' }] }, 0.038],
    ['the plain search', 'gpt-4.1', { ...search, tools: [{ type: 'web_search' }] }, 0.038],
    ['a container of 64 GB', 'gpt-4.1', { ...ranCode, tools: [large] }, 1.948],
    ['the same among many tools', 'gpt-4.1', { ...ranCode, tools: [...functions, large] }, 1.948],
    ['a container of the usual size', 'gpt-4.1', { ...ranCode, tools: [interpreter({ type: 'auto' })] }, 0.058],
    ['a container that was not started', 'gpt-4.1', { tools: [large] }, 0.028],
    [
      'a hosted shell',
      'gpt-4.1',
      {
        output: [{ type: 'shell_call' }],
        tools: [{ type: 'shell', environment: { type: 'container_auto', memory_limit: '4g' } }],
      },
      0.148,
    ],
  ])('has its published price: %s', (_name, model, rest, usd) => {
    expect(costOf(model, { object: 'response', model, usage: tokens(10_000, 1000), ...rest })).toBe(usd);
  });

  test.each([
    [{ model: 'gpt-4.1' }, 'warp', 0.168],
    [{ model: 'gpt-4.1', provider: 'azure' }, 'priority', 0.07],
  ])('with no price is the dearest of its kind, with a warning: %j at %s', (call, tier, usd) => {
    const { charge, warnings } = pricer();
    expect(charge(call, { ...USUAL, tier }).usd).toBe(usd);
    expect(warnings).toMatchObject([{ code: 'unpriced_model', message: expect.stringContaining('dearest tier') }]);
  });

  test.each(['default', 'auto', 'scale', 'on_demand', 'PROVISIONED_THROUGHPUT'])('is not the tier %s', (tier) => {
    expect(pricer().charge({ model: 'gpt-4.1' }, { ...USUAL, tier }).usd).toBe(0.028);
  });
});

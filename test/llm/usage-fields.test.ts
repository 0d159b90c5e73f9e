import fc from 'fast-check';
import { readUsage } from 'tokenweir';
import { expect, test } from 'vitest';
import { event } from '../support/chat.js';
import { setUp } from '../support/limiter.js';
import { scaled } from '../support/soak.js';

const countsOf = (usage) =>
  usage && [usage.inputTokens, usage.cacheReadTokens, usage.cacheWriteTokens, usage.outputTokens];
const read = (usage) => countsOf(readUsage(JSON.stringify({ usage })));
const chat = (prompt_tokens, total_tokens, rest) => ({ prompt_tokens, completion_tokens: 10, total_tokens, ...rest });
const claudes = { cache_read_input_tokens: 800, cache_creation_input_tokens: 100 };

test.each([
  ["Anthropic's names, inside OpenAI's input", chat(1000, 1010, claudes)],
  ['the same, beside it', chat(100, 1010, claudes)],
  ['the same, with a total that leaves them out', chat(100, 110, claudes)],
  [
    'reads inside and writes beside',
    chat(900, 910, { ...claudes, cache_creation_input_tokens: 101 }),
    [1001, 800, 101, 10],
  ],
  [
    "OpenAI's names, beside",
    chat(100, 1010, { prompt_tokens_details: { cached_tokens: 800, cache_write_tokens: 100 } }),
  ],
  ["Anthropic's own, with no type", { input_tokens: 100, output_tokens: 10, ...claudes }],
  [
    "Bedrock's, under both names",
    {
      inputTokens: 100,
      outputTokens: 10,
      cacheReadInputTokens: 800,
      cacheReadInputTokenCount: 800,
      cacheWriteInputTokens: 100,
    },
  ],
  [
    'audio that the input leaves out',
    chat(100, 1010, { prompt_tokens_details: { audio_tokens: 900 } }),
    [1000, 0, 0, 10],
  ],
  [
    'reasoning that the output leaves out',
    chat(1000, 1050, { prompt_tokens_details: { cached_tokens: 800 } }),
    [1000, 800, 0, 50],
  ],
  ['only a total', { total_tokens: 43 }, [43, 0, 0, 0]],
])('usage with %s', (_name, usage, expected = [1000, 800, 100, 10]) => {
  expect(read(usage)).toEqual(expected);
});

test.each([
  chat(-5, 5),
  chat('many', 5),
  chat(1e99, 1e99),
  { prompt_tokens: 5, completion_tokens: -1 },
  { prompt_tokens: 5, completion_tokens: {} },
  chat(5, 15, { prompt_tokens_details: { cached_tokens: 900 } }),
  chat(5, 15, { prompt_tokens_details: { cached_tokens: -1 } }),
])('%j is no usage', (usage) => {
  expect(read(usage)).toBeUndefined();
});

test("llama.cpp's timings are read in a stream with no usage", () => {
  const stream =
    event({ choices: [] }) + event({ choices: [], timings: { cache_n: 30, prompt_n: 12, predicted_n: 7 } });
  expect(countsOf(readUsage(stream))).toEqual([42, 30, 0, 7]);
});

test('Gemini 3 is charged for each distinct search', () => {
  const candidates = [{ groundingMetadata: { webSearchQueries: ['a', 'b', 'a', ''] } }];
  const reply = { candidates, modelVersion: 'gemini-3-pro', usageMetadata: { promptTokenCount: 1 } };
  expect(readUsage(JSON.stringify(reply)).webSearches).toBe(2);
});

test('property: whatever a usage holds, reading and charging it never throws or credits', () => {
  const { limiter } = setUp([{ usd: 1e9, tokens: 1e15, per: '1h' }]);
  let usd;
  limiter.on('settle', (each) => (usd = each.usd));
  limiter.on('warning', () => {});
  const value = fc.oneof(fc.nat(2000), fc.constantFrom(-1, 1e99, 0.5, '7', 'x', null, true, [], {}));
  const objectOf = (names, of) => fc.dictionary(fc.constantFrom(...names.split(' ')), of, { maxKeys: 6 });
  const inner = objectOf('cached_tokens audio_tokens input_tokens output_tokens search_units total_cost model', value);
  const names = `prompt_tokens completion_tokens total_tokens input_tokens output_tokens inputTokens cache_read_input_tokens cost
    prompt_tokens_details billed_units tokens iterations promptTokenCount total_input_tokens seconds speed predicted_n`;
  const usage = objectOf(names.replace(/\s+/g, ' '), fc.oneof(value, inner, fc.array(inner, { maxLength: 2 })));
  const reply = fc.record({
    type: fc.constantFrom('message', undefined),
    place: fc.constantFrom('usage', 'usageMetadata', 'meta', 'timings'),
    usage,
  });
  const property = fc.property(reply, ({ type, place, usage }) => {
    const reported = readUsage(JSON.stringify({ type, [place]: usage }));
    if (!reported) return;
    limiter.tryAcquire({ model: 'gpt-4.1' }).lease.settle(reported);
    expect(usd >= 0 && usd < 1e5).toBe(true);
  });
  fc.assert(property, { seed: 1, numRuns: scaled(500, 3000) });
});

test('usage whose output is null counts as missing, unless its total tells', () => {
  const usage = { prompt_tokens: 100, completion_tokens: null };
  expect([read(usage), read({ ...usage, total_tokens: 110 })]).toEqual([undefined, [100, 0, 0, 10]]);
});

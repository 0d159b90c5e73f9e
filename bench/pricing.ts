// The time to price one call of a model that has been seen, beside the price list's own function.
import { calcPrice } from '@pydantic/genai-prices';
import { NO_HINTS, Pricing } from '@tokenweir/llm';
import { compare, report, timed } from './support/compare.js';

const CALLS = 20_000;
const MODELS = [
  ['gpt-4.1', 'gpt-4.1-2025-04-14', 'openai'],
  ['claude-sonnet-4-5', 'claude-sonnet-4-5-20250929', 'anthropic'],
  ['openai/gpt-oss-120b', 'openai/gpt-oss-120b', 'groq'],
  ['us.anthropic.claude-sonnet-4-6', 'us.anthropic.claude-sonnet-4-6', 'aws'],
] as const;

const pricing = new Pricing({}, () => {});
const forEachCall = (price: (model: (typeof MODELS)[number], input: number) => unknown) => () =>
  timed(CALLS, () => {
    for (let call = 0; call < CALLS; call++) price(MODELS[call % MODELS.length]!, 1000 + call);
  });

const { ours, theirs } = await compare({
  ours: forEachCall(([modelId, model, provider], inputTokens) => {
    const usage = { model, inputTokens, outputTokens: 300, cacheReadTokens: 500, cacheWriteTokens: 0 };
    return pricing.costOf({ at: Date.now(), modelId, provider, hints: NO_HINTS }, usage);
  }),
  theirs: forEachCall(([, model, providerId], input_tokens) =>
    calcPrice({ input_tokens, output_tokens: 300, cache_read_tokens: 500 }, model, { providerId }),
  ),
});
report('Price a call', 'µs', ours, "genai-prices' `calcPrice`", theirs);

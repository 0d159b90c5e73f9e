import { calcPrice, waitForUpdate } from '@pydantic/genai-prices';
import { memoryStore, readUsage, updatePrices } from 'tokenweir';
import { describe, expect, onTestFinished, test } from 'vitest';
import { setUp } from '../support/limiter.js';
import { pricer, USUAL } from '../support/pricer.js';

const list = await waitForUpdate();

function nameMatching(match) {
  return (
    match.equals ??
    match.starts_with ??
    match.contains ??
    match.ends_with ??
    (match.or ?? []).map(nameMatching).find(Boolean)
  );
}

test("every host and model in the list is charged the list's own price", () => {
  const { charge, clock } = pricer();
  const timestamp = new Date(clock.now());
  const wrong = [];
  let compared = 0;
  for (const { id: provider, models } of list) {
    for (const { id, match, price_variants = [] } of models) {
      const contexts = [{}, ...price_variants.map(({ when }) => when).filter(({ route }) => !route)];
      for (const model of new Set([id, nameMatching(match) ?? id])) {
        for (const [priceContext, scale] of contexts.flatMap((each) => [
          [each, 1],
          [each, 40],
        ])) {
          const [input, read, written, output] = [10_000 * scale, 3000, 2000, 1000];
          const theirs = {
            input_tokens: input,
            cache_read_tokens: read,
            cache_write_tokens: written,
            output_tokens: output,
          };
          const listed = calcPrice(theirs, model, { providerId: provider, priceContext, timestamp });
          if (!listed) continue;
          const tier = priceContext.service_tier ?? priceContext.processing;
          const ours = {
            inputTokens: input,
            cacheReadTokens: read,
            cacheWriteTokens: written,
            outputTokens: output,
            tier,
          };
          const { usd } = charge({ model, provider }, ours);
          if (Math.abs(usd - listed.total_price) > 1e-9) wrong.push([provider, model, tier, usd, listed.total_price]);
          compared++;
        }
      }
    }
  }
  expect([wrong, compared > 3500]).toEqual([[], true]);
});

test('with no host, no listed model that has a price anywhere is charged the fallback or nothing', () => {
  const { charge } = pricer();
  const paid = list.flatMap(({ id: providerId, models }) =>
    models.filter(({ id }) => calcPrice({ input_tokens: 1 }, id, { providerId })?.input_price > 0).map(({ id }) => id),
  );
  const isPriced = (model) => {
    const { usd, priceSource } = charge({ model });
    return usd > 0 && priceSource === 'list';
  };
  expect(paid.filter((model) => !isPriced(model))).toEqual([]);
});

test.each([
  [{ model: 'openai/gpt-oss-120b', provider: 'groq' }, {}, 0.0021],
  [{ model: 'gpt-oss-120b', provider: 'Cerebras' }, {}, 0.00425],
  [{ model: 'gpt-oss-120b', provider: 'https://api.groq.com/openai/v1' }, {}, 0.0021],
  [{ model: 'groq/openai/gpt-oss-120b' }, { model: 'openai/gpt-oss-120b' }, 0.0021],
  [{ model: 'gpt-oss-120b' }, { provider: 'cerebras' }, 0.00425],
  [{ model: 'gpt-4.1', provider: 'groq' }, {}, 0.028],
  [{ model: 'gpt-5.5' }, {}, 0.08],
  [{ model: 'gpt-5.5' }, { tier: 'priority' }, 0.2],
  [{ model: 'gpt-5.5' }, { tier: 'flex' }, 0.04],
  [{ model: 'gpt-5.5' }, { tier: 'batch' }, 0.04],
  [{ model: 'gemini-2.5-pro' }, { tier: 'ON_DEMAND_FLEX' }, 0.01125],
  [{ model: 'claude-opus-5' }, { tier: 'fast' }, 0.15],
  [{ model: 'claude-opus-4-6' }, { tier: 'fast', region: 'us' }, 0.495],
  [{ model: 'us.anthropic.claude-sonnet-4-5-20250929-v1:0' }, {}, 0.0495],
  [{ model: 'global.anthropic.claude-sonnet-4-5-20250929-v1:0' }, { model: 'claude-sonnet-4-5-20250929' }, 0.045],
  [{ model: 'gpt-4o' }, { model: 'gpt-4o-2024-05-13' }, 0.065],
  [{ model: 'gpt-4o' }, { model: 'gpt-4o-2024-08-06' }, 0.035],
  [{ model: 'ft:gpt-4o-mini-2024-07-18:acme::a1b2' }, {}, 0.0042],
  [{ model: 'omni-moderation-latest' }, {}, 0],
  [{ model: 'gpt-4.1' }, { usd: 0.5 }, 0.5],
  [{ model: 'gpt-4.1' }, { fileSearches: 2 }, 0.033],
])('%j, served as %j, costs %d', (call, served, usd) => {
  expect(pricer().charge(call, { ...USUAL, ...served }).usd).toBeCloseTo(usd, 10);
});

test('a model that its maker does not sell is priced at its dearest host', () => {
  const { charge } = pricer();
  const hosts = list.map(({ id }) => charge({ model: 'gpt-oss-120b', provider: id }).usd);
  expect(charge({ model: 'gpt-oss-120b' }).usd).toBe(Math.max(...hosts));
});

test('each call says where its price came from', () => {
  const { charge, warnings } = pricer({ prices: { mine: { input: 1, output: 1 } } });
  expect([
    charge({ model: 'gpt-4.1' }),
    charge({ model: 'gpt-4.1' }, { ...USUAL, usd: 1 }),
    charge({ model: 'mine' }, { ...USUAL, usd: 1 }),
    charge({ model: 'unheard-of' }),
    charge({ model: 'gpt-4.1', provider: 'gorq' }),
  ]).toMatchObject([
    { priceSource: 'list', provider: 'openai' },
    { priceSource: 'provider', usd: 1 },
    { priceSource: 'prices', usd: 0.011 },
    { priceSource: 'fallback' },
    { priceSource: 'list', provider: 'openai' },
  ]);
  expect(warnings.map(({ code }) => code)).toEqual(['unpriced_model', 'unknown_provider']);
});

describe('prices', () => {
  test("that give only input and output keep the list's ratios and fees", () => {
    const { charge } = pricer({ prices: { 'claude-sonnet-4-5': { input: 1.5, output: 7.5 } } });
    const usage = { ...USUAL, cacheReadTokens: 9000, webSearches: 1 };
    expect(charge({ model: 'claude-sonnet-4-5' }, usage).usd).toBeCloseTo(0.0015 + 0.00135 + 0.0075 + 0.01, 10);
    expect(charge({ model: 'claude-sonnet-4-5' }, { ...USUAL, tier: 'batch' }).usd).toBeCloseTo(0.01125, 10);
  });

  test('can tell hosts and snapshots apart', () => {
    const at = (input) => ({ input, output: 0 });
    const { charge } = pricer({ prices: { 'groq/mine': at(1), mine: at(2), 'mine-2027-01-01': at(3) } });
    const calls = [{ model: 'mine', provider: 'groq' }, { model: 'Mine-2026-01-01' }, { model: 'mine-2027-01-01' }];
    expect(calls.map((call) => charge(call).usd)).toEqual([0.01, 0.02, 0.03]);
  });

  test.each([
    [{ millionCharacters: 10 }, { characters: 200 }, 0.002, 0.006],
    [{ audioMinute: 0.6 }, { audioSeconds: 1.5 }, 0.015, 0.00025],
    [{ videoSecond: 0.1 }, { videoSeconds: 4 }, 0.4, 2],
    [{ image: 0.04 }, { images: 2 }, 0.08, 0.5],
    [{ thousandPages: 1 }, { pages: 10 }, 0.01, 0.04],
    [{ thousandRerankSearches: 1 }, { rerankSearches: 2 }, 0.002, 0.005],
  ])('%j charges %j as %d, and the fallback as %d', (price, usage, own, fallback) => {
    const { charge } = pricer({ prices: { mine: price } });
    expect([charge({ model: 'mine' }, usage).usd, charge({ model: 'other' }, usage).usd]).toEqual([own, fallback]);
  });
});

const message = (usage) => JSON.stringify({ type: 'message', model: 'claude-sonnet-4-6', usage });
const chat = (usage, rest = {}) => JSON.stringify({ model: 'gpt-4.1', choices: [], usage, ...rest });
const tokens = (input_tokens, output_tokens) => ({ input_tokens, output_tokens });
const usual = { prompt_tokens: 10_000, completion_tokens: 1000 };

test.each([
  ["OpenRouter's cost", chat({ ...usual, cost: 0.03, cost_details: { upstream_inference_cost: 0.03 } }), 0.03],
  [
    "the same with one's own key",
    chat({ ...usual, cost: 0.001, is_byok: true, cost_details: { upstream_inference_cost: 0.02 } }),
    0.021,
  ],
  ["Perplexity's cost", chat({ ...usual, cost: { total_cost: 0.05 } }), 0.05],
  ["xAI's cost", chat({ ...usual, cost_in_usd_ticks: 400_000_000 }), 0.04],
  ['an absurd cost', chat({ ...usual, cost: 1e99 }), 0.028],
  ['a negative cost', chat({ ...usual, cost: -1 }), 0.028],
  ['a tier', chat(usual, { model: 'gpt-5.5', service_tier: 'priority' }), 0.2],
  ['inference in the US', message({ ...tokens(10_000, 1000), inference_geo: 'us' }), 0.0495],
  [
    'an advisor',
    message({
      ...tokens(10_000, 1000),
      iterations: [tokens(10_000, 1000), { ...tokens(2000, 100), type: 'advisor_message', model: 'claude-opus-4-8' }],
    }),
    0.045 + 0.0125,
  ],
  [
    "Cohere's billed units",
    JSON.stringify({ usage: { billed_units: tokens(1000, 100), tokens: tokens(1500, 120) } }),
    0.002 + 0.0008,
  ],
  [
    'a large image from a hosted tool',
    JSON.stringify({
      object: 'response',
      output: [{ type: 'image_generation_call', result: 'A'.repeat(2e6) }, { type: 'file_search_call' }],
      usage: tokens(10_000, 1000),
    }),
    0.028 + 0.25 + 0.0025,
  ],
  [
    'the same with its tokens',
    JSON.stringify({ usage: tokens(10_000, 1000), tool_usage: { image_gen: tokens(100, 4000) } }),
    0.028 + 0.0005 + 0.16,
  ],
  [
    'image input to gpt-image',
    JSON.stringify({
      model: 'gpt-image-1',
      usage: { ...tokens(1100, 0), input_tokens_details: { image_tokens: 1000 } },
    }),
    0.0005 + 0.01,
  ],
])('a reply with %s is charged accordingly', (_name, reply, usd) => {
  expect(pricer().charge({ model: 'gpt-4.1' }, readUsage(reply)).usd).toBeCloseTo(usd, 10);
});

test('updatePrices takes effect at once, and a bad list changes nothing', async () => {
  onTestFinished(() => updatePrices(list));
  const { limiter, left } = setUp([{ usd: 10, per: 'month' }], { store: memoryStore() });
  const spend = async (model) => (await limiter.acquire({ model, maxOutputTokens: 0 })).settle({ inputTokens: 1e6 });
  const model = (id, prices) => ({ id, match: { equals: id }, prices });
  const fresh = (...models) => [{ id: 'newco', name: 'New', api_pattern: 'https://newco', models }];

  await spend('gpt-4.1');
  for (const bad of [[], {}, 'text', [{ id: 'x' }], fresh(model('gpt-4.1', { input_mtok: -1 }))]) {
    expect(() => updatePrices(bad)).toThrow();
  }
  await spend('gpt-4.1');
  expect(await left()).toEqual([6]);
  updatePrices(
    JSON.parse(JSON.stringify(fresh(model('gpt-4.1', { input_mtok: 1 }), model('brand-new', { input_mtok: 0.5 })))),
  );
  await spend('gpt-4.1');
  await spend('brand-new');
  expect(await left()).toEqual([4.5]);
});

describe('an entry covers only what it names', () => {
  const free = { input: 0, output: 0 };
  test.each([
    [{ 'groq/gpt-oss-120b': free }, { model: 'gpt-oss-120b', provider: 'cerebras' }],
    [{ 'azure/gpt-4.1': free }, { model: 'gpt-4.1', provider: 'openai' }],
    [{ 'gpt-4o-2024-05-13': free }, { model: 'gpt-4o' }],
    [{ 'gemini-2.5-flash-image': { image: 0.039 } }, { model: 'gemini-2.5-flash-image' }],
  ])('%j leaves the tokens of %j as they are', (prices, call) => {
    expect(pricer({ prices }).charge(call).usd).toBe(pricer().charge(call).usd);
  });

  test('a fee alone is no price', () => {
    expect(() => pricer({ prices: { 'gpt-4.1': { thousandFileSearches: 2 } } })).toThrow(/\.input/);
  });

  test.each([
    'us.anthropic.claude-opus-4-6-v1',
    'us-gov.anthropic.claude-opus-4-6-v1',
    'arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-opus-4-6-v1',
  ])('a plain name covers %s', (model) => {
    expect(pricer({ prices: { 'claude-opus-4-6': free } }).charge({ model }).usd).toBe(0);
  });
});

test.each([
  [{ totalTokens: 11_000, usd: 0.5 }, 0.5],
  [{ totalTokens: 11_000, webSearches: 3 }, 0.058],
  [{ billedAs: [] }, 0.028],
  [{ billedAs: [{ ...USUAL, usd: 1 }, USUAL] }, 1.028],
  [{ billedAs: [{ ...USUAL, tier: 'priority' }] }, 0.049],
  [{ tier: 'priority', billedAs: [{ ...USUAL, model: 'gpt-4.1' }] }, 0.049],
])('a usage with %j costs %d', (rest, usd) => {
  expect(pricer().charge({ model: 'gpt-4.1' }, { ...USUAL, ...rest }).usd).toBe(usd);
});

test('a recording whose tokens are only a guess pays for its length alone', () => {
  expect(pricer().charge({ model: 'gpt-4o-transcribe' }, { inputTokens: 4000, audioSeconds: 60 }).usd).toBe(0.01);
});

test("Bedrock's tier is read from its header", () => {
  const body = JSON.stringify({ usage: USUAL });
  expect(readUsage(body, { 'X-Amzn-Bedrock-Service-Tier': 'priority' }).tier).toBe('priority');
});

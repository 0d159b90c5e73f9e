/** Prices that providers publish and the price list lacks. The list comes first wherever it has an entry. */

import type { Price } from './tariff.js';

/** By canonical name: the provider, and its price. */
export const UNLISTED: readonly (readonly [RegExp, string, Price])[] = [
  [/^tts-1-hd/, 'openai', { millionCharacters: 30 }],
  [/^tts-1/, 'openai', { millionCharacters: 15 }],
  [/^sora-2$/, 'openai', { videoSecond: 0.1 }],
  [/^(omni|text)-moderation/, 'openai', { input: 0, output: 0 }],
  [/^rerank-(english-|multilingual-)?v[23]/, 'cohere', { thousandRerankSearches: 2 }],
  [/^embed-(english|multilingual)(-light)?-v3/, 'cohere', { input: 0.1 }],
  [/^rerank-2(\.5)?-lite$/, 'voyageai', { input: 0.02 }],
  [/^rerank-2(\.5)?$/, 'voyageai', { input: 0.05 }],
];

/** What a tier costs, as a multiple of the standard price. */
const TIER_FACTORS: Readonly<Record<string, Readonly<Record<string, number>>>> = {
  anthropic: { fast: 2 },
  google: { priority: 1.8, flex: 0.5 },
  aws: { priority: 1.75, flex: 0.5 },
};

/** The first models with a fast mode charged far more for it. */
const EARLY_FAST_MODELS = /opus-4-[67]/;
const EARLY_FAST_FACTOR = 6;
/** Anthropic's price for keeping a call within the United States. */
const US_FACTOR = 1.1;

export function factorFor(
  providerId: string,
  modelId: string,
  tier: string | undefined,
  region: string | undefined,
): number {
  const isAnthropic = providerId === 'anthropic';
  const isEarlyFast = isAnthropic && tier === 'fast' && EARLY_FAST_MODELS.test(modelId);
  const ofTier = isEarlyFast ? EARLY_FAST_FACTOR : (TIER_FACTORS[providerId]?.[tier ?? ''] ?? 1);
  return ofTier * (isAnthropic && region === 'us' ? US_FACTOR : 1);
}

/** Prices that providers publish and the price list lacks. The list comes first wherever it has an entry. */

import type { Price } from './tariff.js';

/** The provider, its price, and the canonical names of the models that have it. */
const PRICES: readonly (readonly [string, Price, readonly string[]])[] = [
  ['openai', { millionCharacters: 15 }, ['tts-1']],
  ['openai', { millionCharacters: 30 }, ['tts-1-hd']],
  ['openai', { videoSecond: 0.1 }, ['sora-2']],
  ['openai', { input: 0, output: 0 }, ['omni-moderation', 'text-moderation', 'text-moderation-stable']],
  ['cohere', { thousandRerankSearches: 2 }, ['rerank-v3.5', 'rerank-english-v3', 'rerank-multilingual-v3']],
  ['cohere', { input: 0.1 }, ['embed-english-v3', 'embed-english-light-v3']],
  ['cohere', { input: 0.1 }, ['embed-multilingual-v3', 'embed-multilingual-light-v3']],
  ['voyageai', { input: 0.05 }, ['rerank-2', 'rerank-2.5', 'rerank-3']],
  ['voyageai', { input: 0.02 }, ['rerank-2-lite', 'rerank-2.5-lite', 'rerank-3-lite']],
];

/** By canonical name, without a closing `.0`. */
export const UNLISTED: ReadonlyMap<string, { readonly providerId: string; readonly price: Price }> = new Map(
  PRICES.flatMap(([providerId, price, names]) => names.map((name) => [name, { providerId, price }] as const)),
);

type Factors = Readonly<Record<string, number>>;

/** What a tier costs, as a multiple of the standard price. Anthropic's priority is capacity that is paid for already. */
const TIER_FACTORS: Readonly<Record<string, Factors>> = {
  openai: { ultrafast: 6 },
  anthropic: { fast: 2, priority: 1 },
  google: { priority: 1.8, flex: 0.5 },
  aws: { priority: 1.75, flex: 0.5 },
};

/** The most that a dearer tier is known to cost on any current model. It stands in where a host publishes no price. */
const DEAREST_FACTORS: Factors = { priority: 2.5, fast: 2.5, ultrafast: 6, unknown: 6 };

/** The first models with a fast mode charged far more for it. */
const EARLY_FAST_MODELS = /opus-4-[67]/;
const EARLY_FAST_FACTOR = 6;
/** Anthropic's price for keeping a call within the United States. */
const US_FACTOR = 1.1;
/** Claude's cache of one hour costs this many times plain input to write, at every host. */
export const CLAUDE_1H_WRITE_FACTOR = 2;

/** What a tier and a region multiply the standard price by, and whether that is only a guess. */
export function factorFor(
  providerId: string,
  modelId: string,
  tier: string | undefined,
  region: string | undefined,
): { factor: number; isGuess: boolean } {
  const isAnthropic = providerId === 'anthropic';
  const isEarlyFast = isAnthropic && tier === 'fast' && EARLY_FAST_MODELS.test(modelId);
  const published = isEarlyFast ? EARLY_FAST_FACTOR : TIER_FACTORS[providerId]?.[tier ?? ''];
  const guess = published === undefined ? DEAREST_FACTORS[tier ?? ''] : undefined;
  const ofRegion = isAnthropic && region === 'us' ? US_FACTOR : 1;
  return { factor: (published ?? guess ?? 1) * ofRegion, isGuess: guess !== undefined };
}

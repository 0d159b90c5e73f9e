/** The price list of `@pydantic/genai-prices`, which is loaded on first use. */

import type * as GenaiPrices from '@pydantic/genai-prices';
import { invalid, processWide } from '@tokenweir/common';
import { loadPrices } from '@tokenweir/lazy';
import { fields, isObject } from '../json.js';
import { canonicalModel } from '../model-name.js';
import { costOf, mapPrices, type Price, type Tariff, tariffOf } from './tariff.js';
import { CLAUDE_1H_WRITE_FACTOR, factorFor, UNLISTED } from './unlisted.js';

/** The list's name for each price, and what to multiply it by. */
const LIST_FIELDS: { readonly [Field in keyof Price]: readonly [string, number?] } = {
  input: ['input_mtok'],
  output: ['output_mtok'],
  cacheRead: ['cache_read_mtok'],
  cacheReadAudio: ['cache_audio_read_mtok'],
  cacheWrite: ['cache_write_mtok'],
  cacheWrite1h: ['cache_write_1h_mtok'],
  inputAudio: ['input_audio_mtok'],
  inputImage: ['input_image_mtok'],
  outputAudio: ['output_audio_mtok'],
  outputImage: ['output_image_mtok'],
  millionCharacters: ['input_mchars'],
  audioMinute: ['audio_hours', 1 / 60],
  thousandPages: ['input_document_kpages'],
  thousandRerankSearches: ['rerank_searches_kcount'],
  thousandWebSearches: ['web_searches_kcount'],
  thousandFileSearches: ['storage_searches_kcount'],
  thousandRequests: ['requests_kcount'],
};

/** The library can name its own providers only through a promise, and a price is needed at once. */
const BUNDLED_PROVIDERS = `anthropic arcee avian aws azure baseten cerebras cloudflare cohere cursor databricks deepseek
  doubleword fireworks github-copilot google groq meta minimax mistral modal moonshotai novita openai openrouter ovhcloud
  perplexity quicksilverpro together typesafe voyageai x-ai zai zhipuai`
  .split(/\s+/)
  .concat(
    'cerebras fireworks-ai groq hyperbolic nebius novita nscale ovhcloud publicai sambanova together'
      .split(' ')
      .map((host) => `huggingface_${host}`),
  );

/** One model at one host, by a name that the list matches. */
export interface Listing {
  readonly providerId: string;
  readonly name: string;
}

interface PriceList {
  library?: typeof GenaiPrices;
  providerIds: readonly string[];
  /** By canonical name: every host that lists the model. */
  listings?: Map<string, Listing[]>;
  version: number;
}

const current = processWide<PriceList>('prices', { providerIds: BUNDLED_PROVIDERS, version: 0 });

/** It changes whenever the list does. */
export function listVersion(): number {
  return current.version;
}

/** Loads the price list now, so that no request has to wait for it. */
export function loadPriceList(): typeof GenaiPrices {
  current.library ??= loadPrices();
  current.listings ??= index(current.library);
  return current.library;
}

function exactNamesIn(match: GenaiPrices.MatchLogic): string[] {
  return 'or' in match ? match.or.flatMap(exactNamesIn) : 'equals' in match ? [match.equals] : [];
}

function index({ findProvider }: typeof GenaiPrices): Map<string, Listing[]> {
  const byName = new Map<string, Listing[]>();
  for (const providerId of current.providerIds) {
    for (const { id, match } of findProvider({ providerId })?.models ?? []) {
      for (const name of new Set([id, ...exactNamesIn(match)])) {
        const canonical = canonicalModel(name);
        // The list does not match the id of a fine-tune, only a longer beginning.
        const matched = id.startsWith('ft:') && 'starts_with' in match ? match.starts_with : name;
        byName.set(canonical, [...(byName.get(canonical) ?? []), { providerId, name: matched }]);
      }
    }
  }
  return byName;
}

/**
 * Replaces the price list of this process with a newer one, which is the parsed `data.json` of genai-prices. If that is
 * not a price list, it throws and changes nothing.
 */
export function updatePrices(list: unknown): void {
  const isModel = (each: unknown): boolean => typeof fields(each).id === 'string' && isObject(fields(each).match);
  const isProvider = (each: unknown): boolean => {
    const { id, models } = fields(each);
    return typeof id === 'string' && Array.isArray(models) && models.every(isModel);
  };
  if (!Array.isArray(list) || list.length === 0 || !list.every(isProvider)) {
    throw invalid('the argument of updatePrices()', 'the parsed data.json of genai-prices', typeof list);
  }
  const providers: GenaiPrices.Provider[] = list;
  const { calcPrice, updatePrices } = loadPriceList();
  // The library checks a model's prices only when they are used, which would be in the path of a request.
  for (const provider of providers) {
    for (const model of provider.models) {
      exactNamesIn(model.match);
      calcPrice({}, 'any', { provider: { ...provider, models: [{ ...model, match: { equals: 'any' } }] } });
    }
  }
  updatePrices(({ setProviderData }) => setProviderData(providers));
  current.providerIds = providers.map(({ id }) => id);
  current.listings = index(loadPriceList());
  current.version++;
}

/** The id of the provider that has this name or URL. */
export function providerNamed(name: string): string | undefined {
  return loadPriceList().findProvider(name.includes('://') ? { providerApiUrl: name } : { providerId: name })?.id;
}

/** Unlike `providerNamed`, it takes no part of a name, so that the `meta-llama` of a model's name is no provider. */
export function isProviderId(name: string): boolean {
  return current.providerIds.includes(name);
}

export function makerOf(model: string): string | undefined {
  return loadPriceList().findProvider({ modelId: model })?.id;
}

export function listingsOf(model: string): readonly Listing[] {
  loadPriceList();
  return current.listings!.get(canonicalModel(model)) ?? [];
}

/** The canonical name of every model that has a price. */
export function listedNames(): string[] {
  loadPriceList();
  return [...current.listings!.keys(), ...UNLISTED.keys()];
}

/** How and when a call is served. */
export interface Service {
  readonly tier: string | undefined;
  readonly region: string | undefined;
  readonly now: number;
}

function bandsOf(listed: GenaiPrices.ModelPrice, modelId: string): Tariff['bands'] {
  const entries = Object.entries(LIST_FIELDS).map(([field, [key, factor = 1]]) => ({
    field: field as keyof Price,
    value: listed[key],
    factor,
  }));
  const starts = entries.flatMap(({ value }) =>
    typeof value === 'object' ? value.tiers.map(({ start }) => start) : [],
  );
  return [...new Set([-1, ...starts])]
    .sort((a, b) => b - a)
    .map((above) => {
      const price: Price = {};
      for (const { field, value, factor } of entries) {
        if (typeof value === 'number') price[field] = value * factor;
        else if (value)
          price[field] = (value.tiers.findLast(({ start }) => start <= above)?.price ?? value.base) * factor;
      }
      if (price.input && price.cacheWrite && modelId.includes('claude')) {
        price.cacheWrite1h ??= price.input * CLAUDE_1H_WRITE_FACTOR;
      }
      return { above, price };
    });
}

/** One host's prices for a model, if it lists it. It takes tens of microseconds, so callers keep the result. */
export function listedTariff({ providerId, name }: Listing, { tier, region, now }: Service): Tariff | undefined {
  const priceContext: GenaiPrices.PriceContext =
    tier === 'batch' ? { processing: tier } : { service_tier: tier ?? 'default' };
  const listed = loadPriceList().calcPrice({}, name, { providerId, priceContext, timestamp: new Date(now) });
  if (!listed) return undefined;
  const tariff = tariffOf(bandsOf(listed.model_price, listed.model.id), 'list', providerId);
  const isTierListed =
    listed.provider.models.includes(listed.model) &&
    listed.model.price_variants?.some(({ when }) => Object.values(when).includes(tier!));
  const { factor, isGuess } = factorFor(providerId, listed.model.id, isTierListed ? undefined : tier, region);
  return factor === 1 ? tariff : { ...mapPrices(tariff, (price) => scaled(price, factor)), isTierGuessed: isGuess };
}

/** Fees for searches are the same in every tier. */
function scaled(price: Price, factor: number): Price {
  return Object.fromEntries(
    Object.entries(price).map(([field, usd]) => [field, field.startsWith('thousand') ? usd : usd * factor]),
  );
}

export function unlistedTariff(model: string): Tariff | undefined {
  // Cohere's names may end in `.0`, and on Bedrock in `:0`.
  const unlisted = UNLISTED.get(canonicalModel(model).replace(/[.:]0$/, ''));
  return unlisted && tariffOf([{ above: -1, price: unlisted.price }], 'list', unlisted.providerId);
}

/** A call of a usual shape, by which tariffs are compared. */
const SAMPLE = { inputTokens: 10_000, outputTokens: 1000, cacheReadTokens: 0, cacheWriteTokens: 0 };

export function dearest(tariffs: readonly (Tariff | undefined)[]): Tariff | undefined {
  const paid = tariffs.filter((tariff): tariff is Tariff => tariff !== undefined && !tariff.isFree);
  return paid.sort((a, b) => costOf(SAMPLE, b) - costOf(SAMPLE, a))[0];
}

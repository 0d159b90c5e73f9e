import { createRequire } from 'node:module';
import type * as GenaiPrices from '@pydantic/genai-prices';
import { canonicalModel } from '../model-name.js';
import type { Usage } from '../usage.js';

/** USD per million tokens. A kind of token without a price of its own costs what plain input or output does. */
export interface Price {
  input: number;
  output: number;
  cacheRead?: number;
  cacheWrite?: number;
  cacheWrite1h?: number;
  inputAudio?: number;
  outputAudio?: number;
  outputImage?: number;
  /** Fees, in USD per thousand. */
  thousandWebSearches?: number;
  thousandRequests?: number;
}

/** A model's prices, the dearest tier first. A tier applies to the whole of a request with more input than `above`. */
export type Tariff = readonly { readonly above: number; readonly price: Price }[];

const LIST_FIELDS: Readonly<Record<keyof Price, string>> = {
  input: 'input_mtok',
  output: 'output_mtok',
  cacheRead: 'cache_read_mtok',
  cacheWrite: 'cache_write_mtok',
  cacheWrite1h: 'cache_write_1h_mtok',
  inputAudio: 'input_audio_mtok',
  outputAudio: 'output_audio_mtok',
  outputImage: 'output_image_mtok',
  thousandWebSearches: 'web_searches_kcount',
  thousandRequests: 'requests_kcount',
};

export const PRICE_FIELDS = Object.keys(LIST_FIELDS) as (keyof Price)[];

/** Where to look for a name that does not show its provider: the makers first, then the hosts. */
const PROVIDERS =
  'openai anthropic google mistral deepseek x-ai cohere voyageai perplexity moonshotai zai minimax aws groq cerebras together fireworks openrouter';

let list: { library: typeof GenaiPrices; byName: Map<string, { providerId: string; id: string }> } | undefined;

/** Loads the price list now, so that no request has to wait for it. */
export function loadPriceList(): NonNullable<typeof list> {
  if (list) return list;
  const library: typeof GenaiPrices = createRequire(import.meta.url)('@pydantic/genai-prices');
  list = { library, byName: new Map() };
  for (const providerId of PROVIDERS.split(' ').reverse()) {
    for (const { id } of library.findProvider({ providerId })?.models.toReversed() ?? []) {
      list.byName.set(canonicalModel(id), { providerId, id });
    }
  }
  return list;
}

export function flatTariff(price: Price): Tariff {
  return [{ above: -1, price }];
}

export function isFree(tariff: Tariff): boolean {
  return tariff.every(({ price }) => price.input === 0 && price.output === 0 && !price.thousandRequests);
}

function tariffFrom(listed: GenaiPrices.ModelPrice): Tariff {
  const entries = PRICE_FIELDS.map((field) => [field, listed[LIST_FIELDS[field]]] as const);
  const starts = entries.flatMap(([, value]) =>
    typeof value === 'object' ? value.tiers.map(({ start }) => start) : [],
  );
  return [...new Set([-1, ...starts])]
    .sort((a, b) => b - a)
    .map((above) => {
      const price: Price = { input: 0, output: 0 };
      for (const [field, value] of entries) {
        if (typeof value === 'number') price[field] = value;
        else if (value) price[field] = value.tiers.findLast(({ start }) => start <= above)?.price ?? value.base;
      }
      return { above, price };
    });
}

/** The listed prices of a canonical model name at `now`. It takes tens of microseconds, so callers keep the result. */
export function listedTariff(model: string, now: number): Tariff | undefined {
  const { library, byName } = loadPriceList();
  const timestamp = new Date(now);
  const known = byName.get(model);
  const listed =
    // A canonical name has lost this suffix, and the list may give the bare name to an older, cheaper model.
    (
      library.calcPrice({}, `${model}-latest`, { timestamp }) ??
      library.calcPrice({}, model, { timestamp }) ??
      (known && library.calcPrice({}, known.id, { providerId: known.providerId, timestamp }))
    )?.model_price;
  // An empty entry may be one provider's free tier, or a model that is not priced by the token.
  return listed && (listed.input_mtok !== undefined || model.endsWith(':free')) ? tariffFrom(listed) : undefined;
}

/** The most that one token of output can cost after that much input, in picodollars. */
export function dearestOutputOf(tariff: Tariff, inputTokens: number): number {
  const { output, outputAudio = 0, outputImage = 0 } = tariff.find(({ above }) => inputTokens > above)!.price;
  return Math.max(output, outputAudio, outputImage) * 1e6;
}

/** In picodollars (10^-12 USD), which are whole numbers for any price of six decimals, so sums do not drift. */
export function costOf(usage: Usage, tariff: Tariff): number {
  const { inputTokens, outputTokens, cacheReadTokens: read, cacheWriteTokens: written } = usage;
  const { price } = tariff.find(({ above }) => inputTokens > above)!;
  const { input, output, cacheRead = input, cacheWrite = input, cacheWrite1h = cacheWrite } = price;
  const longWritten = Math.min(usage.cacheWrite1hTokens ?? 0, written);
  const uncached = Math.max(inputTokens - read - written, 0);
  const heard = Math.min(usage.inputAudioTokens ?? 0, uncached);
  const spoken = Math.min(usage.outputAudioTokens ?? 0, outputTokens);
  const drawn = Math.min(usage.outputImageTokens ?? 0, outputTokens - spoken);
  const microdollars =
    (uncached - heard) * input +
    heard * (price.inputAudio ?? input) +
    read * cacheRead +
    (written - longWritten) * cacheWrite +
    longWritten * cacheWrite1h +
    (outputTokens - spoken - drawn) * output +
    spoken * (price.outputAudio ?? output) +
    drawn * (price.outputImage ?? output);
  const millidollars = (usage.webSearches ?? 0) * (price.thousandWebSearches ?? 0) + (price.thousandRequests ?? 0);
  return Math.round(microdollars * 1e6 + millidollars * 1e9);
}

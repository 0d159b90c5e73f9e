import { hasUnitCounts, UNIT_COUNTS, type UnitCount, type Usage } from '../usage.js';

/** Prices in USD. A kind of token without a price of its own costs what plain input or output does. */
export interface Price {
  /** These are per million tokens. */
  input?: number;
  output?: number;
  cacheRead?: number;
  cacheReadAudio?: number;
  cacheWrite?: number;
  cacheWrite1h?: number;
  inputAudio?: number;
  inputImage?: number;
  outputAudio?: number;
  outputImage?: number;
  /** These are for the amount in their names. */
  millionCharacters?: number;
  audioMinute?: number;
  videoSecond?: number;
  image?: number;
  thousandPages?: number;
  thousandRerankSearches?: number;
  thousandWebSearches?: number;
  thousandPreviewSearches?: number;
  thousandFileSearches?: number;
  thousandRequests?: number;
  /** For one session of a container. */
  containerGigabyte?: number;
}

export const INPUT_PRICES = [
  'input',
  'cacheRead',
  'cacheReadAudio',
  'cacheWrite',
  'cacheWrite1h',
  'inputAudio',
  'inputImage',
] as const;
export const OUTPUT_PRICES = ['output', 'outputAudio', 'outputImage'] as const;

/** For each count of work that is not tokens: its price, and how many of it that price is for. */
const UNIT_PRICES: Readonly<Record<UnitCount, readonly [keyof Price, number]>> = {
  characters: ['millionCharacters', 1e6],
  audioSeconds: ['audioMinute', 60],
  videoSeconds: ['videoSecond', 1],
  images: ['image', 1],
  pages: ['thousandPages', 1000],
  rerankSearches: ['thousandRerankSearches', 1000],
};

export const UNIT_FIELDS: readonly (keyof Price)[] = UNIT_COUNTS.map((unit) => UNIT_PRICES[unit][0]);

export const PRICE_FIELDS: readonly (keyof Price)[] = [
  ...INPUT_PRICES,
  ...OUTPUT_PRICES,
  ...UNIT_FIELDS,
  'thousandWebSearches',
  'thousandPreviewSearches',
  'thousandFileSearches',
  'thousandRequests',
  'containerGigabyte',
];

/** Dearer than all but a few models, so that work which has no price cannot slip past a budget. */
export const FALLBACK_PRICE: Readonly<Price> = {
  input: 30,
  output: 150,
  cacheRead: 3,
  millionCharacters: 30,
  audioMinute: 0.01,
  videoSecond: 0.5,
  image: 0.25,
  thousandPages: 4,
  thousandRerankSearches: 2.5,
  thousandWebSearches: 10,
  thousandPreviewSearches: 25,
  thousandFileSearches: 2.5,
  containerGigabyte: 0.03,
};

/** OpenAI's cache of twelve hours costs this many times plain input to write. */
const WRITE_12H_FACTOR = 2.5;
/** One search of Cohere's covers 100 documents of 500 tokens. */
const TOKENS_PER_RERANK_SEARCH = 50_000;

/** What one model costs at one host, in one service tier. */
export interface Tariff {
  /** The dearest band is first. A band applies to the whole of a request with more input than `above`. */
  readonly bands: readonly { readonly above: number; readonly price: Price }[];
  readonly source: 'prices' | 'list' | 'similar' | 'fallback';
  /** The host whose price it is. */
  readonly provider: string | undefined;
  readonly isFree: boolean;
  /** Whether work that is counted in other units pays for those alone, and not for its tokens too. */
  readonly unitsCoverTokens?: boolean;
  /** Whether its tier has no known price, and so has the dearest of its kind. */
  readonly isTierGuessed?: boolean;
  /** The share that comes off all of it, fees included. */
  readonly discount?: number;
}

export function tariffOf(bands: Tariff['bands'], source: Tariff['source'], provider?: string): Tariff {
  return { bands, source, provider, isFree: bands.every(({ price }) => !Object.values(price).some(Boolean)) };
}

export const FALLBACK: Tariff = {
  ...tariffOf([{ above: -1, price: FALLBACK_PRICE }], 'fallback'),
  unitsCoverTokens: true,
};

/** The same tariff with each band's prices changed. */
export function mapPrices(
  tariff: Tariff,
  change: (price: Price) => Price,
  source: Tariff['source'] = tariff.source,
): Tariff {
  return tariffOf(
    tariff.bands.map(({ above, price }) => ({ above, price: change(price) })),
    source,
    tariff.provider,
  );
}

function priceFor({ bands }: Tariff, inputTokens: number): Price {
  return bands.length === 1 ? bands[0]!.price : bands.find(({ above }) => inputTokens > above)!.price;
}

/** The most that one token of output can cost after that much input, in picodollars. */
export function dearestOutputOf(tariff: Tariff, inputTokens: number): number {
  const { output = 0, outputAudio = 0, outputImage = 0 } = priceFor(tariff, inputTokens);
  return Math.max(output, outputAudio, outputImage) * 1e6 * (1 - (tariff.discount ?? 0));
}

/** In picodollars (10^-12 USD), which are whole numbers for any price of six decimals, so sums do not drift. */
export function costOf(usage: Usage, tariff: Tariff): number {
  if (tariff.isFree) return 0;
  const price = priceFor(tariff, usage.inputTokens / (usage.requests ?? 1));
  const hasUnits = hasUnitCounts(usage);
  // A gateway may report only tokens for a reranker that bills by the search.
  if (price.input === undefined && price.thousandRerankSearches && !hasUnits && usage.inputTokens > 0) {
    return costOf({ ...usage, rerankSearches: Math.ceil(usage.inputTokens / TOKENS_PER_RERANK_SEARCH) }, tariff);
  }
  const isByUnit = hasUnits && (tariff.unitsCoverTokens || !canPayInTokens(usage, price));
  const tokens = isByUnit ? 0 : tokensCost(usage, price);
  const units = hasUnits ? unitsCost(usage, isByUnit ? { ...FALLBACK_PRICE, ...price } : price) : 0;
  return Math.round((tokens * 1e6 + (units + feesOf(usage, price)) * 1e12) * (1 - (tariff.discount ?? 0)));
}

/** Whether a usage that has other units too has the tokens that its model bills. Otherwise its tokens are only a guess. */
function canPayInTokens(usage: Usage, price: Price): boolean {
  // Reranking has no output, so its input is all that there is to know.
  const isKnown = usage.outputTokens > 0 || (usage.rerankSearches !== undefined && usage.inputTokens > 0);
  return (
    price.input !== undefined && (isKnown || UNIT_COUNTS.every((unit) => !usage[unit] || UNIT_PRICES[unit][0] in price))
  );
}

/** In microdollars. */
function tokensCost(usage: Usage, price: Price): number {
  const { inputTokens, outputTokens, cacheReadTokens: read, cacheWriteTokens: written } = usage;
  const { input = 0, output = 0, cacheRead = input, cacheWrite = input, cacheWrite1h = cacheWrite } = price;
  const written1h = Math.min(usage.cacheWrite1hTokens ?? 0, written);
  const written12h = Math.min(usage.cacheWrite12hTokens ?? 0, written - written1h);
  const readAudio = Math.min(usage.cacheReadAudioTokens ?? 0, read);
  const uncached = Math.max(inputTokens - read - written, 0);
  const heard = Math.min(Math.max((usage.inputAudioTokens ?? 0) - readAudio, 0), uncached);
  const seen = Math.min(usage.inputImageTokens ?? 0, uncached - heard);
  const spoken = Math.min(usage.outputAudioTokens ?? 0, outputTokens);
  const drawn = Math.min(usage.outputImageTokens ?? 0, outputTokens - spoken);
  return (
    (uncached - heard - seen) * input +
    heard * (price.inputAudio ?? input) +
    seen * (price.inputImage ?? input) +
    (read - readAudio) * cacheRead +
    readAudio * (price.cacheReadAudio ?? cacheRead) +
    (written - written1h - written12h) * cacheWrite +
    written1h * cacheWrite1h +
    written12h * input * WRITE_12H_FACTOR +
    (outputTokens - spoken - drawn) * output +
    spoken * (price.outputAudio ?? output) +
    drawn * (price.outputImage ?? output)
  );
}

/** In USD. */
function unitsCost(usage: Usage, price: Price): number {
  let usd = 0;
  for (const unit of UNIT_COUNTS) {
    const [field, per] = UNIT_PRICES[unit];
    usd += ((usage[unit] ?? 0) * (price[field] ?? 0)) / per;
  }
  return usd;
}

/** In USD. A fee for each request covers that request's searches. */
function feesOf(usage: Usage, price: Price): number {
  const { webSearches = 0, previewSearches = 0, fileSearches = 0, containerGigabytes = 0, requests = 1 } = usage;
  const {
    thousandRequests = 0,
    thousandWebSearches = thousandRequests > 0 ? 0 : FALLBACK_PRICE.thousandWebSearches!,
    thousandPreviewSearches = FALLBACK_PRICE.thousandPreviewSearches!,
    thousandFileSearches = FALLBACK_PRICE.thousandFileSearches!,
    containerGigabyte = FALLBACK_PRICE.containerGigabyte!,
  } = price;
  const searches =
    Math.max(webSearches - previewSearches, 0) * thousandWebSearches +
    previewSearches * thousandPreviewSearches +
    fileSearches * thousandFileSearches;
  return (searches + requests * thousandRequests) / 1000 + containerGigabytes * containerGigabyte;
}

import { textOf } from './json.js';

/** Work that is not billed by the token. */
export interface Units {
  /** Text that was turned into speech. */
  characters?: number;
  /** Audio that was transcribed. */
  audioSeconds?: number;
  /** Video that was made. */
  videoSeconds?: number;
  /** Images that were made. */
  images?: number;
  /** Pages that were read. */
  pages?: number;
  /** Queries that documents were ranked for. */
  rerankSearches?: number;
}

/** What a call used. Each optional count is there only if it is above 0. */
export interface Usage extends Units {
  /** All input, including cache reads and writes. */
  inputTokens: number;
  /** All output, including reasoning. */
  outputTokens: number;
  cacheReadTokens: number;
  cacheWriteTokens: number;
  /** The parts of the totals that have prices of their own. */
  cacheWrite1hTokens?: number;
  cacheWrite12hTokens?: number;
  cacheReadAudioTokens?: number;
  inputAudioTokens?: number;
  inputImageTokens?: number;
  outputAudioTokens?: number;
  outputImageTokens?: number;
  /** Searches that the provider ran and charges a fee for. */
  webSearches?: number;
  fileSearches?: number;
  /** The part of `webSearches` that has the higher fee of OpenAI's `web_search_preview`. */
  previewSearches?: number;
  /** The memory of the containers that the provider started for it. */
  containerGigabytes?: number;
  /** How many requests the totals are of, in a provider's batch. Default 1. */
  requests?: number;
  /** The model that served the call. */
  model?: string;
  /** Who hosted the model. */
  provider?: string;
  /** The service tier: `'standard'`, `'priority'`, `'flex'`, `'fast'`, `'ultrafast'`, `'batch'` or `'unknown'`. */
  tier?: string;
  /** Where it ran, if that costs extra. */
  region?: string;
  /** What the provider says that it cost. */
  usd?: number;
  /** What is priced in place of the totals. A reply may have used several models, or be billed for less than it used. */
  billedAs?: readonly Usage[];
  /** The provider's id for the response. It tells calls with equal figures apart. */
  id?: string;
}

/** Usage as a reply gives it. Some replies leave the input out. */
export type ReportedUsage = Omit<Usage, 'inputTokens'> & { inputTokens: number | undefined };

/** A reply's usage, `null` if that is nonsense, or `undefined` if it has none. */
export type UsageReading = ReportedUsage | null | undefined;

export const UNIT_COUNTS = ['characters', 'audioSeconds', 'videoSeconds', 'images', 'pages', 'rerankSearches'] as const;

/** Whether it has any of `UNIT_COUNTS`. They are spelt out, because a loop over their names took 5% of a budgeted call. */
export function hasUnitCounts({
  characters,
  audioSeconds,
  videoSeconds,
  images,
  pages,
  rerankSearches,
}: Units): boolean {
  return Boolean(characters || audioSeconds || videoSeconds || images || pages || rerankSearches);
}

/** The optional counts of a usage. */
export const USAGE_DETAILS: readonly (UnitCount | TokenDetail)[] = [
  'cacheWrite1hTokens',
  'cacheWrite12hTokens',
  'cacheReadAudioTokens',
  'inputAudioTokens',
  'inputImageTokens',
  'outputAudioTokens',
  'outputImageTokens',
  'webSearches',
  'fileSearches',
  'previewSearches',
  'containerGigabytes',
  'requests',
  ...UNIT_COUNTS,
];

export type UnitCount = keyof Units;
type TokenDetail = Exclude<
  { [Name in keyof Usage]-?: Usage[Name] extends number | undefined ? Name : never }[keyof Usage],
  'usd'
>;

/** No call has used more of anything, or cost more dollars. */
const MAX_COUNT = 1e9;
const MAX_USD = 10_000;

/** A count in a reply. It is `undefined` if it is missing, and `NaN` if it is nonsense. Some servers send counts as text. */
export function reportedCount(value: unknown): number | undefined {
  if (value === undefined || value === null) return undefined;
  const count = typeof value === 'string' && value.trim() !== '' ? Number(value) : value;
  return typeof count === 'number' && count >= 0 && count <= MAX_COUNT ? count : Number.NaN;
}

/** The sum of the counts that are there, or `undefined` if none is. */
export function sumOfCounts(...values: unknown[]): number | undefined {
  let sum: number | undefined;
  for (const count of values.map(reportedCount)) if (count !== undefined) sum = (sum ?? 0) + count;
  return sum;
}

const PRICED_TIER = /priority|flex|ultrafast|batch|(?<![a-z])fast/;
/** The names of the usual tier, and of capacity that has been paid for already. */
const STANDARD_TIER =
  /standard|default|auto|normal|basic|free|paid|demand|unspecified|none|scale|provisioned|reserved|performance/;

/** Each provider has its own names for the same few tiers, such as Vertex's `ON_DEMAND_FLEX`. */
export function tierOf(name: unknown): string | undefined {
  const text = textOf(name)?.toLowerCase();
  return text ? (PRICED_TIER.exec(text)?.[0] ?? (STANDARD_TIER.test(text) ? 'standard' : 'unknown')) : undefined;
}

/** Usage from a provider's figures. It is `null` if a total or a cached count is nonsense. Any other detail that is nonsense is left out. */
export function makeUsage(figures: { [Name in keyof Usage]?: unknown }): ReportedUsage | null {
  const input = reportedCount(figures.inputTokens);
  const outputTokens = Math.ceil(reportedCount(figures.outputTokens) ?? 0);
  const cacheReadTokens = Math.ceil(reportedCount(figures.cacheReadTokens) ?? 0);
  const cacheWriteTokens = Math.ceil(reportedCount(figures.cacheWriteTokens) ?? 0);
  if (Number.isNaN(outputTokens) || !(Math.max(cacheReadTokens, cacheWriteTokens) <= (input ?? 0))) return null;

  const model = textOf(figures.model) || undefined;
  const usage: ReportedUsage = {
    inputTokens: input && Math.ceil(input),
    outputTokens,
    cacheReadTokens,
    cacheWriteTokens,
    model,
  };
  for (const name of USAGE_DETAILS) {
    const count = reportedCount(figures[name]);
    if (count) usage[name] = count;
  }
  const { id, tier, region, usd, billedAs } = figures;
  if (textOf(id)) usage.id = id as string;
  if (tierOf(tier)) usage.tier = tierOf(tier);
  if (textOf(region)) usage.region = region as string;
  if (typeof usd === 'number' && usd >= 0 && usd <= MAX_USD) usage.usd = usd;
  if (!Array.isArray(billedAs)) return usage;
  return billedAs.every(Boolean) ? { ...usage, billedAs: billedAs.map(withInput) } : null;
}

/** The usage with an input of 0 if it has none. */
export function withInput(usage: ReportedUsage): Usage {
  return { ...usage, inputTokens: usage.inputTokens ?? 0 };
}

import { countOf, textOf } from './json.js';

/** What a call used, in tokens. */
export interface Usage {
  /** All input, including cache reads and writes. */
  inputTokens: number;
  /** All output, including reasoning. */
  outputTokens: number;
  cacheReadTokens: number;
  cacheWriteTokens: number;
  /** The parts of the totals that have prices of their own. Each is there only if it is above 0. */
  cacheWrite1hTokens?: number;
  inputAudioTokens?: number;
  outputAudioTokens?: number;
  outputImageTokens?: number;
  /** Searches that the provider ran and charges a fee for. */
  webSearches?: number;
  /** The model that served the call. */
  model?: string;
  /** The provider's id for the response. It tells calls with equal figures apart. */
  id?: string;
}

export const USAGE_DETAILS = [
  'cacheWrite1hTokens',
  'inputAudioTokens',
  'outputAudioTokens',
  'outputImageTokens',
  'webSearches',
] as const;

/** Usage from a provider's figures, of which any may be missing or nonsense. */
export function makeUsage(model: string | undefined, counts: { [Name in keyof Usage]?: unknown }): Usage {
  const usage: Usage = {
    inputTokens: countOf(counts.inputTokens) ?? 0,
    outputTokens: countOf(counts.outputTokens) ?? 0,
    cacheReadTokens: countOf(counts.cacheReadTokens) ?? 0,
    cacheWriteTokens: countOf(counts.cacheWriteTokens) ?? 0,
    model: model || undefined,
  };
  const id = textOf(counts.id);
  if (id) usage.id = id;
  for (const name of USAGE_DETAILS) {
    const count = countOf(counts[name]);
    if (count) usage[name] = count;
  }
  return usage;
}

/**
 * Reads a usage object by every name that its fields are known under. Gateways and SDKs mix the names of several vendors,
 * and disagree on whether cached tokens are inside the input or beside it.
 */

import { fields, items, type JsonObject } from '../json.js';
import { makeUsage, reportedCount, sumOfCounts, type Usage, type UsageReading } from '../usage.js';

const USD_PER_TICK = 1e-10;

/** The largest of the counts that are there, which is `NaN` if any is nonsense. */
function anyOf(...values: unknown[]): number | undefined {
  let most: number | undefined;
  for (const value of values) {
    const count = reportedCount(value);
    if (count !== undefined) most = Math.max(most ?? 0, count);
  }
  return most;
}

/** OpenRouter's, Perplexity's or xAI's statement of the cost. */
function statedCost({ cost, cost_details, is_byok, cost_in_usd_ticks: ticks }: JsonObject): unknown {
  // With the user's own key, OpenRouter's figure is only its fee.
  const upstream = is_byok === true ? fields(cost_details).upstream_inference_cost : 0;
  if (typeof cost === 'number') return typeof upstream === 'number' && cost >= 0 ? cost + upstream : undefined;
  return typeof ticks === 'number' ? ticks * USD_PER_TICK : fields(cost).total_cost;
}

/** `known` has what the rest of the reply says, such as its model. Cached tokens are `isCacheBeside` if it is known. */
export function readUsageFields(
  usage: JsonObject,
  known: { [Name in keyof Usage]?: unknown } = {},
  isCacheBeside = false,
): UsageReading {
  const stated = reportedCount(usage.prompt_tokens ?? usage.input_tokens ?? usage.inputTokens ?? usage.promptTokens);
  const output = reportedCount(
    usage.completion_tokens ?? usage.output_tokens ?? usage.outputTokens ?? usage.completionTokens,
  );
  const total = reportedCount(usage.total_tokens ?? usage.totalTokens);
  if ((stated ?? output ?? total) === undefined) return undefined;
  // A reply that has output and has not counted it would otherwise be charged none.
  if (usage.completion_tokens === null && (output ?? total) === undefined) return null;
  // Servers that embed or rank give only a total.
  const input = stated ?? (total === undefined ? undefined : total - (output ?? 0));
  const details = fields(
    usage.prompt_tokens_details ?? usage.input_tokens_details ?? usage.input_token_details ?? usage.inputTokenDetails,
  );
  const outputDetails = fields(
    usage.completion_tokens_details ?? usage.output_tokens_details ?? usage.output_token_details,
  );

  // Anthropic and Bedrock count cached tokens beside the input, and everyone else inside it.
  const readBeside = anyOf(usage.cache_read_input_tokens, usage.cacheReadInputTokens, usage.cacheReadInputTokenCount);
  const writtenBeside = anyOf(
    usage.cache_creation_input_tokens,
    usage.cacheWriteInputTokens,
    usage.cacheWriteInputTokenCount,
  );
  const readInside = anyOf(
    details.cached_tokens,
    details.cache_read,
    details.cacheReadTokens,
    usage.prompt_cache_hit_tokens,
    usage.num_cached_tokens,
    usage.cached_tokens,
    usage.cachedInputTokens,
    usage.cacheReadTokens,
  );
  const writtenInside = anyOf(
    details.cache_write_tokens,
    details.cache_creation_tokens,
    details.cache_creation,
    details.cacheWriteTokens,
    usage.cacheWriteTokens,
  );
  const read = anyOf(readBeside, readInside) ?? 0;
  const written = anyOf(writtenBeside, writtenInside) ?? 0;
  const audio = reportedCount(details.audio_tokens ?? details.audio ?? usage.inputAudioTokens) || 0;

  // What the total has beyond the input and output is cached input, audio or reasoning. Its size tells which.
  // With 100 in, 10 out and 900 cached, a total of 1,010 shows that the cached tokens are not in the 100.
  const rest = Math.max((total || 0) - (input ?? 0) - (output ?? 0), 0);
  const restIsInput = rest > 0 && [read, read + written, audio, read + written + audio].includes(rest);
  const hasBesideNames = (readBeside ?? writtenBeside) !== undefined;
  // Without a total, the names tell, as in `{ input_tokens: 100, cache_read_input_tokens: 900 }`. So does a count of
  // cached tokens that is larger than the input.
  const isBeside =
    isCacheBeside ||
    (hasBesideNames && usage.prompt_tokens === undefined && !readInside && !writtenInside) ||
    ((hasBesideNames || usage.cachedInputTokens !== undefined) && read > (input ?? 0));
  // LiteLLM has counted reads inside the input, and writes beside it: 1,000 in, of which 900 were read, and 500 written.
  const missingWrites = writtenBeside && read + written > (input ?? 0) ? written : 0;
  const missing = restIsInput ? rest : isBeside ? read + written : missingWrites;

  const longWrites = items(usage.cacheDetails)
    .map(fields)
    .find(({ ttl }) => ttl === '1h')?.inputTokens;
  const cached = fields(details.cached_tokens_details);
  return makeUsage({
    inputTokens: input === undefined ? undefined : input + missing,
    outputTokens: sumOfCounts(output, restIsInput ? 0 : rest),
    cacheReadTokens: read,
    cacheWriteTokens: written,
    cacheWrite1hTokens:
      fields(usage.cache_creation).ephemeral_1h_input_tokens ?? details.ephemeral_1h_input_tokens ?? longWrites,
    cacheWrite12hTokens: fields(details.cache_write_tokens_details).ttl_12h_tokens,
    cacheReadAudioTokens: cached.audio_tokens,
    inputAudioTokens: audio,
    // Images that were read from the cache are priced as cache reads.
    inputImageTokens: (reportedCount(details.image_tokens) ?? 0) - (reportedCount(cached.image_tokens) || 0),
    outputAudioTokens: outputDetails.audio_tokens ?? outputDetails.audio,
    outputImageTokens: outputDetails.image_tokens,
    audioSeconds: usage.prompt_audio_seconds,
    webSearches:
      fields(usage.server_tool_use ?? usage.server_tool_use_details).web_search_requests ?? usage.num_search_queries,
    usd: statedCost(usage),
    ...known,
  });
}

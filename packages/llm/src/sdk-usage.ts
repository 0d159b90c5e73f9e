/** Reads usage from what the providers' SDKs, the AI SDK and LangChain return: a response, or its usage object. */

import { usageIn } from './formats/index.js';
import { readUsageFields } from './formats/usage-fields.js';
import { fields, isObject, items, type JsonObject } from './json.js';
import { readUsage } from './response/reader.js';
import { makeUsage, type ReportedUsage, USAGE_DETAILS, type Usage, type UsageReading } from './usage.js';

export function usageFromSdk(value: unknown): UsageReading {
  if (!isObject(value)) return undefined;
  if (Array.isArray(value.steps) && value.totalUsage) return ofSteps(value.steps.map((step) => ofStep(fields(step))));
  if (isObject(value.usage) && isObject(value.response) && 'finishReason' in value) return ofStep(value);
  if (isObject(value.usage_metadata)) return ofLangChainMessage(value);
  if (value.body instanceof Uint8Array) return readUsage(value.body);
  return usageIn(value, undefined) ?? ofUsageObject(value);
}

/** A bare usage object is read as the reply that it came from. It may have been spread beside a `model` and an `id`. */
function ofUsageObject(usage: JsonObject): UsageReading {
  const { model, id, tier } = usage;
  const type = 'cache_read_input_tokens' in usage ? 'message' : undefined;
  return usageIn(
    { type, model, id, service_tier: tier, usage, usageMetadata: usage, modelVersion: model, responseId: id },
    undefined,
  );
}

/** One step of the AI SDK. */
function ofStep({ usage, response, providerMetadata }: JsonObject): UsageReading {
  const { modelId: model, id } = fields(response);
  const { anthropic, bedrock, openai, openrouter } = fields(providerMetadata);
  const known = { model, id, tier: fields(openai).serviceTier, usd: fields(fields(openrouter).usage).cost };
  if (fields(usage).inputTokenDetails || !(anthropic ?? bedrock)) return readUsageFields(fields(usage), known);
  // Before version 6 it passed on these two providers' counts, which have the cache beside the input.
  const written = fields(anthropic).cacheCreationInputTokens ?? fields(fields(bedrock).usage).cacheWriteInputTokens;
  return readUsageFields({ ...fields(usage), cacheWriteTokens: written }, known, true);
}

/** The steps of one result are calls of their own, each at its own price. */
function ofSteps(steps: readonly UsageReading[]): UsageReading {
  if (steps.length <= 1) return steps[0];
  const sums = ['inputTokens', 'outputTokens', 'cacheReadTokens', 'cacheWriteTokens', ...USAGE_DETAILS] as const;
  const sumOf = (name: keyof Usage): number => steps.reduce((sum, step) => sum + Number(step?.[name] ?? 0), 0);
  const { model, tier } = steps.at(-1) ?? ({} as Partial<ReportedUsage>);
  return makeUsage({ ...Object.fromEntries(sums.map((name) => [name, sumOf(name)])), model, tier, billedAs: steps });
}

function ofLangChainMessage({ id, usage_metadata, response_metadata }: JsonObject): UsageReading {
  const { model_name, model, service_tier: tier, usage, type } = fields(response_metadata);
  // Anthropic's own figures say more than LangChain's, such as how long a cache is kept.
  const isAnthropics = type === 'message' && items(usage).length > 0;
  return isAnthropics
    ? usageIn({ type, id, model, usage }, undefined)
    : readUsageFields(fields(usage_metadata), { id, model: model_name ?? model, tier });
}

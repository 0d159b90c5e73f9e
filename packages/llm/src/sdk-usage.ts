/** Reads usage from what the providers' SDKs, the AI SDK and LangChain return: a response, or its usage object. */

import { readSdkResult } from './formats/ai-sdk-usage.js';
import { usageIn } from './formats/index.js';
import { readUsageFields } from './formats/usage-fields.js';
import { fields, isObject, items, type JsonObject } from './json.js';
import { readUsage } from './response/reader.js';
import { makeUsage, type ReportedUsage, USAGE_DETAILS, type Usage, type UsageReading } from './usage.js';

export function usageFromSdk(value: unknown): UsageReading {
  if (!isObject(value)) return undefined;
  if (Array.isArray(value.steps) && value.totalUsage) return ofSteps(value.steps.map((step) => ofStep(fields(step))));
  if (isObject(value.usage) && isObject(value.response) && 'finishReason' in value) return ofStep(value);
  if ((value.embedding ?? value.embeddings) && fields(value.usage).tokens) return ofEmbeddings(value);
  if (isObject(value.usage_metadata)) return ofLangChainMessage(value);
  if (value.body instanceof Uint8Array) return readUsage(value.body);
  return usageIn(value, undefined) ?? withDetails(ofUsageObject(value), ofUsageObject(fields(value.raw)));
}

/** An SDK keeps less than the provider said, such as how long a cache is kept. The provider's own words fill that in. */
function withDetails(usage: UsageReading, providers: UsageReading): UsageReading {
  if (!usage || !providers || providers.outputTokens !== usage.outputTokens) return usage;
  if (providers.inputTokens !== usage.inputTokens) return usage;
  return { ...providers, ...usage, model: usage.model ?? providers.model };
}

/** What the AI SDK's `embed` and `embedMany` give. */
function ofEmbeddings({ usage, response }: JsonObject): UsageReading {
  return makeUsage({ inputTokens: fields(usage).tokens, model: fields(fields(response).body).model });
}

/** A bare usage object is read as the reply that it came from. It may have been spread beside a `model` and an `id`. */
function ofUsageObject(usage: JsonObject): UsageReading {
  const { model, id, tier } = usage;
  const type = 'cache_read_input_tokens' in usage || 'speed' in usage ? 'message' : undefined;
  return usageIn(
    { type, model, id, service_tier: tier, usage, usageMetadata: usage, modelVersion: model, responseId: id },
    undefined,
  );
}

/** One step of the AI SDK. It has the provider's whole reply, or for a stream at least the provider's usage object. */
function ofStep(step: JsonObject): UsageReading {
  const whole = usageIn(fields(fields(step.response).body), undefined);
  const usage = withDetails(readSdkResult(step), whole ?? ofUsageObject(fields(fields(step.usage).raw)));
  const webSearches = items(step.content).filter(isWebSearch).length;
  return usage && !whole && webSearches > 0 ? { webSearches, ...usage } : usage;
}

/** The provider's own tool also opens and reads pages, for which there is no fee. */
function isWebSearch(part: unknown): boolean {
  const { type, providerExecuted, output } = fields(part);
  return type === 'tool-result' && providerExecuted === true && fields(fields(output).action).type === 'search';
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
  const { model_name, model, service_tier: tier, usage } = fields(response_metadata);
  const own = readUsageFields(fields(usage_metadata), { id, model: model_name ?? model, tier });
  if (!own) return own;
  // For a stream it keeps Anthropic's details without Anthropic's totals.
  const uncached = (own.inputTokens ?? 0) - own.cacheReadTokens - own.cacheWriteTokens;
  const isAnthropics = fields(response_metadata).model_provider === 'anthropic';
  const totals = isAnthropics && { input_tokens: uncached, output_tokens: own.outputTokens };
  return withDetails(own, ofUsageObject({ ...fields(usage), ...totals }));
}

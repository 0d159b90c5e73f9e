/** Reads usage in the AI SDK's own shapes, which its results and its gateway's replies share. */

import { fields, isObject, type JsonObject } from '../json.js';
import type { UsageReading } from '../usage.js';
import { readUsageFields } from './usage-fields.js';

/** The gateway states dollars as text. With the user's own key its `cost` is 0, and the provider bills the `marketCost`. */
export function gatewayCost(providerMetadata: unknown): number | undefined {
  const { cost, marketCost } = fields(fields(providerMetadata).gateway);
  return Math.max(Number(cost) || 0, Number(marketCost) || 0) || undefined;
}

/** One step of a result, a whole reply of the gateway, or the event that ends its stream. */
export function readSdkResult({ usage, response, providerMetadata }: JsonObject): UsageReading {
  const { anthropic, bedrock, gateway, openai, openrouter } = fields(providerMetadata);
  const { modelId: model } = fields(response);
  // The SDK makes up the id of a reply from its gateway, so only the gateway's own id is the same for everyone.
  const id = gateway ? fields(gateway).generationId : fields(response).id;
  const usd = gatewayCost(providerMetadata) ?? fields(fields(openrouter).usage).cost;
  const known = { model, id, tier: fields(openai).serviceTier, usd };
  const { inputTokens: input, outputTokens: output, inputTokenDetails } = fields(usage);
  // From version 6, a provider gives each count as a total with its parts.
  if (isObject(input)) {
    const cached = { cacheReadTokens: input.cacheRead, cacheWriteTokens: input.cacheWrite };
    return readUsageFields({ inputTokens: input.total, outputTokens: fields(output).total, ...cached }, known);
  }
  if (inputTokenDetails || !(anthropic ?? bedrock)) return readUsageFields(fields(usage), known);
  // Before version 6 it passed on these two providers' counts, which have the cache beside the input.
  const written = fields(anthropic).cacheCreationInputTokens ?? fields(fields(bedrock).usage).cacheWriteInputTokens;
  return readUsageFields({ ...fields(usage), cacheWriteTokens: written }, known, true);
}

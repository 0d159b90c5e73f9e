/** Finds the host whose price a model is charged at. */

import { canonicalModel } from '../model-name.js';
import {
  dearest,
  isProviderId,
  listedTariff,
  listingsOf,
  makerOf,
  providerNamed,
  type Service,
  unlistedTariff,
} from './list.js';
import type { Tariff } from './tariff.js';

/** Such as `us.anthropic.claude-sonnet-4-5-20250929-v1:0`, `amazon.nova-pro-v1:0` or an ARN. */
const BEDROCK_ID = /^arn:aws|^([a-z-]+\.)?[a-z][a-z\d]+\.[a-z][^/]*$/;
/** What routers such as LiteLLM and the AI SDK put before a model, beside the providers' own ids. */
const HOST_ALIASES = /^(bedrock|vertex_ai|gemini|xai|together_ai|fireworks_ai|azure_ai)$/;
/** The list has these under their maker, which publishes them and does not sell them. */
const UNSOLD = /^gpt-oss/;

export function isBedrockId(model: string): boolean {
  return BEDROCK_ID.test(model);
}

/** The host that a name such as `groq/llama-3.3-70b` begins with, and the rest of the name. */
function splitHost(model: string): [providerId: string, name: string] | undefined {
  const [, prefix = '', name = ''] = /^([\w-]+)[/:](.+)$/.exec(model) ?? [];
  if (!isProviderId(prefix) && !HOST_ALIASES.test(prefix)) return undefined;
  const providerId = providerNamed(prefix.replace(/^(fireworks|azure)_ai$/, '$1'));
  return providerId && !(providerId === 'openai' && UNSOLD.test(name)) ? [providerId, name] : undefined;
}

/** The host that the spelling of a model shows. */
export function hostIn(model: string): string | undefined {
  if (isBedrockId(model)) return 'aws';
  if (model.endsWith(':free')) return 'openrouter';
  return model.startsWith('ft:') && !model.includes('mistral') ? 'openai' : splitHost(model)?.[0];
}

/** The model's prices at one host: by its name as it is, then without its prefixes, then by any other spelling. */
function tariffAt(providerId: string, model: string, service: Service): Tariff | undefined {
  const others = listingsOf(model).filter((listing) => listing.providerId === providerId);
  // An ARN ends in the id, and a looser match of the whole would miss that id's region.
  const id = model.replace(/^arn:.*\//, '');
  const names = [id, splitHost(model)?.[1], model.split('/').at(-1), ...others.map(({ name }) => name)];
  for (const name of new Set(names)) {
    const tariff = name && listedTariff({ providerId, name }, service);
    if (tariff) return tariff;
  }
  return undefined;
}

/**
 * The listed prices of a model, in lower case, at the host `providerId`. If that is unknown or does not list the model,
 * they are those of the host that its name shows, of its maker, or else of the dearest host.
 */
export function findTariff(model: string, providerId: string | undefined, service: Service): Tariff | undefined {
  const named = providerId && tariffAt(providerId, model, service);
  if (named) return named;

  const canonical = canonicalModel(model);
  const maker = UNSOLD.test(canonical) ? undefined : makerOf(canonical);
  for (const host of new Set([hostIn(model), maker])) {
    const tariff = host && (tariffAt(host, model, service) ?? tariffAt(host, canonical, service));
    // An entry with no prices may be one host's free tier, which says nothing of the host that was really used.
    if (tariff && (!tariff.isFree || model.endsWith(':free'))) return tariff;
  }
  return unlistedTariff(model) ?? dearest(listingsOf(model).map((listing) => listedTariff(listing, service)));
}

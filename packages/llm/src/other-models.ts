import type { Format } from './formats/format.js';
import { NO_HINTS } from './hints.js';
import { fields, items, type JsonObject, textOf } from './json.js';
import { canonicalModel, DEFAULT_MODEL, UNREADABLE_MODEL } from './model-name.js';

/** A client chooses the names, so more than this are not kept. They count as a model that could be any. */
const MAX_MODELS = 20;

/** Any gateway may be behind any format, so these are looked for in all of them. */
function namedIn({ models, fallbacks, providerOptions, tools }: JsonObject): unknown[] {
  return [
    // OpenRouter's fallbacks, and those of the AI SDK's gateway
    ...items(models),
    ...items(fields(fields(providerOptions).gateway).models),
    // Anthropic's and LiteLLM's
    ...(fallbacks === 'default' ? [DEFAULT_MODEL] : items(fallbacks)),
    // Claude's advisor, and OpenAI's tool that makes images
    ...items(tools),
  ];
}

/** The canonical names of the models that a body may run besides its own. */
export function otherModelsIn(body: JsonObject, format: Format): readonly string[] {
  const { models, fallbacks, providerOptions, tools } = body;
  if (!format.requestsOf && (models ?? fallbacks ?? providerOptions ?? tools) === undefined)
    return NO_HINTS.otherModels;
  const named = format.requestsOf?.(body).flatMap((request) => [request, ...namedIn(request)]) ?? namedIn(body);
  const names = new Set<string>();
  for (const each of named) {
    const name = textOf(each) ?? textOf(fields(each).model);
    if (name !== undefined && names.add(canonicalModel(name)).size > MAX_MODELS) return [UNREADABLE_MODEL];
  }
  return [...names];
}

import { copyOf } from '@tokenweir/common';
import { LRUCache } from 'lru-cache';

/** No real name is longer. Clients choose the name, so the work spent on it is bounded. */
const MAX_NAME_LENGTH = 200;

export function boundedName(name: string): string {
  return name.length > MAX_NAME_LENGTH ? name.trim().slice(0, MAX_NAME_LENGTH) : name;
}

/** `openai/`, `models/`, an ARN's beginning or `openai:`, then perhaps Bedrock's `us.anthropic.`. */
const PROVIDER_PREFIX =
  /^(?:.*\/|(?:openai|azure|anthropic|google|groq):)?(?:(?:[a-z-]+\.)?(?:anthropic|openai|amazon|meta|mistral|cohere)\.)?/;
/** `-2025-04-14`, `-20250514`, `@20250514`, `-0613`, `-001` and `-latest`, then perhaps Bedrock's `-v1:0` or `-v1`. */
const RELEASE_SUFFIX =
  /(?:[-@](?:20\d\d-?\d\d-?\d\d|(?:0[1-9]|1[0-2])[0-3]\d|(?<=^gemini.*)00\d|latest))?(?:-v\d:\d|(?<=^claude-[a-z]+-\d(?:-\d)?)-v\d)?$/;
/** OpenRouter's ways of routing a call, which all reach the same model. */
const ROUTING_SUFFIX = /(?::(?:nitro|floor|online|exacto))+$/;
/** The dash of `4-5`, but not of `3-8b` or `4-1106`. */
const VERSION_DASH = /(?<=(?<![\d.])\d)-(?=\d(?![\da-z.]))/g;

/** Stands for the model of a body that could not be parsed. A lenient server might find any model in it. */
export const UNREADABLE_MODEL = '(unreadable)';

/** Stands for a model that a request leaves to its provider to choose. */
export const DEFAULT_MODEL = '(default)';

const known = new LRUCache<string, string>({ max: 1000 });

/** The one spelling of a model, whatever its letter case, provider prefix, date suffix or `4.5` / `4-5`. */
export function canonicalModel(name: string): string {
  const bounded = boundedName(name);
  let canonical = known.get(bounded);
  if (canonical === undefined) {
    const key = copyOf(bounded);
    canonical = key
      .trim()
      .toLowerCase()
      .replace(PROVIDER_PREFIX, '')
      .replace(ROUTING_SUFFIX, '')
      .replace(RELEASE_SUFFIX, '')
      .replace(VERSION_DASH, '.');
    known.set(key, canonical);
  }
  return canonical;
}

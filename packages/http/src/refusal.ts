import type { Refusal } from '../../core/dist/internal.js';

/** The official clients obey any wait, so beyond this they are told not to retry. */
const LONGEST_RETRY_MS = 60_000;

/** In Anthropic's vocabulary, as OpenAI's clients go by `code`. */
const ERROR_TYPES: Readonly<Record<number, string>> = {
  402: 'billing_error',
  413: 'request_too_large',
  429: 'rate_limit_error',
  503: 'overloaded_error',
};

export function retryHeaders({ retryAfterMs }: Refusal): Record<string, string> {
  if (retryAfterMs === undefined) return { 'x-should-retry': 'false' };
  return {
    'retry-after': String(Math.ceil(retryAfterMs / 1000)),
    'retry-after-ms': String(retryAfterMs),
    ...(retryAfterMs > LONGEST_RETRY_MS && { 'x-should-retry': 'false' }),
  };
}

export function refusalJson({ message, status, code, limit }: Refusal): string {
  return JSON.stringify({ error: { message, type: ERROR_TYPES[status], code, limit: limit ?? null } });
}

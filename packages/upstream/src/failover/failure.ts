import { countOf, fields, items, type JsonObject, parseJson, textOf } from '@tokenweir/llm';
import type { ResponseMessage } from '@tokenweir/wire';
import { waitOf } from '../quota/provider-headers.js';

export interface Failure {
  /**
   * - `busy`: over the quota. The model's queue pauses.
   * - `flaky`: worth another try.
   * - `broke`: out of credit, or the key is bad. Nothing on this target will work for now.
   * - `unfit`: this model or target cannot take the request, though another might.
   * - `missing`: the same, because it lacks the model, a feature, or something stored.
   * - `short`: the same, because its context is too short for the prompt.
   * - `forbidden`: the same, and the account is at fault if another one serves the request.
   */
  readonly kind: 'busy' | 'flaky' | 'broke' | 'unfit' | 'missing' | 'short' | 'forbidden';
  readonly retryAfterMs?: number | undefined;
}

/** Those from 520 to 524 are Cloudflare's, which stands before several providers. */
const FLAKY = new Set([408, 409, 500, 502, 503, 504, 520, 521, 522, 523, 524, 529]);

/** Google and xAI answer 400 or 403 for a bad key, where others answer 401. */
const BROKE_CODE =
  /insufficient_quota|credit_balance_exhausted|usage_limit_exceeded|spend_limit_(exceeded|reached)|billing_|API_KEY_\w+|CONSUMER_(SUSPENDED|INVALID)|SERVICE_DISABLED/i;
/** A message may quote the client, who must not be able to rest a target. So only its start counts. */
const BROKE_MESSAGES = [
  /^(You have reached your specified|Your credit balance is too low|(This|Your) organization has been disabled)/,
  /^(This request would exceed your|Your [a-z ]+ has exceeded its) [\w' ]*spend(ing)? (limit|cap)/,
  /^((Your )?API key (not valid|expired|not found|was reported as leaked)|Incorrect API key|Method doesn't allow unregistered callers)/i,
];
/** These rest nothing, so any part of a message may show them. */
const SHORT =
  /context[_ ](length|window|limit)|(prompt|input) is too long|maximum (allowed )?number of (output )?tokens|max_tokens is too large/i;
const MISSING = [
  /model_not_found|previous_response_not_found|invalid_encrypted_content/,
  /unsupported_(value|parameter)|(model|endpoint) does not support|not (supported|enabled) (with|for|by|on) this model/i,
  /anthropic-beta|beta flag|unknown_parameter|Unrecognized request argument|Extra inputs are not permitted|Unknown name "/,
];
/** A 403 for what the request names or says. */
const CALLERS_403 = /\bfile\b|cachedContent|flagged|content.(policy|filter|violates)/i;

/** The status that an error inside a 200 stands for, by its codes, if it gives none. Any other counts as 500. */
const STATUS_BY_CODE: readonly (readonly [RegExp, number])[] = [
  [/rate_limit|too_many_requests|throttling/, 429],
  [/authentication/, 401],
  [/invalid_|context_length|content_(filter|policy)|permission|not_found|validationException/, 400],
];

/** Node and undici give these codes to a request that they refuse to send. */
const BAD_REQUEST_CODE =
  /^(ERR_INVALID_(ARG_|CHAR|HTTP_TOKEN|URL)|ERR_UNESCAPED_CHARACTERS|ERR_HTTP_INVALID_HEADER|UND_ERR_(INVALID_ARG|NOT_SUPPORTED))/;
/** Some runtimes report a failed connection as a `TypeError` with nothing but a message that begins like this. */
const NETWORK_MESSAGE =
  /^(fetch failed|failed to fetch|load failed|terminated|network|connection|error (sending request|reading a body))/i;

/**
 * Whether an error comes from a mistake in the request or in code, which no retry can mend. `fetch` throws a `TypeError`
 * both for those and for a failed connection, but gives the latter a cause or a code.
 */
export function isMistake(error: unknown): boolean {
  const { name, message, cause, code = fields(cause).code } = fields(error);
  if (typeof code === 'string') return BAD_REQUEST_CODE.test(code);
  return name === 'TypeError' && cause === undefined && !NETWORK_MESSAGE.test(String(message));
}

function errorIn(body: string): JsonObject {
  const document = fields(items(parseJson(body.trimStart()))[0]);
  if (typeof document.error === 'string') return { message: document.error };
  return document.error === undefined ? document : fields(document.error);
}

function codesOf({ type, code, details }: JsonObject): string {
  const inDetails = items(details).flatMap((detail) => [fields(detail).error_code, fields(detail).reason]);
  return [type, code, ...inDetails].filter((each) => typeof each === 'string').join();
}

function statusOf(error: JsonObject): number {
  const stated = countOf(error.code ?? error.status) ?? 0;
  if (stated >= 400 && stated < 600) return stated;
  return STATUS_BY_CODE.find(([pattern]) => pattern.test(codesOf(error)))?.[1] ?? 500;
}

/**
 * Classifies a provider's error, which may be in a response whose status is 200. It gives `undefined` for one that is the
 * caller's to deal with.
 */
export function failureOf(response: ResponseMessage, body: string, now: number): Failure | undefined {
  const { headers } = response;
  const error = errorIn(body);
  const status = response.status >= 400 ? response.status : statusOf(error);
  const details = items(error.details).map(fields);
  const codes = codesOf(error);
  const message = textOf(error.message) ?? '';
  const retryDelay = details.map(({ retryDelay }) => retryDelay).find((delay) => typeof delay === 'string');
  const retryAfterMs =
    (Number(headers['retry-after-ms']) > 0 ? Number(headers['retry-after-ms']) : undefined) ??
    waitOf(headers['retry-after'] ?? retryDelay, now);
  const shouldRetry = headers['x-should-retry'];

  if (status === 402 && body.includes('in_flight_budget_exhausted')) return { kind: 'busy', retryAfterMs };
  // OpenAI answers 401 for an endpoint that a good key is not allowed.
  if (status === 401) return { kind: message.includes('Missing scopes') ? 'forbidden' : 'broke' };
  if (status === 402 || BROKE_CODE.test(codes) || BROKE_MESSAGES.some((pattern) => pattern.test(message)))
    return { kind: 'broke' };
  if (status === 429) {
    const isDaily = details.some(({ violations }) =>
      items(violations).some((each) => /PerDay/.test(textOf(fields(each).quotaId) ?? '')),
    );
    return isDaily || message.startsWith('Request too large') ? { kind: 'unfit' } : { kind: 'busy', retryAfterMs };
  }
  if (FLAKY.has(status) || shouldRetry === 'true') {
    return { kind: shouldRetry === 'false' ? 'unfit' : 'flaky', retryAfterMs };
  }
  const text = `${codes} ${message}`;
  if (status === 403) return CALLERS_403.test(text) ? undefined : { kind: 'forbidden' };
  if (status === 413) return { kind: 'unfit' };
  if (SHORT.test(text)) return { kind: 'short' };
  return status === 404 || MISSING.some((pattern) => pattern.test(text)) ? { kind: 'missing' } : undefined;
}

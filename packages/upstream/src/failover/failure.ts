import { countOf, fields, items, type JsonObject, parseJson, textOf } from '@tokenweir/llm';
import type { ResponseMessage } from '@tokenweir/wire';
import { waitOf } from '../quota/provider-headers.js';

export interface Failure {
  /**
   * - `busy`: over the quota. The model's queue pauses.
   * - `flaky`: worth another try.
   * - `broke`: out of credit, or the key is bad. Nothing on this target will work for now.
   * - `unfit`: this model or target cannot take the request, though another might.
   * - `missing`: the same, because it lacks the model or something stored that the request names.
   */
  readonly kind: 'busy' | 'flaky' | 'broke' | 'unfit' | 'missing';
  readonly retryAfterMs?: number | undefined;
}

/** Those from 520 to 524 are Cloudflare's, which stands before several providers. */
const FLAKY = new Set([408, 409, 500, 502, 503, 504, 520, 521, 522, 523, 524, 529]);

const BILLING_CODE =
  /insufficient_quota|credit_balance_exhausted|usage_limit_exceeded|spend_limit_(exceeded|reached)|billing_/i;
const BILLING_MESSAGE = /^(You have reached your specified|Your credit balance is too low)/;
/** Google answers 400 or 403 for a bad key, where others answer 401. A message may quote the client, so only its start counts. */
const BAD_KEY_CODE = /API_KEY_\w+|CONSUMER_(SUSPENDED|INVALID)|SERVICE_DISABLED/;
const BAD_KEY_MESSAGE =
  /^((Your )?API key (not valid|expired|not found|was reported as leaked)|Method doesn't allow unregistered callers)/i;
const MISSING_CODE = /model_not_found|previous_response_not_found|invalid_encrypted_content/;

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
  if (status === 401 || status === 402 || BILLING_CODE.test(codes) || BILLING_MESSAGE.test(message)) {
    return { kind: 'broke' };
  }
  if (BAD_KEY_CODE.test(codes) || BAD_KEY_MESSAGE.test(message)) return { kind: 'broke' };
  if (status === 429) {
    const isDaily = details.some(({ violations }) =>
      items(violations).some((each) => /PerDay/.test(textOf(fields(each).quotaId) ?? '')),
    );
    return isDaily || message.startsWith('Request too large') ? { kind: 'unfit' } : { kind: 'busy', retryAfterMs };
  }
  if (FLAKY.has(status) || shouldRetry === 'true') {
    return { kind: shouldRetry === 'false' ? 'unfit' : 'flaky', retryAfterMs };
  }
  if (status === 404 || MISSING_CODE.test(codes)) return { kind: 'missing' };
  return status === 413 ? { kind: 'unfit' } : undefined;
}

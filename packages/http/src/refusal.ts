import { LimitError, type Refusal } from '@tokenweir/core';
import { refusal } from '@tokenweir/core/internal';
import { BodyLimitError, endpointOf, fields, parseJson } from '@tokenweir/llm';
import { jsonMessage, type ResponseMessage } from '@tokenweir/wire';

/** The official clients obey any wait, so beyond this they are told not to retry. */
export const LONGEST_RETRY_MS = 60_000;

/** These are Anthropic's error types. OpenAI's clients go by `code` instead. */
const ERROR_TYPES: Readonly<Record<number, string>> = {
  400: 'invalid_request_error',
  401: 'authentication_error',
  402: 'billing_error',
  403: 'permission_error',
  413: 'request_too_large',
  415: 'invalid_request_error',
  429: 'rate_limit_error',
  503: 'overloaded_error',
};

const GATEWAY_TYPES: Readonly<Record<number, string>> = {
  403: 'forbidden',
  413: 'invalid_request_error',
  429: 'rate_limit_exceeded',
};

export function retryHeaders({ retryAfterMs }: Refusal): Record<string, string> {
  if (retryAfterMs === undefined) return { 'x-should-retry': 'false' };
  return {
    'retry-after': String(Math.ceil(retryAfterMs / 1000)),
    'retry-after-ms': String(retryAfterMs),
    ...(retryAfterMs > LONGEST_RETRY_MS && { 'x-should-retry': 'false' }),
  };
}

/** Whether a handler's status is due to its refused call. Some frameworks copy the status of an SDK's error, and no headers. */
export function isAnswerTo(refusal: Refusal, status: number): boolean {
  return status >= 500 || status === refusal.status;
}

const GOOGLE_STATUSES: Readonly<Record<number, string>> = {
  400: 'INVALID_ARGUMENT',
  401: 'UNAUTHENTICATED',
  402: 'RESOURCE_EXHAUSTED',
  403: 'PERMISSION_DENIED',
  413: 'INVALID_ARGUMENT',
  415: 'INVALID_ARGUMENT',
  429: 'RESOURCE_EXHAUSTED',
  503: 'UNAVAILABLE',
};

/** A refusal, or a client's mistake. */
type Problem = Pick<Refusal, 'message' | 'status'> &
  Partial<Pick<Refusal, 'limit' | 'retryAfterMs'>> & { code: string };

/** The problem in the shape of the errors of the API at `url`. `extra` goes into its `error`. */
function bodyOf({ message, status, code, limit, retryAfterMs }: Problem, url: string, extra?: object): object {
  const format = endpointOf(url).format?.name;
  // The AI SDK's gateway client chooses its error's class by the type.
  const type = (format === 'ai-gateway' && GATEWAY_TYPES[status]) || ERROR_TYPES[status];
  const error = { message, type, code, limit: limit ?? null, ...extra };
  if (format !== 'gemini') return format === 'anthropic-messages' ? { type: 'error', error } : { error };

  // Google's `code` is the HTTP status, so ours is the `reason` of its first detail.
  const details: object[] = [
    {
      '@type': 'type.googleapis.com/google.rpc.ErrorInfo',
      reason: code,
      domain: 'tokenweir',
      metadata: { code, limit },
    },
  ];
  if (retryAfterMs !== undefined) {
    details.push({ '@type': 'type.googleapis.com/google.rpc.RetryInfo', retryDelay: `${retryAfterMs / 1000}s` });
  }
  return { error: { code: status, message, status: GOOGLE_STATUSES[status], details, limit: error.limit, ...extra } };
}

export function errorJson(problem: Problem, url: string): string {
  return JSON.stringify(bodyOf(problem, url));
}

/** A refusal as a provider's client receives it. Some clients keep only the body, so that holds all of it. */
export function refusalMessage(refusal: Refusal, url: string): ResponseMessage {
  const { code, status, retryAfterMs } = refusal;
  const body = bodyOf(refusal, url, { tokenweir: { code, status, retryAfterMs } });
  return jsonMessage(status, body, retryHeaders(refusal));
}

export function mistakeMessage(mistake: Problem, url: string): ResponseMessage {
  return jsonMessage(mistake.status, bodyOf(mistake, url), { 'x-should-retry': 'false' });
}

/** Where the official clients, and wrappers around them, keep a response's body or an earlier error. */
const NESTED = ['error', 'cause', 'lastError', 'responseBody', 'message', 'response', 'data'];

function findRefusal(value: unknown, depth: number): LimitError | undefined {
  if (value instanceof LimitError) return value;
  const found = fields(typeof value === 'string' && value.startsWith('{') ? parseJson(value) : value);
  if (typeof fields(found.tokenweir).status === 'number') {
    const { message, limit } = found;
    return new LimitError({ ...fields(found.tokenweir), message, limit: limit ?? undefined } as Refusal);
  }
  for (const name of depth > 0 ? NESTED : []) {
    const refusal = found[name] === undefined ? undefined : findRefusal(found[name], depth - 1);
    if (refusal) return refusal;
  }
  return undefined;
}

/** The refusal behind an error that a provider's client threw, or `undefined` if tokenweir did not cause it. */
export function refusalOf(error: unknown): LimitError | undefined {
  return findRefusal(error, 5);
}

/** The refusal for a body that is past a limit, or that there is no memory for. Any other error is thrown on. */
export function refusalOfBody(error: unknown): Refusal {
  if (error instanceof LimitError) return error;
  if (error instanceof BodyLimitError) return refusal('request_too_large', error.message);
  throw error;
}

import { checkFields, checkType, type Duration, invalid, toMilliseconds, wholeNumber } from '@tokenweir/common';
import {
  createLimiter,
  type Labels,
  type LimitError,
  type Limiter,
  type LimiterOptions,
  type LimitOptions,
  type Priority,
} from '@tokenweir/core';
import { checkCall, LIMITER_FIELDS } from '@tokenweir/core/internal';
import type { Estimate, TokenCounter } from '@tokenweir/llm';
import { isKeyFactory } from './keys.js';

/** A value, or a function of the request that gives one, at once or as a promise. */
export type PerRequest<Request, Value> = Value | ((request: Request) => Value | PromiseLike<Value>);

export interface RequestOptions<Request, Reply> {
  /** Lets a request through unlimited. It is asked first. */
  skip?: PerRequest<Request, boolean | undefined>;
  /** Who is calling. Default: the client's address. */
  key?: PerRequest<Request, string | number | null | undefined>;
  /** `'ip'` uses the client's address when `key` comes back empty, which is otherwise an error. */
  fallback?: 'ip';
  labels?: PerRequest<Request, Labels | undefined>;
  priority?: PerRequest<Request, Priority | undefined>;
  weight?: PerRequest<Request, number | undefined>;
  /**
   * Any of the estimate's fields. The rest are worked out from the body. With `false`, a request takes no tokens or
   * money itself, and is charged only the calls that are seen or reported.
   */
  estimate?: PerRequest<Request, Partial<Estimate> | false | undefined>;
  /** With `false`, the model calls that handlers make are not looked at, and an estimate stays. Default `true`. */
  watch?: boolean;
  /** Counts text in place of tiktoken, which is then not loaded. */
  countTokens?: TokenCounter;
  maxWait?: Duration;
  /** `true` (the default) sends `x-ratelimit-*`, `'ietf'` adds the `RateLimit` fields, and `false` sends neither. */
  headers?: boolean | 'ietf';
  /** Tells each caller the dollars that it has left of its own limits, in `x-ratelimit-*-usd` headers. Default `false`. */
  usdHeaders?: boolean;
  /** Called with the refusal's status and headers already set. Unless it replies or throws, the usual body is sent. */
  onRefused?: (error: LimitError, request: Request, reply: Reply) => unknown;
  /** How much is read of a body that no parser has read yet. Default 32 MiB. */
  maxBodyBytes?: number;
}

export interface RouteOptions<Request, Reply> extends RequestOptions<Request, Reply> {
  /** Limits for these routes alone, on top of the limiter's. */
  limits?: readonly LimitOptions[];
}

/** Either a `limiter`, or the options to create one. */
export type RateLimitOptions<Request, Reply> = RequestOptions<Request, Reply> &
  ({ limiter: Limiter; limits?: never } | (LimiterOptions & { limiter?: never }));

const REQUEST_FIELDS: readonly (keyof RequestOptions<unknown, unknown>)[] = [
  'skip',
  'key',
  'fallback',
  'labels',
  'priority',
  'weight',
  'estimate',
  'watch',
  'countTokens',
  'maxWait',
  'headers',
  'usdHeaders',
  'onRefused',
  'maxBodyBytes',
];

/** Text that was surely meant to say where the key is. */
const HEADER_NAME = /^(x-[\w-]+|authorization|api[-_]?key|ip|cookie)$/i;

export function checkEstimate(estimate: Partial<Estimate> | undefined): Partial<Estimate> | undefined {
  if (estimate === undefined || estimate === null) return undefined;
  checkFields('estimate', estimate, ['model', 'provider', 'inputTokens', 'maxOutputTokens']);
  checkType('estimate.model', estimate.model, 'string');
  checkCall(estimate, 'estimate.');
  return estimate;
}

function checkValues<Request, Reply>(options: RequestOptions<Request, Reply>): void {
  const { skip, key, fallback, labels, priority, weight, estimate, maxWait, headers, maxBodyBytes } = options;
  if (typeof skip !== 'function') checkType('skip', skip, 'boolean');
  if (key !== undefined && (key === '' || !['function', 'string', 'number'].includes(typeof key))) {
    throw invalid('key', 'a function of the request, or a non-empty string', key);
  }
  if (typeof key === 'string' && HEADER_NAME.test(key.trim())) {
    throw invalid('key', 'a function such as keys.header(name), because text is one key that all callers share', key);
  }
  if (isKeyFactory(key)) throw invalid('key', 'the result of calling it, as in keys.apiKey()', key);
  if (fallback !== undefined && fallback !== 'ip') throw invalid('fallback', "'ip'", fallback);
  if (labels === null || !['function', 'object', 'undefined'].includes(typeof labels)) {
    throw invalid('labels', 'an object, or a function of the request', labels);
  }
  if (typeof priority !== 'function') checkCall({ priority });
  if (typeof weight !== 'function') checkCall({ weight });
  if (typeof estimate !== 'function' && estimate !== false) checkEstimate(estimate);
  if (maxWait !== undefined) toMilliseconds('maxWait', maxWait);
  if (![undefined, true, false, 'ietf'].includes(headers)) throw invalid('headers', "true, false or 'ietf'", headers);
  checkType('watch', options.watch, 'boolean');
  checkType('usdHeaders', options.usdHeaders, 'boolean');
  checkType('countTokens', options.countTokens, 'function');
  checkType('onRefused', options.onRefused, 'function');
  if (maxBodyBytes !== undefined) wholeNumber('maxBodyBytes', maxBodyBytes, 1);
}

export function checkRouteOptions<Request, Reply>(options: RouteOptions<Request, Reply>): void {
  checkFields('the route options', options, ['limits', ...REQUEST_FIELDS]);
  checkValues(options);
}

/** Checks the options, and gives the limiter that they name or describe. */
export function limiterFrom<Request, Reply>(options: RateLimitOptions<Request, Reply>): Limiter {
  const isGiven = options?.limiter !== undefined;
  checkFields('options', options, ['limiter', ...new Set([...REQUEST_FIELDS, ...(isGiven ? [] : LIMITER_FIELDS)])]);
  checkValues(options);
  if (options.limiter !== undefined) return options.limiter;
  const entries = Object.entries(options).filter(([name]) => LIMITER_FIELDS.includes(name as keyof LimiterOptions));
  return createLimiter(Object.fromEntries(entries) as unknown as LimiterOptions);
}

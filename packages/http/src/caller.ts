import { andThen, type MaybePromise } from '@tokenweir/common';
import type { Call } from '@tokenweir/core';
import type { Estimate } from '@tokenweir/llm';
import type { FrameworkRequest } from './adapter.js';
import { ClientError } from './client-error.js';
import { keys, kindOf } from './keys.js';
import type { PerRequest, RequestOptions } from './options.js';

/** What the app's options say about one request. */
export interface Description extends Pick<Call, 'key' | 'labels' | 'priority' | 'weight'> {
  readonly estimate?: Partial<Estimate> | false;
}

const clientAddress = keys.ip();

const NO_CREDENTIAL = 'The request has no API key or other header that says who is calling.';
const EMPTY_KEY =
  'tokenweir: the key option gave nothing for this request. Authentication has probably not run yet: put the limiter ' +
  'after it (in Fastify, await register() before declaring routes). If the route is public, as a login is, skip it or set ' +
  "fallback: 'ip'.";

function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof (value as PromiseLike<unknown> | undefined)?.then === 'function';
}

export function valueFor<Request, Value>(request: Request, option: PerRequest<Request, Value>): MaybePromise<Value> {
  if (typeof option !== 'function') return option;
  const value = (option as (request: Request) => Value | PromiseLike<Value>)(request);
  return isThenable(value) ? Promise.resolve(value) : value;
}

function keyOf(
  given: Call['key'] | null,
  request: FrameworkRequest,
  { key, fallback }: { key?: unknown; fallback?: 'ip' },
): Call['key'] {
  if (given !== undefined && given !== null && given !== '' && !Number.isNaN(given)) return given;
  if (fallback === 'ip') return clientAddress(request);
  // A ready-made extractor reads only what the client sent, so the client has left it out.
  throw kindOf(key) ? new ClientError(401, 'missing_api_key', NO_CREDENTIAL) : new Error(EMPTY_KEY);
}

const OPTIONAL_FIELDS = ['labels', 'priority', 'weight', 'estimate'] as const;

export type Describe<Request> = (request: Request, view: FrameworkRequest) => MaybePromise<Description>;

/** The function asks the options one after another, so that a failure leaves no other promise unhandled. */
export function describerFor<Request>(options: Omit<RequestOptions<Request, never>, 'onRefused'>): Describe<Request> {
  const { key } = options;
  let describe: Describe<Request> = (request, view) => {
    const given = valueFor<Request, Call['key'] | null>(request, key ?? clientAddress(view));
    if (given instanceof Promise) return given.then((known) => ({ key: keyOf(known, view, options) }));
    return { key: keyOf(given, view, options) };
  };
  for (const field of OPTIONAL_FIELDS) {
    const option = options[field];
    if (option === undefined) continue;
    const describeRest = describe;
    describe = (request, view) =>
      andThen(describeRest(request, view), (known) =>
        andThen(valueFor<Request, unknown>(request, option), (value) =>
          Object.assign(known, { [field]: value ?? undefined }),
        ),
      );
  }
  return describe;
}

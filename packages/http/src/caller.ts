import type { Call, MaybePromise } from '../../core/dist/internal.js';
import type { Estimate } from '../../llm/dist/index.js';
import type { FrameworkRequest } from './adapter.js';
import { keys } from './keys.js';
import { checkEstimate, type PerRequest, type RequestOptions } from './options.js';

/** What the app's options say about one request. */
export interface Description extends Pick<Call, 'key' | 'labels' | 'priority' | 'weight'> {
  readonly estimate: Partial<Estimate> | undefined;
}

const clientAddress = keys.ip();

const EMPTY_KEY =
  'tokenweir: the key option gave nothing for this request. Authentication has probably not run yet: put the limiter ' +
  "after it (in Fastify, await register() before declaring routes), or set fallback: 'ip' for anonymous callers.";

export function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof (value as PromiseLike<unknown> | undefined)?.then === 'function';
}

export function valueFor<Request, Value>(request: Request, option: PerRequest<Request, Value>): MaybePromise<Value> {
  if (typeof option !== 'function') return option;
  const value = (option as (request: Request) => Value | PromiseLike<Value>)(request);
  return isThenable(value) ? Promise.resolve(value) : value;
}

/** Asks the options one after another, so that a failure leaves no other promise unhandled. */
export async function describe<Request extends FrameworkRequest>(
  request: Request,
  options: Omit<RequestOptions<Request, never>, 'onRefused'>,
): Promise<Description> {
  let key = await valueFor(request, options.key ?? clientAddress);
  if (key === undefined || key === null || key === '' || Number.isNaN(key)) {
    if (options.fallback !== 'ip') throw new Error(EMPTY_KEY);
    key = clientAddress(request);
  }
  return {
    key,
    labels: options.labels && ((await valueFor(request, options.labels)) ?? undefined),
    priority: options.priority && ((await valueFor(request, options.priority)) ?? undefined),
    weight: options.weight && ((await valueFor(request, options.weight)) ?? undefined),
    estimate: options.estimate && checkEstimate(await valueFor(request, options.estimate)),
  };
}

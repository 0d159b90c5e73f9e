/** Checks, caps and meters the model calls among the requests that an app makes. */

import { type Signal, shorten } from '@tokenweir/common';
import { LimitError } from '@tokenweir/core';
import type { Context } from '@tokenweir/core/context';
import { refusalMessage } from '@tokenweir/http';
import { type Enforcer, ProviderRequest, type ResponseMessage, type Transport, withoutEncoding } from '@tokenweir/wire';
import { LRUCache } from 'lru-cache';
import { takesStreamOptions } from '../host.js';
import { beginCall, checkUnpricedWork, hasPayer } from './call.js';

const NAMES_STREAM_OPTIONS = /stream_options|include_usage/;

/** The endpoints that have refused to be asked for usage in the last hour. One origin may serve several providers. */
const strictEndpoints = new LRUCache<string, true>({ max: 1000, ttl: 3_600_000 });

async function forward(
  request: ProviderRequest,
  context: Context,
  transport: Transport,
  signal: Signal,
  mayAskForUsage: boolean,
): Promise<ResponseMessage> {
  const { url, message } = request;
  const endpoint = (): string => shorten(url.origin + url.pathname);
  const asksForUsage =
    mayAskForUsage && request.lacksUsage && takesStreamOptions(url) && !strictEndpoints.has(endpoint());
  const { body, relay } = await beginCall(request, context, signal, asksForUsage);
  const headers = withoutEncoding(message.headers);
  const response = await relay.send({ url: message.url, method: message.method, headers, body }, transport);
  const isRejected = response.status === 400 || response.status === 422;
  if (!asksForUsage || !isRejected || !NAMES_STREAM_OPTIONS.test(String(response.body))) return response;
  // An error may only be quoting the request, so the endpoint is strict only if the app's own request works.
  const unasked = await forward(request, context, transport, signal, false);
  if (unasked.status < 300) strictEndpoints.set(endpoint(), true);
  return unasked;
}

export function createEnforcer(): Enforcer {
  let hasWarned = false;

  function warnOfNoLease({ url }: ProviderRequest): void {
    if (hasWarned) return;
    hasWarned = true;
    const message =
      `A model call to ${url.host} has no lease, so it is neither limited nor charged. Make it inside a limited request ` +
      'or limiter.run(), and wrap queued work in lease.bind(). Further such calls raise no warning.';
    process.emitWarning(message, { type: 'TokenweirWarning', code: 'call_without_lease' });
  }

  return {
    // A request that the middleware has skipped has a lease, which is on no limiter.
    wants: (context) => (!hasWarned && context?.lease === undefined) || hasPayer(context),
    async hold(message, context) {
      const request = await ProviderRequest.from(message);
      if (!hasPayer(context)) return request.isModelCall ? void warnOfNoLease(request) : undefined;
      if (request.isUnpricedWork) {
        const refusal = await checkUnpricedWork(request, context);
        return refusal && (async () => refusalMessage(refusal, request.url.pathname));
      }
      if (!request.isModelCall && !request.kind.isReplay) return undefined;
      return (transport, signal) =>
        forward(request, context, transport, signal, true).catch((error: unknown) =>
          error instanceof LimitError ? refusalMessage(error, request.url.pathname) : Promise.reject(error),
        );
    },
  };
}

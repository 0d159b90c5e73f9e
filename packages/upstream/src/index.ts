import { invalid } from '@tokenweir/common';
import type { Lease, Limiter } from '@tokenweir/core';
import { type Context, currentContext, enableContext, isInstrumented } from '@tokenweir/core/context';
import { type ProxyHandler, refusalMessage, routeTables, toResponse } from '@tokenweir/http';
import { AddressedRequest } from './addressed-request.js';
import { batch, batchEmbeddings } from './batch.js';
import { leasesOf } from './caller.js';
import { createProxy } from './proxy.js';
import type { ProxyOptions } from './proxy-rules.js';
import { ProviderRequest } from './request.js';
import { finalError, send } from './send.js';
import { Settings, type UpstreamOptions } from './settings.js';
import { statusOf, type TargetStatus } from './status.js';
import { fetchTransport, messageOf } from './transports/fetch.js';

export { type ProxyHandler, refusalOf } from '@tokenweir/http';
export type { BatchOptions, BatchResult } from './batch.js';
export { type AwsClient, instrumentAws } from './instrument/aws.js';
export { instrument } from './instrument/index.js';
export type { ProxyOptions } from './proxy-rules.js';
export type { UpstreamOptions } from './settings.js';
export type { ModelStatus, TargetStatus } from './status.js';

export interface Upstream {
  /** A `fetch` for calls that no lease pays for. With `caller: 'context'` or `instrument()`, it charges the current lease if there is one. */
  readonly fetch: typeof fetch;
  /** A `fetch` that charges `lease` wherever it is called from. */
  fetchFor(lease: Lease): typeof fetch;
  /** A handler for any adapter, which forwards model calls and streams their answers back. Put `rateLimit` before it. */
  proxy(options?: ProxyOptions): ProxyHandler;
  readonly batch: typeof batch;
  readonly batchEmbeddings: typeof batchEmbeddings;
  /** The limiter of the targets' quotas, for its events and for monitoring. */
  readonly limiter: Limiter;
  /** Each target's learned quota, and whether it is resting, as this process knows them. */
  status(): TargetStatus[];
  close(): Promise<void>;
}

const CALLER_NOT_NAMED =
  'tokenweir: upstream.fetch was called under a lease, and does not guess who pays. Use upstream.fetchFor(lease), or ' +
  "set caller: 'context' in createUpstream() and wrap queued work in lease.bind().";

async function fetchThrough(
  settings: Settings,
  context: Context | undefined,
  input: string | URL | Request,
  init: RequestInit = {},
): Promise<Response> {
  const request = await ProviderRequest.from(await messageOf(input, init));
  const addressed = new AddressedRequest(request, settings.targets);
  const result = await send(settings, addressed, context, fetchTransport(settings.fetch, init));
  if ('ok' in result) return toResponse(refusalMessage(result, request.url.pathname));
  // A `Response` that is made by hand has no URL, and clients put that in their logs and errors.
  if (result.response) return Object.defineProperty(toResponse(result.response), 'url', { value: request.url.href });
  throw 'error' in result ? result.error : undefined;
}

/** A `fetch` for the providers' own clients that keeps within quotas, retries, fails over and charges the caller. */
export function createUpstream(options: UpstreamOptions): Upstream {
  const settings = new Settings(options);
  enableContext();
  return {
    async fetch(input, init) {
      const context = currentContext();
      // Async context leaks through queues, and that cannot be detected. So it decides who pays only if the user says so.
      const isTrusted = settings.trustsContext || isInstrumented();
      if (isTrusted || leasesOf(context?.lease).length === 0) return fetchThrough(settings, context, input, init);
      return toResponse(finalError(400, 'caller_not_named', CALLER_NOT_NAMED));
    },
    fetchFor(lease) {
      if (lease === undefined) throw invalid('the lease', "a request's lease, or one from acquire()", lease);
      leasesOf(lease);
      return (input, init) => {
        // A batch's priority still applies, but not one from another caller's context.
        const context = currentContext();
        return fetchThrough(
          settings,
          context?.lease === undefined || context.lease === lease ? { ...context, lease } : { lease },
          input,
          init,
        );
      };
    },
    proxy: (proxyOptions = {}) => createProxy(settings, proxyOptions),
    batch,
    batchEmbeddings,
    limiter: settings.limiter,
    status: () => statusOf(settings),
    close() {
      routeTables.delete(settings.firstModels);
      settings.adaptiveLimiter.limiter.close();
      return settings.limiter.close();
    },
  };
}

import { invalid } from '@tokenweir/common';
import type { Lease, Limiter } from '@tokenweir/core';
import { contextReaders, currentContext, isInstrumented } from '@tokenweir/core/context';
import { upstreamRoutes } from '@tokenweir/core/internal';
import { type ProxyHandler, proxiedRoutes } from '@tokenweir/http';
import { toResponse } from '@tokenweir/wire';
import { batch, batchEmbeddings } from './batch.js';
import { leasesOf } from './caller.js';
import { fetchThrough } from './fetch.js';
import { createProxy } from './proxy.js';
import type { ProxyOptions } from './proxy-rules.js';
import { finalError } from './send.js';
import { Settings, type UpstreamOptions } from './settings.js';
import { statusOf, type TargetStatus } from './status.js';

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

/** A `fetch` for the providers' own clients that keeps within quotas, retries, fails over and charges the caller. */
export function createUpstream(options: UpstreamOptions): Upstream {
  const settings = new Settings(options);
  let hasGivenFetch = false;
  contextReaders.add(settings);
  if (settings.routeTable.size > 0) upstreamRoutes.add(settings.routeTable);

  async function fetchInContext(input: string | URL | Request, init?: RequestInit): Promise<Response> {
    const own = settings.transports.sendOwn(input, init);
    if (own) return own;
    const context = currentContext();
    // Async context leaks through queues, and that cannot be detected. So it decides who pays only if the user says so.
    const isTrusted = settings.trustsContext || isInstrumented();
    if (isTrusted || leasesOf(context?.lease).length === 0) return fetchThrough(settings, context, input, init);
    return toResponse(finalError(400, 'caller_not_named', CALLER_NOT_NAMED));
  }

  return {
    get fetch() {
      hasGivenFetch = true;
      contextReaders.add(settings);
      return fetchInContext;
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
    proxy(proxyOptions = {}) {
      // A gateway needs no async context, and is much quicker without it.
      if (!hasGivenFetch && !settings.trustsContext) contextReaders.delete(settings);
      return createProxy(settings, proxyOptions);
    },
    batch,
    batchEmbeddings,
    limiter: settings.limiter,
    status: () => statusOf(settings),
    close() {
      contextReaders.delete(settings);
      upstreamRoutes.delete(settings.routeTable);
      proxiedRoutes.delete(settings.routeTable);
      settings.adaptiveLimiter.limiter.close();
      return settings.limiter.close();
    },
  };
}

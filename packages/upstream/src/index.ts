import { invalid } from '@tokenweir/common';
import type { Lease, Limiter } from '@tokenweir/core';
import { type Context, currentContext, enableContext, refusal } from '@tokenweir/core/internal';
import { refusalResponse } from '@tokenweir/http';
import { BodyLimitError } from '@tokenweir/llm';
import type { Candidate } from './attempt.js';
import { batch, batchEmbeddings } from './batch.js';
import { ProviderCall } from './call.js';
import { Caller, leasesOf } from './caller.js';
import { ProviderRequest } from './request.js';
import { Settings, type UpstreamOptions } from './settings.js';

export { refusalOf } from '@tokenweir/http';
export type { BatchOptions, BatchResult } from './batch.js';
export type { UpstreamOptions } from './settings.js';

export interface Upstream {
  /** A `fetch` for calls that no lease pays for. With `caller: 'context'`, it charges the current lease if there is one. */
  readonly fetch: typeof fetch;
  /** A `fetch` that charges `lease` wherever it is called from. */
  fetchFor(lease: Lease): typeof fetch;
  readonly batch: typeof batch;
  readonly batchEmbeddings: typeof batchEmbeddings;
  /** The limiter of the targets' quotas, for its events and for monitoring. */
  readonly limiter: Limiter;
  close(): Promise<void>;
}

async function candidatesFor(settings: Settings, request: ProviderRequest, caller: Caller): Promise<Candidate[]> {
  const { targets, downgrade, adaptiveLimiter } = settings;
  const { origin, model: asked, dialect } = request;
  if (!request.isModelCall || asked === undefined) {
    return origin
      ? [{ deployment: adaptiveLimiter.deploymentFor(origin, undefined), model: undefined, tries: 0, notBefore: 0 }]
      : [];
  }
  const isDowngraded = downgrade && request.generates && (await caller.hasSpent(downgrade.at));
  const speakers = targets
    .filter((target) => target === origin || (request.isPortable && (target.dialect ?? dialect) === dialect))
    .sort((a, b) => Number(b === origin) - Number(a === origin));
  const servedBy = (name: string): Candidate[] =>
    settings.modelsFor(name).flatMap((model) =>
      speakers
        .filter((target) => target.serves(model))
        .map((target) => ({
          deployment: adaptiveLimiter.deploymentFor(target, model),
          model,
          tries: 0,
          notBefore: 0,
        })),
    );
  const cheaper = isDowngraded ? servedBy(downgrade.to) : [];
  return cheaper.length > 0 ? cheaper : servedBy(asked);
}

const CALLER_NOT_NAMED =
  'tokenweir: upstream.fetch was called under a lease, and does not guess who pays. Use upstream.fetchFor(lease), or ' +
  "set caller: 'context' in createUpstream() and wrap queued work in lease.bind().";

/** An error that the providers' clients show, and do not retry. */
function finalError(status: number, code: string, message: string): Response {
  const error = { message, type: 'invalid_request_error', code };
  return Response.json({ error }, { status, headers: { 'x-should-retry': 'false' } });
}

function unservable({ isModelCall, model, url }: ProviderRequest): Response {
  const what = isModelCall
    ? `the model ${JSON.stringify(model?.slice(0, 200))} in this wire format`
    : new URL(url).origin;
  return finalError(404, 'no_target', `No target serves ${what}.`);
}

async function send(
  settings: Settings,
  context: Context | undefined,
  input: string | URL | Request,
  init: RequestInit = {},
): Promise<Response> {
  const request = await ProviderRequest.from(input, init, settings.targets);
  const batchSignal = context?.batch?.signal;
  const signal =
    request.signal && batchSignal ? AbortSignal.any([request.signal, batchSignal]) : (request.signal ?? batchSignal);
  signal?.throwIfAborted();
  const caller = new Caller(context, settings.engine.maxWaitOf({}), signal);
  const candidates = await candidatesFor(settings, request, caller);
  try {
    return candidates.length === 0
      ? unservable(request)
      : await new ProviderCall(settings, request, caller, candidates).run();
  } catch (error) {
    if (error instanceof BodyLimitError)
      return refusalResponse(refusal('request_too_large', error.message), request.url);
    throw error;
  }
}

/** A `fetch` for the providers' own clients that keeps within quotas, retries, fails over and charges the caller. */
export function createUpstream(options: UpstreamOptions): Upstream {
  const settings = new Settings(options);
  enableContext();
  return {
    async fetch(input, init) {
      const context = currentContext();
      // Async context leaks through queues, and that cannot be detected. So it decides who pays only if the user says so.
      const isGuess = !settings.trustsContext && leasesOf(context?.lease).length > 0;
      return isGuess ? finalError(400, 'caller_not_named', CALLER_NOT_NAMED) : send(settings, context, input, init);
    },
    fetchFor(lease) {
      if (lease === undefined) throw invalid('the lease', "a request's lease, or one from acquire()", lease);
      leasesOf(lease);
      return (input, init) => {
        // A batch's priority still applies, but not one from another caller's context.
        const context = currentContext();
        return send(
          settings,
          context?.lease === undefined || context.lease === lease ? { ...context, lease } : { lease },
          input,
          init,
        );
      };
    },
    batch,
    batchEmbeddings,
    limiter: settings.limiter,
    close() {
      settings.adaptiveLimiter.engine.scheduler.close();
      return settings.limiter.close();
    },
  };
}

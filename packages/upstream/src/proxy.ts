import { deferred } from '@tokenweir/common';
import type { Refusal } from '@tokenweir/core';
import {
  CAP_HEADER,
  type ClientRequest,
  type ProxyHandler,
  proxiedRoutes,
  proxyHandler,
  refusalMessage,
} from '@tokenweir/http';
import { endpointOf, UNREADABLE_MODEL } from '@tokenweir/llm';
import { isArriving, ProviderRequest, type ResponseHead, type ResponseMessage } from '@tokenweir/wire';
import { AddressedRequest } from './addressed-request.js';
import type { AttemptResult } from './attempt.js';
import type { Failure } from './failover/failure.js';
import { KEEP_ALIVE_MS, KeepAlive } from './keep-alive.js';
import { idIn, idsInPath } from './owners.js';
import { type ProxyOptions, type ProxyRoute, ProxyRules } from './proxy-rules.js';
import { Redactor } from './redaction.js';
import { referencesIn } from './references.js';
import { finalError, send } from './send.js';
import type { Settings } from './settings.js';

/** The provider's other headers may describe the account. Those of Bedrock here are the call's own usage. */
const RESPONSE_HEADERS = [
  'content-type',
  'content-disposition',
  'retry-after',
  'retry-after-ms',
  'x-should-retry',
  'x-request-id',
  'request-id',
  'openai-model',
  'openai-poll-after-ms',
  'x-codex-turn-state',
  'x-reasoning-included',
  'x-amzn-requestid',
  'x-amzn-errortype',
  'x-amzn-bedrock-input-token-count',
  'x-amzn-bedrock-output-token-count',
  'x-tokenweir-target',
  'x-tokenweir-model',
  CAP_HEADER,
];
/** These keep caches and nginx from holding a stream back. */
const STREAM_HEADERS = { 'cache-control': 'no-cache', 'x-accel-buffering': 'no' };

const NOT_FORWARDED = 'This gateway does not forward that method and path.';
const FILE_NOT_ALLOWED = 'This gateway does not allow that address in cloud storage.';
const NOT_FOUND = 'The request names a stored response, file or other object that was not found.';
/** Groq answers 413 for a request that is larger than the account's quota, and describes that. */
const NAMES_QUOTA = /rate_limit|per (minute|day)/;
const BATCH_PATH = /^\/batches\/([^/]+)$/;
const STARTS_AS_JSON = /^\s*\{/;

const unreachable = (): ResponseMessage =>
  finalError(502, 'upstream_unavailable', 'The provider could not be reached.');

function shownHeaders(given: ResponseHead['headers'], isStream: boolean): ResponseHead['headers'] {
  const headers: ResponseHead['headers'] = isStream ? { ...STREAM_HEADERS } : {};
  for (const name of RESPONSE_HEADERS) if (given[name] !== undefined) headers[name] = given[name];
  return headers;
}

/** The provider's own message about a key, its credit or its quota may name the account, and is none of the client's business. */
function answerFor(result: AttemptResult, redactor: Redactor): ResponseMessage {
  const { failure, response } = result;
  if (failure?.kind === 'broke')
    return finalError(502, 'upstream_unavailable', "The provider has refused this gateway's account.");
  if (!response) {
    return result.failure && result.hasTimedOut
      ? finalError(504, 'upstream_timeout', 'The provider did not answer in time.')
      : unreachable();
  }
  const { status, headers: given, body } = response;
  if (status >= 300 && status < 400) {
    if (isArriving(body)) body.cancel();
    return finalError(502, 'upstream_unavailable', 'The provider answered with a redirect.');
  }
  const headers = shownHeaders(given, isArriving(body) || /event-stream/.test(given['content-type'] ?? ''));
  const shown = replacementFor(response, failure);
  return shown
    ? { ...shown, headers: { ...headers, ...shown.headers } }
    : { status, headers, body: redactor.bodyOf(response) };
}

function replacementFor({ status, body }: ResponseMessage, failure: Failure | undefined): ResponseMessage | undefined {
  if (status === 429 || failure?.kind === 'busy') {
    return finalError(429, 'rate_limit_exceeded', "The provider's quota has no room for this request.");
  }
  if (status === 413 && NAMES_QUOTA.test(String(body))) {
    return finalError(
      413,
      'request_too_large',
      "The request is too large for the provider's limit on tokens. Reduce its size.",
    );
  }
  if (status === 403 || failure?.kind === 'forbidden')
    return finalError(403, 'upstream_forbidden', 'The provider does not allow this request.');
  // The provider's 200 had an error in it. One that says what the model lacks is for the client to act on.
  const hasFailed = failure && failure.kind !== 'missing' && failure.kind !== 'short' && status < 400;
  return hasFailed ? finalError(502, 'upstream_unavailable', 'The provider has failed.') : undefined;
}

/** A handler that forwards model calls to the targets, and streams their answers back. */
export function createProxy(settings: Settings, options: ProxyOptions): ProxyHandler {
  const rules = new ProxyRules(options);
  const redactor = new Redactor(settings.targets);
  if (settings.routeTable.size > 0) proxiedRoutes.add(settings.routeTable);

  async function forward(client: ClientRequest): Promise<ResponseMessage | Refusal> {
    const { lease, method } = client;
    const route = rules.routeOf(method, client.url);
    if (!route) return finalError(404, 'not_forwarded', NOT_FORWARDED);
    const body = await client.readBody();
    // Only the allowed path is kept of the client's URL, so it can choose neither the host nor anything outside the base.
    const under = route.deployment ? `/deployments/${encodeURIComponent(route.deployment)}` : '';
    const url = `http://proxy${route.version ?? '/v1'}${under}${route.path}${route.query}`;
    const message = { url, method, headers: rules.headersOf(client.headers), body: body.bytes };
    // The middleware's estimate holds only if it took the client's URL for the same endpoint.
    const [estimated, { format, isFree }] = [endpointOf(client.url), endpointOf(url)];
    const isSameCall = estimated.format === format && estimated.isFree === isFree;
    const request = await ProviderRequest.from(message, isSameCall ? body : { json: body.json });
    // A provider might make sense of a body that could not be read here, and the call would then be free and unchecked.
    const mustBeRead = route.isModelEndpoint || STARTS_AS_JSON.test(String(body.bytes?.slice(0, 1024)));
    const isUnread = request.json ? request.json.model === UNREADABLE_MODEL : mustBeRead && !request.formFields;
    if (isUnread || (route.isModelEndpoint && !isFree && !request.kind.isPaid)) {
      return finalError(400, 'invalid_request', 'The request body must be a JSON object, or a form for an upload.');
    }
    const addressed = new AddressedRequest(request, settings.targets, route);
    const key = lease.leases.at(-1)?.first.call.caller.key ?? '';
    return guard(addressed, route, key) ?? sendKeepingAlive(addressed, client, url, route, key);
  }

  /** `onHeld` lives as long as the stream, so no function in here may refer to the request, or it would keep the prompt. */
  function sendKeepingAlive(
    addressed: AddressedRequest,
    { lease }: ClientRequest,
    url: string,
    route: ProxyRoute,
    key: string,
  ): Promise<ResponseMessage | Refusal> {
    const { promise, resolve, reject } = deferred<ResponseMessage | Refusal>();
    let early: KeepAlive | undefined;
    let cancelTimer: (() => void) | undefined;
    function onHeld({ status, headers }: ResponseHead): void {
      if (cancelTimer || !/event-stream/i.test(headers['content-type'] ?? '')) return;
      cancelTimer = settings.clock.setTimer(() => {
        early = new KeepAlive(settings.clock);
        resolve({ status, headers: shownHeaders(headers, true), body: early });
      }, KEEP_ALIVE_MS);
    }
    function onResult(result: AttemptResult | Refusal): void {
      cancelTimer?.();
      const answer = 'ok' in result ? result : answerTo(result, route, key);
      early?.follow('ok' in answer ? refusalMessage(answer, url) : answer);
      resolve(answer);
    }
    function onError(error: unknown): void {
      cancelTimer?.();
      early?.follow(unreachable());
      reject(error);
    }
    send(settings, addressed, { lease }, lease.departure, settings.transports.forFetch({}), onHeld)
      .then(onResult)
      .catch(onError);
    return promise;
  }

  function answerTo(result: AttemptResult, route: ProxyRoute, key: string): ResponseMessage {
    const { owners, door } = settings;
    if (result.failure && !result.response) {
      // The client is not told the cause, so the operator has to be.
      const message = `The proxy got no answer from any target, so its client got an error. Check their baseURL and the network. ${result.error}`;
      door.events.warn({ code: 'upstream_failed', message, cause: result.error }, message);
    }
    const answer = answerFor(result, redactor);
    const batchId = BATCH_PATH.exec(route.path)?.[1];
    const isOwnBatch = batchId !== undefined && owners.isOwner(batchId, key);
    return isOwnBatch && isArriving(answer.body) ? { ...answer, body: owners.notingResults(answer.body, key) } : answer;
  }

  /** Gives the error for a call that names what is not its caller's. For any other, it notes whose the reply will be. */
  function guard(addressed: AddressedRequest, route: ProxyRoute, key: string): ResponseMessage | undefined {
    const { request } = addressed;
    const { targets, owners } = settings;
    const mayReachGoogle =
      request.dialect === 'google' || targets.some((target) => target.host.isGoogles && addressed.canGoTo(target));
    const ids = new Set(idsInPath(route));
    for (const reference of referencesIn(request)) {
      if (!rules.files.allows(reference, mayReachGoogle)) return finalError(403, 'file_not_allowed', FILE_NOT_ALLOWED);
      const id = idIn(reference);
      if (id) ids.add(id);
    }
    const isUnknown = route.ownId !== undefined && !owners.isOwner(route.ownId, key);
    if (isUnknown || owners.anyIsAnothers(ids, key)) return finalError(404, 'not_found', NOT_FOUND);
    if (request.kind.mayStore) addressed.onRead = owners.noterFor(route, ids, key);
    return undefined;
  }

  return proxyHandler(forward);
}

/** Meters the model calls among the requests that `fetch` gives a dispatcher. */

import { shorten } from '@tokenweir/common';
import { LimitError } from '@tokenweir/core';
import type { Context } from '@tokenweir/core/context';
import { type ResponseMessage, refusalMessage } from '@tokenweir/http';
import { endpointOf } from '@tokenweir/llm';
import { LRUCache } from 'lru-cache';
import { takesStreamOptions } from '../host.js';
import { ProviderRequest } from '../request.js';
import { decompressed, UNCOMPRESSED } from '../transports/node.js';
import { withoutEncoding } from '../transports/transport.js';
import { beginCall } from './call.js';
import { answer, bodyOf, type Dispatcher, type DispatchOptions, exchange, type Handler, isReadable } from './undici.js';

/** Only a poll of a background response matters among the requests that have no body. */
const MAY_BE_POLL = /\/(responses|interactions)\//;
/** Clients of providers label their bodies so, or leave it to `fetch`, which takes a string for plain text. */
const MAY_BE_CALL_TYPE = /^$|json|^text\/plain/i;
const FORM_TYPE = /^multipart\/form-data/i;
/** Only these calls come as forms. Any other form may be a large upload, which must not be held in memory. */
const TAKES_FORM = /\/(audio|images|videos)\b/;
const NAMES_STREAM_OPTIONS = /stream_options|include_usage/;

/** The endpoints that have refused to be asked for usage in the last hour. One origin may serve several providers. */
const strictEndpoints = new LRUCache<string, true>({ max: 1000, ttl: 3_600_000 });

/** Tells nearly all other traffic apart by its method and path, without touching its body. */
export function mayBeModelCall(options: DispatchOptions): boolean {
  const { method, path } = options;
  if (method !== 'POST' && !MAY_BE_POLL.test(path)) return false;
  const { format, isReplay, isFree } = endpointOf(path);
  return (isReplay || (method === 'POST' && format !== undefined && !isFree)) && isReadable(options);
}

async function meteredExchange(
  request: ProviderRequest,
  context: Context,
  signal: AbortSignal,
  send: (body: DispatchOptions['body']) => ReturnType<typeof exchange>,
  mayAskForUsage = true,
): Promise<ResponseMessage> {
  const { url } = request;
  const endpoint = shorten(url.origin + url.pathname);
  const asksForUsage =
    mayAskForUsage && request.lacksUsage && takesStreamOptions(url) && !strictEndpoints.has(endpoint);
  const { body, meter } = await beginCall(request, context, signal, asksForUsage);
  const isSent = !signal.aborted;
  let response: ResponseMessage;
  try {
    response = await meter.receive(decompressed(await send(body)));
  } catch (error) {
    meter.fail(isSent && signal.aborted);
    throw error;
  }
  const isRejected = response.status === 400 || response.status === 422;
  if (!asksForUsage || !isRejected || !NAMES_STREAM_OPTIONS.test(String(response.body))) return response;
  // An error may only be quoting the request, so the endpoint is strict only if the app's own request works.
  const unasked = await meteredExchange(request, context, signal, send, false);
  if (unasked.status < 300) strictEndpoints.set(endpoint, true);
  return unasked;
}

/** Reads the request, and sends it on through `dispatch`: metered if it is a model call, and otherwise as it was. */
export async function dispatchMetered(
  dispatch: Dispatcher['dispatch'],
  options: DispatchOptions,
  handler: Handler,
  context: Context,
): Promise<void> {
  const sendOn = (changes: Partial<DispatchOptions>, to: Handler): boolean => dispatch({ ...options, ...changes }, to);
  let request: ProviderRequest;
  try {
    const headers: Record<string, string> = {};
    for (const name in options.headers) headers[name.toLowerCase()] = options.headers[name]!;
    const type = headers['content-type'] ?? '';
    const mayBeCall = FORM_TYPE.test(type) ? TAKES_FORM.test(options.path) : MAY_BE_CALL_TYPE.test(type);
    if (!mayBeCall) return void sendOn({}, handler);
    const body = await bodyOf(options);
    const url = String(options.origin).replace(/\/$/, '') + options.path;
    request = await ProviderRequest.from({ url, method: options.method, headers, body, signal: undefined });
    const isModelCall = request.isKnownFormat && request.namesWork;
    if (!isModelCall && !request.kind.isReplay) return void sendOn({ body }, handler);
  } catch (error) {
    return answer(handler, () => Promise.reject(error));
  }

  const headers = withoutEncoding(request.message.headers) as Record<string, string>;
  if (!request.isSigned) Object.assign(headers, UNCOMPRESSED);
  const { pathname } = request.url;
  return answer(handler, (signal) =>
    meteredExchange(request, context, signal, (body) =>
      exchange((to) => sendOn({ headers, body }, to), handler, signal),
    ).catch((error: unknown) =>
      error instanceof LimitError ? refusalMessage(error, pathname) : Promise.reject(error),
    ),
  );
}

/** `upstream.fetch`: takes a call in the form of `fetch`, and gives its answer as a `Response`. */

import { asBuffer } from '@tokenweir/common';
import type { Context } from '@tokenweir/core/context';
import { refusalMessage } from '@tokenweir/http';
import { fields } from '@tokenweir/llm';
import { ProviderRequest, type RequestMessage, toResponse } from '@tokenweir/wire';
import { AddressedRequest } from './addressed-request.js';
import { send } from './send.js';
import type { Settings } from './settings.js';

/** Hono's server replaces the global `Request`, so `instanceof` would miss Node's own. */
const isUrl = (input: string | URL | Request): input is string | URL =>
  typeof input === 'string' || input instanceof URL;

/** A body that can be read only once is buffered, since it may have to be sent again. */
async function messageOf(input: string | URL | Request, init: RequestInit): Promise<RequestMessage> {
  if (isUrl(input) && (typeof init.body === 'string' || !init.body)) {
    const headers = Object.fromEntries(init.headers instanceof Headers ? init.headers : new Headers(init.headers));
    return { url: String(input), method: init.method?.toUpperCase() ?? 'GET', headers, body: init.body || undefined };
  }
  const request = new Request(input, { duplex: 'half', ...init } as RequestInit);
  const body = request.body ? asBuffer(new Uint8Array(await request.arrayBuffer())) : undefined;
  return { url: request.url, method: request.method, headers: Object.fromEntries(request.headers), body };
}

export async function fetchThrough(
  settings: Settings,
  context: Context | undefined,
  input: string | URL | Request,
  init: RequestInit = {},
): Promise<Response> {
  const request = await ProviderRequest.from(await messageOf(input, init));
  const addressed = new AddressedRequest(request, settings.targets);
  const signal = init.signal ?? (isUrl(input) ? undefined : input.signal);
  const result = await send(settings, addressed, context, signal, settings.transports.forFetch(init)).catch((error) => {
    throw signal?.aborted ? error : asErrorOfFetch(error);
  });
  if ('ok' in result) return toResponse(refusalMessage(result, request.url.pathname));
  // A `Response` that is made by hand has no URL, and clients put that in their logs and errors.
  if (result.response) return Object.defineProperty(toResponse(result.response), 'url', { value: request.url.href });
  throw asErrorOfFetch('error' in result ? result.error : undefined);
}

/** Clients know a failed connection by the error that `fetch` gives for it. The dispatcher's own have a code. */
function asErrorOfFetch(error: unknown): unknown {
  const isDispatchers = typeof fields(error).code === 'string' && !(error instanceof TypeError);
  return isDispatchers ? new TypeError('fetch failed', { cause: error }) : error;
}

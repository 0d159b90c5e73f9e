/** Takes calls in the form of `fetch`, and sends them through one. */

import { asBuffer } from '@tokenweir/common';
import { withoutContext } from '@tokenweir/core/context';
import type { ArrivingBody, RequestMessage, Transport } from './transport.js';

/** A body that can be read only once is buffered, since it may have to be sent again. */
export async function messageOf(input: string | URL | Request, init: RequestInit): Promise<RequestMessage> {
  // Hono's server replaces the global `Request`, so `instanceof` would miss Node's own.
  const isUrl = typeof input === 'string' || input instanceof URL;
  if (isUrl && (typeof init.body === 'string' || !init.body)) {
    const headers = Object.fromEntries(init.headers instanceof Headers ? init.headers : new Headers(init.headers));
    const { method = 'GET', body, signal } = init;
    return { url: String(input), method, headers, body: body || undefined, signal: signal ?? undefined };
  }
  const request = new Request(input, { duplex: 'half', ...init } as RequestInit);
  return {
    url: request.url,
    method: request.method,
    headers: Object.fromEntries(request.headers),
    body: request.body ? Buffer.from(await request.arrayBuffer()) : undefined,
    signal: init.signal ?? (isUrl ? undefined : input.signal),
  };
}

function bodyFrom(stream: ReadableStream<Uint8Array>): ArrivingBody {
  const reader = stream.getReader();
  const body: ArrivingBody = {
    onFailure: undefined,
    read: () => reader.read().then(({ value }) => value && asBuffer(value)),
    cancel: (reason) => void reader.cancel(reason).catch(() => {}),
  };
  reader.closed.catch(() => body.onFailure?.());
  return body;
}

/** `init` has the caller's further options, such as a `dispatcher`. Redirects are not followed, or the key would go with them. */
export function fetchTransport(send: typeof fetch, { body: _body, ...init }: RequestInit = {}): Transport {
  return async ({ url, method, headers: given, body: sent, signal }) => {
    const own: RequestInit = { method, headers: new Headers(given), body: sent, signal, redirect: 'manual' };
    const options = Object.assign({}, init, own);
    // The call is metered already, so `instrument()` must not find a lease.
    const response = await withoutContext(() => send(url, options));
    const { status, statusText, body } = response;
    const headers: Record<string, string | string[]> = Object.fromEntries(response.headers);
    if (headers['set-cookie']) headers['set-cookie'] = response.headers.getSetCookie();
    return { status, statusText, headers, body: body ? bodyFrom(body) : undefined };
  };
}

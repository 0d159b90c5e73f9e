/** Changes a `Response` of the Fetch standard. */

import type { Refusal } from '@tokenweir/core';
import { PROVIDER_HEADERS } from '../headers.js';
import { retryHeaders } from '../refusal.js';

type HeaderRecord = Readonly<Record<string, string>>;

/** The status by which nginx and others log a request whose client has left. */
const CLIENT_LEFT = 499;

/** The response to a client that has left. */
export const noResponse = (): Response => new Response(null, { status: CLIENT_LEFT });

function setAll(headers: Headers, limitHeaders: HeaderRecord | undefined, others: HeaderRecord | undefined): void {
  if (limitHeaders) for (const name of PROVIDER_HEADERS) headers.delete(name);
  for (const name in limitHeaders) headers.set(name, limitHeaders[name]!);
  for (const name in others) headers.set(name, others[name]!);
}

/** The response with further headers. The limit headers take the place of any that a provider sent. */
export function withHeaders(
  response: Response,
  limitHeaders: HeaderRecord | undefined,
  others: HeaderRecord | undefined,
): Response {
  // A response that upgrades to a WebSocket can be neither changed nor copied.
  if ((!limitHeaders && !others) || response.status < 200) return response;
  try {
    setAll(response.headers, limitHeaders, others);
    return response;
  } catch {
    // The headers of a response from `fetch` cannot be changed, and nothing else tells that.
    const copy = withBody(response, response.body);
    setAll(copy.headers, limitHeaders, others);
    return copy;
  }
}

/** The response with a refusal's status and retry headers. Its body stays the app's own. */
export function withRefusal({ body, headers }: Response, refusal: Refusal): Response {
  return withHeaders(new Response(body, { status: refusal.status, headers }), undefined, retryHeaders(refusal));
}

export function withBody(
  { status, statusText, headers: given }: Response,
  body: Response['body'] | Uint8Array,
): Response {
  const headers = new Headers(given);
  // A server states the length of bytes, which HTTP forbids beside this header.
  if (body instanceof Uint8Array) headers.delete('transfer-encoding');
  return new Response(body, { status, statusText, headers });
}

/**
 * What Hono's server for Node keeps behind its requests and responses. It makes their web streams only on demand, and
 * not asking for those saves about 250 µs a request. It has no public way to do that, so this looks at their hidden
 * fields. Any other object, or a later shape, gives `undefined` and is read in the standard way.
 */

import { asBuffer } from '@tokenweir/common';
import type { Chunk } from '@tokenweir/llm';
import { headerIn } from '../header-in.js';
import type { RawRequest, RawResponse } from '../node/raw.js';

export interface NodeMessages {
  readonly incoming: RawRequest;
  readonly outgoing: RawResponse;
}

/** A response whose body is all there. */
export interface WholeResponse {
  readonly body: Chunk;
  header(lowerName: string): unknown;
}

function findHidden(target: object, isWanted: (value: unknown) => boolean): unknown {
  for (const symbol of Object.getOwnPropertySymbols(target)) {
    const value = (target as Record<symbol, unknown>)[symbol];
    if (isWanted(value)) return value;
  }
  return undefined;
}

/** Node's own request and response, if `request` is the one that the server passed with these `bindings`. */
export function nodeMessagesOf(request: Request, bindings: unknown): NodeMessages | undefined {
  const messages = bindings as NodeMessages | undefined;
  if (!messages?.incoming || !messages.outgoing) return undefined;
  return findHidden(request, (value) => value === messages.incoming) ? messages : undefined;
}

/** What a response was made from, if that is text or bytes. The server keeps it as `[status, body, headers]`. */
export function wholeOf(response: Response): WholeResponse | undefined {
  const [status, body, headers] = (findHidden(response, Array.isArray) ?? []) as unknown[];
  if (status !== response.status || !(typeof body === 'string' || body instanceof Uint8Array)) return undefined;
  const isRecord = headers?.constructor === Object;
  return {
    body: typeof body === 'string' ? body : asBuffer(body),
    header: (name) =>
      isRecord ? headerIn(headers as Record<string, unknown>, name) : (response.headers.get(name) ?? undefined),
  };
}

/** Whether it is the server's `RESPONSE_ALREADY_SENT`, by which a handler says that it writes to Node's response. */
export function isStandIn(response: Response): boolean {
  return response.headers.has('x-hono-already-sent');
}

/** Reads and changes a `Request` of the Fetch standard. */

import type { MaybePromise } from '@tokenweir/common';
import { isObject, UNREADABLE_MODEL } from '@tokenweir/llm';
import type { FrameworkRequest } from '../adapter.js';
import type { Peeked } from '../body/compression.js';
import { fromPeeked, NO_BODY, unreadBody } from '../body/content.js';
import type { Body } from '../exchange.js';

export interface KeptBody {
  readonly bytes: ArrayBuffer;
  /** Its content type, if that is no longer the request's. */
  readonly type?: string | undefined;
}

/** Where a framework keeps the request that its handler will get. */
export interface RequestSource {
  request: Request;
  /** The address of the other end of the connection, if the server tells it. */
  readonly peerAddress?: string | undefined;
  /** For a server that can tell when its own response has closed, whether or not it aborts the request's signal. */
  onClose?(listener: () => void): void;
  /** The bytes of a body that has been consumed, if the framework has kept them. */
  keptBody?(): Promise<KeptBody> | undefined;
  /** Whether the handler will use a copy of the body that a change cannot reach, such as a validator's. */
  isBodyCopied?(): boolean;
}

export function viewOf({ request, peerAddress }: RequestSource): FrameworkRequest {
  const { url, headers } = request;
  const originalUrl = url.slice(url.indexOf('/', url.indexOf('//') + 2));
  return { ip: peerAddress, headers: Object.fromEntries(headers), originalUrl };
}

/** Reads a copy of the body, until it ends or is longer than `maxBytes`. */
async function peek(request: Request, maxBytes: number): Promise<Peeked> {
  const reader = request.clone().body!.getReader();
  const chunks: Uint8Array[] = [];
  for (let length = 0; length <= maxBytes; ) {
    const { done, value } = await reader.read();
    if (done) return { bytes: Buffer.concat(chunks), isWhole: true };
    chunks.push(value);
    length += value.length;
  }
  // Cancelling a copy resolves only once the original is cancelled too.
  reader.cancel().catch(() => {});
  return { bytes: Buffer.concat(chunks), isWhole: false };
}

/** Parsed JSON can be changed, since the handler can be given a new request with it. */
function asShared(body: Body): Body {
  const isJson = isObject(body.content) && !body.upload && body.content.model !== UNREADABLE_MODEL;
  return isJson ? { ...body, isShared: true } : body;
}

export function bodyOf(source: RequestSource, maxBytes: number): MaybePromise<Body> {
  const { request } = source;
  const headers = {
    type: request.headers.get('content-type') ?? '',
    encoding: request.headers.get('content-encoding') ?? undefined,
    length: Number(request.headers.get('content-length')) || 0,
  };
  async function read(peeked: Peeked, type = headers.type): Promise<Body> {
    const body = await fromPeeked({ ...headers, type }, peeked, maxBytes);
    return source.isBodyCopied?.() ? body : asShared(body);
  }
  const kept = source.keptBody?.();
  if (kept) return kept.then(({ bytes, type }) => read({ bytes: Buffer.from(bytes), isWhole: true }, type));
  if (!request.body) return NO_BODY;
  return request.bodyUsed || request.body.locked ? unreadBody(headers) : peek(request, maxBytes).then(read);
}

/** The same request with another body. It keeps its class, which may be one with more to it, such as `NextRequest`. */
export function withJson(request: Request, json: unknown): Request {
  const body = JSON.stringify(json);
  const headers = new Headers(request.headers);
  headers.delete('content-encoding');
  if (headers.has('content-length')) headers.set('content-length', String(Buffer.byteLength(body)));
  const { url, method, signal } = request;
  return new (request.constructor as typeof Request)(url, { method, headers, body, signal });
}

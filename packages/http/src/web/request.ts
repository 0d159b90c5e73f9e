/** Reads and changes a `Request` of the Fetch standard. */

import type { MaybePromise } from '@tokenweir/common';
import type { FrameworkRequest } from '../adapter.js';
import { asShared, fromPeeked, NO_BODY, unreadBody } from '../body/content.js';
import type { BodyCopy, Peeked } from '../body/copy.js';
import type { BodyReading } from '../body/reading.js';
import type { Body } from '../exchange.js';
import { discard as discardStream, peek as peekStream } from '../node/peek.js';
import type { RawRequest } from '../node/raw.js';
import { nodeMessagesOf } from './hono-server.js';

/** A refused body that goes on for longer than this is cancelled, which may close its connection. */
const MAX_DISCARDED_BYTES = 128 * 1024 * 1024;

export interface KeptBody {
  readonly bytes: Buffer;
  /** Its content type, if that is no longer the request's. */
  readonly type?: string | undefined;
}

/** Where a framework keeps the request that its handler will get. */
export interface RequestSource {
  request: Request;
  /** The address of the other end of the connection, if the server tells it. */
  readonly peerAddress?: string | undefined;
  /** What the server passed after the request. */
  readonly bindings?: unknown;
  /** The bytes of a body that has been consumed, if the framework has kept them. */
  keptBody?(): Promise<KeptBody> | undefined;
  /** Whether the handler will use a copy of the body that a change cannot reach, such as a validator's. */
  isBodyCopied?(): boolean;
}

/** A source's request, as admission reads it. Most requests need only some of this, so nothing is worked out ahead. */
export class RequestView implements FrameworkRequest {
  readonly #source: RequestSource;

  constructor(source: RequestSource) {
    this.#source = source;
  }

  get ip(): string | undefined {
    return this.#source.peerAddress;
  }

  get headers(): FrameworkRequest['headers'] {
    return Object.fromEntries(this.#source.request.headers);
  }

  get originalUrl(): string {
    const { url } = this.#source.request;
    return url.slice(url.indexOf('/', url.indexOf('//') + 2));
  }
}

/** By a request's body: its clone. Some versions of Node cancel the original's body when they collect the clone. */
const clones = new WeakMap<ReadableStream, Request>();

/** Writes a request's body to `copy` as it arrives, and leaves the request's own unread. */
function peek(request: Request, copy: BodyCopy): void {
  const clone = request.clone();
  clones.set(request.body!, clone);
  const reader = clone.body!.getReader();
  // Cancelling a clone resolves only once the original is cancelled too.
  const cancel = (): void => void reader.cancel().catch(() => {});
  copy.onClose = cancel;
  async function read(): Promise<void> {
    while (copy.isOpen) {
      const { done, value } = await reader.read();
      if (done) copy.end(true);
      else copy.write(value);
    }
  }
  read().catch((error) => copy.fail(error));
}

/** Throws away a body that nobody has begun to read. Cancelling it could close the connection before the response has gone. */
export async function discard({ request, bindings }: RequestSource): Promise<void> {
  const incoming = nodeMessagesOf(request, bindings)?.incoming;
  if (incoming && isUntouched(incoming)) return discardStream(incoming);
  const { body, bodyUsed } = request;
  if (!body || bodyUsed || body.locked) return;
  let length = 0;
  for await (const chunk of body) {
    length += chunk.length;
    if (length > MAX_DISCARDED_BYTES) return;
  }
}

/** Whether all of a request's body is still to come from Node's stream. Some hosts read it first, and leave a `rawBody`. */
function isUntouched(incoming: RawRequest): boolean {
  const mayHaveBody = incoming.method !== 'GET' && incoming.method !== 'HEAD';
  return mayHaveBody && incoming.readableFlowing === null && !incoming.readableDidRead && !('rawBody' in incoming);
}

/** The body that the framework has kept, or else a copy of the one still to be read. */
export function bodyOf(source: RequestSource, reading: BodyReading): MaybePromise<Body> {
  const { request } = source;
  const headers = {
    type: request.headers.get('content-type') ?? '',
    encoding: request.headers.get('content-encoding') ?? undefined,
    length: Number(request.headers.get('content-length')) || 0,
  };
  async function read(peeked: Peeked, type = headers.type): Promise<Body> {
    const body = await fromPeeked({ ...headers, type }, peeked, reading);
    return source.isBodyCopied?.() ? body : asShared(body);
  }
  const kept = source.keptBody?.();
  if (kept) return kept.then(({ bytes, type }) => read({ bytes, isWhole: true }, type));
  const incoming = nodeMessagesOf(request, source.bindings)?.incoming;
  if (incoming && isUntouched(incoming)) return reading.copy((copy) => peekStream(incoming, copy)).then(read);
  if (!request.body) return NO_BODY;
  if (request.bodyUsed || request.body.locked) return unreadBody(headers);
  return reading.copy((copy) => peek(request, copy)).then(read);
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

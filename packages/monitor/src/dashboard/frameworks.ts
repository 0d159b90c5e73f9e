/** Reads a request and writes a reply, whichever framework is calling. */

import type { IncomingMessage, ServerResponse } from 'node:http';
import { finished, pipeline, type Readable } from 'node:stream';

export type WebRequest = Pick<globalThis.Request, 'method' | 'url' | 'headers' | 'clone'>;
export type HonoContext = { readonly req: { readonly raw: WebRequest } };

function webRequestIn(request: unknown): WebRequest | undefined {
  const candidate = (request as Partial<HonoContext>).req?.raw ?? (request as Partial<WebRequest>);
  return typeof candidate.clone === 'function' ? (candidate as WebRequest) : undefined;
}

/** What the three frameworks' handler arguments may have. */
interface Argument {
  readonly raw?: unknown;
  readonly res?: unknown;
  respond?: boolean;
  hijack?(): void;
}

/** Koa's second argument is `next`. Fastify's wraps Node's response, and Express's is that response. */
function nodeResponseOf(request: Argument, second: Argument): ServerResponse {
  return (typeof second === 'function' ? request.res : (second.raw ?? second)) as ServerResponse;
}

/** Takes the raw response over from whichever framework is calling. */
function claimResponse(request: Argument, second: Argument): ServerResponse {
  if (typeof second === 'function') request.respond = false;
  else second.hijack?.();
  return nodeResponseOf(request, second);
}

/** A signal that aborts when the client has left. It may also abort once the response has ended. */
export function departureOf(request: unknown, second: unknown): AbortSignal {
  const web = webRequestIn(request);
  if (web) return (web as globalThis.Request).signal;
  const departure = new AbortController();
  finished(nodeResponseOf(request as Argument, second as Argument), () => departure.abort());
  return departure.signal;
}

export function readRequest(
  request: unknown,
  headerName: string,
): { method: string; query: URLSearchParams; header: string } {
  const web = webRequestIn(request);
  const { method = '', url = '' } = web ?? (request as IncomingMessage);
  const header = web ? web.headers.get(headerName) : (request as IncomingMessage).headers[headerName];
  return { method, query: new URLSearchParams(/\?([^#]*)/.exec(url)?.[1]), header: String(header ?? '') };
}

/** Gives a `Response` if the request is of that kind. Otherwise it has begun the reply. */
export function respond(
  request: unknown,
  second: unknown,
  status: number,
  headers: Record<string, string>,
  body: string | Readable,
): Response | undefined {
  const web = webRequestIn(request);
  if (typeof body !== 'string' && (web ?? (request as IncomingMessage)).method === 'HEAD') {
    body.destroy();
    return respond(request, second, status, headers, '');
  }
  if (web) return new Response(typeof body === 'string' ? body : webStreamOf(body), { status, headers });
  const response = claimResponse(request as Argument, second as Argument);
  if (response.headersSent) return undefined;
  response.writeHead(status, headers);
  if (typeof body === 'string') response.end(body);
  // A stream that fails cuts the connection, so that a part of a file cannot pass for the whole.
  else pipeline(body, response, () => {});
  return undefined;
}

/** Node 20's `Readable.toWeb` counts its buffer in chunks rather than bytes, and so would read a whole file ahead. */
function webStreamOf(body: Readable): ReadableStream<Uint8Array> {
  const chunks = body[Symbol.asyncIterator]();
  return new ReadableStream({
    async pull(controller) {
      const { done, value } = await chunks.next();
      if (done) controller.close();
      else controller.enqueue(value);
    },
    cancel: () => void body.destroy(),
  });
}

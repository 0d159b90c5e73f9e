/** Reads a request and writes a reply, whichever framework is calling. */

import type { IncomingMessage, ServerResponse } from 'node:http';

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

/** Takes the raw response over from whichever framework is calling. */
function claimResponse(request: Argument, second: Argument): ServerResponse {
  if (typeof second === 'function') {
    request.respond = false;
    return request.res as ServerResponse;
  }
  second.hijack?.();
  return (second.raw ?? second) as ServerResponse;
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

/** Gives a `Response` if the request is of that kind. Otherwise it has written the reply. */
export function respond(
  request: unknown,
  second: unknown,
  status: number,
  headers: Record<string, string>,
  body: string,
): Response | undefined {
  if (webRequestIn(request)) return new Response(body, { status, headers });
  const response = claimResponse(request as Argument, second as Argument);
  if (!response.headersSent) response.writeHead(status, headers).end(body);
  return undefined;
}

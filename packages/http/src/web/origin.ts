import type { NodeMessages } from './request.js';

/**
 * Where a request that comes with Node's messages is from.
 *
 * - `server`: it is the one that the server made from those messages.
 * - `copy`: it stands for that one. Hono's `app.mount` and `bodyLimit` make such copies.
 * - `app`: the app made it as one step of another request, and passed that one's messages on.
 */
export type Origin = 'server' | 'copy' | 'app';

/** For a request that is not the server's. A copy keeps the method and the headers. A mounted app sees only the end of the path. */
export function originOf(request: Request, { incoming, outgoing }: NodeMessages): Exclude<Origin, 'server'> {
  const { pathname } = new URL(request.url);
  const isCopy =
    !outgoing.headersSent &&
    request.method === incoming.method &&
    Object.keys(incoming.headers).every((name) => name.startsWith(':') || request.headers.has(name)) &&
    (pathname === '/' || incoming.url!.split('?')[0]!.endsWith(pathname));
  return isCopy ? 'copy' : 'app';
}

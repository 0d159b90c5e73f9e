import type { Context } from 'hono';

interface BunServer {
  requestIP?(request: Request): { address: string } | null;
}

/** What each of Hono's servers passes as `c.env`. Hono's own `getConnInfo` is a separate import for each of them. */
interface ServerBindings extends BunServer {
  /** Node. */
  incoming?: { socket?: { remoteAddress?: string } };
  /** Bun, if the app passes it on by name. */
  server?: BunServer;
  /** Deno. */
  remoteAddr?: { hostname?: string };
  /** AWS Lambda. */
  requestContext?: Partial<Record<'http' | 'identity', { sourceIp?: string }>>;
}

/** The address that the server reports. No header that a client could set counts. */
export function peerAddressOf({ env, req }: Context): string | undefined {
  const bindings: ServerBindings = env ?? {};
  const { incoming, server = bindings, remoteAddr, requestContext } = bindings;
  if (incoming) return incoming.socket?.remoteAddress;
  // Only Cloudflare's runtime adds `cf`, and there it sets the header itself.
  if ('cf' in req.raw) return req.header('cf-connecting-ip');
  return (
    server.requestIP?.(req.raw)?.address ??
    remoteAddr?.hostname ??
    (requestContext?.http ?? requestContext?.identity)?.sourceIp
  );
}

import { sharedSymbol } from '@tokenweir/common';
import type { Limiter } from '@tokenweir/core';
import * as http from '@tokenweir/http';
import type { Context, MiddlewareHandler, Next } from 'hono';
import { ContextSource } from './source.js';

export { type RequestLease, refusalOf } from '@tokenweir/http';

declare module 'hono' {
  interface ContextVariableMap {
    /** This request's lease, once it has passed `rateLimit`. */
    tokenweir: http.RequestLease;
  }
}

export type RateLimitOptions = http.RateLimitOptions<Context, Context>;
export type RouteOptions = http.RouteOptions<Context, Context>;

export interface RateLimit extends MiddlewareHandler {
  readonly limiter: Limiter;
  /** Middleware for some routes. Its limits stack with the app's, and its other options replace them. */
  route(options?: RouteOptions): RateLimit;
  /** For `onError`. If a refusal caused `error`, resolves to the response for it. */
  answer(error: unknown, c: Context): Promise<Response | undefined>;
}

const EXCHANGE = sharedSymbol('exchange');

const fieldsOf = (c: Context): Record<symbol, http.WebExchange | undefined> => c as never;

function exchangeOf(c: Context): http.WebExchange {
  const fields = fieldsOf(c);
  fields[EXCHANGE] ??= new http.WebExchange(new ContextSource(c));
  return fields[EXCHANGE];
}

/** Ready-made values for the `key` option. Earlier middleware may call them too, so they begin no exchange. */
export const keys: http.KeysFor<Context> = http.keysFor(
  (c) => fieldsOf(c)[EXCHANGE]?.view ?? new http.RequestView(new ContextSource(c)),
);

const web = http.webAdapter<Context>(exchangeOf);

const adapter: http.Adapter<Context, Context> = {
  ...web,
  expose: (c, lease) => c.set('tokenweir', lease),
  prepare(c, status, headers) {
    web.prepare(c, status, headers);
    c.status(status as Parameters<Context['status']>[0]);
  },
};

function waitUntilOf(c: Context): http.WaitUntil | undefined {
  // Hono's server for Node has none, and finding that out by the error is slow.
  if (c.env?.incoming) return undefined;
  try {
    const { executionCtx } = c;
    return executionCtx.waitUntil.bind(executionCtx);
  } catch {
    // Hono has no other way to tell that its server has none.
    return undefined;
  }
}

function middlewareFor(gate: http.Gate<Context, Context>): RateLimit {
  const respond = http.responderFor(gate);
  async function tokenweir(c: Context, next: Next): Promise<void> {
    const run = (): Promise<Response | undefined> => next().then(() => (c.finalized ? c.res : undefined));
    const response = await respond(c, run, waitUntilOf(c));
    if (!c.finalized) {
      // A refusal keeps the headers that earlier middleware has set, which Hono copies only once `res` has been read.
      void c.res;
    } else {
      // Hono would otherwise copy the headers of the handler's response over those of the one that replaces it.
      c.res = undefined;
    }
    c.res = response;
  }
  return Object.assign(tokenweir, {
    limiter: gate.limiter,
    route: (options?: RouteOptions) => middlewareFor(gate.route(options)),
    answer: (error: unknown, c: Context) => http.answerWith(gate, error, c),
  });
}

/**
 * Hono middleware that limits requests by their tokens.
 *
 * @example
 * app.use(rateLimit({ limits: [{ requests: 60, tokens: 40_000 }] }));
 */
export function rateLimit(options: RateLimitOptions): RateLimit {
  return middlewareFor(http.Gate.create(adapter, options));
}

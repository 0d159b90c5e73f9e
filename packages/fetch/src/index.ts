import { checkType, invalid } from '@tokenweir/common';
import type { Limiter } from '@tokenweir/core';
import * as http from '@tokenweir/http';

export { type RequestLease, refusalOf } from '@tokenweir/http';

/** A `Request` does not say what address it came from, so there is no default key and none to fall back on. */
type Keyed = Required<Pick<http.RouteOptions<Request, Request>, 'key'>> & { fallback?: never };

export type RateLimitOptions = http.RateLimitOptions<Request, Request> &
  Keyed & {
    /** Keeps a serverless function running until the charge is stored, such as Next.js's `after`. */
    waitUntil?: http.WaitUntil;
  };
export type RouteOptions = http.RouteOptions<Request, Request> & Partial<Keyed>;

export interface RateLimit {
  readonly limiter: Limiter;
  /** Limits a handler. What the server passes after the request, the handler gets after the lease. */
  wrap<Incoming extends Request, Rest extends unknown[]>(
    handler: (request: Incoming, lease: http.RequestLease, ...rest: Rest) => Response | Promise<Response>,
  ): (request: Incoming, ...rest: Rest) => Promise<Response>;
  /** For some handlers. Its limits stack with these, and its other options replace them. */
  route(options?: RouteOptions): RateLimit;
}

/** Ready-made values for the `key` option. */
export const keys: Omit<http.KeysFor<Request>, 'ip'> = http.keysFor((request) => new http.RequestView({ request }));

const adapter = http.webAdapter<Request>((request) => http.WebExchange.of(request)!);

function checkFallback(options: { fallback?: unknown } | undefined): void {
  if (options?.fallback !== undefined)
    throw invalid('fallback', 'left out, as a Request has no address', options.fallback);
}

function limitFor(gate: http.Gate<Request, Request>, waitUntil: http.WaitUntil | undefined): RateLimit {
  const respond = http.responderFor(gate);
  return {
    limiter: gate.limiter,
    route(options) {
      checkFallback(options);
      return limitFor(gate.route(options), waitUntil);
    },
    wrap(handler) {
      if (typeof handler !== 'function') throw invalid('the argument of wrap()', 'a function', handler);
      return async (request, ...rest) => {
        const outer = http.WebExchange.of(request);
        const exchange = outer && !outer.headersSent ? outer : new http.WebExchange({ request, bindings: rest[0] });

        async function run(): Promise<Response> {
          // It is a new request if a budget has lowered its cap.
          const current = exchange.source.request as typeof request;
          try {
            return await handler(current, http.Admission.of(exchange)!, ...rest);
          } catch (error) {
            const refusal = await http.answerWith(gate, error, request);
            if (refusal) return refusal;
            throw error;
          }
        }
        return respond(request, run, waitUntil);
      };
    },
  };
}

/**
 * Limits handlers that take a `Request` and give a `Response`, as in Next.js, Bun and Deno.
 *
 * @example
 * const limit = rateLimit({ key: keys.apiKey(), limits: [{ requests: 60, tokens: 40_000 }] });
 * export const POST = limit.wrap(async (request, lease) => Response.json(await answer(request)));
 */
export function rateLimit(options: RateLimitOptions): RateLimit {
  if (options?.key === undefined) throw invalid('key', 'a function of the request, such as keys.apiKey()', undefined);
  const { waitUntil, ...rest } = options;
  checkType('waitUntil', waitUntil, 'function');
  checkFallback(options);
  return limitFor(http.Gate.create(adapter, rest as http.RateLimitOptions<Request, Request>), waitUntil);
}

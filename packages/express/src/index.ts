import * as http from '@tokenweir/http';
import type { NextFunction, Request, Response } from 'express';
import { adapter } from './adapter.js';

export { keys, type RequestLease, refusalOf } from '@tokenweir/http';

declare global {
  namespace Express {
    interface Request {
      /** This request's lease, once it has passed `rateLimit`. */
      tokenweir: http.RequestLease;
    }
  }
}

export type RateLimitOptions = http.RateLimitOptions<Request, Response>;
export type RouteOptions = http.RouteOptions<Request, Response>;

export interface RateLimit extends http.Controls<Request, Response, RateLimit> {
  <Params>(req: Request<Params>, res: Response, next: NextFunction): void;
}

function middlewareFor(gate: http.Gate<Request, Response>): RateLimit {
  function tokenweir<Params>(req: Request<Params>, res: Response, next: NextFunction): void {
    gate.pass(req as Request, res, next);
  }
  return Object.assign(tokenweir, http.controlsOf(gate, middlewareFor));
}

/**
 * Express middleware that limits requests by their tokens.
 *
 * @example
 * app.use('/v1', rateLimit({ limits: [{ requests: 60, tokens: 40_000 }] }));
 */
export function rateLimit(options: RateLimitOptions): RateLimit {
  return middlewareFor(http.Gate.create(adapter, options));
}

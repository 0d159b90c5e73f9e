import type { Limiter } from '../../core/dist/internal.js';
import type { FrameworkRequest } from './adapter.js';
import { decoratorFor, type HandlerDecorator } from './decorate.js';
import type { Gate } from './gate.js';
import type { RouteOptions } from './options.js';

/** What the middleware of every framework offers besides being called. */
export interface Controls<Request, Reply, Self> {
  readonly limiter: Limiter;
  /** Middleware for some routes. Its limits stack with the app's, and its other options replace them. */
  route(options?: RouteOptions<Request, Reply>): Self;
  /** Like `route`, for a class method that is a handler. */
  decorate(options?: RouteOptions<Request, Reply>): HandlerDecorator;
}

export function controlsOf<Request extends FrameworkRequest, Reply, Self>(
  gate: Gate<Request, Reply>,
  middlewareFor: (gate: Gate<Request, Reply>) => Self,
): Controls<Request, Reply, Self> {
  return {
    limiter: gate.limiter,
    route: (options) => middlewareFor(gate.route(options)),
    decorate: (options) => decoratorFor(gate.route(options)),
  };
}

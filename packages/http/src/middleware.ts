import type { Limiter } from '@tokenweir/core';
import { decoratorFor, type HandlerDecorator } from './decorate.js';
import type { Gate } from './gate.js';
import type { RouteOptions } from './options.js';

/** Koa's context is its request and its reply in one. */
type ReplyArgument<Request, Reply> = [Request] extends [Reply] ? [] : [reply: Reply];

/** What the middleware of every framework offers besides being called. */
export interface Controls<Request, Reply, Self> {
  readonly limiter: Limiter;
  /** Middleware for some routes. Its limits stack with the app's, and its other options replace them. */
  route(options?: RouteOptions<Request, Reply>): Self;
  /** Like `route`, for a class method that is a handler. */
  decorate(options?: RouteOptions<Request, Reply>): HandlerDecorator;
  /** For guards. Resolves to whether the handler should run; if not, the request has been answered. */
  admit(request: Request, ...reply: ReplyArgument<Request, Reply>): Promise<boolean>;
  /** For error handlers. If a refusal caused `error`, answers the client with it and resolves to true. */
  answer(error: unknown, request: Request, ...reply: ReplyArgument<Request, Reply>): Promise<boolean>;
}

export function controlsOf<Request, Reply, Self>(
  gate: Gate<Request, Reply>,
  middlewareFor: (gate: Gate<Request, Reply>) => Self,
): Controls<Request, Reply, Self> {
  return {
    limiter: gate.limiter,
    route: (options) => middlewareFor(gate.route(options)),
    decorate: (options) => decoratorFor(gate.route(options)),
    admit: async (request, ...[reply]) => gate.guard(request, (reply ?? request) as Reply),
    answer: (error, request, ...[reply]) => gate.answer(error, request, (reply ?? request) as Reply),
  };
}

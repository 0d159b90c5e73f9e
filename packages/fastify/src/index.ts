import type { RequestLease } from '@tokenweir/http';
import type { FastifyPluginAsync, RouteHandlerMethod } from 'fastify';
import fastifyPlugin from 'fastify-plugin';
import { type Gate, gateFor, hookFor, type RateLimit, type RateLimitOptions, type RouteOptions } from './hook.js';

export { keys, type RequestLease, refusalOf } from '@tokenweir/http';
export { type RateLimit, type RateLimitOptions, type RouteOptions, rateLimit } from './hook.js';

declare module 'fastify' {
  interface FastifyInstance {
    tokenweir: RateLimit;
  }
  interface FastifyRequest {
    /** This request's lease, from the `preHandler` stage on. */
    tokenweir: RequestLease;
  }
  interface FastifyContextConfig {
    /** Further limits and other options for this route, or `false` to leave it unlimited. */
    tokenweir?: RouteOptions | false;
  }
}

/** Options that Fastify reads itself, and passes on to the plugin as well. */
interface RegisterOptions {
  prefix?: string;
  logLevel?: string;
  logSerializers?: unknown;
}

function reportingEnd(gate: Gate, handler: RouteHandlerMethod): RouteHandlerMethod {
  return function (request, reply) {
    return gate.follow(request, handler.call(this, request, reply));
  };
}

const plugin: FastifyPluginAsync<RateLimitOptions> = async (fastify, given) => {
  const { prefix, logLevel, logSerializers, ...options } = given as RateLimitOptions & RegisterOptions;
  const gate = gateFor(options);
  const limit = hookFor(gate);
  if (!fastify.hasRequestDecorator('tokenweir')) fastify.decorateRequest('tokenweir');
  if (!Object.hasOwn(fastify, 'tokenweir')) fastify.decorate('tokenweir', limit);
  if (!options.limiter) fastify.addHook('onClose', () => gate.limiter.close());

  // Routes that share a config object share its limits, as a GET route and its HEAD twin must.
  const hooks = new Map<RouteOptions | false | undefined, RateLimit>([
    [undefined, limit],
    [false, hookFor(gate.inPlaceFor({ skip: true }))],
  ]);
  function hookOf(config: RouteOptions | false | undefined): RateLimit {
    if (!hooks.has(config)) hooks.set(config, hookFor(gate.inPlaceFor(config as RouteOptions)));
    return hooks.get(config)!;
  }

  // Appended to each route, the limiter runs after the route's own authentication.
  const isHooked = Symbol('tokenweir.isHooked');
  fastify.addHook('onRoute', (route) => {
    route.preHandler = [route.preHandler ?? [], hookOf(route.config?.tokenweir)].flat();
    route.config = Object.assign({ [isHooked]: true }, route.config);
    // The handler of a WebSocket route takes a socket in place of the request.
    if (!('websocket' in route && route.websocket)) route.handler = reportingEnd(gate, route.handler);
  });
  // `onRoute` never hears of routes declared before the plugin loaded.
  fastify.addHook('preHandler', (request, reply, done) => {
    const { config } = request.routeOptions;
    if (isHooked in config) done();
    else hookOf(config.tokenweir)(request, reply, done);
  });
};

/**
 * The Fastify plugin that limits requests by their tokens.
 *
 * @example
 * await fastify.register(tokenweir, { limits: [{ requests: 60, tokens: 40_000 }] });
 */
const tokenweir: FastifyPluginAsync<RateLimitOptions> = fastifyPlugin(plugin, { name: 'tokenweir', fastify: '5.x' });
export default tokenweir;

import * as http from '@tokenweir/http';
import type { Context, Next } from 'koa';

export { keys, type RequestLease, refusalOf } from '@tokenweir/http';

declare module 'koa' {
  interface DefaultState {
    /** This request's lease, once it has passed `rateLimit`. */
    tokenweir: http.RequestLease;
  }
}

export type RateLimitOptions = http.RateLimitOptions<Context, Context>;
export type RouteOptions = http.RouteOptions<Context, Context>;

export interface RateLimit extends http.Controls<Context, Context, RateLimit> {
  (ctx: Context, next: Next): Promise<void>;
}

const adapter: http.Adapter<Context, Context> = {
  identity: (ctx) => ctx.req,
  view: (ctx) => ctx,
  exchange: (ctx) => new http.NodeExchange(ctx.req, ctx.res),
  body: (ctx) => (ctx.request as { body?: unknown }).body,
  route: (ctx) => ctx._matchedRoute?.toString(),
  trustsEveryProxy: ({ app }) => app.proxy && !app.maxIpsCount,
  expose(ctx, lease) {
    ctx.state.tokenweir = lease;
  },
  prepare(ctx, status, headers) {
    ctx.status = status;
    ctx.set(headers);
  },
  async repliesIn(ctx, hook) {
    const { body } = ctx;
    await hook();
    return ctx.body !== body;
  },
  sendJson(ctx, json) {
    ctx.type = 'json';
    ctx.body = json;
  },
  takeOver(ctx) {
    ctx.respond = false;
  },
  findIn(args) {
    const ctx = args.find((arg) => (arg as Context | undefined)?.request?.ctx === arg && arg) as Context | undefined;
    return ctx && [ctx, ctx];
  },
};

function middlewareFor(gate: http.Gate<Context, Context>): RateLimit {
  const run = (ctx: Context, next: Next): Promise<void> => gate.follow(ctx, gate.proceed(ctx, next));
  function tokenweir(ctx: Context, next: Next): Promise<void> {
    const isAdmitted = gate.admit(ctx, ctx);
    if (isAdmitted === true) return run(ctx, next);
    return Promise.resolve(isAdmitted).then((isNow) => (isNow ? run(ctx, next) : undefined));
  }
  return Object.assign(tokenweir, http.controlsOf(gate, middlewareFor));
}

/**
 * Koa middleware that limits requests by their tokens.
 *
 * @example
 * app.use(rateLimit({ limits: [{ requests: 60, tokens: 40_000 }] }));
 */
export function rateLimit(options: RateLimitOptions): RateLimit {
  return middlewareFor(http.Gate.create(adapter, options));
}

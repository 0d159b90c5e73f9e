// One framework with one way of limiting. It reports its own CPU time, and loads only what it uses, to start quickly.
import { createServer, type Server } from 'node:http';
import type { RequestHandler } from 'express';
import { createLimiter, type Limiter, memoryStore } from 'tokenweir';
import { ampleLimiter } from './support/charges.js';
import { cpuTimed } from './support/compare.js';
import { REPLY } from './support/replies.js';
import { serve } from './support/serve.js';
import type { Work } from './work/work.js';

export type Variant =
  'bare' | 'tokenweir' | 'budget' | 'monitored' | 'lowering' | 'assembled' | 'tokenweirRequests' | 'peerRequests';

const AMPLE = 1e9;
const BODY_LIMIT = 10_000_000;
/** It can pay for a 2 KB prompt, but not for its cap of 500 tokens too. Each request has a key of its own. */
const SMALL_BUDGET = { usd: 0.0045, per: 'month' } as const;

let requestCount = 0;
const newKey = (): number => requestCount++;

async function limiterFor(variant: Variant): Promise<Limiter | undefined> {
  if (variant === 'budget') return ampleLimiter();
  if (variant === 'tokenweirRequests') return createLimiter({ limits: [{ requests: AMPLE }] });
  if (variant === 'lowering') return createLimiter({ limits: [SMALL_BUDGET], store: memoryStore() });
  if (variant !== 'tokenweir' && variant !== 'monitored') return undefined;
  const limiter = createLimiter({ limits: [{ requests: AMPLE, tokens: AMPLE }] });
  if (variant === 'monitored') {
    const { Registry } = await import('prom-client');
    const { dashboard, prometheusMetrics } = await import('tokenweir/monitor');
    prometheusMetrics(limiter, new Registry());
    dashboard(limiter, { authorize: () => false });
  }
  return limiter;
}

/** tokenweir makes hash tables of Express's request and response, which speeds up Express itself. So the others do too. */
function withHashTables(parser: RequestHandler): RequestHandler {
  if (Number.parseInt(process.versions.v8, 10) >= 13) return parser;
  return (req, res, next) =>
    parser(req, res, (error) => {
      const { locals } = res;
      delete req.res;
      delete (res as Partial<typeof res>).locals;
      req.res = res;
      res.locals = locals;
      next(error);
    });
}

const [framework = '', variant] = process.argv.slice(2) as [string, Variant];
const key = variant === 'lowering' ? newKey : undefined;
const assembled = variant === 'assembled' ? (await import('./work/assembled.js')).assembled : undefined;

async function onNest(limiter: Limiter | undefined, parser?: RequestHandler): Promise<Server> {
  const { nestServer } = await import('./work/nest-server.js');
  const throttle = variant === 'peerRequests' ? AMPLE : undefined;
  return nestServer({ bodyLimit: BODY_LIMIT, parser, limiter, key, throttle, assembled });
}

const builders: Record<string, (limiter: Limiter | undefined) => Promise<Server>> = {
  async Express(limiter) {
    const { default: express } = await import('express');
    const parser = express.json({ limit: BODY_LIMIT });
    const app = express().use(limiter ? parser : withHashTables(parser));
    if (limiter) app.use((await import('tokenweir/express')).rateLimit({ limiter, key }));
    if (variant === 'peerRequests') {
      const { rateLimit } = await import('express-rate-limit');
      app.use(rateLimit({ limit: AMPLE, validate: false }));
    }
    if (assembled) app.use((req, res, next) => assembled(req.ip!, req.body, res.setHeader.bind(res)).then(next));
    return createServer(app.use((_req, res) => res.json(REPLY)));
  },
  async Koa(limiter) {
    const { default: Koa } = await import('koa');
    const { bodyParser } = await import('@koa/bodyparser');
    const app = new Koa().use(bodyParser({ jsonLimit: BODY_LIMIT }));
    if (limiter) app.use((await import('tokenweir/koa')).rateLimit({ limiter, key }));
    if (variant === 'peerRequests') {
      const { default: rateLimit } = await import('koa-ratelimit');
      app.use(rateLimit({ driver: 'memory', db: new Map(), max: AMPLE }));
    }
    if (assembled) app.use((ctx, next) => assembled(ctx.ip, ctx.request.body, ctx.set.bind(ctx)).then(next));
    return createServer(app.use((ctx) => Object.assign(ctx, { body: REPLY })).callback());
  },
  async Fastify(limiter) {
    const { default: Fastify } = await import('fastify');
    const app = Fastify({ bodyLimit: BODY_LIMIT });
    if (limiter) await app.register(import('tokenweir/fastify'), { limiter, key });
    if (variant === 'peerRequests') await app.register(import('@fastify/rate-limit'), { max: AMPLE });
    if (assembled)
      app.addHook('preHandler', (request, reply) => assembled(request.ip, request.body, reply.header.bind(reply)));
    await app.post('/v1/chat/completions', async () => REPLY).ready();
    return app.server;
  },
  async 'NestJS on Express'(limiter) {
    const parser = (await import('express')).default.json({ limit: BODY_LIMIT });
    // The module makes its hash tables only after Nest's own work, so here every variant gets them from the parser.
    return onNest(limiter, withHashTables(parser));
  },
  'NestJS on Fastify': (limiter) => onNest(limiter),
  async Hono(limiter) {
    const { Hono } = await import('hono');
    const { getRequestListener } = await import('@hono/node-server');
    const app = new Hono();
    if (limiter) app.use((await import('tokenweir/hono')).rateLimit({ limiter, key }));
    if (variant === 'peerRequests') {
      const { rateLimiter } = await import('hono-rate-limiter');
      app.use(rateLimiter({ limit: AMPLE, keyGenerator: () => 'client' }));
    }
    if (assembled) app.use(async (c, next) => assembled('client', await c.req.json(), c.header).then(next));
    app.post('*', async (c) => (await c.req.json()) && c.json(REPLY));
    return createServer(getRequestListener(app.fetch));
  },
  async 'a fetch handler'(limiter) {
    const { getRequestListener } = await import('@hono/node-server');
    async function handler(request: Request): Promise<Response> {
      const body = await request.json();
      const headers: Record<string, string> = {};
      if (assembled) await assembled('client', body, (name, value) => Reflect.set(headers, name, value));
      return Response.json(REPLY, { headers });
    }
    const limited =
      limiter && (await import('tokenweir/fetch')).rateLimit({ limiter, key: key ?? 'client' }).wrap(handler);
    return createServer(getRequestListener(limited ?? handler));
  },
};

const server = await builders[framework]!(await limiterFor(variant));
let inMemory: Work | undefined;
await serve(server, {
  async round(count: number) {
    inMemory ??= (await import('./work/memory-requests.js')).requestingInMemory(server);
    return cpuTimed(count, () => inMemory!(count));
  },
});

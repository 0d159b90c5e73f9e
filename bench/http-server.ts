// The server side of `http.ts`: one framework with one way of limiting. It reports its own CPU time.
import { createServer, type Server } from 'node:http';
import fastifyRateLimit from '@fastify/rate-limit';
import { getRequestListener } from '@hono/node-server';
import { bodyParser } from '@koa/bodyparser';
import express from 'express';
import { rateLimit as expressRateLimit } from 'express-rate-limit';
import Fastify from 'fastify';
import { countTokens } from 'gpt-tokenizer';
import { Hono } from 'hono';
import { rateLimiter } from 'hono-rate-limiter';
import Koa from 'koa';
import koaRateLimit from 'koa-ratelimit';
import { Registry } from 'prom-client';
import { RateLimiterMemory } from 'rate-limiter-flexible';
import { createLimiter, type Limiter, memoryStore } from 'tokenweir';
import * as forExpress from 'tokenweir/express';
import fastifyPlugin from 'tokenweir/fastify';
import * as forFetch from 'tokenweir/fetch';
import * as forHono from 'tokenweir/hono';
import * as forKoa from 'tokenweir/koa';
import { dashboard, prometheusMetrics } from 'tokenweir/monitor';
import { REPLY } from './support/replies.js';
import { serve } from './support/serve.js';

export type Variant =
  'bare' | 'tokenweir' | 'monitored' | 'lowering' | 'assembled' | 'tokenweirRequests' | 'peerRequests';

interface Chat {
  messages: { content: string }[];
  max_tokens: number;
}

const AMPLE = 1e9;
const BODY_LIMIT = 10_000_000;
/** It can pay for a 2 KB prompt, but not for its cap of 500 tokens too. Each request has a key of its own. */
const SMALL_BUDGET = { usd: 0.0045, per: 'month' } as const;

let requestCount = 0;
const newKey = (): number => requestCount++;

function limiterFor(variant: Variant): Limiter | undefined {
  if (variant === 'tokenweirRequests') return createLimiter({ limits: [{ requests: AMPLE }] });
  if (variant === 'lowering') return createLimiter({ limits: [SMALL_BUDGET], store: memoryStore() });
  if (variant !== 'tokenweir' && variant !== 'monitored') return undefined;
  const limiter = createLimiter({ limits: [{ requests: AMPLE, tokens: AMPLE }] });
  if (variant === 'monitored') {
    prometheusMetrics(limiter, new Registry());
    dashboard(limiter, { authorize: () => false });
  }
  return limiter;
}

const [requests, tokens] = [0, 1].map(() => new RateLimiterMemory({ points: 1e15, duration: 60, keyPrefix: '' }));

/** What one would write by hand. It is handed the usage, which tokenweir has to read from the response. */
async function assembled(
  ip: string,
  body: unknown,
  setHeader: (name: string, value: string) => unknown,
): Promise<void> {
  const { messages, max_tokens } = body as Chat;
  const reserved = messages.reduce((sum, { content }) => sum + countTokens(content) + 4, max_tokens);
  setHeader('x-ratelimit-remaining-requests', `${(await requests!.consume(ip, 1)).remainingPoints}`);
  setHeader('x-ratelimit-remaining-tokens', `${(await tokens!.consume(ip, reserved)).remainingPoints}`);
  await tokens!.reward(ip, reserved - REPLY.usage.total_tokens);
}

const [framework = '', variant] = process.argv.slice(2) as [string, Variant];
const key = variant === 'lowering' ? newKey : undefined;

const builders: Record<string, (variant: Variant, limiter: Limiter | undefined) => Promise<Server>> = {
  async Express(variant, limiter) {
    const app = express().use(express.json({ limit: BODY_LIMIT }));
    if (limiter) app.use(forExpress.rateLimit({ limiter, key }));
    if (variant === 'peerRequests') app.use(expressRateLimit({ limit: AMPLE, validate: false }));
    if (variant === 'assembled')
      app.use((req, res, next) => assembled(req.ip!, req.body, res.setHeader.bind(res)).then(next));
    return createServer(app.use((_req, res) => res.json(REPLY)));
  },
  async Koa(variant, limiter) {
    const app = new Koa().use(bodyParser({ jsonLimit: BODY_LIMIT }));
    if (limiter) app.use(forKoa.rateLimit({ limiter, key }));
    if (variant === 'peerRequests') app.use(koaRateLimit({ driver: 'memory', db: new Map(), max: AMPLE }));
    if (variant === 'assembled')
      app.use((ctx, next) => assembled(ctx.ip, ctx.request.body, ctx.set.bind(ctx)).then(next));
    return createServer(app.use((ctx) => Object.assign(ctx, { body: REPLY })).callback());
  },
  async Fastify(variant, limiter) {
    const app = Fastify({ bodyLimit: BODY_LIMIT });
    if (limiter) await app.register(fastifyPlugin, { limiter, key });
    if (variant === 'peerRequests') await app.register(fastifyRateLimit, { max: AMPLE });
    if (variant === 'assembled')
      app.addHook('preHandler', (request, reply) => assembled(request.ip, request.body, reply.header.bind(reply)));
    await app.post('/v1/chat/completions', async () => REPLY).ready();
    return app.server;
  },
  async Hono(variant, limiter) {
    const app = new Hono();
    if (limiter) app.use(forHono.rateLimit({ limiter, key }));
    if (variant === 'peerRequests') app.use(rateLimiter({ limit: AMPLE, keyGenerator: () => 'client' }));
    if (variant === 'assembled')
      app.use(async (c, next) => assembled('client', await c.req.json(), c.header).then(next));
    app.post('*', async (c) => (await c.req.json()) && c.json(REPLY));
    return createServer(getRequestListener(app.fetch));
  },
  async 'a fetch handler'(variant, limiter) {
    async function handler(request: Request): Promise<Response> {
      const body = await request.json();
      const headers: Record<string, string> = {};
      if (variant === 'assembled') await assembled('client', body, (name, value) => Reflect.set(headers, name, value));
      return Response.json(REPLY, { headers });
    }
    const limited = limiter && forFetch.rateLimit({ limiter, key: key ?? 'client' }).wrap(handler);
    return createServer(getRequestListener(limited ?? handler));
  },
};

await serve(await builders[framework]!(variant, limiterFor(variant)));

import { once } from 'node:events';
import http from 'node:http';
import http2 from 'node:http2';
import { Readable } from 'node:stream';
import fastifyCompress from '@fastify/compress';
import { getRequestListener } from '@hono/node-server';
import { bodyParser } from '@koa/bodyparser';
import Router from '@koa/router';
import compression from 'compression';
import express5 from 'express';
import express4 from 'express4';
import Fastify from 'fastify';
import { Hono } from 'hono';
import { compress } from 'hono/compress';
import Koa3 from 'koa';
import koaCompress from 'koa-compress';
import Koa2 from 'koa2';
import * as forExpress from 'tokenweir/express';
import fastifyPlugin, * as forFastify from 'tokenweir/fastify';
import * as forFetch from 'tokenweir/fetch';
import * as forHono from 'tokenweir/hono';
import * as forKoa from 'tokenweir/koa';
import { scaled } from './soak.js';

/*
 * One way to describe an app, built on each framework in that framework's own idiom.
 *
 *   options   for rateLimit()
 *   handler   ({ lease, body, headers, url }) => ({ status, headers, body }), where body is JSON, text, bytes or a stream
 *   routes    { '/path': route options }, besides a catch-all route
 *   appWide   false to limit only `routes`
 *   parser    'before' (default) or 'after' the limiter
 *   compress  'before' or 'after' the limiter
 *   proxied   trust X-Forwarded-For
 */

const BODY_LIMIT = 64 * 1024 * 1024;

const expressApp = (express) => async (app) => {
  const server = express();
  const limit = forExpress.rateLimit(app.options);
  const parser = express.json({ limit: BODY_LIMIT });
  const compressor = compression({ threshold: 0, filter: () => true });
  server.set('trust proxy', Boolean(app.proxied));
  if (app.compress === 'before') server.use(compressor);
  if (app.parser !== 'after') server.use(parser);
  if (app.appWide !== false) server.use(limit);
  if (app.parser === 'after') server.use(parser);
  if (app.compress === 'after') server.use(compressor);

  async function handle(req, res, next) {
    try {
      const reply = await app.handler({ lease: req.tokenweir, body: req.body, headers: req.headers, url: req.url });
      res.status(reply.status ?? 200).set(reply.headers ?? {});
      if (reply.body?.pipe) reply.body.pipe(res);
      else res.send(reply.body);
    } catch (error) {
      next(error);
    }
  }
  for (const [path, options] of Object.entries(app.routes ?? {})) server.all(path, limit.route(options), handle);
  server.use(handle);
  server.use((error, _req, res, _next) => res.status(error.status ?? 500).json({ message: error.message }));
  return { limiter: limit.limiter, server: http.createServer(server) };
};

const koaApp = (Koa) => async (app) => {
  const koa = new Koa({ proxy: Boolean(app.proxied) });
  const limit = forKoa.rateLimit(app.options);
  const parser = bodyParser({ jsonLimit: BODY_LIMIT, enableTypes: ['json'] });
  const compressor = koaCompress({ threshold: 0, filter: () => true });
  koa.silent = true;
  koa.use((ctx, next) =>
    next().catch((error) => Object.assign(ctx, { status: error.status ?? 500, body: { message: error.message } })),
  );
  if (app.compress === 'before') koa.use(compressor);
  if (app.parser !== 'after') koa.use(parser);
  if (app.appWide !== false) koa.use(limit);
  if (app.parser === 'after') koa.use(parser);
  if (app.compress === 'after') koa.use(compressor);

  async function handle(ctx) {
    const reply = await app.handler({
      lease: ctx.state.tokenweir,
      body: ctx.request.body,
      headers: ctx.headers,
      url: ctx.url,
    });
    ctx.status = reply.status ?? 200;
    ctx.set(reply.headers ?? {});
    ctx.body = reply.body;
  }
  const router = new Router();
  for (const [path, options] of Object.entries(app.routes ?? {})) router.all(path, limit.route(options), handle);
  koa.use(router.routes()).use(handle);
  return { limiter: limit.limiter, server: (app.http2 ? http2 : http).createServer(koa.callback()) };
};

async function fastifyApp(app) {
  const fastify = Fastify({ bodyLimit: BODY_LIMIT, trustProxy: Boolean(app.proxied), http2: app.http2 });
  const addCompression = () => fastify.register(fastifyCompress, { threshold: 0, customTypes: /./ });
  fastify.addContentTypeParser('*', (_request, _payload, done) => done(null));
  fastify.setErrorHandler((error, _request, reply) => reply.code(error.status ?? 500).send({ message: error.message }));
  if (app.compress === 'before') await addCompression();
  if (app.appWide !== false) await fastify.register(fastifyPlugin, app.options);
  if (app.compress === 'after') await addCompression();
  const limit = fastify.tokenweir ?? forFastify.rateLimit(app.options);

  async function handle(request, reply) {
    const result = await app.handler({
      lease: request.tokenweir,
      body: request.body,
      headers: request.headers,
      url: request.url,
    });
    reply.code(result.status ?? 200).headers(result.headers ?? {});
    return result.body;
  }
  for (const [path, options] of Object.entries(app.routes ?? {})) {
    const route = app.appWide === false ? { preHandler: limit.route(options) } : { config: { tokenweir: options } };
    fastify.all(path, route, handle);
  }
  fastify.all('/*', handle);
  await fastify.ready();
  return { limiter: limit.limiter, server: fastify.server };
}

async function webReply(app, request, lease, readJson) {
  const { pathname, search } = new URL(request.url);
  const isJson = request.body && /^application\/json/.test(request.headers.get('content-type'));
  const {
    status = 200,
    headers,
    body,
  } = await app.handler({
    lease,
    body: isJson ? await readJson().catch(() => undefined) : undefined,
    headers: Object.fromEntries(request.headers),
    url: pathname + search,
  });
  if (body?.pipe) return new Response(Readable.toWeb(body), { status, headers });
  const isRaw = body === undefined || typeof body === 'string' || Buffer.isBuffer(body);
  return isRaw ? new Response(body, { status, headers }) : Response.json(body, { status, headers });
}

/** Lets a test write an option as a function of `{ headers, originalUrl }`, whatever the framework passes. */
function viewed(options, requestOf) {
  const entries = ['key', 'labels', 'skip', 'estimate', 'onRefused'].filter(
    (name) => typeof options[name] === 'function',
  );
  function viewOf(given) {
    const { headers, url } = requestOf(given);
    return { headers: Object.fromEntries(headers), originalUrl: url.replace(/^\w+:\/\/[^/]+/, '') };
  }
  const through = (name) =>
    name === 'onRefused'
      ? (error, given) =>
          options[name](error, viewOf(given), { send: (body) => Response.json(body, { status: error.status }) })
      : (given) => options[name](viewOf(given));
  return { ...options, ...Object.fromEntries(entries.map((name) => [name, through(name)])) };
}

const errorReply = (error) => Response.json({ message: error.message }, { status: error.status ?? 500 });

/** The other tests in this process keep Node's own `Request` and `Response`. */
const webServer = (app, fetch) =>
  (app.http2 ? http2 : http).createServer(getRequestListener(fetch, { overrideGlobalObjects: false }));

async function honoApp(app) {
  const hono = new Hono().onError(errorReply);
  const own = (options) => viewed(options, (c) => c.req.raw);
  const limit = forHono.rateLimit(own(app.options));
  if (app.compress === 'before') hono.use(compress({ threshold: 0 }));
  if (app.parser !== 'after') {
    hono.use(async (c, next) => {
      if (/^application\/json/.test(c.req.header('content-type')) && !c.req.header('content-encoding'))
        await c.req.text();
      await next();
    });
  }
  if (app.appWide !== false) hono.use(limit);
  if (app.compress === 'after') hono.use(compress({ threshold: 0 }));
  const handle = (c) => webReply(app, c.req.raw, c.get('tokenweir'), () => c.req.json());
  for (const [path, options] of Object.entries(app.routes ?? {})) hono.all(path, limit.route(own(options)), handle);
  hono.all('*', handle);
  return { limiter: limit.limiter, server: webServer(app, hono.fetch) };
}

async function fetchApp(app) {
  const own = (options) => viewed(options, (request) => request);
  const limit = forFetch.rateLimit(own({ key: '127.0.0.1', ...app.options }));
  const handle = (request, lease) => webReply(app, request, lease, () => request.json());
  const routes = Object.entries(app.routes ?? {}).map(([path, options]) => [
    path,
    limit.route(own(options)).wrap(handle),
  ]);
  const other = app.appWide === false ? handle : limit.wrap(handle);
  const handlerFor = ({ url }) => new Map(routes).get(new URL(url).pathname) ?? other;
  return {
    limiter: limit.limiter,
    server: webServer(app, (request) => handlerFor(request)(request).catch(errorReply)),
  };
}

export const frameworks = [
  { name: 'Express 4', build: expressApp(express4), hasHttp2: false },
  { name: 'Express 5', build: expressApp(express5), hasHttp2: false },
  { name: 'Koa 2', build: koaApp(Koa2), hasHttp2: true },
  { name: 'Koa 3', build: koaApp(Koa3), hasHttp2: true },
  { name: 'Fastify 5', build: fastifyApp, hasHttp2: true },
  { name: 'Hono', build: honoApp, hasHttp2: true, encodings: ['gzip'], lacksProxyTrust: true },
  { name: 'fetch', build: fetchApp, hasHttp2: false, encodings: [], lacksProxyTrust: true, lacksAddress: true },
];

/** Adapters hold no policy, so one on Node's request and one on the web's are enough to test it. A soak uses all. */
export const policyFrameworks = scaled(
  frameworks.filter(({ name }) => name === 'Express 5' || name === 'fetch'),
  frameworks,
);

/** Listens on a free loopback port. */
export async function listen(server) {
  const sockets = new Set();
  server.on('connection', (socket) => sockets.add(socket.on('close', () => sockets.delete(socket))));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const stop = () => {
    for (const socket of sockets) socket.destroy();
    return new Promise((resolve) => server.close(resolve));
  };
  return { url: `http://127.0.0.1:${server.address().port}`, stop };
}

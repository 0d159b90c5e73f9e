import http from 'node:http';
import { getRequestListener } from '@hono/node-server';
import { bodyParser } from '@koa/bodyparser';
import express5 from 'express';
import express4 from 'express4';
import Fastify from 'fastify';
import { Hono } from 'hono';
import Koa from 'koa';
import { memoryStore } from 'tokenweir';
import * as forExpress from 'tokenweir/express';
import fastifyPlugin from 'tokenweir/fastify';
import * as forFetch from 'tokenweir/fetch';
import * as forHono from 'tokenweir/hono';
import * as forKoa from 'tokenweir/koa';
import { chatRequest } from './chat.js';
import { collect, leftOf, setUp } from './limiter.js';
import { host, send, until } from './serve.js';
import { setUpUpstream } from './upstream.js';

const BODY_LIMIT = 64 * 1024 * 1024;

const onExpress = (express, parsers) => (options, proxy) =>
  http.createServer(express().use(...parsers(express), forExpress.rateLimit(options), proxy));

const onKoa = (parsers) => (options, proxy) => {
  const koa = new Koa();
  for (const middleware of [...parsers, forKoa.rateLimit(options), proxy]) koa.use(middleware);
  return http.createServer(koa.callback());
};

const onWeb = (fetch) => http.createServer(getRequestListener(fetch, { overrideGlobalObjects: false }));

/** Each framework with a limiter and a proxy, as the docs put them. One that `parses` writes JSON out afresh. */
export const gateways = [
  { name: 'Express 5', build: onExpress(express5, () => []) },
  { name: 'Express 4, parsed', parses: true, build: onExpress(express4, ({ json }) => [json({ limit: BODY_LIMIT })]) },
  { name: 'Koa', build: onKoa([]) },
  { name: 'Koa, parsed', parses: true, build: onKoa([bodyParser({ jsonLimit: BODY_LIMIT })]) },
  {
    name: 'Fastify',
    parses: true,
    async build(options, proxy) {
      const fastify = Fastify({ bodyLimit: BODY_LIMIT });
      fastify.addContentTypeParser('*', { parseAs: 'buffer' }, (_request, body, done) => done(null, body));
      await fastify.register(fastifyPlugin, options);
      await fastify.all('/*', proxy).ready();
      return fastify.server;
    },
  },
  { name: 'Hono', build: (options, proxy) => onWeb(new Hono().all('*', forHono.rateLimit(options), proxy).fetch) },
  { name: 'fetch', build: (options, proxy) => onWeb(forFetch.rateLimit(options).wrap(proxy)) },
];

const tenantOf = (given) =>
  given.headers?.tenant ?? given.headers?.get?.('tenant') ?? given.req?.header?.('tenant') ?? 'a';

/** A gateway in front of `providers`, on a fake clock, until the test ends. The header `tenant` is the key. */
export async function startGateway(gateway, providers, { limits = [{ tokens: 1000 }], options, proxy, ...rest } = {}) {
  const { upstream, clock, elapse } = setUpUpstream(providers, rest);
  const { limiter } = setUp(limits, { clock, store: memoryStore() });
  const url = await host(await gateway.build({ limiter, key: tenantOf, ...options }, upstream.proxy(proxy)));
  const start = (body = chatRequest(), { path = '/v1/chat/completions', ...init } = {}) =>
    send(url + path, body ?? undefined, init);
  return {
    url,
    clock,
    elapse,
    limiter,
    start,
    warnings: collect(upstream.limiter, 'warning'),
    post: (body = undefined, init = undefined) => start(body, init).whole(),
    /** What remains for a key, once every lease and call has ended. */
    left: async (key = 'a') =>
      (await until(() => limiter.stats().active + upstream.limiter.stats().active === 0)) && leftOf(limiter, { key }),
  };
}

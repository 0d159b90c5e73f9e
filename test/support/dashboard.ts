import http from 'node:http';
import { getRequestListener } from '@hono/node-server';
import express from 'express';
import express4 from 'express4';
import Fastify from 'fastify';
import { Hono } from 'hono';
import Koa from 'koa';
import { dashboard } from 'tokenweir/monitor';
import { onTestFinished } from 'vitest';

/** Each gives a server with the handler at `/a/b`. */
export const mounts = {
  'Express 4': (handler) => http.createServer(express4().use('/a/b', handler)),
  'Express 5': (handler) => http.createServer(express().all('/a/b', handler)),
  Koa: (handler) =>
    http.createServer(new Koa().use((ctx, next) => (ctx.path === '/a/b' ? handler(ctx, next) : next())).callback()),
  Fastify: async (handler) => (await Fastify().all('/a/b', handler).ready()).server,
  Hono: (handler) =>
    http.createServer(getRequestListener(new Hono().all('/a/b', handler).fetch, { overrideGlobalObjects: false })),
};

/** A dashboard that is closed when the test ends. `view` gives the data that its page would get. */
export function watch(limiter, options = {}) {
  const handler = dashboard(limiter, { authorize: () => true, ...options });
  onTestFinished(handler.close);
  async function view(data = '', parameters = {}) {
    const headers = { 'x-tokenweir-view': String(new URLSearchParams(parameters)) };
    return (await handler(new Request(`http://127.0.0.1/?data=${data}`, { headers }))).json();
  }
  return { handler, view };
}

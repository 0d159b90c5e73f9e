// The server that `memory.ts` measures. It runs alone in a process with `--expose-gc`, and answers each message with its memory.
import { once } from 'node:events';
import { createServer, get, type IncomingMessage, type RequestListener, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { Readable } from 'node:stream';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { getRequestListener } from '@hono/node-server';
import express from 'express';
import Fastify from 'fastify';
import { Hono } from 'hono';
import Koa from 'koa';
import { createLimiter, type Lease, memoryStore } from 'tokenweir';
import * as forExpress from 'tokenweir/express';
import fastifyPlugin from 'tokenweir/fastify';
import * as forFetch from 'tokenweir/fetch';
import * as forHono from 'tokenweir/hono';
import * as forKoa from 'tokenweir/koa';
import { createUpstream } from 'tokenweir/upstream';

export interface Setup {
  readonly framework: keyof typeof servers;
  readonly isLimited: boolean;
  /** Where the streams come from. */
  readonly provider: string;
}

/** The figures are in bytes. */
export interface Memory {
  /** The heap and what is outside it, such as buffers, after garbage collection. */
  readonly live: number;
  readonly peakRss: number;
}

const { framework, isLimited, provider }: Setup = JSON.parse(process.argv[2]!);
const limiter = createLimiter({ limits: [{ tokens: 1e12, per: 'month' }], store: memoryStore() });
const options = { limiter, key: forFetch.keys.header('tenant') };
const nodeOptions = { limiter, key: forExpress.keys.header('tenant') };
const upstream = createUpstream({ targets: [{ name: 'local', baseURL: `${provider}/v1`, apiKey: false }] });
const headers = { 'content-type': 'text/event-stream' };
const request = { model: 'gpt-4.1', stream: true, messages: [{ role: 'user', content: 'Tell me a story.' }] };
await limiter.adjust({ key: 'spent' }, { tokens: 1e12 });

const open = (): Promise<IncomingMessage> => new Promise((resolve) => get(provider, resolve));
const webReply = async (): Promise<Response> =>
  new Response(Readable.toWeb(await open()) as ReadableStream, { headers });

async function pipeTo(response: ServerResponse): Promise<void> {
  (await open()).pipe(response.writeHead(200, headers));
}

async function relayTo(response: ServerResponse, lease: Lease | undefined): Promise<void> {
  const send = lease ? upstream.fetchFor(lease) : fetch;
  const { body } = await send(`${provider}/v1/chat/completions`, { method: 'POST', body: JSON.stringify(request) });
  response.writeHead(200, headers);
  for await (const chunk of body!) response.write(chunk);
  response.end();
}

function expressApp(): express.Express {
  return isLimited ? express().use(forExpress.rateLimit(nodeOptions)) : express();
}

const servers = {
  Express: () => expressApp().use((_req, res) => pipeTo(res)),
  Koa() {
    const koa = new Koa();
    if (isLimited) koa.use(forKoa.rateLimit(nodeOptions));
    return koa
      .use(async (ctx) => {
        ctx.body = await open();
        ctx.set(headers);
      })
      .callback();
  },
  async Fastify() {
    const fastify = Fastify();
    fastify.addContentTypeParser('*', (_request, _payload, done) => done(null));
    if (isLimited) await fastify.register(fastifyPlugin, nodeOptions);
    await fastify.post('/*', async (_request, reply) => reply.headers(headers).send(await open())).ready();
    return fastify.routing;
  },
  Hono() {
    const hono = new Hono();
    if (isLimited) hono.use(forHono.rateLimit({ limiter, key: forHono.keys.header('tenant') }));
    return getRequestListener(hono.post('*', (c) => c.req.arrayBuffer().then(webReply)).fetch);
  },
  fetch() {
    const handler = (incoming: Request): Promise<Response> => incoming.arrayBuffer().then(webReply);
    return getRequestListener(isLimited ? forFetch.rateLimit(options).wrap(handler) : handler);
  },
  'Express with upstream': () => expressApp().use((req, res) => relayTo(res, req.tokenweir)),
} satisfies Record<string, () => RequestListener | Promise<RequestListener>>;

async function memory(): Promise<Memory> {
  // Buffers and finalizers are freed only some turns after a collection.
  for (let round = 0; round < 3; round++) {
    gc!();
    await nextTurn();
  }
  // `external` includes `arrayBuffers`.
  const { heapUsed, external } = process.memoryUsage();
  return { live: heapUsed + external, peakRss: process.resourceUsage().maxRSS * 1024 };
}

const server = createServer(await servers[framework]());
await once(server.listen(0, '127.0.0.1'), 'listening');
process.on('message', async () => process.send!(await memory())).on('disconnect', () => process.exit());
process.send!((server.address() as AddressInfo).port);

import { once } from 'node:events';
import http from 'node:http';
import { setImmediate as nextTurn } from 'node:timers/promises';
import express from 'express';
import Fastify from 'fastify';
import * as forExpress from 'tokenweir/express';
import * as forFastify from 'tokenweir/fastify';
import { describe, expect, onTestFinished, test } from 'vitest';
import { chatReply } from '../support/chat.js';
import { budgetOf, chargesIn, chat, instrumented } from '../support/instrument.js';
import { collect } from '../support/limiter.js';
import { host, until } from '../support/serve.js';
import { startProvider } from '../support/upstream.js';

/** Runs guards as NestJS does: in turn, in a function of their own, which is awaited before the handler runs. */
async function canActivate(guards) {
  for (const guard of guards) if (!(await guard())) return false;
  return true;
}

const authenticate = () => nextTurn(true);

const servers = {
  async Express(options, handle) {
    const limit = forExpress.rateLimit(options);
    const app = express().use(express.json(), (req, res) => handle(limit, req, res));
    return { limit, server: http.createServer(app) };
  },
  async Fastify(options, handle) {
    const limit = forFastify.rateLimit(options);
    const app = Fastify().all('/*', (request, reply) => handle(limit, request, reply).then(() => reply));
    await app.ready();
    return { limit, server: app.server };
  },
};

/** Each tenant's calls use as many input tokens as its name says. `/open` has no guard. */
async function startApp(build, options, earlierGuards) {
  const provider = await startProvider(({ body }) => [200, chatReply(Number(body.user), 1)]);
  const key = async ({ headers }) => headers.tenant;
  const { limit, server } = await build({ ...budgetOf(100), key, ...options }, async (limit, request, reply) => {
    const guards = request.url === '/open' ? [] : [...earlierGuards, () => limit.admit(request, reply)];
    if (!(await canActivate(guards))) return;
    await (await chat(provider, { user: request.headers.tenant })).text();
    reply.send({ done: true });
  });
  const events = collect(limit.limiter, 'settle');
  const guard = forExpress.rateLimit({ limiter: limit.limiter, key, ...options });
  server.on('upgrade', async (request, socket) => {
    if (request.url === '/open') await (await chat(provider, { user: request.headers.tenant })).text();
    else await guard.admit(Object.assign(request, { originalUrl: request.url }), new http.ServerResponse(request));
    socket.resume();
    socket.end('HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n');
  });
  const url = await host(server);
  async function upgrade(agent, tenant, path) {
    const request = http.get(url + path, { agent, headers: { tenant, connection: 'upgrade', upgrade: 'websocket' } });
    const [, socket] = await once(request, 'upgrade');
    socket.destroy();
  }
  async function ask(agent, tenant, { method = 'GET', path = '/ask' } = {}) {
    const headers = { tenant, ...(method === 'POST' && { 'content-type': 'application/json' }) };
    await new Promise((resolve) => {
      const request = http.request(url + path, { agent, method, headers }, (head) => head.resume().on('end', resolve));
      request.end(method === 'POST' ? '{}' : undefined);
    });
  }
  async function inputByKey() {
    await until(() => limit.limiter.stats().active === 0);
    return Object.fromEntries(Object.entries(chargesIn(events)).map(([name, { input }]) => [name, input]));
  }
  const warnings = collect(limit.limiter, 'warning');
  return { ask, upgrade, inputByKey, warnings };
}

function keptAlive(maxSockets) {
  const agent = new http.Agent({ keepAlive: true, maxSockets });
  onTestFinished(() => agent.destroy());
  return agent;
}

// The default watching comes first, so that its first request finds the async context still off.
describe.each([
  ['the default watching', {}, () => {}],
  ['instrument()', { estimate: false }, instrumented],
])('a guard under %s', (_name, options, prepare) => {
  describe.each(Object.entries(servers))('on %s', (_framework, build) => {
    describe.each([
      ['by itself', []],
      ['after authentication', [authenticate]],
    ])('%s', (_place, earlierGuards) => {
      test('charges each tenant of one connection its own calls, and none of an unguarded route', async () => {
        prepare();
        const { ask, inputByKey } = await startApp(build, options, earlierGuards);
        const agent = keptAlive(1);
        await ask(agent, '100');
        await ask(agent, '7', { path: '/open' });
        await ask(agent, '2000', { method: 'POST' });
        await ask(agent, '7', { path: '/open', method: 'POST' });
        await ask(agent, '30000');
        await ask(agent, '100', { method: 'POST' });
        expect(await inputByKey()).toEqual({ 100: 200, 2000: 2000, 30000: 30_000 });
      });

      test('gives a WebSocket neither the lease of an earlier request, nor that of another WebSocket', async () => {
        prepare();
        const { ask, upgrade, inputByKey, warnings } = await startApp(build, options, earlierGuards);
        const agent = keptAlive(1);
        await ask(agent, '100');
        await ask(agent, '100');
        await upgrade(agent, '7', '/open');
        // Node uses the parser of one connection again for another.
        for (let count = 0; count < 3; count++) await upgrade(agent, '2000', '/guarded');
        for (let count = 0; count < 3; count++) await upgrade(agent, '7', '/open');
        expect({ input: await inputByKey(), warnings }).toEqual({ input: { 100: 200, 2000: 0 }, warnings: [] });
      });

      test('keeps apart tenants whose requests overlap', async () => {
        prepare();
        const { ask, inputByKey } = await startApp(build, options, earlierGuards);
        const agent = keptAlive(4);
        const tenants = Array.from({ length: 20 }, (_, index) => 100 + index);
        await Promise.all(tenants.map((tenant) => ask(agent, tenant, { method: tenant % 3 ? 'POST' : 'GET' })));
        expect(await inputByKey()).toEqual(Object.fromEntries(tenants.map((tenant) => [tenant, tenant])));
      });
    });
  });
});

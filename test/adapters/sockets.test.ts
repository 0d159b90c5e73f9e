// Replies that go straight to the connection, and never through the response.
import { once } from 'node:events';
import http from 'node:http';
import net from 'node:net';
import websocket from '@fastify/websocket';
import express from 'express';
import Fastify from 'fastify';
import { fakeClock } from 'tokenweir';
import { rateLimit } from 'tokenweir/express';
import tokenweir from 'tokenweir/fastify';
import { describe, expect, test } from 'vitest';
import { host, latch, send, until } from '../support/serve.js';

const options = () => ({ limits: [{ concurrency: 1 }], maxWait: 0, clock: fakeClock() });
const UPGRADE = { connection: 'upgrade', upgrade: 'websocket' };
const HANDSHAKE = {
  ...UPGRADE,
  'sec-websocket-version': '13',
  'sec-websocket-key': Buffer.alloc(16).toString('base64'),
};

/** Opens a connection, and gives the status of its first reply. */
async function dial(url, headers = HANDSHAKE) {
  const { hostname, port } = new URL(url);
  const socket = net.connect(Number(port), hostname);
  const lines = Object.entries({ host: hostname, ...headers }).map(([name, value]) => `${name}: ${value}\r\n`);
  socket.write(`GET / HTTP/1.1\r\n${lines.join('')}\r\n`);
  const [head] = await once(socket, 'data');
  return { status: Number(String(head).split(' ')[1]), hangUp: () => socket.destroy() };
}

/** The statuses of a call, of another while that is open, and of a third once it has hung up. */
async function statusesOf(server, limiter, headers = HANDSHAKE) {
  const url = await host(server);
  const first = await dial(url, headers);
  const meanwhile = await dial(url, headers);
  first.hangUp();
  await until(() => limiter.stats().active === 0);
  const afterwards = await dial(url, headers);
  return { first: first.status, meanwhile: meanwhile.status, afterwards: afterwards.status };
}

describe('a connection keeps its slot until it closes, and no longer', () => {
  test.each(['before', 'after'])('with @fastify/websocket registered %s the limiter', async (order) => {
    const app = Fastify();
    if (order === 'before') await app.register(websocket);
    await app.register(tokenweir, options());
    if (order === 'after') await app.register(websocket);
    await app.get('/', { websocket: true }, async () => {}).ready();
    expect(await statusesOf(app.server, app.tokenweir.limiter)).toEqual({
      first: 101,
      meanwhile: 429,
      afterwards: 101,
    });
  });

  test("with a hijacked reply that writes to Fastify's socket", async () => {
    const app = Fastify();
    await app.register(tokenweir, options());
    await app
      .get(
        '/',
        (request, reply) => void reply.hijack().raw.socket.write(`HTTP/${request.raw.httpVersion} 200 OK\r\n\r\n`),
      )
      .ready();
    const statuses = await statusesOf(app.server, app.tokenweir.limiter, {});
    expect(statuses).toEqual({ first: 200, meanwhile: 429, afterwards: 200 });
  });

  test('with an upgrade that Express is given a response with no connection for', async () => {
    const onRefused = (_error, req) => req.socket.end('HTTP/1.1 429 Too Many Requests\r\n\r\n');
    const limit = rateLimit({ ...options(), onRefused });
    const app = express().use(limit, ({ socket }) => {
      socket.on('end', () => socket.end()).resume();
      socket.write('HTTP/1.1 101 Switching Protocols\r\n\r\n');
    });
    const server = http.createServer().on('upgrade', (req) => app(req, new http.ServerResponse(req)));
    expect(await statusesOf(server, limit.limiter)).toEqual({ first: 101, meanwhile: 429, afterwards: 101 });
  });
});

test('a client cannot free the slot of a running handler by asking for an upgrade and leaving', async () => {
  const limit = rateLimit(options());
  const arrived = latch();
  const url = await host(http.createServer(express().use(limit, (req) => arrived.open(req.tokenweir.signal))));
  const client = send(url, undefined, { method: 'GET', headers: UPGRADE });
  const signal = await arrived.opened;
  client.leave();
  await until(() => signal.aborted);
  expect(limit.limiter.stats().active).toBe(1);
});

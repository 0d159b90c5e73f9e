/** The client's side of `http-server.ts`. It writes requests as bytes, so that it takes little of the machine. */

import { once } from 'node:events';
import { connect } from 'node:net';
import { chatBody, times } from '../support/prompts.js';

export type Client = (request: Buffer) => Promise<void>;

export const CONNECTIONS = 16;

/** The usual limiter of requests for each framework. Plain fetch handlers have none. */
export const PEERS = {
  Express: 'express-rate-limit',
  Koa: 'koa-ratelimit',
  Fastify: '@fastify/rate-limit',
  Hono: 'hono-rate-limiter',
  'a fetch handler': undefined,
};
export const NEST_PEERS = { 'NestJS on Express': '@nestjs/throttler', 'NestJS on Fastify': '@nestjs/throttler' };
export const ASSEMBLED = 'gpt-tokenizer + rate-limiter-flexible';

export function requestOf(contents: string[]): Buffer {
  const body = chatBody(contents);
  const head = `POST /v1/chat/completions HTTP/1.1\r\nhost: bench\r\ncontent-type: application/json\r\ncontent-length: ${Buffer.byteLength(body)}`;
  return Buffer.from(`${head}\r\n\r\n${body}`);
}

/** Throws unless a response is a success, with a lowered cap if and only if that is expected. */
export function checkResponse(response: Buffer, expectsLowered = false): void {
  const head = response.toString('latin1', 0, 500);
  const isLowered = head.includes('x-tokenweir-max-output-tokens');
  if (!head.startsWith('HTTP/1.1 200') || isLowered !== expectsLowered) throw new Error(`Unexpected: ${head}`);
}

export async function clientsOf(port: number, expectsLowered = false, count = CONNECTIONS): Promise<Client[]> {
  const sockets = times(count, () => connect(port, '127.0.0.1').setNoDelay());
  await Promise.all(sockets.map((socket) => once(socket, 'connect')));
  return sockets.map((socket) => async (request) => {
    socket.write(request);
    checkResponse((await once(socket, 'data'))[0], expectsLowered);
  });
}

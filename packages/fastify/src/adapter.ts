import * as http from '@tokenweir/http';
import type { FastifyReply, FastifyRequest } from 'fastify';

export const adapter: http.Adapter<FastifyRequest, FastifyReply> = {
  identity: (request) => request.raw,
  view: (request) => request,
  exchange: (request, reply) => new http.NodeExchange(request.raw, reply.raw),
  body: (request) => request.body,
  route: (request) => request.routeOptions.url,
  // Fastify does not show its setting, so this asks what it would make of a forged header.
  trustsEveryProxy(request) {
    const raw = {
      socket: request.raw.socket,
      headers: { 'x-forwarded-for': `192.0.2.1${', 198.51.100.1'.repeat(16)}` },
    };
    return Reflect.get(request, 'ip', { raw, socket: raw.socket }) === '192.0.2.1';
  },
  expose(request, lease) {
    request.tokenweir = lease;
  },
  prepare: (reply, status, headers) => reply.code(status).headers(headers),
  async repliesIn(reply, hook) {
    // A reply is a thenable that waits to be sent, so a hook that returned `reply.header()` would never end.
    Reflect.set(reply, 'then', undefined);
    try {
      return await http.callsAny(reply, ['send', 'hijack', 'view', 'sendFile', 'download'], hook);
    } finally {
      Reflect.deleteProperty(reply, 'then');
    }
  },
  sendJson: (reply, json) => reply.type('application/json; charset=utf-8').send(json),
  abandon: (reply) => reply.hijack(),
  takeOver(reply) {
    for (const [name, value] of Object.entries(reply.hijack().getHeaders())) reply.raw.setHeader(name, value!);
  },
  findIn(args) {
    const reply = args.find((arg) => typeof (arg as FastifyReply | undefined)?.hijack === 'function');
    return reply ? [(reply as FastifyReply).request, reply as FastifyReply] : undefined;
  },
  handled: (reply) => reply,
};

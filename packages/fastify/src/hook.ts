import * as http from '@tokenweir/http';
import type { FastifyReply, FastifyRequest, HookHandlerDoneFunction } from 'fastify';
import { adapter } from './adapter.js';

export type RateLimitOptions = http.RateLimitOptions<FastifyRequest, FastifyReply>;
export type RouteOptions = http.RouteOptions<FastifyRequest, FastifyReply>;
export type Gate = http.Gate<FastifyRequest, FastifyReply>;

export interface RateLimit extends http.Controls<FastifyRequest, FastifyReply, RateLimit> {
  (request: FastifyRequest, reply: FastifyReply, done: HookHandlerDoneFunction): void;
}

export function gateFor(options: RateLimitOptions): Gate {
  return http.Gate.create(adapter, options);
}

export function hookFor(gate: Gate): RateLimit {
  function tokenweir(request: FastifyRequest, reply: FastifyReply, done: HookHandlerDoneFunction): void {
    gate.pass(request, reply, done);
  }
  return Object.assign(tokenweir, http.controlsOf(gate, hookFor));
}

/** A `preHandler` hook, for limiting single routes without the plugin, and for decorators and guards. */
export function rateLimit(options: RateLimitOptions): RateLimit {
  return hookFor(gateFor(options));
}

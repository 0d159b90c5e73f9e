/** What differs between Nest on Express and Nest on Fastify. */

import type { ServerResponse } from 'node:http';
import { finished } from 'node:stream/promises';
import { invalid } from '@tokenweir/common';
import { adapter as express } from '@tokenweir/express/adapter';
import { adapter as fastify } from '@tokenweir/fastify/adapter';
import type * as http from '@tokenweir/http';

// biome-ignore lint/suspicious/noExplicitAny: Nest leaves it to the app to give requests and replies a type
export type Untyped = any;

export type RateLimitOptions<Request = Untyped, Reply = Untyped> = http.RateLimitOptions<Request, Reply>;
export type RouteOptions<Request = Untyped, Reply = Untyped> = http.RouteOptions<Request, Reply>;
export type Gate = http.Gate<Untyped, Untyped>;

/** An app with no HTTP server has no platform. Its gates see no request, but still define the limits of its routes. */
export function adapterFor(platform = 'express'): http.Adapter<Untyped, Untyped> {
  if (platform === 'express') return express;
  if (platform === 'fastify') return fastify;
  throw invalid("Nest's platform", "'express' or 'fastify'", platform);
}

export function responseOf(reply: Untyped): ServerResponse {
  return reply.raw ?? reply;
}

/** The methods with which Nest sends what a handler has returned. */
const SENDERS = ['send', 'redirect', 'render', 'view'];

/**
 * Resolves when a reply that a gate has answered is over, and Nest may finish with it. Nest cannot be told that a request
 * has had its answer, so its own attempt at one is made to do nothing.
 */
export async function retire(reply: Untyped): Promise<void> {
  // It rejects if the client has left, which ends the reply too.
  await finished(responseOf(reply)).catch(() => {});
  for (const name of SENDERS) reply[name] = () => {};
}

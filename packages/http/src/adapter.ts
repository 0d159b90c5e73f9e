import type { IncomingHttpHeaders } from 'node:http';
import type { Lease } from '@tokenweir/core';
import type { Exchange } from './exchange.js';

/** What admission reads of any framework's request. Those of Express, Koa and Fastify have it already. */
export interface FrameworkRequest {
  readonly ip?: string | undefined;
  readonly headers: IncomingHttpHeaders;
  /** The URL with any mount path still on it. */
  readonly originalUrl: string;
}

/** The lease on a request. It settles by itself when the response closes, unless the handler has done so. */
export interface RequestLease extends Lease {
  /** Aborts when the client leaves. Pass it to the provider's client. */
  readonly signal: AbortSignal;
}

/** All that differs between frameworks. */
export interface Adapter<Request, Reply> {
  /** The object that stands for the request in every middleware. */
  identity(request: Request): object;
  view(request: Request): FrameworkRequest;
  /** It is called once for each request. */
  exchange(request: Request, reply: Reply): Exchange;
  /** Whatever a parser has left, if one ran. */
  body(request: Request): unknown;
  /** The matched route's pattern, if the framework knows it. */
  route(request: Request): string | undefined;
  /** Whether the app takes the client's address from however far back `X-Forwarded-For` goes. */
  trustsEveryProxy(request: Request): boolean;
  expose(request: Request, lease: RequestLease): void;
  /** Sets the status and headers, without sending them. */
  prepare(reply: Reply, status: number, headers: Readonly<Record<string, string>>): void;
  /** Runs `hook`, and resolves to whether it has replied or set a reply going. */
  repliesIn(reply: Reply, hook: () => unknown): Promise<boolean>;
  sendJson(reply: Reply, json: string): void;
  /** Keeps the framework from carrying on with a request whose client has left. */
  abandon?(reply: Reply): void;
  /** Has the framework leave the response to the exchange, with the headers that have been set so far. */
  takeOver?(reply: Reply): void;
  /** Finds the request and its reply among the arguments of a decorated method. */
  findIn?(args: readonly unknown[]): readonly [Request, Reply] | undefined;
  /** What a handler returns when its reply has been seen to. */
  handled?(reply: Reply): unknown;
  /** Hands on a decorated method's error where the framework would miss a rejection, and says whether it did. */
  forwardError?(args: readonly unknown[], error: unknown): boolean;
}

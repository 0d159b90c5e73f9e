/** The client's side of a proxy, on any framework. What is sent to whom is for `upstream` to decide. */

import type { IncomingHttpHeaders } from 'node:http';
import type { MaybePromise } from '@tokenweir/common';
import type { Refusal } from '@tokenweir/core';
import type { MeteredLease } from '@tokenweir/core/internal';
import { BodyLimitError } from '@tokenweir/llm';
import { isArriving, type ResponseMessage } from '@tokenweir/wire';
import { Admission } from './admission.js';
import { ClientError } from './client-error.js';
import { costOf } from './headers.js';
import type { ForwardedBody } from './inspection.js';
import { mistakeMessage, refusalOfBody } from './refusal.js';

/** A request that has been admitted, and is to be forwarded. */
export interface ClientRequest {
  readonly lease: Admission;
  readonly method: string;
  /** Its path and query, as the client spelt them. */
  readonly url: string;
  readonly headers: IncomingHttpHeaders;
  /** It throws a `BodyLimitError` if the body is too long. */
  readBody(): MaybePromise<ForwardedBody>;
}

/** A handler for any of the adapters. On Hono and for fetch handlers it resolves to the `Response`. */
// biome-ignore lint/suspicious/noExplicitAny: each framework expects a result of another type
export type ProxyHandler = (...args: unknown[]) => Promise<any>;

/** Looks wherever an adapter leaves the lease: Express and Fastify, Koa, fetch handlers, and Hono. */
function admissionIn([first, second]: readonly unknown[]): Admission {
  const { tokenweir, state, var: variables } = Object(first);
  const admission = [tokenweir, state?.tokenweir, second, variables?.tokenweir].find(
    (each) => each instanceof Admission,
  );
  if (admission) return admission;
  throw new TypeError(
    'tokenweir: upstream.proxy() needs rateLimit() before it, or anyone could spend without a limit.',
  );
}

function readBody(admission: Admission): MaybePromise<ForwardedBody> {
  const { gate, request } = admission.visit;
  return admission.inspect(admission.leases.at(-1)?.first.call.caller.key ?? '', (inspection) => {
    const body = inspection.forwardedBody(gate.adapter.body(request));
    if (body) return body;
    throw new BodyLimitError('The request body is larger than maxBodyBytes, or another handler has consumed it.');
  });
}

/** A stream's headers go out before its cost is known. One that happened to arrive whole is treated like the others. */
function addCost({ headers, body }: ResponseMessage, lease: MeteredLease): void {
  const isStream = isArriving(body) || /event-?stream|ndjson/.test(headers['content-type'] ?? '');
  const cost = isStream ? undefined : costOf(lease);
  if (cost !== undefined) headers['x-tokenweir-cost-usd'] = cost;
}

/** Makes a handler that answers each request with the response or the refusal that `forward` gives. */
export function proxyHandler(forward: (request: ClientRequest) => Promise<ResponseMessage | Refusal>): ProxyHandler {
  async function handle(admission: Admission): Promise<unknown> {
    const { exchange } = admission;
    const { gate, request, reply } = admission.visit;
    const { adapter } = gate;
    const { originalUrl: url, headers } = adapter.view(request);
    admission.ignoreResponse();
    const client = {
      lease: admission,
      method: exchange.method ?? 'GET',
      url,
      headers,
      readBody: () => readBody(admission),
    };
    const answer = await forward(client).catch((error: unknown) => {
      if (exchange.isOver) return undefined;
      return error instanceof ClientError ? mistakeMessage(error, url) : refusalOfBody(error);
    });
    admission.dropBody();
    if (answer && 'ok' in answer) {
      await gate.refuse(request, reply, answer);
      return adapter.handled?.(reply);
    }
    if (answer && admission.usdLease) addCost(answer, admission.usdLease);
    adapter.takeOver?.(reply);
    return exchange.send(answer);
  }

  return async function tokenweirProxy(...args) {
    try {
      return await handle(admissionIn(args));
    } catch (error) {
      // Express 4 does not catch rejected promises.
      if (typeof args[2] !== 'function') throw error;
      args[2](error);
    }
  };
}

/** The client's side of a proxy, on any framework. What is sent to whom is for `upstream` to decide. */

import type { IncomingHttpHeaders } from 'node:http';
import { andThen, type MaybePromise } from '@tokenweir/common';
import type { Refusal } from '@tokenweir/core';
import { BodyLimitError } from '@tokenweir/llm';
import { Admission } from './admission.js';
import { BodyReading } from './body/reading.js';
import { type ForwardedBody, Inspection } from './inspection.js';
import type { ResponseMessage } from './message.js';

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

/** An admitted request's body belongs to its handler, and no longer counts against the queue's memory. */
class AdmittedBody extends BodyReading {
  protected count(): void {}
}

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
  const { adapter, request, maxBodyBytes, countTokens } = admission.source;
  const inspection =
    admission.inspection?.hasBody === true
      ? admission.inspection
      : andThen(
          admission.exchange.readRequest(adapter.body(request), new AdmittedBody(maxBodyBytes, Infinity)),
          (body) => new Inspection(body, adapter.view(request).originalUrl, countTokens),
        );
  return andThen(inspection, (known) => {
    const body = known.forwardedBody(adapter.body(request));
    if (body) return body;
    throw new BodyLimitError(
      `The request body is larger than ${maxBodyBytes} bytes, or another handler has consumed it.`,
    );
  });
}

/** Makes a handler that answers each request with the response or the refusal that `forward` gives. */
export function proxyHandler(forward: (request: ClientRequest) => Promise<ResponseMessage | Refusal>): ProxyHandler {
  async function handle(admission: Admission): Promise<unknown> {
    const { exchange, source } = admission;
    const { adapter, request, reply } = source;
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
      throw error;
    });
    admission.inspection?.dropBody();
    if (answer && 'ok' in answer) return source.refuse(answer);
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

/** What Hono and plain fetch handlers share. Both give a `Response`, where Node's frameworks write to one. */

import type { MaybePromise } from '@tokenweir/common';
import type { Adapter } from '../adapter.js';
import { Admission } from '../admission.js';
import type { Gate } from '../gate.js';
import type { WebExchange } from './exchange.js';
import { freezesAfterResponse, platformsWaitUntil, type WaitUntil } from './platform.js';
import { noResponse } from './response.js';

/** `exchangeOf` gives the same exchange for a request every time. */
export function webAdapter<Request>(exchangeOf: (request: Request) => WebExchange): Adapter<Request, Request> {
  return {
    identity: exchangeOf,
    view: (request) => exchangeOf(request).view,
    exchange: exchangeOf,
    body: () => undefined,
    route: () => undefined,
    trustsEveryProxy: () => false,
    expose() {},
    prepare(request, status, headers) {
      const exchange = exchangeOf(request);
      exchange.refusal = { status };
      for (const name in headers) exchange.setHeader(name, headers[name]!);
    },
    async repliesIn(request, hook) {
      const response = await hook();
      if (isResponse(response)) exchangeOf(request).refusal!.response = response;
      return isResponse(response);
    },
    handled: (request) => exchangeOf(request).refusal?.response,
    sendJson(request, json) {
      const refusal = exchangeOf(request).refusal!;
      refusal.response = new Response(json, {
        status: refusal.status,
        headers: { 'content-type': 'application/json; charset=utf-8' },
      });
    },
  };
}

/** Servers replace the global `Response`, so `instanceof` would miss some. */
function isResponse(value: unknown): value is Response {
  return typeof (value as Partial<Response> | undefined)?.arrayBuffer === 'function';
}

/** Has the platform keep running until the stores have the request's charge. With no `waitUntil`, the response waits. */
function keepAlive(exchange: WebExchange, waitUntil: WaitUntil | undefined): void {
  const stored = (): MaybePromise<void> => Admission.of(exchange)?.stored();
  if (waitUntil) {
    waitUntil(
      new Promise((resolve) => {
        exchange.afterEnding = () => resolve(stored());
      }),
    );
  } else {
    exchange.afterEnding = stored;
  }
}

/** Gives the response to a request: its handler's if the gate admits it, and otherwise a refusal. */
type Responder<Request> = (
  request: Request,
  handler: () => MaybePromise<Response | undefined>,
  waitUntil: WaitUntil | undefined,
) => Promise<Response>;

export function responderFor<Request>(gate: Gate<Request, Request>): Responder<Request> {
  const freezes = freezesAfterResponse();
  return async (request, handler, given) => {
    const exchange = gate.adapter.exchange(request, request) as WebExchange;
    // Of several gates, the first sees the response last, and so it alone ends the exchange.
    const isFirst = !Admission.of(exchange);
    const waitUntil = given ?? platformsWaitUntil();
    if (isFirst && (waitUntil || freezes)) keepAlive(exchange, waitUntil);
    try {
      const isAdmitted = gate.admit(request, request);
      const response =
        isAdmitted === true || (await isAdmitted)
          ? await gate.proceed(request, handler)
          : (exchange.refusal?.response ?? noResponse());
      if (!isResponse(response)) throw new TypeError('tokenweir: the handler must return a Response');
      const sent = isFirst ? exchange.respond(response, Admission.of(exchange)!) : response;
      return sent instanceof Promise ? await sent : sent;
    } catch (error) {
      if (isFirst) await exchange.fail();
      throw error;
    }
  };
}

/** The response for the refusal behind `error`, or `undefined` if there is none. */
export async function answerWith<Request>(
  gate: Gate<Request, Request>,
  error: unknown,
  request: Request,
): Promise<Response | undefined> {
  const exchange = gate.adapter.exchange(request, request) as WebExchange;
  return (await gate.answer(error, request, request)) ? exchange.refusal?.response : undefined;
}

/**
 * Nest sends the headers of an `@Sse()` route without waiting for its interceptors, so a refusal would come as a 200.
 * It does wait for guards. So such a route is admitted by a guard after its own, and its headers are then held back.
 */

import type { ServerResponse } from 'node:http';
import { type CanActivate, type ExecutionContext, UseGuards } from '@nestjs/common';
import { SSE_METADATA } from '@nestjs/common/constants.js';
import { type Gate, responseOf, retire } from './platform.js';

/** A stream that has nothing to say yet opens after this long. */
const LONGEST_HOLD_MS = 1000;

/** The stream that Nest pipes into the response. */
interface SseStream {
  commitHeaders(): void;
}

/** Keeps Nest from sending a stream's headers, so that the handler's first model call can still be refused with a status. */
export class HeaderHold {
  readonly #response: ServerResponse;
  /** It is set while the headers are held. */
  #stream: SseStream | undefined;
  /** It is set once Nest has tried to send them. */
  #timer: NodeJS.Timeout | undefined;

  constructor(response: ServerResponse) {
    this.#response = response;
    response.once('pipe', (stream: SseStream) => {
      this.#stream = stream;
      stream.commitHeaders = () => {
        if (this.#stream) this.#timer ??= setTimeout(() => this.release(), LONGEST_HOLD_MS);
      };
    });
  }

  release(): void {
    const stream = this.#stream;
    if (!stream) return;
    this.cancel();
    Reflect.deleteProperty(stream, 'commitHeaders');
    try {
      if (this.#timer) stream.commitHeaders();
    } catch (error) {
      // Node throws on a header that is not valid, and nothing would catch that in a timer.
      this.#response.destroy(error as Error);
    }
  }

  /** Keeps the headers back for good, as the response will be another one. */
  cancel(): void {
    clearTimeout(this.#timer);
    this.#stream = undefined;
  }
}

/** A handler may serve several apps, as it does in tests, so its guard learns the gate from the request. */
const gates = new WeakMap<object, Gate>();
const holds = new WeakMap<object, HeaderHold>();
const guarded = new WeakSet<object>();

const lastGuard: CanActivate = {
  async canActivate(context) {
    const [request, reply] = context.getArgs<[object, object]>();
    const gate = gates.get(request);
    if (!gate) return true;
    if (!(await gate.admit(request, reply))) await retire(reply);
    // Nest ends the answer to a HEAD request as soon as it has asked for the headers.
    else if (responseOf(reply).req.method !== 'HEAD') holds.set(request, new HeaderHold(responseOf(reply)));
    // With `false`, Nest would send a 403 as well. The interceptor keeps a refused request from its handler.
    return true;
  },
};

export function isSse(handler: object): boolean {
  return Reflect.getMetadata(SSE_METADATA, handler) === true;
}

/**
 * Adds `lastGuard` to each of `handlers`, after its own guards. Returns a global guard, which runs earlier and tells
 * `lastGuard` the request's gate.
 */
export function guardStreams(handlers: readonly object[], gateIn: (context: ExecutionContext) => Gate): CanActivate {
  for (const handler of handlers) {
    if (!guarded.has(handler)) UseGuards(lastGuard)(handler, 'handler', { value: handler });
    guarded.add(handler);
  }
  return {
    canActivate(context) {
      if (isSse(context.getHandler())) gates.set(context.getArgByIndex(0), gateIn(context));
      return true;
    },
  };
}

/** It is `undefined` unless the request is for an `@Sse()` route. */
export function holdOf(request: object): HeaderHold | undefined {
  return holds.get(request);
}

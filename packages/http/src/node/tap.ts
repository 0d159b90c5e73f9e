import type { OutgoingHttpHeaders, ServerResponse } from 'node:http';
import { asBuffer } from '@tokenweir/common';
import type { Chunk } from '@tokenweir/llm';
import type { RawResponse } from './raw.js';

export interface BodyObserver {
  onChunk(chunk: Chunk): void;
  onEnd(): void;
}

/** Makes the headers to send out of those given to `writeHead`. */
export type EditHead = (given: OutgoingHttpHeaders | undefined) => OutgoingHttpHeaders | undefined;

/** How an exchange learns what happens to its response. */
export interface Taps {
  head(response: RawResponse, edit: EditHead): void;
  body(response: RawResponse, observer: BodyObserver): void;
  close(response: RawResponse, listener: () => void): void;
}

/** These last as long as the response does. */
export const OWN_TAPS: Taps = {
  head: tapHead,
  body: tapBody,
  // Only this event means the same on both protocols. Those of the request also fire on healthy connections.
  close: (response, listener) => response.on('close', listener),
};

// V8 allocates a function literal in the old generation if it is assigned straight to a property. Its whole request
// would then outlive the quick collections, so these wrappers are declared first and assigned after.

type Method = (...args: unknown[]) => unknown;

function chunkOf(data: unknown, encoding: unknown): Chunk | undefined {
  if (typeof data === 'string') {
    const isRecoded = typeof encoding === 'string' && encoding !== 'utf8' && Buffer.isEncoding(encoding);
    return isRecoded ? Buffer.from(data, encoding) : data;
  }
  if (Buffer.isBuffer(data)) return data;
  return data instanceof Uint8Array ? asBuffer(data) : undefined;
}

/** Shows `observer` the body. Arguments and results pass through untouched, which is what keeps back-pressure. */
function tapBody(response: RawResponse, observer: BodyObserver): void {
  const methods = response as unknown as { write: Method; end: Method };
  const { write, end } = methods;
  // HTTP/2 and Fastify's `inject` pass the chunk of `end` on to `write`.
  let isEnding = false;

  function tappedWrite(this: unknown, ...args: unknown[]): unknown {
    const chunk = isEnding ? undefined : chunkOf(args[0], args[1]);
    if (chunk?.length) observer.onChunk(chunk);
    return write.apply(this, args);
  }
  function tappedEnd(this: unknown, ...args: unknown[]): unknown {
    if (isEnding) return end.apply(this, args);
    const chunk = chunkOf(args[0], args[1]);
    if (chunk?.length) observer.onChunk(chunk);
    isEnding = true;
    try {
      return end.apply(this, args);
    } finally {
      observer.onEnd();
    }
  }
  methods.write = tappedWrite;
  methods.end = tappedEnd;
}

type HeadFields = OutgoingHttpHeaders | unknown[];

/** Sends the headers that `edit` makes of those given to `writeHead`. They win over any that are set on the response. */
function tapHead(response: RawResponse, edit: EditHead): void {
  const methods = response as unknown as { writeHead: Method };
  const { writeHead } = methods;
  function tappedWriteHead(this: unknown, status: unknown, second: unknown, third: unknown): unknown {
    if (response.headersSent) return writeHead.call(this, status, second, third);
    const given = (typeof second === 'string' ? third : (second ?? third)) as HeadFields | undefined;
    if (Array.isArray(given)) setHeaders(response as ServerResponse, given);
    const headers = edit(Array.isArray(given) ? undefined : given) ?? {};
    return typeof second === 'string'
      ? writeHead.call(this, status, second, headers)
      : writeHead.call(this, status, headers);
  }
  methods.writeHead = tappedWriteHead;
}

function setHeaders(response: ServerResponse, given: unknown[]): void {
  // A raw list, flat or in pairs, may repeat a name.
  const list = (Array.isArray(given[0]) ? given.flat() : given) as string[];
  for (let index = 0; index < list.length; index += 2) response.removeHeader(list[index]!);
  for (let index = 0; index < list.length; index += 2) response.appendHeader(list[index]!, list[index + 1]!);
}

/** Runs `work`, and resolves to whether it called any of the named methods of `target`. */
export async function callsAny(target: object, names: readonly string[], work: () => unknown): Promise<boolean> {
  const methods = target as Record<string, Method | undefined>;
  let isCalled = false;
  for (const name of names) {
    const method = methods[name];
    if (!method) continue;
    const tapped: Method = function (this: unknown, ...args) {
      isCalled = true;
      return method.apply(this, args);
    };
    methods[name] = tapped;
  }
  await work();
  return isCalled;
}

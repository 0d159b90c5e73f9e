import type { OutgoingHttpHeaders, ServerResponse } from 'node:http';
import type { Chunk } from '../../llm/dist/index.js';
import type { RawResponse } from './adapter.js';

export interface BodyObserver {
  onChunk(chunk: Chunk): void;
  onEnd(): void;
}

type Method = (...args: unknown[]) => unknown;

function chunkOf(data: unknown, encoding: unknown): Chunk | undefined {
  if (typeof data === 'string') {
    const isRecoded = typeof encoding === 'string' && encoding !== 'utf8' && Buffer.isEncoding(encoding);
    return isRecoded ? Buffer.from(data, encoding) : data;
  }
  if (Buffer.isBuffer(data)) return data;
  return data instanceof Uint8Array ? Buffer.from(data.buffer, data.byteOffset, data.byteLength) : undefined;
}

/** Shows `observer` the body. Arguments and results pass through untouched, which is what keeps back-pressure. */
export function tapBody(response: RawResponse, observer: BodyObserver): void {
  const methods = response as unknown as { write: Method; end: Method };
  const { write, end } = methods;
  // HTTP/2 and Fastify's `inject` pass the chunk of `end` on to `write`.
  let isEnding = false;

  methods.write = function (this: unknown, ...args) {
    const chunk = isEnding ? undefined : chunkOf(args[0], args[1]);
    if (chunk?.length) observer.onChunk(chunk);
    return write.apply(this, args);
  };
  methods.end = function (this: unknown, ...args) {
    if (isEnding) return end.apply(this, args);
    const chunk = chunkOf(args[0], args[1]);
    if (chunk?.length) observer.onChunk(chunk);
    isEnding = true;
    try {
      return end.apply(this, args);
    } finally {
      observer.onEnd();
    }
  };
}

type HeadFields = OutgoingHttpHeaders | unknown[];

/** Calls `beforeSend` when the head is about to go out, with all its headers on the response and open to change. */
export function tapHead(response: RawResponse, beforeSend: () => void): void {
  const methods = response as unknown as { writeHead: Method };
  const { writeHead } = methods;
  methods.writeHead = function (this: unknown, ...args) {
    if (response.headersSent) return writeHead.apply(this, args);
    const [status, second, third] = args;
    const given = (typeof second === 'string' ? third : (second ?? third)) as HeadFields | undefined;
    if (given) setHeaders(response as ServerResponse, given);
    beforeSend();
    return typeof second === 'string' ? writeHead.call(this, status, second) : writeHead.call(this, status);
  };
}

function setHeaders(response: ServerResponse, given: HeadFields): void {
  if (!Array.isArray(given)) {
    for (const name in given) response.setHeader(name, given[name]!);
    return;
  }
  // A raw list, flat or in pairs, may repeat a name.
  const list = (Array.isArray(given[0]) ? given.flat() : given) as string[];
  for (let index = 0; index < list.length; index += 2) response.removeHeader(list[index]!);
  for (let index = 0; index < list.length; index += 2) response.appendHeader(list[index]!, list[index + 1]!);
}

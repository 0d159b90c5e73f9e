import { asBuffer } from '@tokenweir/common';
import type { Chunk } from '@tokenweir/llm';
import type { RawResponse } from './raw.js';

export interface BodyObserver {
  onChunk(chunk: Chunk): void;
  onEnd(): void;
}

// V8 allocates a function literal in the old generation if it is assigned straight to a property. Its whole request
// would then outlive the quick collections, so these wrappers are declared first and assigned after.

export type Method = (...args: unknown[]) => unknown;

function chunkOf(data: unknown, encoding: unknown): Chunk | undefined {
  if (typeof data === 'string') {
    const isRecoded = typeof encoding === 'string' && encoding !== 'utf8' && Buffer.isEncoding(encoding);
    return isRecoded ? Buffer.from(data, encoding) : data;
  }
  if (Buffer.isBuffer(data)) return data;
  return data instanceof Uint8Array ? asBuffer(data) : undefined;
}

/** Shows `observer` the body. Arguments and results pass through untouched, which is what keeps back-pressure. */
export function tapBody(response: RawResponse, observer: BodyObserver): void {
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

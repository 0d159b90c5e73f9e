/** HTTP messages in a form that belongs to no server or client, and costs little to make. */

import type { IncomingHttpHeaders } from 'node:http';

/** A body that is still arriving. Reading it slowly holds its sender back. */
export interface ChunkSource {
  /** Gives the next bytes, or `undefined` at the end. One read at a time may be waiting. */
  read(): Promise<Buffer | undefined>;
  /** Tells the sender to stop. */
  cancel(reason?: unknown): void;
}

export interface ResponseMessage {
  readonly status: number;
  readonly statusText?: string | undefined;
  /** The names are in lower case. */
  readonly headers: IncomingHttpHeaders;
  readonly body: Buffer | ChunkSource | undefined;
}

export function isArriving(body: ResponseMessage['body']): body is ChunkSource {
  return body !== undefined && !Buffer.isBuffer(body);
}

/** A header's value, among headers whose names may be in any case. */
export function headerIn(headers: Readonly<Record<string, unknown>> | undefined, lowerName: string): unknown {
  for (const name in headers) {
    if (name.length === lowerName.length && name.toLowerCase() === lowerName) return headers[name];
  }
  return undefined;
}

/** Where the bytes of a body go. */
export interface ChunkSink {
  /** Gives a promise if the sink is full, which resolves when it has room again or has closed. */
  write(chunk: Buffer): Promise<void> | undefined;
}

export function jsonMessage(status: number, body: unknown, headers: IncomingHttpHeaders): ResponseMessage {
  return {
    status,
    headers: { ...headers, 'content-type': 'application/json' },
    body: Buffer.from(JSON.stringify(body)),
  };
}

/** Writes all of a body to `sink`, no faster than the sink takes it. */
export async function pump(source: ChunkSource, sink: ChunkSink): Promise<void> {
  for (let chunk = await source.read(); chunk; chunk = await source.read()) {
    const drained = sink.write(chunk);
    if (drained) await drained;
  }
}

export function toResponse({ status, statusText, headers: given, body }: ResponseMessage): Response {
  const headers: [string, string][] = [];
  for (const name in given) {
    const values = given[name] ?? [];
    for (const value of Array.isArray(values) ? values : [values]) headers.push([name, value]);
  }
  return new Response(isArriving(body) ? toStream(body) : body, { status, statusText, headers });
}

function toStream(source: ChunkSource): ReadableStream<Uint8Array> {
  let isCancelled = false;
  async function pull(controller: ReadableStreamDefaultController<Uint8Array>): Promise<void> {
    const chunk = await source.read();
    if (chunk) controller.enqueue(chunk);
    else if (!isCancelled) controller.close();
  }
  function cancel(reason: unknown): void {
    isCancelled = true;
    source.cancel(reason);
  }
  return new ReadableStream({ pull, cancel }, { highWaterMark: 0 });
}

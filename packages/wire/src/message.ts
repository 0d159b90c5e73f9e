/** HTTP messages in a form that belongs to no server or client. Bodies are pushed, so a chunk costs no promise. */

import type { IncomingHttpHeaders } from 'node:http';

export interface RequestMessage {
  readonly url: string;
  readonly method: string;
  /** The names are in lower case. */
  readonly headers: Readonly<Record<string, string>>;
  readonly body: string | Buffer | undefined;
}

export interface ResponseHead {
  readonly status: number;
  readonly statusText?: string | undefined;
  /** The names are in lower case. */
  readonly headers: IncomingHttpHeaders;
}

export interface ResponseMessage extends ResponseHead {
  readonly body: Buffer | BodySource | undefined;
}

/** Takes a body as it arrives. Either `end` or `fail` comes last. */
export interface BodySink {
  /** Returns false if the sender should pause until its flow is resumed. */
  write(chunk: Buffer): boolean;
  end(): void;
  fail(error: unknown): void;
}

/** `fail` may also come in place of the head. */
export interface ResponseSink extends BodySink {
  head(head: ResponseHead): void;
}

/** A receiver's hold on its sender. */
export interface Flow {
  resume(): void;
  cancel(reason?: unknown): void;
}

/** A body that is still arriving. It has one sink, and keeps what comes until it has that. */
export interface BodySource extends Flow {
  pipe(sink: BodySink): void;
}

/** Sends one request, and follows no redirect. */
export type Transport = (request: RequestMessage, sink: ResponseSink) => Flow;

export function isArriving(body: ResponseMessage['body']): body is BodySource {
  return body !== undefined && !Buffer.isBuffer(body);
}

export function joined(chunks: readonly Buffer[]): Buffer {
  return chunks.length === 1 ? chunks[0]! : Buffer.concat(chunks);
}

export function jsonMessage(status: number, body: unknown, headers: IncomingHttpHeaders): ResponseMessage {
  return {
    status,
    headers: { ...headers, 'content-type': 'application/json' },
    body: Buffer.from(JSON.stringify(body)),
  };
}

/** These headers describe a body as it was on the wire, and no longer hold once it has been decompressed or changed. */
export function withoutEncoding<Headers extends IncomingHttpHeaders>(headers: Headers): Headers {
  const rest: IncomingHttpHeaders = {};
  for (const name in headers) {
    if (name !== 'content-length' && name !== 'content-encoding' && name !== 'transfer-encoding')
      rest[name] = headers[name];
  }
  return rest as Headers;
}

/** The same body with each chunk changed. `change` gets `undefined` at the end, so that it can give what it has held back. */
export function mapBody(source: BodySource, change: (chunk: Buffer | undefined) => Buffer | undefined): BodySource {
  return {
    resume: () => source.resume(),
    cancel: (reason) => source.cancel(reason),
    pipe(sink) {
      function write(chunk: Buffer | undefined): boolean {
        const changed = change(chunk);
        return !changed?.length || sink.write(changed);
      }
      function end(): void {
        write(undefined);
        sink.end();
      }
      source.pipe({ write, end, fail: (error) => sink.fail(error) });
    },
  };
}

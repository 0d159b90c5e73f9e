import type { Transform } from 'node:stream';
import zlib from 'node:zlib';
import { type Flow, type ResponseHead, type ResponseSink, type Transport, withoutEncoding } from './message.js';
import { pipeReadable } from './streams.js';

const DECODERS = new Map<string, (() => Transform) | undefined>([
  ['gzip', zlib.createUnzip],
  ['x-gzip', zlib.createUnzip],
  ['deflate', zlib.createUnzip],
  ['br', zlib.createBrotliDecompress],
  // From Node 22.15.
  ['zstd', (zlib as { createZstdDecompress?: () => Transform }).createZstdDecompress],
]);

/** It gives nothing if `encoding` names no compression that Node can undo. */
export function decoderFor(encoding: unknown): Transform | undefined {
  return encoding === undefined ? undefined : DECODERS.get(String(encoding).trim().toLowerCase())?.();
}

/** Whether a body with this `Content-Encoding` can be read. */
export function canDecode(encoding: string | undefined): boolean {
  const name = encoding?.trim().toLowerCase();
  return !name || name === 'identity' || DECODERS.get(name) !== undefined;
}

/** Passes a response on, decompressed if it has to be. */
export class Decoding implements ResponseSink, Flow {
  /** The flow of the response as it arrives. */
  source: Flow | undefined = undefined;
  readonly #sink: ResponseSink;
  #decoder: Transform | undefined;

  constructor(sink: ResponseSink) {
    this.#sink = sink;
  }

  head(head: ResponseHead): void {
    this.#decoder = decoderFor(head.headers['content-encoding']);
    this.#sink.head(this.#decoder ? { ...head, headers: withoutEncoding(head.headers) } : head);
    if (!this.#decoder) return;
    pipeReadable(this.#decoder, this.#sink);
    this.#decoder.on('drain', () => this.source?.resume()).on('error', (error) => this.source?.cancel(error));
  }

  write(chunk: Buffer): boolean {
    return (this.#decoder ?? this.#sink).write(chunk);
  }

  end(): void {
    (this.#decoder ?? this.#sink).end();
  }

  fail(error: unknown): void {
    if (this.#decoder) this.#decoder.destroy(error as Error);
    else this.#sink.fail(error);
  }

  resume(): void {
    (this.#decoder ?? this.source)?.resume();
  }

  cancel(reason?: unknown): void {
    this.#decoder?.destroy();
    this.source?.cancel(reason);
  }
}

/** Compression only delays events, so none is asked for unless the headers are signed. Some servers compress all the same. */
export function uncompressed(transport: Transport): Transport {
  return ({ url, method, headers: given, body }, sink) => {
    const isSigned = given.authorization?.startsWith('AWS4-');
    const headers = isSigned ? given : Object.assign({}, given, { 'accept-encoding': 'identity' });
    const decoding = new Decoding(sink);
    decoding.source = transport({ url, method, headers, body }, decoding);
    return decoding;
  };
}

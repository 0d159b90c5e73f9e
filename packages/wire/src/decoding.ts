import type { Transform } from 'node:stream';
import zlib from 'node:zlib';
import { type Flow, type ResponseHead, type ResponseSink, type Transport, withoutEncoding } from './message.js';
import { pipeReadable } from './streams.js';

/** A compression that Node can undo, as a stream or in one step. */
export interface Codec {
  createStream(): Transform;
  decode(bytes: Buffer, options: { finishFlush: number; maxOutputLength: number }): Buffer;
  /** As `finishFlush`, it has `decode` accept bytes whose end has yet to come. */
  readonly flush: number;
}

const { constants } = zlib;
const GZIP: Codec = { createStream: zlib.createUnzip, decode: zlib.unzipSync, flush: constants.Z_SYNC_FLUSH };
const BROTLI: Codec = {
  createStream: zlib.createBrotliDecompress,
  decode: zlib.brotliDecompressSync,
  flush: constants.BROTLI_OPERATION_FLUSH,
};
/** Node has it from 22.15. */
const ZSTD: Codec | undefined = Reflect.get(zlib, 'createZstdDecompress') && {
  createStream: Reflect.get(zlib, 'createZstdDecompress'),
  decode: Reflect.get(zlib, 'zstdDecompressSync'),
  flush: Reflect.get(constants, 'ZSTD_e_flush'),
};

const CODECS = new Map(Object.entries({ gzip: GZIP, 'x-gzip': GZIP, deflate: GZIP, br: BROTLI, zstd: ZSTD }));

/** It gives nothing if `encoding` names no compression that Node can undo. */
export function codecFor(encoding: unknown): Codec | undefined {
  return encoding === undefined ? undefined : CODECS.get(String(encoding).trim().toLowerCase());
}

export function decoderFor(encoding: unknown): Transform | undefined {
  return codecFor(encoding)?.createStream();
}

/** Whether a body with this `Content-Encoding` can be read. */
export function canDecode(encoding: string | undefined): boolean {
  const name = encoding?.trim().toLowerCase();
  return !name || name === 'identity' || codecFor(name) !== undefined;
}

/** Passes a response on, decompressed if it has to be. */
class Decoding implements ResponseSink, Flow {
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

import { isUtf8 } from 'node:buffer';
import type { MaybePromise } from '@tokenweir/common';
import { type Chunk, ResponseReader } from '@tokenweir/llm';
import { Decompressor } from './compression.js';

/** Bounds the work on a response that decompresses without end. */
const MAX_DECOMPRESSED_BYTES = 512 * 1024 * 1024;

/**
 * Reads a response body that may be compressed. `Content-Encoding` cannot be trusted here: a compressor further out
 * sets it on bytes that are still plain, and proxies copy it onto bodies that they have decoded. So a labelled body is
 * read both ways, and the decompressed reading wins if there is one.
 */
export class BodyReader {
  readonly #plain: ResponseReader;
  readonly #decompressor: Decompressor | undefined;
  #decompressed: ResponseReader | undefined;
  #isText = true;

  /** `header` gives a header of the response, by its name in lower case. */
  constructor(header: (name: string) => unknown, now: () => number) {
    this.#plain = new ResponseReader(now);
    this.#plain.header = header;
    this.#decompressor = Decompressor.for(header('content-encoding'), MAX_DECOMPRESSED_BYTES, (bytes) => {
      this.#decompressed ??= new ResponseReader(now);
      this.#decompressed.header = header;
      this.#decompressed.write(bytes);
    });
  }

  write(chunk: Chunk): void {
    if (!this.#decompressed) this.#plain.write(chunk);
    if (!this.#decompressor) return;
    if (!this.#plain.hasDocuments) this.#isText &&= typeof chunk === 'string' || isUtf8(chunk);
    // A copy, because zlib reads it later, when the writer may have reused its buffer.
    this.#decompressor.write(Buffer.from(chunk));
  }

  /** The reading, once everything written so far is in it. */
  read(): MaybePromise<ResponseReader> {
    if (!this.#decompressor) return this.#plain;
    // A stream that is cut before its compressor's first block has shown no output.
    const isPlain = this.#isText || this.#plain.hasDocuments;
    return this.#decompressor.end().then(() => this.#decompressed ?? (isPlain ? this.#plain : new ResponseReader()));
  }
}

import type { Transform } from 'node:stream';
import { type Codec, codecFor } from './decoding.js';
import { type ResponseHead, type ResponseSink, withoutEncoding } from './message.js';

/** Catching up blocks the event loop, so a longer reply is left as far as it has been read. */
const MAX_CATCH_UP_BYTES = 128 * 1024 * 1024;

/** A compressed body that is being read. */
interface Compressed {
  readonly codec: Codec;
  readonly stream: Transform;
  /** All that has arrived. A decoder can only begin at the start. */
  readonly chunks: Buffer[];
  hasEnded: boolean;
}

/**
 * Passes on a copy of a reply that the app is receiving, decompressed if it has to be.
 *
 * Node decompresses on other threads, so the app may act on its own copy before this one has been read. Whoever needs to know
 * as much as the app does calls `catchUp` first.
 */
export class TappedReply implements ResponseSink {
  readonly #sink: ResponseSink;
  #compressed: Compressed | undefined;
  /** How many decompressed bytes the sink has had. */
  #givenBytes = 0;
  #isOver = false;

  constructor(sink: ResponseSink) {
    this.#sink = sink;
  }

  head(head: ResponseHead): void {
    const codec = codecFor(head.headers['content-encoding']);
    this.#sink.head(codec ? { ...head, headers: withoutEncoding(head.headers) } : head);
    if (!codec) return;
    let streamedBytes = 0;
    const stream = codec.createStream();
    stream.on('data', (bytes: Buffer) => {
      this.#give(bytes, streamedBytes);
      streamedBytes += bytes.length;
    });
    stream.on('end', () => this.#finish()).on('error', (error) => this.#finish({ error }));
    this.#compressed = { codec, stream, chunks: [], hasEnded: false };
  }

  write(chunk: Buffer): boolean {
    if (this.#compressed) {
      this.#compressed.chunks.push(chunk);
      this.#compressed.stream.write(chunk);
    } else if (!this.#isOver) {
      this.#sink.write(chunk);
    }
    return true;
  }

  end(): void {
    if (this.#compressed) {
      this.#compressed.hasEnded = true;
      this.#compressed.stream.end();
    } else {
      this.#finish();
    }
  }

  /** An app may close a stream as soon as it has seen the usage. */
  fail(error: unknown): void {
    this.catchUp();
    this.#finish({ error });
  }

  /** Gives the sink all that has arrived, before it returns. */
  catchUp(): void {
    if (!this.#compressed) return;
    const { codec, chunks, hasEnded } = this.#compressed;
    let bytes: Buffer;
    try {
      bytes = codec.decode(Buffer.concat(chunks), { finishFlush: codec.flush, maxOutputLength: MAX_CATCH_UP_BYTES });
    } catch (error) {
      this.#finish({ error });
      return;
    }
    this.#give(bytes, 0);
    if (hasEnded) this.#finish();
  }

  /** Passes on what is new of `bytes`, which begin at `offset` in the decompressed body. */
  #give(bytes: Buffer, offset: number): void {
    const fresh = bytes.subarray(this.#givenBytes - offset);
    this.#givenBytes += fresh.length;
    if (fresh.length > 0 && !this.#isOver) this.#sink.write(fresh);
  }

  #finish(failure?: { readonly error: unknown }): void {
    if (this.#isOver) return;
    this.#isOver = true;
    this.#compressed?.stream.destroy();
    this.#compressed = undefined;
    if (failure) this.#sink.fail(failure.error);
    else this.#sink.end();
  }
}

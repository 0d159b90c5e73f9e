import type { Transform } from 'node:stream';
import zlib from 'node:zlib';

/** A copy of a body, or of its beginning. */
export interface Peeked {
  readonly bytes: Buffer;
  /** False if reading stopped at the cap, or the client left. */
  readonly isWhole: boolean;
}

const DECODERS = new Map<string, (() => Transform) | undefined>([
  ['gzip', zlib.createUnzip],
  ['x-gzip', zlib.createUnzip],
  ['deflate', zlib.createUnzip],
  ['br', zlib.createBrotliDecompress],
  // From Node 22.15.
  ['zstd', (zlib as { createZstdDecompress?: () => Transform }).createZstdDecompress],
]);

/** Decompresses bytes as they come. The label may be wrong, so bytes that do not decode only end the output. */
export class Decompressor {
  readonly #stream: Transform;
  readonly #closed: Promise<void>;
  #room: number;

  /** `undefined` if `encoding` names no compression that Node can undo. */
  static for(encoding: unknown, maxBytes: number, onData: (bytes: Buffer) => void): Decompressor | undefined {
    const create = encoding === undefined ? undefined : DECODERS.get(String(encoding).trim().toLowerCase());
    return create && new Decompressor(create(), maxBytes, onData);
  }

  private constructor(stream: Transform, maxBytes: number, onData: (bytes: Buffer) => void) {
    this.#stream = stream;
    this.#room = maxBytes;
    this.#closed = new Promise((resolve) => stream.on('close', resolve));
    stream.on('error', () => {});
    stream.on('data', (bytes: Buffer) => {
      onData(bytes);
      this.#room -= bytes.length;
      if (this.#room < 0) stream.destroy();
    });
  }

  write(bytes: Buffer): void {
    if (this.#stream.writable) this.#stream.write(bytes);
  }

  /** Resolves once all output has been given. */
  end(): Promise<void> {
    if (this.#stream.writable) this.#stream.end();
    return this.#closed;
  }
}

/** Up to about `maxBytes` of a compressed body, or `undefined` if it is not compressed. */
export async function decompress(bytes: Buffer, encoding: unknown, maxBytes: number): Promise<Peeked | undefined> {
  const chunks: Buffer[] = [];
  const decompressor = Decompressor.for(encoding, maxBytes, (chunk) => chunks.push(chunk));
  decompressor?.write(bytes);
  await decompressor?.end();
  const plain = Buffer.concat(chunks);
  return plain.length === 0 ? undefined : { bytes: plain, isWhole: Math.max(bytes.length, plain.length) <= maxBytes };
}

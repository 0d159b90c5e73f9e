import type { Transform } from 'node:stream';
import { decoderFor } from '@tokenweir/wire';
import type { Peeked } from './copy.js';
import type { BodyReading } from './reading.js';

/** Decompresses bytes as they come. The label may be wrong, so bytes that do not decode only end the output. */
export class Decompressor {
  readonly #stream: Transform;
  readonly #closed: Promise<void>;
  #room: number;

  static for(encoding: unknown, maxBytes: number, onData: (bytes: Buffer) => void): Decompressor | undefined {
    const decoder = decoderFor(encoding);
    return decoder && new Decompressor(decoder, maxBytes, onData);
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

  destroy(): void {
    this.#stream.destroy();
  }
}

/** As much of a compressed body as `reading` allows, or `undefined` if it is not compressed. */
export async function decompress(bytes: Buffer, encoding: unknown, reading: BodyReading): Promise<Peeked | undefined> {
  if (encoding === undefined) return undefined;
  const plain = await reading.copy((copy) => {
    const decompressor = Decompressor.for(encoding, reading.maxBytes, (chunk) => copy.write(chunk));
    if (!decompressor) return copy.end(true);
    copy.onClose = () => decompressor.destroy();
    decompressor.write(bytes);
    decompressor.end().then(() => copy.end(bytes.length <= reading.maxBytes));
  });
  return plain.bytes.length === 0 ? undefined : plain;
}

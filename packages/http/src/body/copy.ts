import { deferred } from '@tokenweir/common';

/** A copy of a body, or of its beginning. */
export interface Peeked {
  readonly bytes: Buffer;
  /** False if reading stopped at the cap. A copy whose client leaves fails instead. */
  readonly isWhole: boolean;
}

/** A chunk takes up about this much memory, however few bytes it has. */
const LEAST_CHUNK_BYTES = 256;
/** This many chunks take up little memory, however small they are. */
const FEW_CHUNKS = 64;
const JOINED_BYTES = 4096;

/** Passes bytes on in chunks of at least `JOINED_BYTES`, and holds back the rest until `flush`. */
export class ChunkJoiner {
  readonly #onChunk: (chunk: Uint8Array) => void;
  #held: Buffer | undefined;
  #length = 0;

  constructor(onChunk: (chunk: Uint8Array) => void) {
    this.#onChunk = onChunk;
  }

  write(chunk: Uint8Array): void {
    if (this.#length + chunk.length >= JOINED_BYTES) {
      this.#onChunk(this.#length === 0 ? chunk : Buffer.concat([this.#take(), chunk]));
    } else {
      this.#held ??= Buffer.allocUnsafe(JOINED_BYTES);
      this.#held.set(chunk, this.#length);
      this.#length += chunk.length;
    }
  }

  flush(): void {
    if (this.#length > 0) this.#onChunk(Buffer.from(this.#take()));
  }

  #take(): Buffer {
    const bytes = this.#held!.subarray(0, this.#length);
    this.#length = 0;
    return bytes;
  }
}

/** Collects the chunks of a body, until it ends, fails or is longer than `maxBytes`. */
export class BodyCopy {
  /** It is called once the copy takes no more chunks, so that their source can stop. */
  onClose: (() => void) | undefined;
  readonly #maxBytes: number;
  readonly #isAwaited: boolean;
  readonly #onGrowth: (bytes: number) => void;
  /** It is dropped on closing, so that whatever still refers to the copy does not keep its bytes. */
  #result: ReturnType<typeof deferred<Peeked>> | undefined;
  #chunks: Uint8Array[] = [];
  #length = 0;

  /** `onGrowth` gets the memory that the copy takes up, and may make it fail. */
  constructor(maxBytes: number, onGrowth: (bytes: number) => void, isAwaited = false) {
    this.#isAwaited = isAwaited;
    this.#maxBytes = maxBytes;
    this.#onGrowth = onGrowth;
  }

  get isOpen(): boolean {
    return this.#result !== undefined;
  }

  get length(): number {
    return this.#length;
  }

  /**
   * Whether the source should join chunks from now on, before they count for more than their bytes. The request's own
   * stream keeps each chunk too, so joining them only here would not bound the memory.
   */
  get needsJoining(): boolean {
    const { length: chunks } = this.#chunks;
    return this.#isAwaited && chunks > FEW_CHUNKS && 2 * chunks * LEAST_CHUNK_BYTES > this.#length;
  }

  /** Opens the copy, and has `source` start writing to it. */
  fill(source: (copy: BodyCopy) => void): Promise<Peeked> {
    const result = deferred<Peeked>();
    this.#result = result;
    source(this);
    return result.promise;
  }

  write(chunk: Uint8Array): void {
    if (!this.isOpen) return;
    this.#chunks.push(chunk);
    this.#length += chunk.length;
    this.#onGrowth(Math.max(Math.min(this.#length, this.#maxBytes), this.#chunks.length * LEAST_CHUNK_BYTES));
    if (this.#length > this.#maxBytes) this.end(false);
  }

  end(isWhole: boolean): void {
    this.#result?.resolve({ bytes: Buffer.concat(this.#chunks), isWhole });
    this.#close();
  }

  fail(reason: unknown): void {
    this.#result?.reject(reason);
    this.#close();
  }

  #close(): void {
    if (!this.isOpen) return;
    this.#result = undefined;
    this.#chunks = [];
    this.onClose?.();
    this.onClose = undefined;
  }
}

import { deferred } from '@tokenweir/common';

/** A copy of a body, or of its beginning. */
export interface Peeked {
  readonly bytes: Buffer;
  /** False if reading stopped at the cap. A copy whose client leaves fails instead. */
  readonly isWhole: boolean;
}

/** A chunk takes up about this much memory, however few bytes it has. */
const LEAST_CHUNK_BYTES = 256;

/** Collects the chunks of a body, until it ends, fails or is longer than `maxBytes`. */
export class BodyCopy {
  /** It is called once the copy takes no more chunks, so that their source can stop. */
  onClose: (() => void) | undefined;
  readonly #maxBytes: number;
  readonly #onGrowth: (bytes: number) => void;
  /** It is dropped on closing, so that whatever still refers to the copy does not keep its bytes. */
  #result: ReturnType<typeof deferred<Peeked>> | undefined;
  #chunks: Uint8Array[] = [];
  #length = 0;

  /** `onGrowth` gets the memory that the copy takes up, and may make it fail. */
  constructor(maxBytes: number, onGrowth: (bytes: number) => void) {
    this.#maxBytes = maxBytes;
    this.#onGrowth = onGrowth;
  }

  get isOpen(): boolean {
    return this.#result !== undefined;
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

import { BodyLimitError } from '@tokenweir/llm';
import { BodyCopy, type Peeked } from './copy.js';
import type { BodyMemory } from './memory.js';

/** One request's body, from its first byte until it is let go. Its bytes count as they arrive, as a stated length proves nothing. */
export class BodyReading {
  /** How much of the body is read. A longer one could never fit in the limiter's memory. */
  readonly maxBytes: number;
  readonly #memory: BodyMemory;
  readonly #key: string;
  #bytes = 0;
  #copy: BodyCopy | undefined;
  #isReleased = false;

  constructor(memory: BodyMemory, key: string, maxBodyBytes: number) {
    this.maxBytes = Math.min(maxBodyBytes, memory.maxBytes);
    this.#memory = memory;
    this.#key = key;
  }

  /** Gives the copy that `source` writes. A compressed body has two copies, and counts as the larger. */
  copy(source: (copy: BodyCopy) => void): Promise<Peeked> {
    if (this.#isReleased) return Promise.reject(releasedError());
    this.#copy = new BodyCopy(this.maxBytes, (bytes) => this.#grow(bytes));
    return this.#copy.fill(source);
  }

  /** Has the body count as at least this much. It throws if there is no room for that. */
  weigh(bytes: number): void {
    if (bytes <= this.#bytes || this.#isReleased) return;
    const { maxBytes } = this.#memory;
    if (bytes > maxBytes)
      throw new BodyLimitError(`The request body would take up more than ${maxBytes} bytes of memory.`);
    this.#memory.grow(this.#key, this.#bytes, bytes);
    this.#bytes = bytes;
  }

  /** Stops reading the body and counting it. */
  release(reason?: unknown): void {
    if (this.#bytes > 0) this.#memory.release(this.#key, this.#bytes);
    this.#bytes = 0;
    this.#isReleased = true;
    if (this.#copy?.isOpen) this.#copy.fail(reason ?? releasedError());
  }

  /** This runs inside the server's own reading, where an error would end the process. */
  #grow(bytes: number): void {
    try {
      this.weigh(bytes);
    } catch (error) {
      this.release(error);
    }
  }
}

function releasedError(): Error {
  return new Error('The response began before the request had arrived.');
}

import { type Deferred, deferred } from '@tokenweir/common';
import { type ArrivingBody, joined } from './transport.js';

/** The sender is paused while this many bytes are unread. */
const HIGH_WATER_BYTES = 64 * 1024;

/** What a queue needs of whatever fills it. */
export interface Sender {
  resume(): void;
  abort(reason?: unknown): void;
}

/** Turns chunks that are pushed into chunks that are read. Those that have piled up are read as one. */
export class ChunkQueue implements ArrivingBody {
  onFailure: (() => void) | undefined;
  readonly #sender: Sender;
  #chunks: Buffer[] = [];
  #bytes = 0;
  #reading: Deferred<Buffer | undefined> | undefined;
  #ending: 'complete' | { readonly error: unknown } | undefined;

  constructor(sender: Sender) {
    this.#sender = sender;
  }

  /** Returns false if the sender should pause until it is resumed. */
  push(chunk: Buffer): boolean {
    if (this.#ending || chunk.length === 0) return true;
    const reading = this.#takeReading();
    if (reading) {
      reading.resolve(chunk);
    } else {
      this.#chunks.push(chunk);
      this.#bytes += chunk.length;
    }
    return this.#bytes < HIGH_WATER_BYTES;
  }

  end(): void {
    this.#ending ??= 'complete';
    this.#takeReading()?.resolve(undefined);
  }

  fail(error: unknown): void {
    if (this.#ending) return;
    this.#ending = { error };
    this.#takeReading()?.reject(error);
    this.onFailure?.();
  }

  read(): Promise<Buffer | undefined> {
    if (this.#chunks.length > 0) {
      const chunk = joined(this.#chunks);
      this.#chunks = [];
      this.#bytes = 0;
      if (chunk.length >= HIGH_WATER_BYTES && !this.#ending) this.#sender.resume();
      return Promise.resolve(chunk);
    }
    if (this.#ending)
      return this.#ending === 'complete' ? Promise.resolve(undefined) : Promise.reject(this.#ending.error);
    this.#reading = deferred();
    return this.#reading.promise;
  }

  cancel(reason?: unknown): void {
    const isArriving = !this.#ending;
    this.#chunks = [];
    this.end();
    if (isArriving) this.#sender.abort(reason);
  }

  #takeReading(): Deferred<Buffer | undefined> | undefined {
    const reading = this.#reading;
    this.#reading = undefined;
    return reading;
  }
}

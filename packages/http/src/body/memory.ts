import { nameOf } from '@tokenweir/common';
import { LimitError } from '@tokenweir/core';
import { type Door, refusal } from '@tokenweir/core/internal';

const NO_MEMORY = refusal('queue_full', 'Too many large requests are being served or waiting.');
/** Node reads this much of any body without being asked, so a smaller bound would save nothing. */
const LEAST_BYTES = 64 * 1024;

const memories = new WeakMap<Door, BodyMemory>();

/** Counts the bytes of the request bodies that one limiter has in memory, in all and for each key. */
export class BodyMemory {
  readonly maxBytes: number;
  #bytes = 0;
  readonly #byKey = new Map<string, number>();

  static of(door: Door): BodyMemory {
    if (!memories.has(door)) memories.set(door, new BodyMemory(Math.max(door.maxQueueBytes, LEAST_BYTES)));
    return memories.get(door)!;
  }

  private constructor(maxBytes: number) {
    this.maxBytes = maxBytes;
  }

  /**
   * Has a body of `from` bytes count as `to`, or throws a `LimitError`. It has to leave as much free as its key's other
   * bodies take up, so that one key cannot keep the others out.
   */
  grow(key: string, from: number, to: number): void {
    const name = nameOf(key);
    const others = (this.#byKey.get(name) ?? 0) - from;
    const free = this.maxBytes - (this.#bytes - from + to);
    if (others > free) throw new LimitError(NO_MEMORY);
    this.#bytes += to - from;
    this.#byKey.set(name, others + to);
  }

  release(key: string, bytes: number): void {
    const name = nameOf(key);
    const others = this.#byKey.get(name)! - bytes;
    this.#bytes -= bytes;
    if (others > 0) this.#byKey.set(name, others);
    else this.#byKey.delete(name);
  }
}

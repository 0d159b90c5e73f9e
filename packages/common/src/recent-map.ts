import { nameOf, shorten } from './shorten.js';

/**
 * Keeps at least the `capacity` keys that were used last, and twice that at most. When it is full, those that have not been
 * used since it was last full go. A hit is one look-up, with no list to keep in order as an LRU cache has.
 */
export class RecentMap<Value> {
  readonly #capacity: number;
  #recent = new Map<string, Value>();
  #earlier = new Map<string, Value>();

  constructor(capacity: number) {
    this.#capacity = capacity;
  }

  /** Each entry is in one of these. */
  get parts(): ReadonlyMap<string, Value>[] {
    return [this.#recent, this.#earlier];
  }

  /** This does not count as a use. */
  peek(key: string): Value | undefined {
    const name = nameOf(key);
    return this.#recent.get(name) ?? this.#earlier.get(name);
  }

  /** Gives the key's value, which `create` makes if there is none. */
  use(key: string, create: () => Value): Value {
    const name = nameOf(key);
    const recent = this.#recent.get(name);
    if (recent !== undefined) return recent;
    const value = this.#earlier.get(name) ?? create();
    this.#earlier.delete(name);
    if (this.#recent.size >= this.#capacity) [this.#earlier, this.#recent] = [this.#recent, new Map()];
    this.#recent.set(shorten(name), value);
    return value;
  }
}

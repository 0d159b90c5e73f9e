const SET_BITS = 17;
/** Two words that shared one slot would keep pushing each other out. */
const WAYS = 4;
/** A piece has at most 195 bytes, so its tokens fit in the low byte of a slot. The rest is its check hash. */
const TOKENS = 0xff;

const setOf = (hash: number): number => (hash >>> (32 - SET_BITS)) * WAYS;

/** The tokens of pieces, in a set-associative cache of 2 MB. It keeps hashes, never text. */
export class PieceCache {
  /** Within a set, the slot that was used last comes first. */
  readonly #slots = new Int32Array(WAYS << SET_BITS);

  /** The tokens of a piece, or 0 if they are not known. */
  get(hash: number, check: number): number {
    const set = setOf(hash);
    const slot = this.#slots[set]!;
    return ((slot ^ check) & ~TOKENS) === 0 ? slot & TOKENS : this.#getOlder(set, check);
  }

  set(hash: number, check: number, tokens: number): void {
    this.#putFirst(setOf(hash), WAYS - 1, (check & ~TOKENS) | tokens);
  }

  #getOlder(set: number, check: number): number {
    for (let way = 1; way < WAYS; way++) {
      const slot = this.#slots[set + way]!;
      if (((slot ^ check) & ~TOKENS) !== 0) continue;
      this.#putFirst(set, way, slot);
      return slot & TOKENS;
    }
    return 0;
  }

  /** Drops what is at `way`, and moves those before it back. */
  #putFirst(set: number, way: number, slot: number): void {
    const slots = this.#slots;
    for (let index = set + way; index > set; index--) slots[index] = slots[index - 1]!;
    slots[set] = slot;
  }
}

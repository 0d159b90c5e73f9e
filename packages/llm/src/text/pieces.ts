import type { Encoding } from './encoder.js';

/**
 * Cuts text into word-sized pieces, only where tiktoken's own pre-tokenizer also cuts, so the tokens of the pieces add
 * up to the tokens of the text. Pieces repeat far more often than texts do, which makes their counts worth keeping.
 */

/** Longer runs are cut anyway, because tiktoken's time grows with the square of a run's length. */
const MAX_PIECE_LENGTH = 64;

const UNCLASSIFIED = 0;
const LOWER = 1;
const UPPER = 2;
/** Letters without case, and combining marks. */
const CASELESS = 3;
const DIGIT = 4;
const SPACE = 5;
const NEWLINE = 6;
const APOSTROPHE = 7;
const SYMBOL = 8;
/** The last space before a word or symbol, which belongs to what follows it. */
const LEADING_SPACE = 9;

const LETTERS = [LOWER, UPPER, CASELESS];
const ALL = [...LETTERS, DIGIT, SPACE, NEWLINE, APOSTROPHE, SYMBOL, LEADING_SPACE];

/** Indexed by `before * 16 + after`: 1 where a piece ends between characters of those classes. */
export function cutsFor(encoding: Encoding): Uint8Array {
  const cuts = new Uint8Array(256);
  function cutBetween(befores: number[], afters: number[]): void {
    for (const before of befores) for (const after of afters) cuts[before * 16 + after] = 1;
  }
  cutBetween(ALL, [DIGIT, LEADING_SPACE]);
  cutBetween([DIGIT], ALL);
  cutBetween(LETTERS, [SPACE, NEWLINE, SYMBOL]);
  cutBetween([SYMBOL, APOSTROPHE], [SPACE]);
  cutBetween([NEWLINE], LETTERS);
  if (encoding === 'o200k_base') cutBetween([LOWER], [UPPER]);
  cuts[DIGIT * 16 + DIGIT] = 0;
  return cuts;
}

const CLASS_PATTERNS: readonly (readonly [RegExp, number])[] = [
  [/\p{Ll}/u, LOWER],
  [/[\p{Lu}\p{Lt}]/u, UPPER],
  [/[\p{L}\p{M}]/u, CASELESS],
  [/\p{N}/u, DIGIT],
  [/[\r\n]/, NEWLINE],
  [/\p{White_Space}/u, SPACE],
  [/'/, APOSTROPHE],
];

/** The class of each UTF-16 code unit, filled in as they are met. */
const classes = new Uint8Array(0x10000);

function classOf(code: number): number {
  if (classes[code] === UNCLASSIFIED) {
    const character = String.fromCharCode(code);
    classes[code] = CLASS_PATTERNS.find(([pattern]) => pattern.test(character))?.[1] ?? SYMBOL;
  }
  return classes[code]!;
}

export interface PieceVisitor {
  /** `hash` and `check` are independent 32-bit hashes of `text.slice(start, end)`. */
  visit(text: string, start: number, end: number, hash: number, check: number): void;
}

/** Random, so that nobody can craft a piece that passes for another. */
const SEED = (Math.random() * 2 ** 32) | 0;

/** Visits each piece of `text` in order. Allocates nothing. */
export function scanPieces(text: string, cuts: Uint8Array, visitor: PieceVisitor): void {
  const length = text.length;
  let start = 0;
  let before = UNCLASSIFIED;
  let hash = SEED;
  let check = SEED;
  for (let index = 0; index < length; index++) {
    const code = text.charCodeAt(index);
    let after = classes[code] || classOf(code);
    if (after === SPACE && index + 1 < length) {
      const following = classOf(text.charCodeAt(index + 1));
      if (following !== SPACE && following !== NEWLINE) after = LEADING_SPACE;
    }
    // Numbers split into threes, and a surrogate pair is never parted.
    const isFull = index - start >= (after === DIGIT ? 3 : MAX_PIECE_LENGTH + ((code & 0xfc00) === 0xdc00 ? 1 : 0));
    if (isFull || cuts[before * 16 + after] === 1) {
      visitor.visit(text, start, index, hash, check);
      start = index;
      hash = SEED;
      check = SEED;
    }
    hash = Math.imul(hash ^ code, 0x9e3779b1);
    check = Math.imul((check << 5) + (check >>> 27) + code, 0x85ebca6b);
    before = after;
  }
  if (length > 0) visitor.visit(text, start, length, hash, check);
}

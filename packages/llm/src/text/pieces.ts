import type { Encoding } from './encoder.js';

/**
 * Cuts text into word-sized pieces, where tiktoken's own pre-tokenizer cuts, so the tokens of the pieces add up to
 * the tokens of the text, bar rare mixes of white space and apostrophes. Pieces repeat far more often than texts do, which makes their counts worth keeping.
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
/** The second half of a surrogate pair, which is never parted from the first. */
const PAIR_END = 10;
/** A symbol after another, or after a space. Unlike a lone one, it does not belong to the word that follows. */
const SYMBOL_RUN = 11;

const LETTERS = [LOWER, UPPER, CASELESS];
const ALL = [...LETTERS, DIGIT, SPACE, NEWLINE, APOSTROPHE, SYMBOL, LEADING_SPACE, PAIR_END, SYMBOL_RUN];

/** Indexed by `before * 16 + after`: 1 where a piece ends between characters of those classes. */
export function cutsFor(encoding: Encoding): Uint8Array {
  const cuts = new Uint8Array(256);
  function cutBetween(befores: number[], afters: number[]): void {
    for (const before of befores) for (const after of afters) cuts[before * 16 + after] = 1;
  }
  cutBetween(ALL, [DIGIT, LEADING_SPACE]);
  cutBetween([DIGIT], ALL);
  cutBetween(LETTERS, [SPACE, NEWLINE, SYMBOL]);
  cutBetween([SYMBOL, APOSTROPHE, PAIR_END, SYMBOL_RUN], [SPACE]);
  cutBetween([NEWLINE, SYMBOL_RUN], LETTERS);

  if (encoding === 'o200k_base') cutBetween([LOWER], [UPPER]);
  cuts[DIGIT * 16 + DIGIT] = 0;
  return cuts;
}

/** By the class of the next character: the class that a space has. */
const LEADS = Uint8Array.from({ length: 16 }, (_, next) =>
  next === SPACE || next === NEWLINE ? SPACE : LEADING_SPACE,
);

/** Indexed by `before * 16 + class`: what that character is to the one after it. */
const LOOKING_BACK = Uint8Array.from({ length: 256 }, (_, index) => {
  const [before, own] = [index >> 4, index & 15];
  const isSymbol = own === SYMBOL || own === APOSTROPHE;
  return isSymbol && [SYMBOL, APOSTROPHE, SYMBOL_RUN, LEADING_SPACE, PAIR_END].includes(before) ? SYMBOL_RUN : own;
});

/** By class: the length of piece that a character no longer joins. Numbers split into threes. */
const LONGEST_RUNS = Uint8Array.from({ length: 16 }, (_, own) =>
  own === DIGIT ? 3 : MAX_PIECE_LENGTH + Number(own === PAIR_END),
);

const CLASS_PATTERNS: readonly (readonly [RegExp, number])[] = [
  [/\p{Ll}/u, LOWER],
  [/[\p{Lu}\p{Lt}]/u, UPPER],
  [/[\p{L}\p{M}]/u, CASELESS],
  [/\p{N}/u, DIGIT],
  [/[\r\n]/, NEWLINE],
  [/\p{White_Space}/u, SPACE],
  [/'/, APOSTROPHE],
  [/[\udc00-\udfff]/, PAIR_END],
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

/** The longest text that `scanPieces` takes. */
export const MAX_SCAN_LENGTH = 64_000;

/** Random, so that nobody can craft a piece that passes for another. */
const SEED = (Math.random() * 2 ** 32) | 0;

const addToHash = (hash: number, code: number): number => Math.imul(hash ^ code, 0x9e3779b1);
const addToCheck = (check: number, code: number): number =>
  Math.imul(((check << 5) | (check >>> 27)) ^ code, 0x85ebca6b);

/** Gives the hashes that each token of a `vocabulary` has as a piece. It leaves out those that are not whole characters. */
export function hashTokens(vocabulary: string, onToken: (hash: number, check: number) => void): void {
  let hash = SEED;
  let check = SEED;
  let isWhole = true;
  for (let index = 0; index < vocabulary.length; index++) {
    const code = vocabulary.charCodeAt(index);
    if (code === 0) {
      if (isWhole) onToken(hash, check);
      hash = check = SEED;
      isWhole = true;
    } else {
      hash = addToHash(hash, code);
      check = addToCheck(check, code);
      isWhole &&= code !== 0xfffd;
    }
  }
}

const codes = new Uint16Array(MAX_SCAN_LENGTH + 1);
const codeBytes = Buffer.from(codes.buffer);

/** What the last scan found. For each piece: where it ends, and two independent 32-bit hashes of it. */
export const pieces: Int32Array = new Int32Array(3 * (MAX_SCAN_LENGTH + 1));

/** Fills in `pieces`, and returns how many cells of it. Allocates nothing. */
export function scanPieces(text: string, cuts: Uint8Array): number {
  const found = pieces;
  const length = text.length;
  codeBytes.write(text, 'utf16le');
  codes[length] = 0x0a;
  let cells = 0;
  let start = 0;
  let before = UNCLASSIFIED;
  let hash = SEED;
  let check = SEED;
  for (let index = 0; index < length; ) {
    let code = codes[index]!;
    let own = classes[code] || classOf(code);
    if (own === SPACE) own = LEADS[classes[codes[index + 1]!] || classOf(codes[index + 1]!)]!;
    if (cuts[before * 16 + own] === 1 || index - start >= LONGEST_RUNS[own]!) {
      found[cells++] = index;
      found[cells++] = hash;
      found[cells++] = check;
      start = index;
      hash = check = SEED;
    }
    // Nothing cuts before a to z that follows a letter or a leading space, and most text is such runs.
    const runStart = index;
    const runEnd = own <= UPPER || own === LEADING_SPACE ? start + MAX_PIECE_LENGTH : index;
    do {
      hash = addToHash(hash, code);
      check = addToCheck(check, code);
      code = codes[++index]!;
    } while ((code - 0x61) >>> 0 < 26 && index < runEnd);
    before = index - runStart > 1 ? LOWER : LOOKING_BACK[before * 16 + own]!;
  }
  found[cells] = length;
  found[cells + 1] = hash;
  found[cells + 2] = check;
  return length === 0 ? 0 : cells + 3;
}

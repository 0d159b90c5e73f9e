import type { Encoder } from './encoder.js';
import { type PieceVisitor, scanPieces } from './pieces.js';
import { spread } from './sample.js';

const SLOT_BITS = 18;

/** How much goes to tiktoken for one request, in characters. About 3 ms; the rest is inferred from that sample. */
const ENCODE_BUDGET = 12_000;
/** What tiktoken spends on starting a piece, in characters of the budget. */
const PIECE_COST = 6;

interface UnseenPiece {
  readonly text: string;
  readonly slot: number;
  readonly check: number;
  tokens: number;
}

export interface PieceCounts {
  /** Tokens of each text. */
  readonly tokens: number[];
  /** False when some pieces were inferred rather than encoded. */
  readonly exact: boolean;
}

/** Counts texts piece by piece, and asks tiktoken only about pieces it has not met. It keeps hashes, never text. */
export class PieceCounter implements PieceVisitor {
  readonly #encode: Encoder;
  /**
   * Pairs of a piece's check hash and its tokens. A newcomer overwrites whatever has its slot. During a count, a
   * negative value marks a piece that awaits encoding, and is the complement of its index in `#unseen`.
   */
  readonly #slots = new Int32Array(2 << SLOT_BITS);
  #unseen: UnseenPiece[] = [];
  /** Each appearance of an unseen piece, in text order. */
  #appearances: UnseenPiece[] = [];
  #knownTokens = 0;

  constructor(encode: Encoder) {
    this.#encode = encode;
  }

  count(texts: readonly string[]): PieceCounts {
    const tokens: number[] = [];
    const appearanceEnds: number[] = [];
    for (const text of texts) {
      this.#knownTokens = 0;
      scanPieces(text, this);
      tokens.push(this.#knownTokens);
      appearanceEnds.push(this.#appearances.length);
    }
    if (this.#unseen.length === 0) return { tokens, exact: true };

    const unseen = this.#unseen;
    const appearances = this.#appearances;
    this.#unseen = [];
    this.#appearances = [];
    const exact = this.#resolve(unseen);
    let next = 0;
    for (const [index, end] of appearanceEnds.entries()) {
      while (next < end) tokens[index]! += appearances[next++]!.tokens;
    }
    return { tokens, exact };
  }

  visit(text: string, start: number, end: number, hash: number, check: number): void {
    const slots = this.#slots;
    const slot = (hash >>> (32 - SLOT_BITS)) * 2;
    let tokens = slots[slot] === check ? slots[slot + 1]! : 0;
    if (tokens > 0) {
      this.#knownTokens += tokens;
      return;
    }
    if (tokens === 0) {
      tokens = ~this.#unseen.length;
      slots[slot] = check;
      slots[slot + 1] = tokens;
      this.#unseen.push({ text: text.slice(start, end), slot, check, tokens: 0 });
    }
    this.#appearances.push(this.#unseen[~tokens]!);
  }

  /** Gives every piece its `tokens`, and says whether all were encoded. */
  #resolve(unseen: readonly UnseenPiece[]): boolean {
    let cost = 0;
    for (const piece of unseen) {
      cost += piece.text.length + PIECE_COST;
      this.#slots[piece.slot + 1] = 0;
    }
    const exact = cost <= ENCODE_BUDGET;
    const sample = exact
      ? unseen
      : spread(unseen.length, Math.ceil((unseen.length * ENCODE_BUDGET) / cost)).map((index) => unseen[index]!);

    const counts = this.#encode(sample.map((piece) => piece.text));
    let sampleTokens = 0;
    let sampleLength = 0;
    for (const [index, piece] of sample.entries()) {
      piece.tokens = counts[index]!;
      this.#slots[piece.slot] = piece.check;
      this.#slots[piece.slot + 1] = piece.tokens;
      sampleTokens += piece.tokens;
      sampleLength += piece.text.length;
    }
    if (!exact) for (const piece of unseen) piece.tokens ||= (piece.text.length * sampleTokens) / sampleLength;
    return exact;
  }
}

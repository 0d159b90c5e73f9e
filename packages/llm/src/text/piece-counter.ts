import { type Encoder, type Encoding, loadEncoder } from './encoder.js';
import { cutsFor, type PieceVisitor, scanPieces } from './pieces.js';
import { spread } from './sample.js';

const SLOT_BITS = 18;

/**
 * New pieces go to tiktoken as they are met, until they have cost this much. As much again is spent on a sample of
 * the rest. Each half takes about 1.5 ms.
 */
const ENCODE_BUDGET = 6000;

/** Roughly tiktoken's time for a piece, in quarters of a microsecond. It grows faster than the length. */
function costOf(length: number): number {
  return 6 + length + (length * length) / 48;
}

/** Counts texts piece by piece, and asks tiktoken only about pieces it has not met. It keeps hashes, never text. */
export class PieceCounter implements PieceVisitor {
  readonly #encode: Encoder;
  readonly #cuts: Uint8Array;
  /** Pairs of a piece's check hash and its tokens. A newcomer overwrites whatever has its slot. */
  readonly #slots = new Int32Array(2 << SLOT_BITS);
  #budget = ENCODE_BUDGET;
  #tokens = 0;
  /** New pieces that came after the budget ran out. */
  #deferred: string[] = [];

  constructor(encoding: Encoding) {
    this.#encode = loadEncoder(encoding);
    this.#cuts = cutsFor(encoding);
  }

  /** Whether every count since the last `finish` was complete. */
  get isExact(): boolean {
    return this.#deferred.length === 0;
  }

  /** The tokens of `text`, less those of any pieces that are left for `finish`. */
  count(text: string): number {
    this.#tokens = 0;
    scanPieces(text, this.#cuts, this);
    return this.#tokens;
  }

  /** Ends one request's counting, and gives an estimate of the tokens that its counts left out. */
  finish(): number {
    const deferred = this.#deferred;
    this.#budget = ENCODE_BUDGET;
    if (deferred.length === 0) return 0;
    this.#deferred = [];

    let length = 0;
    let cost = 0;
    for (const piece of deferred) {
      length += piece.length;
      cost += costOf(piece.length);
    }
    let sampleTokens = 0;
    let sampleLength = 0;
    for (const index of spread(deferred.length, Math.ceil(deferred.length * Math.min(ENCODE_BUDGET / cost, 1)))) {
      sampleTokens += this.#encode(deferred[index]!);
      sampleLength += deferred[index]!.length;
    }
    return (length * sampleTokens) / sampleLength;
  }

  visit(text: string, start: number, end: number, hash: number, check: number): void {
    const slots = this.#slots;
    const slot = (hash >>> (32 - SLOT_BITS)) * 2;
    if (slots[slot] === check) {
      this.#tokens += slots[slot + 1]!;
    } else if (this.#budget > 0) {
      const tokens = this.#encode(text.slice(start, end));
      slots[slot] = check;
      slots[slot + 1] = tokens;
      this.#tokens += tokens;
      this.#budget -= costOf(end - start);
    } else {
      this.#deferred.push(text.slice(start, end));
    }
  }
}

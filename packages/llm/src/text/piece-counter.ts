import { type Encoder, type Encoding, loadEncoder } from './encoder.js';
import { PieceCache } from './piece-cache.js';
import { cutsFor, hashTokens, pieces, scanPieces } from './pieces.js';
import { spread } from './sample.js';

/**
 * New pieces go to tiktoken as they are met, until they have cost this much. As much again is spent on a sample of
 * the rest. Each half takes about a millisecond.
 */
const ENCODE_BUDGET = 6000;

/** Roughly tiktoken's time for a piece, in sixths of a microsecond. It grows faster than the length. */
function costOf(length: number): number {
  return 4 + length + (length * length) / 48;
}

/** Counts texts piece by piece, and asks tiktoken only about pieces it has not met. */
export class PieceCounter {
  readonly #encoder: Encoder;
  readonly #cuts: Uint8Array;
  readonly #known = new PieceCache();
  #budget = ENCODE_BUDGET;
  /** New pieces that came after the budget ran out. */
  #deferred: string[] = [];

  constructor(encoding: Encoding) {
    this.#encoder = loadEncoder(encoding);
    this.#cuts = cutsFor(encoding);
    // Most pieces are one token. Knowing those takes 50 ms once, and halves the time for unseen source code.
    hashTokens(this.#encoder.vocabulary(), (hash, check) => this.#known.set(hash, check, 1));
  }

  /** Whether every count since the last `finish` was complete. */
  get isExact(): boolean {
    return this.#deferred.length === 0;
  }

  /** The tokens of `text`, less those of any pieces that are left for `finish`. */
  count(text: string): number {
    const known = this.#known;
    const cells = scanPieces(text, this.#cuts);
    let tokens = 0;
    for (let cell = 0; cell < cells; cell += 3) {
      const hash = pieces[cell + 1]!;
      const check = pieces[cell + 2]!;
      tokens +=
        known.get(hash, check) ||
        this.#countNew(text.slice(cell === 0 ? 0 : pieces[cell - 3], pieces[cell]), hash, check);
    }
    return tokens;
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
      sampleTokens += this.#encoder.count(deferred[index]!);
      sampleLength += deferred[index]!.length;
    }
    return (length * sampleTokens) / sampleLength;
  }

  #countNew(piece: string, hash: number, check: number): number {
    if (this.#budget <= 0) {
      this.#deferred.push(piece);
      return 0;
    }
    const tokens = this.#encoder.count(piece);
    this.#known.set(hash, check, tokens);
    this.#budget -= costOf(piece.length);
    return tokens;
  }
}

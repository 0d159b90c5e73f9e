import { LRUCache } from 'lru-cache';
import type { Encoding } from './encoder.js';
import { PieceCounter } from './piece-counter.js';
import { sampleWindows } from './sample.js';

/** Up to this many characters of new text in a request are read whole. More than that is sampled. */
const SCAN_LIMIT = 64_000;
/** Shorter texts are as quick to scan as to look up. */
const MIN_REMEMBERED_LENGTH = 128;
const REMEMBERED_CHARACTERS = 8_000_000;

function isWorthRemembering(text: string): boolean {
  return text.length >= MIN_REMEMBERED_LENGTH && text.length <= SCAN_LIMIT;
}

class TextCounter {
  readonly #pieces: PieceCounter;
  /** System prompts and earlier turns come again with every request of a conversation. */
  readonly #remembered = new LRUCache<string, number>({
    max: 20_000,
    maxSize: REMEMBERED_CHARACTERS,
    sizeCalculation: (_tokens, text) => text.length,
  });

  constructor(encoding: Encoding) {
    this.#pieces = new PieceCounter(encoding);
  }

  count(texts: readonly string[]): number {
    let total = 0;
    let freshLength = 0;
    let fresh: string[] | undefined;
    for (let index = 0; index < texts.length; index++) {
      const text = texts[index]!;
      const tokens = isWorthRemembering(text) ? this.#remembered.get(text) : undefined;
      if (tokens === undefined) {
        fresh?.push(text);
        freshLength += text.length;
      } else {
        fresh ??= texts.slice(0, index);
        total += tokens;
      }
    }
    const isTooLong = freshLength > SCAN_LIMIT;
    return total + (isTooLong ? this.#countSample(fresh ?? texts, freshLength) : this.#countWhole(fresh ?? texts));
  }

  #countWhole(texts: readonly string[]): number {
    let total = 0;
    for (const text of texts) {
      const tokens = this.#pieces.count(text);
      if (this.#pieces.isExact && isWorthRemembering(text)) this.#remembered.set(text, tokens);
      total += tokens;
    }
    return total + this.#pieces.finish();
  }

  #countSample(texts: readonly string[], length: number): number {
    let sampleTokens = 0;
    let sampleLength = 0;
    for (const window of sampleWindows(texts, length)) {
      sampleTokens += this.#pieces.count(window);
      sampleLength += window.length;
    }
    return ((sampleTokens + this.#pieces.finish()) * length) / sampleLength;
  }
}

const counters: Partial<Record<Encoding, TextCounter>> = {};

function counterFor(encoding: Encoding): TextCounter {
  counters[encoding] ??= new TextCounter(encoding);
  return counters[encoding];
}

/** The tokens of all `texts` together, in bounded time. Fractional when part of it was inferred from a sample. */
export function countTokens(texts: readonly string[], encoding: Encoding): number {
  return texts.length === 0 ? 0 : counterFor(encoding).count(texts);
}

/** Loads the tokenizer now, so that no request has to wait for it. */
export function loadTokenizer(): void {
  counterFor('o200k_base');
  counterFor('cl100k_base');
}

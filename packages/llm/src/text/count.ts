import { copyOf, processWide } from '@tokenweir/common';
import { LRUCache } from 'lru-cache';
import type { Encoding } from './encoder.js';
import { PieceCounter } from './piece-counter.js';
import { MAX_SCAN_LENGTH } from './pieces.js';
import { sampleWindows } from './sample.js';

/** Shorter texts are as quick to scan as to look up. */
const MIN_REMEMBERED_LENGTH = 128;
const REMEMBERED_CHARACTERS = 8_000_000;
const SEEN_SLOTS = 2 ** 15;

function isWorthRemembering(text: string): boolean {
  return text.length >= MIN_REMEMBERED_LENGTH && text.length <= MAX_SCAN_LENGTH;
}

/** From a few of its characters, since comparing two texts is far quicker than hashing one. A clash is only a miss. */
function fingerprintOf(text: string): number {
  let fingerprint = text.length;
  for (let index = 0; index < 32; index++) {
    fingerprint = Math.imul(fingerprint ^ text.charCodeAt((((text.length - 1) * index) / 31) | 0), 0x9e3779b1);
  }
  return fingerprint >> 2;
}

class TextCounter {
  readonly #pieces: PieceCounter;
  /** System prompts and earlier turns come again with every request of a conversation. */
  readonly #remembered = new LRUCache<number, { readonly text: string; readonly tokens: number }>({
    max: 20_000,
    maxSize: REMEMBERED_CHARACTERS,
    sizeCalculation: ({ text }) => text.length,
  });
  /** The fingerprints of recent texts. Most never come again, and keeping those adds 5 µs to a 2 KB request. */
  readonly #seen = new Int32Array(SEEN_SLOTS);

  constructor(encoding: Encoding) {
    this.#pieces = new PieceCounter(encoding);
  }

  count(texts: readonly string[]): number {
    let total = 0;
    let freshLength = 0;
    let fresh: string[] | undefined;
    for (let index = 0; index < texts.length; index++) {
      const text = texts[index]!;
      const known = isWorthRemembering(text) ? this.#remembered.get(fingerprintOf(text)) : undefined;
      if (known?.text !== text) {
        fresh?.push(text);
        freshLength += text.length;
      } else {
        fresh ??= texts.slice(0, index);
        total += known.tokens;
      }
    }
    const isTooLong = freshLength > MAX_SCAN_LENGTH;
    return total + (isTooLong ? this.#countSample(fresh ?? texts, freshLength) : this.#countWhole(fresh ?? texts));
  }

  #countWhole(texts: readonly string[]): number {
    let total = 0;
    for (const text of texts) {
      const tokens = this.#pieces.count(text);
      if (this.#pieces.isExact && isWorthRemembering(text)) this.#rememberIfSeen(text, tokens);
      total += tokens;
    }
    return total + this.#pieces.finish();
  }

  #rememberIfSeen(text: string, tokens: number): void {
    const fingerprint = fingerprintOf(text);
    const slot = (fingerprint >> 15) & (SEEN_SLOTS - 1);
    if (this.#seen[slot] === fingerprint) this.#remembered.set(fingerprint, { text: copyOf(text), tokens });
    else this.#seen[slot] = fingerprint;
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

/** Each is loaded by the first text that needs it. */
const counters = processWide<Partial<Record<Encoding, TextCounter>>>('counters', {});

function counterFor(encoding: Encoding): TextCounter {
  counters[encoding] ??= new TextCounter(encoding);
  return counters[encoding];
}

/** The tokens of all `texts` together, in bounded time. Fractional when part of it was inferred from a sample. */
export function countTokens(texts: readonly string[], encoding: Encoding): number {
  return texts.length === 0 ? 0 : counterFor(encoding).count(texts);
}

/** For text whose model is not known. The encodings differ too little to load one for it. */
export function countInAnyEncoding(texts: readonly string[]): number {
  return countTokens(texts, counters.cl100k_base && !counters.o200k_base ? 'cl100k_base' : 'o200k_base');
}

import { copyOf } from '@tokenweir/common';

/** The stride is 1 for this many texts, and doubles whenever the stream has doubled in length. */
const TEXTS_AT_FULL_RATE = 256;
const MAX_KEPT_TEXTS = 256;
/** The characters that are kept, in all and of one text. */
const MAX_KEPT_LENGTH = 8 * 1024;
const MAX_TEXT_LENGTH = MAX_KEPT_LENGTH / 2;
/** V8 makes a slice of this length or more a view of the whole, and keeps a node for each string that is appended. */
const MIN_VIEW_LENGTH = 13;
const APPENDS_PER_COPY = 32;
const MAX_RANK = 30;

export const BYTES_PER_TOKEN = 4;

/** Counts the tokens of texts. */
export type CountTexts = (texts: readonly string[]) => number;

/** The finalizer of MurmurHash3. */
function hash(value: number): number {
  const first = Math.imul(value ^ (value >>> 16), 0x85ebca6b);
  const second = Math.imul(first ^ (first >>> 13), 0xc2b2ae35);
  return second ^ (second >>> 16);
}

/**
 * The rounds that a position wins in a knockout between neighbours, where a hash decides each match. Every block of
 * `2 ** rank` positions has exactly one of that rank or more, at a place that follows no period.
 */
function rankOf(position: number): number {
  let rank = 0;
  for (let place = position; rank < MAX_RANK; place >>>= 1, rank++) {
    if ((hash((place >>> 1) * 32 + rank + 1) & 1) !== (place & 1)) break;
  }
  return rank;
}

/** Whether `position` is the one that stands for its block of `stride`, which is a power of two. */
export const isSampled = (position: number, stride: number): boolean => stride === 1 || 1 << rankOf(position) >= stride;

/** Keeps the texts of the highest ranks, as many as fit in a few kilobytes. */
class Reservoir {
  /** The texts, one after another. A string for each would take several times the memory. */
  #joined = '';
  readonly #lengths = new Uint16Array(MAX_KEPT_TEXTS);
  readonly #ranks = new Uint8Array(MAX_KEPT_TEXTS);
  #size = 0;
  #offered = 0;
  #leastRank = 0;

  /** A text that stands for `weight` of them is that many times as likely to be kept. */
  offer(whole: string, weight: number): void {
    const rank = rankOf(this.#offered++) + Math.log2(weight);
    if (rank < this.#leastRank) return;
    const text = whole.slice(0, MAX_TEXT_LENGTH);
    this.#joined += text.length < MIN_VIEW_LENGTH ? text : copyOf(text);
    this.#lengths[this.#size] = text.length;
    this.#ranks[this.#size++] = rank;
    if (this.#size % APPENDS_PER_COPY === 0) this.#joined = copyOf(this.#joined);
    while (this.#size === MAX_KEPT_TEXTS || this.#joined.length > MAX_KEPT_LENGTH) this.#dropLeastRank();
  }

  texts(): string[] {
    const texts: string[] = [];
    for (let index = 0, start = 0; index < this.#size; start += this.#lengths[index++]!) {
      texts.push(this.#joined.slice(start, start + this.#lengths[index]!));
    }
    return texts;
  }

  #dropLeastRank(): void {
    const kept: string[] = [];
    this.#leastRank++;
    this.texts().forEach((text, index) => {
      if (this.#ranks[index]! < this.#leastRank) return;
      this.#lengths[kept.length] = text.length;
      this.#ranks[kept.length] = this.#ranks[index]!;
      kept.push(text);
    });
    this.#size = kept.length;
    this.#joined = copyOf(kept.join(''));
  }
}

/**
 * Estimates the tokens of any number of texts, as their size times the tokens per byte of a few that it keeps. Sizes are
 * in UTF-8, because tokens per byte differ far less between languages than tokens per character.
 */
export class TextSample {
  /** It is to be given one text in every `stride`, which `isSampled` chooses. */
  stride = 1;
  /** The number and the size of the texts that the given ones stand for. */
  #texts = 0;
  #bytes = 0;
  readonly #reservoir = new Reservoir();

  add(whole: string): void {
    this.#texts += this.stride;
    this.#bytes += Buffer.byteLength(whole) * this.stride;
    if (whole !== '') this.#reservoir.offer(whole, this.stride);
    if (this.#texts === TEXTS_AT_FULL_RATE * this.stride) this.stride *= 2;
  }

  /** The tokens of all the texts, of which there were `total`. */
  tokens(count: CountTexts, total: number): number {
    const kept = this.#reservoir.texts();
    const keptBytes = kept.reduce((sum, text) => sum + Buffer.byteLength(text), 0);
    const tokensPerByte = keptBytes > 0 ? count(kept) / keptBytes : 1 / BYTES_PER_TOKEN;
    return ((this.#bytes * total) / (this.#texts || 1)) * tokensPerByte;
  }
}

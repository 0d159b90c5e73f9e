import { copyOf } from './event-parser.js';

const MAX_TEXTS = 256;
/** The characters that are kept, in all and of one text. Of the rest only the length is. */
const MAX_KEPT_LENGTH = 8 * 1024;
const MAX_TEXT_LENGTH = MAX_KEPT_LENGTH / 2;
/** V8 makes a slice of this length or more a view of the whole, and keeps a node for each string that is appended. */
const MIN_VIEW_LENGTH = 13;
const APPENDS_PER_COPY = 32;

export const BYTES_PER_TOKEN = 4;

/** Counts the tokens of texts. */
export type CountTexts = (texts: readonly string[]) => number;

/** An even sample of any number of texts, in a few kilobytes. */
export class TextSample {
  /** It is to be given every `stride`th text. */
  stride = 1;
  #size = 0;
  readonly #lengths = new Uint16Array(MAX_TEXTS);
  /** Every `#keptStride`th text, one after another. A string for each would take several times the memory. */
  #kept = '';
  #keptStride = 1;
  /** The characters that were cut off long texts, scaled up to all the texts. */
  #cutLength = 0;

  add(whole: string): void {
    const text = whole.slice(0, MAX_TEXT_LENGTH);
    this.#cutLength += (whole.length - text.length) * this.stride;
    if (this.#isKept(this.#size, this.#keptStride)) this.#kept += text.length < MIN_VIEW_LENGTH ? text : copyOf(text);
    this.#lengths[this.#size++] = text.length;
    if (this.#size === MAX_TEXTS) this.#halve();
    else if (this.#size % APPENDS_PER_COPY === 0) this.#kept = copyOf(this.#kept);
    while (this.#kept.length > MAX_KEPT_LENGTH) this.#keepEvery(this.#keptStride * 2);
  }

  /** The tokens of all the texts, of which there were `total`. */
  tokens(count: CountTexts, total: number): number {
    const { length: keptLength } = this.#kept;
    const tokensPerCharacter = keptLength > 0 ? count(this.#texts(this.#keptStride)) / keptLength : 1 / BYTES_PER_TOKEN;
    const sampledLength = this.#lengths.subarray(0, this.#size).reduce((sum, length) => sum + length, 0);
    return (this.#cutLength + (sampledLength * total) / (this.#size || 1)) * tokensPerCharacter;
  }

  #isKept(index: number, keptStride: number): boolean {
    return ((index + 1) * this.stride) % keptStride === 0;
  }

  /** Those of the kept texts that a `keptStride` would keep, unless they are empty. */
  #texts(keptStride: number): string[] {
    const texts: string[] = [];
    for (let index = 0, start = 0; index < this.#size; index++) {
      if (!this.#isKept(index, this.#keptStride)) continue;
      const end = start + this.#lengths[index]!;
      if (end > start && this.#isKept(index, keptStride)) texts.push(this.#kept.slice(start, end));
      start = end;
    }
    return texts;
  }

  #keepEvery(keptStride: number): void {
    this.#kept = this.#texts(keptStride).join('');
    this.#keptStride = keptStride;
  }

  #halve(): void {
    if (this.#keptStride === this.stride) this.#keepEvery(this.stride * 2);
    this.#size /= 2;
    this.stride *= 2;
    for (let index = 0; index < this.#size; index++) this.#lengths[index] = this.#lengths[2 * index + 1]!;
  }
}

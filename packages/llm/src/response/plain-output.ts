import { StringDecoder } from 'node:string_decoder';
import { copyOf } from '@tokenweir/common';
import type { Chunk } from './event-parser.js';
import { type CountTexts, isSampled, TextSample } from './text-sample.js';

/** Text is sampled in windows of this many characters, so that how it was cut into chunks makes no difference. */
const WINDOW_LENGTH = 512;

/** Estimates the tokens of a response that is plain text. */
export class PlainOutput {
  readonly #decoder = new StringDecoder();
  readonly #sample = new TextSample();
  #windows = 0;
  /** The text after the last whole window. */
  #rest = '';

  write(chunk: Chunk): void {
    const text = this.#rest + (typeof chunk === 'string' ? chunk : this.#decoder.write(chunk));
    let start = 0;
    for (; start + WINDOW_LENGTH <= text.length; start += WINDOW_LENGTH) {
      if (isSampled(this.#windows++, this.#sample.stride)) this.#sample.add(text.slice(start, start + WINDOW_LENGTH));
    }
    this.#rest = start === 0 ? text : copyOf(text.slice(start));
  }

  tokens(count: CountTexts): number {
    return Math.round(this.#sample.tokens(count, this.#windows) + (this.#rest === '' ? 0 : count([this.#rest])));
  }
}

import { copyOf } from '@tokenweir/common';
import { FORMATS } from '../formats/index.js';
import { isObject, parseJson } from '../json.js';
import { NEWEST } from '../models.js';
import { Tally } from '../tally.js';
import { EventTemplate } from './event-template.js';
import { BYTES_PER_TOKEN, type CountTexts, isSampled, TextSample } from './text-sample.js';

/** A longer document is not sampled, as it would stand for others that are nothing like it. */
const MAX_SAMPLED_LENGTH = 16 * 1024;
/** A long document is parsed once more than this many have followed it. Until then it may be the closing one. */
const CLOSING_DOCUMENTS = 2;

/** The output in one document: its texts, and the tokens of whatever is not text. */
type Output = Pick<Tally, 'texts' | 'tokens'>;

const NO_OUTPUT: Output = { texts: [], tokens: 0 };

const lengthOf = (texts: readonly string[]): number => texts.reduce((sum, text) => sum + text.length, 0);

function outputOf(json: string): Output {
  const tally = new Tally(NEWEST.openai);
  const document = parseJson(json);
  try {
    if (document === undefined) tally.text(json === '[DONE]' ? '' : copyOf(json));
    else if (!isObject(document) || !FORMATS.some((format) => format.tallyOutput?.(document, tally)))
      tally.strings(document);
  } catch {
    // This runs inside the app's own write, which no document may make fail.
    tally.tokens += json.length / BYTES_PER_TOKEN;
  }
  return tally;
}

/**
 * Estimates a response's output for when it reports no usage. Most responses do report it, so this only keeps the text
 * of an even sample of the documents, and counts it if asked.
 */
export class OutputSample {
  #seen = 0;
  /** It is made for the second short document. */
  #sample: TextSample | undefined;
  #template: EventTemplate | undefined;
  /** The first short document, until another comes. A whole reply has only one, which seldom needs parsing. */
  #only: string | undefined;
  /** The latest long document, which is often the one with the usage and then never needs parsing. */
  #long: string | Output = NO_OUTPUT;
  #seenBeforeLong = 0;
  #otherTokens = 0;

  add(json: string, skippedBytes: number): void {
    if (skippedBytes > 0) this.#otherTokens += skippedBytes / BYTES_PER_TOKEN;
    if (json.length > MAX_SAMPLED_LENGTH) {
      const { texts, tokens } = this.#longOutput();
      this.#otherTokens += tokens + lengthOf(texts) / BYTES_PER_TOKEN;
      this.#long = json;
      this.#seenBeforeLong = this.#seen;
    } else if (++this.#seen === 1) {
      this.#only = json;
    } else {
      this.#sample ??= new TextSample();
      if (this.#only !== undefined) this.#take(this.#only, this.#sample);
      this.#only = undefined;
      if (isSampled(this.#seen - 1, this.#sample.stride)) this.#take(json, this.#sample);
      if (this.#seen === this.#seenBeforeLong + CLOSING_DOCUMENTS + 1) this.#long = this.#longOutput();
    }
  }

  tokens(count: CountTexts): number {
    const wholes = [this.#longOutput(), this.#only === undefined ? NO_OUTPUT : outputOf(this.#only)];
    const whole = wholes.reduce((sum, { texts, tokens }) => sum + tokens + (texts.length > 0 ? count(texts) : 0), 0);
    return Math.round(this.#otherTokens + whole + (this.#sample?.tokens(count, this.#seen) ?? 0));
  }

  #longOutput(): Output {
    return typeof this.#long === 'string' ? outputOf(this.#long) : this.#long;
  }

  #take(json: string, sample: TextSample): void {
    sample.add(this.#template?.textOf(json) ?? this.#parse(json, sample.stride));
  }

  /** The text of a document that stands for `weight` of them. Its other output is counted at once. */
  #parse(json: string, weight: number): string {
    const { texts, tokens } = outputOf(json);
    this.#otherTokens += tokens * weight;
    if (texts.length === 1 && tokens === 0) this.#template = EventTemplate.of(json, texts[0]!) ?? this.#template;
    return texts.join('');
  }
}

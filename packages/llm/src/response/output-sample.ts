import { FORMATS } from '../formats/index.js';
import { isObject, parseJson } from '../json.js';
import { NEWEST } from '../models.js';
import { BodyLimitError, Tally } from '../tally.js';

const MAX_DOCUMENTS = 256;
/** A longer document is judged by the length of its text, rather than kept. */
const MAX_KEPT_LENGTH = 16 * 1024;

export const BYTES_PER_TOKEN = 4;

/** Counts the tokens of texts. */
export type CountTexts = (texts: readonly string[]) => number;

const byLength: CountTexts = (texts) => texts.reduce((sum, text) => sum + text.length, 0) / BYTES_PER_TOKEN;

function outputTokensOf(documents: readonly string[], count: CountTexts): number {
  const tally = new Tally(NEWEST.openai);
  for (const json of documents) {
    const document = parseJson(json);
    try {
      if (document === undefined) tally.text(json === '[DONE]' ? '' : json);
      else if (!isObject(document) || !FORMATS.some((format) => format.tallyOutput?.(document, tally)))
        tally.strings(document);
    } catch (error) {
      if (!(error instanceof BodyLimitError)) throw error;
      tally.tokens += json.length / BYTES_PER_TOKEN;
    }
  }
  return tally.tokens + count(tally.texts);
}

/**
 * Estimates a response's output for when it reports no usage. Most responses do report it, so this only keeps an even
 * sample of the documents, and parses them if asked.
 */
export class OutputSample {
  /** Every `#stride`th short document. */
  #documents: string[] = [];
  #stride = 1;
  #seen = 0;
  /** The latest long document, which is often the one with the usage and then never needs parsing. */
  #long: string[] = [];
  #otherTokens = 0;

  add(json: string, skippedBytes: number): void {
    if (skippedBytes > 0) this.#otherTokens += skippedBytes / BYTES_PER_TOKEN;
    if (json.length > MAX_KEPT_LENGTH) {
      this.#otherTokens += outputTokensOf(this.#long, byLength);
      this.#long = [json];
    } else if (++this.#seen % this.#stride === 0 && this.#documents.push(json) === MAX_DOCUMENTS) {
      this.#documents = this.#documents.filter((_, index) => index % 2 === 1);
      this.#stride *= 2;
    }
  }

  tokens(count: CountTexts): number {
    const sampled = (outputTokensOf(this.#documents, count) * this.#seen) / (this.#documents.length || 1);
    return Math.round(this.#otherTokens + outputTokensOf(this.#long, count) + sampled);
  }
}

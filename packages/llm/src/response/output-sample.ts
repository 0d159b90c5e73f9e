import { FORMATS } from '../formats/index.js';
import { isObject, parseJson } from '../json.js';
import { BodyLimitError, Tally } from '../tally.js';
import { countTokens } from '../text/count.js';

const MAX_DOCUMENTS = 256;
/** A longer document is counted at once, rather than kept. */
const MAX_KEPT_LENGTH = 16 * 1024;

export const BYTES_PER_TOKEN = 4;

function outputTokensOf(json: string): number {
  const document = parseJson(json);
  const tally = new Tally();
  try {
    if (document === undefined) tally.text(json === '[DONE]' ? '' : json);
    else if (!isObject(document) || !FORMATS.some((format) => format.tallyOutput(document, tally))) {
      tally.strings(document);
    }
  } catch (error) {
    if (error instanceof BodyLimitError) return json.length / BYTES_PER_TOKEN;
    throw error;
  }
  return tally.tokens + countTokens(tally.texts, 'o200k_base');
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
  /** The latest long document, which is often the one with the usage and then never needs counting. */
  #long = '';
  #countedTokens = 0;

  add(json: string, skippedBytes: number): void {
    if (skippedBytes > 0) this.#countedTokens += skippedBytes / BYTES_PER_TOKEN;
    if (json.length > MAX_KEPT_LENGTH) {
      this.#countedTokens += outputTokensOf(this.#long);
      this.#long = json;
    } else if (++this.#seen % this.#stride === 0 && this.#documents.push(json) === MAX_DOCUMENTS) {
      this.#documents = this.#documents.filter((_, index) => index % 2 === 1);
      this.#stride *= 2;
    }
  }

  tokens(): number {
    const sampled = this.#documents.reduce((sum, json) => sum + outputTokensOf(json), 0);
    const scale = this.#seen / (this.#documents.length || 1);
    return Math.round(this.#countedTokens + outputTokensOf(this.#long) + sampled * scale);
  }
}

/**
 * Estimates a response's output for when it reports no usage. Most responses do report it, so these only keep a few
 * kilobytes of a response and count the rest. They look at what they kept only if they are asked.
 */

import { copyOf } from '@tokenweir/common';
import { FORMATS } from '../formats/index.js';
import { isObject, parseJson } from '../json.js';
import { NEWEST } from '../models.js';
import { Tally } from '../tally.js';
import type { Chunk } from './event-parser.js';

export const BYTES_PER_TOKEN = 4;

/** In characters of documents, or bytes of plain text. */
const MAX_KEPT_LENGTH = 8 * 1024;
/** A longer event, such as a search result, is nothing like the others. It is judged by itself. */
export const MAX_USUAL_LENGTH: number = 2 * 1024;
/** Long events are kept up to this length in all, and further ones are judged by their size. */
const MAX_LONG_LENGTH = 16 * 1024;
/** The long events of a Responses stream repeat its request or its deltas, and so need no parsing. */
const REPEATING_EVENT = /^\{"type":"response\.[\w.]+(?<!\.delta)"/;

/** Counts the tokens of texts. */
export type CountTexts = (texts: readonly string[]) => number;

function tallyOutput(json: string, tally: Tally): void {
  const document = parseJson(json);
  try {
    if (document === undefined) tally.text(json === '[DONE]' ? '' : json);
    else if (!isObject(document) || !FORMATS.some((format) => format.tallyOutput?.(document, tally)))
      tally.strings(document);
  } catch {
    // This may run inside the app's own write, which no document may make fail.
    tally.tokens += json.length / BYTES_PER_TOKEN;
  }
}

function tokensOf(documents: readonly string[], count: CountTexts): number {
  const tally = new Tally(NEWEST.openai);
  for (const json of documents) tallyOutput(json, tally);
  return tally.tokens + (tally.texts.length > 0 ? count(tally.texts) : 0);
}

function countBySize(texts: readonly string[]): number {
  return texts.reduce((sum, text) => sum + Buffer.byteLength(text), 0) / BYTES_PER_TOKEN;
}

/** The output of a response that is made of documents: a JSON body, or the events of a stream. */
export class DocumentOutput {
  /** The documents that stand only for themselves. */
  readonly #singles: string[] = [];
  #longLength = 0;
  /** Every document while they fit, and then one in each `#stride`. A head alone may hold nothing but tool calls. */
  #kept: string[] = [];
  #keptLength = 0;
  #stride = 1;
  /** How many documents the kept ones stand for. */
  #documents = 0;
  /** The tokens of what was too long to keep. */
  #bulkTokens = 0;

  /** A document that `mayBeWhole` is kept whatever its length, as it may be all that there is. */
  add(json: string, skippedBytes: number, mayBeWhole: boolean): void {
    this.#bulkTokens += skippedBytes / BYTES_PER_TOKEN;
    if (mayBeWhole) this.#singles.push(json);
    else if (json.length <= MAX_USUAL_LENGTH) this.#addUsual(json);
    else if (!REPEATING_EVENT.test(json)) this.#addLong(json);
  }

  tokens(count: CountTexts): number {
    const usual = (tokensOf(this.#kept, count) * this.#documents) / (this.#kept.length || 1);
    return Math.round(tokensOf(this.#singles, count) + usual + this.#bulkTokens);
  }

  #addLong(json: string): void {
    this.#longLength += json.length;
    if (this.#longLength <= MAX_LONG_LENGTH) this.#singles.push(copyOf(json));
    else this.#bulkTokens += tokensOf([json], countBySize);
  }

  #addUsual(json: string): void {
    if (++this.#documents % this.#stride !== 0) return;
    this.#kept.push(copyOf(json));
    this.#keptLength += json.length;
    if (this.#keptLength <= MAX_KEPT_LENGTH) return;
    this.#stride *= 2;
    this.#kept = this.#kept.filter((_, index) => index % 2 === 1);
    this.#keptLength = this.#kept.reduce((sum, each) => sum + each.length, 0);
  }
}

/** The output of a response that is plain text. All of it is taken to have as many tokens to a byte as its head has. */
export class PlainOutput {
  readonly #head = Buffer.allocUnsafe(MAX_KEPT_LENGTH);
  #bytes = 0;

  write(chunk: Chunk): void {
    const bytes = typeof chunk === 'string' ? Buffer.from(chunk) : chunk;
    if (this.#bytes < MAX_KEPT_LENGTH) bytes.copy(this.#head, this.#bytes);
    this.#bytes += bytes.length;
  }

  tokens(count: CountTexts): number {
    const head = this.#head.subarray(0, this.#bytes);
    return head.length === 0 ? 0 : Math.round((count([head.toString()]) * this.#bytes) / head.length);
  }
}

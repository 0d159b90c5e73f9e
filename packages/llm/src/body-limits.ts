import { shareInstances } from '@tokenweir/common';
import {
  CLOSE_BRACE,
  CLOSE_BRACKET,
  COLON,
  COMMA,
  codeAt,
  endOfString,
  OPEN_BRACE,
  OPEN_BRACKET,
  QUOTE,
} from './json-text.js';

/** Deeper values are refused: no real request comes close, and providers reject them too. */
const MAX_DEPTH = 200;
/**
 * That is a batch of 50,000 requests, or three times the tokens that OpenAI embeds at once. The worst shapes take about
 * 100 bytes a part once parsed.
 */
const MAX_PARTS = 1_000_000;

/** A request body that is past a stated limit, and so was not estimated. */
export class BodyLimitError extends RangeError {
  override readonly name = 'BodyLimitError';
}

shareInstances(BodyLimitError, 'BodyLimitError');

/** Guards each recursive walk of a body. */
export function deeper(depth: number): number {
  if (depth >= MAX_DEPTH) throw new BodyLimitError(`The request body is nested more than ${MAX_DEPTH} levels deep.`);
  return depth + 1;
}

/**
 * Throws a `BodyLimitError` for JSON that would take too much memory to parse, without parsing it. Otherwise it gives
 * the number of its parts, which are its values and keys. An empty object or list counts twice.
 */
export function checkJsonShape(json: Buffer | string): number {
  const { length } = json;
  let parts = 1;
  let depth = 0;
  for (let index = 0; index < length; index++) {
    const code = codeAt(json, index);
    if (code === QUOTE) {
      index = endOfString(json, index + 1);
    } else if (code === CLOSE_BRACE || code === CLOSE_BRACKET) {
      depth--;
    } else if (code === COMMA || code === COLON) {
      parts++;
    } else if (code === OPEN_BRACE || code === OPEN_BRACKET) {
      depth = deeper(depth);
      parts++;
    }
    if (parts > MAX_PARTS) {
      throw new BodyLimitError(`The request body has more than ${MAX_PARTS.toLocaleString('en-US')} values and keys.`);
    }
  }
  return parts;
}

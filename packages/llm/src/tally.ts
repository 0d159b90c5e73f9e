import { isObject } from './json.js';

/** Deeper values are refused: no real request comes close, and providers reject them too. */
const MAX_DEPTH = 200;

/** A request body that is past a stated limit, and so was not estimated. */
export class BodyLimitError extends RangeError {
  override readonly name = 'BodyLimitError';
}

/** Guards each recursive walk of a body. */
export function deeper(depth: number): number {
  if (depth >= MAX_DEPTH) throw new BodyLimitError(`The request body is nested more than ${MAX_DEPTH} levels deep.`);
  return depth + 1;
}

const IMAGE_TOKENS = 1000;

/** Gathers the input of one request, so that its text is counted together, within one bound on the work. */
export class Tally {
  readonly texts: string[] = [];
  /** Tokens known without counting text. */
  tokens = 0;

  text(value: unknown): void {
    if (typeof value === 'string' && value !== '') this.texts.push(value);
  }

  /** Every string inside `value`. */
  strings(value: unknown, depth = 0): void {
    if (typeof value === 'string') this.text(value);
    else if (Array.isArray(value)) for (const item of value) this.strings(item, deeper(depth));
    else if (isObject(value)) for (const name in value) this.strings(value[name], deeper(depth));
  }

  media(): void {
    this.tokens += IMAGE_TOKENS;
  }
}

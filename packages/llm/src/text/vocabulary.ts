import type { ModelFacts } from '../models.js';
import { MAX_SCAN_LENGTH } from './pieces.js';
import { sampleWindows } from './sample.js';

/** The scripts of India and Sri Lanka. */
const INDIC_WORDS = /[\u0900-\u0dff]+/g;
const NUMBERS = /\d{2,}/g;

/** The tokens that a model needs beyond tiktoken's count, for the digits and scripts that its vocabulary cuts finer. */
export function extraTokens(texts: readonly string[], { splitsDigits, perIndicLetter = 0 }: ModelFacts): number {
  if (!splitsDigits && perIndicLetter === 0) return 0;
  const length = texts.reduce((sum, text) => sum + text.length, 0);
  let extra = 0;
  let scanned = 0;
  for (const text of length > MAX_SCAN_LENGTH ? sampleWindows(texts, length) : texts) {
    scanned += text.length;
    // tiktoken has one token for up to three digits.
    if (splitsDigits)
      for (const { length: digits } of text.match(NUMBERS) ?? []) extra += digits - Math.ceil(digits / 3);
    if (perIndicLetter > 0) for (const word of text.match(INDIC_WORDS) ?? []) extra += word.length * perIndicLetter;
  }
  return extra === 0 ? 0 : (extra * length) / scanned;
}

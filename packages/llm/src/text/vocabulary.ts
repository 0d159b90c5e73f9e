import type { ModelFacts } from '../models.js';
import { MAX_SCAN_LENGTH } from './pieces.js';
import { sampleWindows } from './sample.js';

/** The scripts of India and Sri Lanka. */
const FIRST_INDIC = 0x900;
const LAST_INDIC = 0xdff;

/** The tokens that a model needs beyond tiktoken's count, for the digits and scripts that its vocabulary cuts finer. */
export function extraTokens(texts: readonly string[], { splitsDigits, perIndicLetter = 0 }: ModelFacts): number {
  if (!splitsDigits && perIndicLetter === 0) return 0;
  const length = texts.reduce((sum, text) => sum + text.length, 0);
  let extra = 0;
  let scanned = 0;
  for (const text of length > MAX_SCAN_LENGTH ? sampleWindows(texts, length) : texts) {
    scanned += text.length;
    for (let index = 0, digits = 0; index < text.length; index++) {
      const code = text.charCodeAt(index);
      digits = code >= 0x30 && code <= 0x39 ? digits + 1 : 0;
      // tiktoken has one token for up to three digits.
      if (splitsDigits && digits > 0 && digits % 3 !== 1) extra++;
      if (code >= FIRST_INDIC && code <= LAST_INDIC) extra += perIndicLetter;
    }
  }
  return extra === 0 ? 0 : (extra * length) / scanned;
}

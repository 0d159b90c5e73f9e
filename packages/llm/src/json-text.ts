/** For walking JSON that has not been parsed. */

export const QUOTE = 0x22;
export const COMMA = 0x2c;
export const COLON = 0x3a;
export const OPEN_BRACKET = 0x5b;
const BACKSLASH = 0x5c;
export const CLOSE_BRACKET = 0x5d;
export const OPEN_BRACE = 0x7b;
export const CLOSE_BRACE = 0x7d;

/** A native search is quicker only for a quote that is further away than this. */
const NEARBY = 32;

export function codeAt(json: Buffer | string, index: number): number {
  return typeof json === 'string' ? json.charCodeAt(index) : json[index]!;
}

/** Whether the character at `index` is escaped. The one at `from`, where the search for backslashes stops, is not. */
export function isEscaped(json: Buffer | string, index: number, from: number): boolean {
  let start = index;
  while (start > from && codeAt(json, start - 1) === BACKSLASH) start--;
  return (index - start) % 2 === 1;
}

/** The index of the quote that closes a string whose text begins at `start`, or the length of `json` if none does. */
export function endOfString(json: Buffer | string, start: number): number {
  for (let index = start; index < json.length; index++) {
    for (const end = Math.min(index + NEARBY, json.length); index < end; index++) {
      const code = codeAt(json, index);
      if (code === QUOTE) return index;
      if (code === BACKSLASH) index++;
    }
    const from = index;
    index = typeof json === 'string' ? json.indexOf('"', from) : json.indexOf(QUOTE, from);
    if (index === -1) break;
    if (!isEscaped(json, index, from)) return index;
  }
  return json.length;
}

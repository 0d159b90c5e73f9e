import { copyOf } from '@tokenweir/common';
import { parseJson, textOf } from '../json.js';

/** The values that providers change from one event to the next, and that say nothing of its output. */
const VARYING_VALUE =
  /(?<="(?:sequence_number|created_at|obfuscation|p|(?:candidates|total)TokenCount)": ?)(?:"[^"\\]*"|\d+)/;
const VALUE = /"[^"\\]*(?:\\.[^"\\]*)*"|\d+/y;
/** A longer event is seldom repeated, and its template would take up too much memory. */
const MAX_LENGTH = 1024;

const QUOTE = 0x22;
const BACKSLASH = 0x5c;

/** The index just after the string that begins at `start`, or -1 if none does or it has an escape. */
function endOfPlainString(json: string, start: number): number {
  if (json.charCodeAt(start) !== QUOTE) return -1;
  for (let index = start + 1; index < json.length; index++) {
    const code = json.charCodeAt(index);
    if (code === QUOTE) return index + 1;
    if (code === BACKSLASH) break;
  }
  return -1;
}

/** The JSON that a stream's events repeat around their text. Matching it takes far less time than parsing an event. */
export class EventTemplate {
  /** One value stands between each part and the next. */
  readonly #parts: readonly string[];
  /** The part that the text comes after. */
  readonly #textIndex: number;

  /** The template of an event whose whole output is `text`, or `undefined` if it is not clear where that stands. */
  static of(json: string, text: string): EventTemplate | undefined {
    if (json.length > MAX_LENGTH) return undefined;
    const sides = copyOf(json).split(JSON.stringify(text));
    if (sides.length !== 2 || !/: ?$/.test(sides[0]!)) return undefined;
    const before = sides[0]!.split(VARYING_VALUE);
    return new EventTemplate([...before, ...sides[1]!.split(VARYING_VALUE)], before.length - 1);
  }

  private constructor(parts: readonly string[], textIndex: number) {
    this.#parts = parts;
    this.#textIndex = textIndex;
  }

  /** The text of an event, which may be a slice of it, or `undefined` if the event does not match. */
  textOf(json: string): string | undefined {
    const parts = this.#parts;
    let text: string | undefined;
    let position = 0;
    for (let index = 0; ; index++) {
      const start = position + parts[index]!.length;
      // Comparing a slice is several times quicker than `startsWith`.
      if (json.slice(position, start) !== parts[index]) return undefined;
      if (index === parts.length - 1) return start === json.length ? text : undefined;
      position = endOfPlainString(json, start);
      const isPlain = position !== -1;
      if (!isPlain) {
        VALUE.lastIndex = start;
        if (!VALUE.test(json)) return undefined;
        position = VALUE.lastIndex;
      }
      if (index === this.#textIndex)
        text = isPlain ? json.slice(start + 1, position - 1) : textOf(parseJson(json.slice(start, position)));
    }
  }
}

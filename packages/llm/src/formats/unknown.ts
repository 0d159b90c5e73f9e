import { Stream } from 'node:stream';
import { deeper } from '../body-limits.js';
import type { Tally } from '../tally.js';

/** Only a data URL that really holds an image, a recording or a PDF is priced as one. Any other is text. */
const MEDIA_URL = /^data:(image\/|audio\/|video\/|application\/pdf)/i;

/** A body in no known format: its strings are its input. Parsers of uploads leave cycles, buffers and streams in it. */
export function tallyUnknown(value: unknown, tally: Tally, depth: number, seen: Set<object>): void {
  if (typeof value === 'string') {
    if (value.length > 32 && MEDIA_URL.test(value)) tally.media({ kind: 'file', source: value });
    else tally.text(value);
  } else if (typeof value === 'object' && value !== null && !seen.has(value)) {
    if (ArrayBuffer.isView(value) || value instanceof Stream) return;
    seen.add(value);
    const values: unknown[] = Array.isArray(value) ? value : Object.values(value);
    const inner = deeper(depth);
    for (let index = 0; index < values.length; index++) tallyUnknown(values[index], tally, inner, seen);
  }
}

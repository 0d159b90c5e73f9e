/** Takes out of a stream the event that has only usage, for a client that did not ask for it. All other bytes stay as they are. */

import { endOfEvents, fields, items, parseJson } from '@tokenweir/llm';

const NO_CHOICES = /"choices"\s*:\s*\[\s*\]/;
/** An unfinished event that is longer than this has more than usage in it, and is not held back. */
const MAX_HELD_LENGTH = 16 * 1024;
const AFTER_EVENT = /(?<=\n\r?\n)/;

function isUsageChunk(event: string): boolean {
  if (!NO_CHOICES.test(event)) return false;
  const { usage, choices } = fields(parseJson(event.replace(/^data:|^[:\w].*/gm, '')));
  return Boolean(usage) && items(choices).length === 0;
}

/** The function takes each chunk, and then `undefined` at the end. It holds back only an unfinished event. */
export function usageChunkFilter(): (chunk: Buffer | undefined) => Buffer {
  // In Latin-1 each byte is one character, so text goes back to the same bytes.
  let unfinished = '';
  return (chunk) => {
    const text = unfinished + (chunk?.toString('latin1') ?? '');
    const lastEnd = endOfEvents(text);
    const end = chunk && text.length - lastEnd <= MAX_HELD_LENGTH ? lastEnd : text.length;
    unfinished = text.slice(end);
    const events = text.slice(0, end);
    if (NO_CHOICES.test(events)) {
      const kept = events.split(AFTER_EVENT).filter((event) => !isUsageChunk(event));
      return Buffer.from(kept.join(''), 'latin1');
    }
    return end === chunk?.length && end === text.length ? chunk : Buffer.from(events, 'latin1');
  };
}

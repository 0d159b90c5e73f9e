import type { Chunk } from './event-parser.js';

const HEAD_BYTES = 500;
const MEDIA_TYPE = /^\s*(audio|image|video)\//i;
/** Servers label an unlabelled body as text in UTF-8, so only another charset says that it is text. */
const OTHER_CHARSET = /charset=(?!"?utf-?8)/i;
// biome-ignore lint/suspicious/noControlCharactersInRegex: they are what tells binary data from text
const CONTROL_CHARACTER = /[\0-\x08]./s;
/** The last bytes may be part of a character that the next chunk ends, so they do not count. */
const REPLACED_BYTES = /\ufffd./s;

/** Whether a response is anything but text, by its first chunk and its `Content-Type`. */
export function isBinary(chunk: Chunk, contentType: string): boolean {
  if (typeof chunk === 'string') return false;
  const head = chunk.toString('utf8', 0, HEAD_BYTES);
  if (MEDIA_TYPE.test(contentType) || CONTROL_CHARACTER.test(head)) return true;
  // Valid text may have a replacement character of its own.
  const isInvalid = REPLACED_BYTES.test(head) && !chunk.subarray(0, HEAD_BYTES).includes('\ufffd');
  return isInvalid && !OTHER_CHARSET.test(contentType);
}

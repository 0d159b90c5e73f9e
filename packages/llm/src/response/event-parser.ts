import { StringDecoder } from 'node:string_decoder';
import { copyOf } from '@tokenweir/common';
import { createParser, type ParserCallbacks } from 'eventsource-parser';

export type Chunk = string | Buffer;

const LINE_FEED = 0x0a;
/** At each line that ends in a bare carriage return, the parser searches all the rest of its input for a line feed. */
const MAX_LENGTH_WITH_RETURNS = 4096;

/** Where the last complete event of `text` ends, or 0 if none does. */
export function endOfEvents(text: string): number {
  const end = text.lastIndexOf('\n\n');
  if (end !== -1) return end + 2;
  const endWithReturn = text.lastIndexOf('\n\r\n');
  return endWithReturn === -1 ? 0 : endWithReturn + 3;
}

/**
 * Gives the function that takes the chunks of a stream of server-sent events. It keeps nothing of a chunk but its
 * unfinished event. The callbacks get slices of a chunk, and should keep only a `copyOf` them. An event that
 * is longer than `maxLength` is dropped.
 */
export function eventParser(
  callbacks: Pick<ParserCallbacks, 'onEvent' | 'onComment'> & { onStrayLine?: (line: string) => void },
  maxLength?: number,
): (chunk: Chunk) => void {
  const parser = createParser({
    ...callbacks,
    maxBufferSize: maxLength,
    onError(error) {
      if (error.type === 'max-buffer-size-exceeded') parser.reset();
      else callbacks.onStrayLine?.(error.line ?? '');
    },
  });
  const decoder = new StringDecoder();
  let atStart = true;

  function feed(text: string): void {
    const step = MAX_LENGTH_WITH_RETURNS;
    if (text.length <= step || !text.includes('\r')) parser.feed(text);
    else for (let start = 0; start < text.length; start += step) parser.feed(text.slice(start, start + step));
  }

  return (chunk) => {
    let text = typeof chunk === 'string' ? chunk : decoder.write(chunk);
    // The parser does not know a decoded byte order mark.
    if (atStart) text = text.trimStart();
    atStart &&= text === '';
    const isWhole = text.charCodeAt(text.length - 1) === LINE_FEED && text.charCodeAt(text.length - 2) === LINE_FEED;
    const end = isWhole ? 0 : endOfEvents(text);
    if (end === 0) return feed(text);
    feed(text.slice(0, end));
    feed(copyOf(text.slice(end)));
  };
}

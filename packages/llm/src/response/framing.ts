import { awsEvents } from './aws-events.js';
import type { Framing, OnDocument } from './documents.js';
import { type Chunk, eventParser } from './event-parser.js';
import { ObjectSplitter } from './object-splitter.js';
import { summarizeForBill } from './summaries.js';

/** A longer event is dropped. The Responses API repeats generated images in its last event, so this is generous. */
const MAX_EVENT_LENGTH = 32 * 1024 * 1024;

function eventStream(onDocument: OnDocument): Framing {
  let strayLength = 0;
  function onStrayLine(line: string): void {
    strayLength += line.length;
  }
  const write = eventParser({ onEvent: ({ data }) => onDocument(data, 0), onStrayLine }, MAX_EVENT_LENGTH);
  return { isEventStream: true, write, strayLength: () => strayLength, flush: () => write('\n\n') };
}

function jsonObjects(onDocument: OnDocument): Framing {
  const splitter = new ObjectSplitter(onDocument, summarizeForBill);
  return {
    write: (chunk) => splitter.write(typeof chunk === 'string' ? Buffer.from(chunk) : chunk),
    strayLength: () => splitter.strayBytes,
  };
}

/** For a response that has no documents, such as plain text. */
export const PLAIN: Framing = { write() {} };

/** White space, and a byte order mark both as bytes and decoded. */
const PADDING = new Set([0x09, 0x0a, 0x0d, 0x20, 0xef, 0xbb, 0xbf, 0xfeff]);

/**
 * Chooses by the first character that is not padding, since handlers and proxies mislabel their content type.
 * Gives `undefined` if the chunk has none.
 */
export function framingFor(chunk: Chunk, onDocument: OnDocument): Framing | undefined {
  for (let index = 0; index < chunk.length; index++) {
    const code = typeof chunk === 'string' ? chunk.charCodeAt(index) : chunk[index]!;
    if (PADDING.has(code)) continue;
    if (code === 0 && index === 0) return awsEvents(onDocument);
    const first = String.fromCharCode(code);
    if ('{['.includes(first)) return jsonObjects(onDocument);
    // A comment, or the field `data`, `event`, `id` or `retry`.
    return ':deir'.includes(first) ? eventStream(onDocument) : PLAIN;
  }
  return undefined;
}

import { constants, inflateSync } from 'node:zlib';
import { spread } from '../text/sample.js';

/** Skims a PDF for its page count and amount of text. A real parser would take hundreds of milliseconds. */

export interface PdfSize {
  readonly pages: number;
  readonly characters: number;
}

/** What one request may still spend on skimming. */
export interface PdfBudget {
  inflatedBytes: number;
}

const MAX_STREAMS = 1500;
const SAMPLED_STREAMS = 12;
const SAMPLED_BYTES = 4096;
const MAX_INFLATED_BYTES = 64 * 1024;
/** For a file whose pages cannot be found. */
const BYTES_PER_PAGE = 50_000;
/** For a stream that is not looked into. Compressed prose is about this dense. */
const CHARACTERS_PER_BYTE = 2;
/** For a stream that inflates too far to look into. */
const CHARACTERS_PER_DENSE_BYTE = 64;

const PAGE = /\/Type\s?\/Page\b/g;
const NOT_PAGE_CONTENT = /\/(Image|Length1|Type1C|CIDFontType0C|OpenType|XRef|Metadata|EmbeddedFile|N \d)\b/;
/** A literal string takes a byte for a character. A hexadecimal one takes two digits, or four for glyph numbers. */
const SHOWN_TEXT = /\([^()]*\)|<[\da-f]+>/gi;

interface Stream {
  readonly dictionary: string;
  readonly start: number;
  readonly end: number;
}

function streamsOf(file: string): Stream[] {
  const streams: Stream[] = [];
  const keyword = />>\s{0,2}stream\r?\n/g;
  for (let match = keyword.exec(file); match && streams.length < MAX_STREAMS; match = keyword.exec(file)) {
    const before = file.slice(Math.max(match.index - 400, 0), match.index);
    const start = keyword.lastIndex;
    const end = file.indexOf('endstream', start);
    keyword.lastIndex = end === -1 ? file.length : end;
    streams.push({ dictionary: before.slice(before.lastIndexOf('obj') + 1), start, end: keyword.lastIndex });
  }
  return streams;
}

/** The text of a stream's first `length` bytes: `''` if they are damaged, and `undefined` if they inflate too far. */
function open(bytes: Buffer, stream: Stream, length: number, budget: PdfBudget): string | undefined {
  const data = bytes.subarray(stream.start, Math.min(stream.start + length, stream.end));
  if (!stream.dictionary.includes('/Filter')) return data.toString('latin1');
  try {
    const inflated = inflateSync(data, { finishFlush: constants.Z_SYNC_FLUSH, maxOutputLength: MAX_INFLATED_BYTES });
    budget.inflatedBytes -= Math.max(inflated.length, SAMPLED_BYTES);
    return inflated.toString('latin1');
  } catch (error) {
    const isDense = error instanceof RangeError;
    budget.inflatedBytes -= isDense ? MAX_INFLATED_BYTES : SAMPLED_BYTES;
    return isDense ? undefined : '';
  }
}

function shownCharacters(content: string): number {
  if (!/T[jJ]/.test(content)) return 0;
  let characters = 0;
  for (const text of content.match(SHOWN_TEXT) ?? [])
    characters += (text.length - 2) / (text[0] === '(' ? 1 : text[1] === '0' ? 4 : 2);
  // A string that runs past the end of the sample.
  const unclosed = content.lastIndexOf('(');
  return characters + (unclosed > content.lastIndexOf(')') ? content.length - unclosed : 0);
}

function charactersPerByte(bytes: Buffer, streams: readonly Stream[], budget: PdfBudget): number {
  let characters = 0;
  let sampledBytes = 0;
  for (const index of spread(streams.length, Math.min(streams.length, SAMPLED_STREAMS))) {
    if (budget.inflatedBytes <= 0) break;
    const stream = streams[index]!;
    const streamBytes = stream.end - stream.start;
    const content = open(bytes, stream, SAMPLED_BYTES, budget);
    // Whether it shows text may lie beyond the sample.
    const shown =
      content === undefined ? undefined : shownCharacters(streamBytes > SAMPLED_BYTES ? `Tj${content}` : content);
    const density = shown === undefined ? CHARACTERS_PER_DENSE_BYTE : shown / Math.min(streamBytes || 1, SAMPLED_BYTES);
    characters += density * streamBytes;
    sampledBytes += streamBytes;
  }
  return sampledBytes === 0 ? CHARACTERS_PER_BYTE : characters / sampledBytes;
}

function countPages(text: string): number {
  let pages = 0;
  while (PAGE.test(text)) pages++;
  return pages;
}

export function pdfSizeOf(bytes: Buffer, budget: PdfBudget): PdfSize {
  const file = bytes.toString('latin1');
  const streams = streamsOf(file);
  // Since version 1.5, page objects may be packed into compressed streams.
  const packed = streams.filter(({ dictionary }) => dictionary.includes('/ObjStm'));
  const contents = streams.filter(({ dictionary }) => !NOT_PAGE_CONTENT.test(dictionary));
  const unopened =
    streams.length === 0 ? bytes.length : streams.length === MAX_STREAMS ? bytes.length - streams.at(-1)!.end : 0;

  const contentBytes = contents.reduce((sum, { start, end }) => sum + end - start, 0);
  const characters = contentBytes * charactersPerByte(bytes, contents, budget) + unopened;

  let pages = countPages(file);
  let isComplete = true;
  for (const stream of packed) {
    const objects = budget.inflatedBytes > 0 ? open(bytes, stream, Infinity, budget) : undefined;
    if (objects) pages += countPages(objects);
    else isComplete = false;
  }
  // Most writers give each page one content stream.
  if (!isComplete) pages = Math.max(pages, contents.length);
  return { pages: pages || Math.ceil(bytes.length / BYTES_PER_PAGE), characters };
}

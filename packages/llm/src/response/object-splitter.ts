import { COMMA, endOfString, isEscaped, OPEN_BRACE, OPEN_BRACKET, QUOTE } from '../json-text.js';

const SPACE = 0x20;

/** The bytes that matter outside a string, as a list and as a table. */
const STRUCTURAL_BYTES = [...Buffer.from('"{}[]')];
const STRUCTURAL = Uint8Array.from({ length: 256 }, (_, byte) => Number(STRUCTURAL_BYTES.includes(byte)));

/** A string, or a top-level member's value, that is longer than this is replaced by `null`. */
const MAX_VALUE_BYTES = 64 * 1024;
/** A Responses reply lists the items that it has stored in `output`, which may therefore be longer. */
const MAX_OUTPUT_BYTES = 768 * 1024;
/** An object that is still longer than this is dropped. */
const MAX_OBJECT_BYTES = 1024 * 1024;
/** The name of the member whose value comes next, which is within this many bytes. */
const MEMBER_NAME = /"(\w+)"\s*:\s*$/;
const MAX_NAME_BYTES = 64;
const NULL = Buffer.from('null');

/** A long string is skipped by itself, so that the rest of its member is kept. That may be a generated image. */
type ValueKind = 'string' | 'member';

/** Is given the bytes of a member that is skipped, and says what stands in its place. */
export interface Summary {
  write(bytes: Buffer): void;
  json(): string;
}

/** Begins the summary of the member with this name, if anything of it is wanted. */
export type Summarize = (name: string) => Summary | undefined;

/** The index of the next byte that matters, or the chunk's length. Long runs of numbers are passed over natively. */
function nextStructural(chunk: Buffer, from: number): number {
  let index = from;
  for (const end = Math.min(from + 256, chunk.length); index < end; index++)
    if (STRUCTURAL[chunk[index]!] === 1) return index;
  while (index < chunk.length) {
    const window = chunk.subarray(index, index + 16_384);
    const found = STRUCTURAL_BYTES.map((byte) => window.indexOf(byte)).filter((at) => at !== -1);
    if (found.length > 0) return index + Math.min(...found);
    index += window.length;
  }
  return index;
}

/**
 * Finds the outermost JSON objects in a run of bytes: a whole body, the lines of NDJSON or the items of an array.
 * Large members, such as embeddings, are skipped without being decoded or kept, so memory stays bounded.
 */
export class ObjectSplitter {
  /** The bytes of text that have come between the objects. */
  strayBytes = 0;
  readonly #onObject: (json: string, skippedBytes: number) => void;
  readonly #summarize: Summarize | undefined;
  /** 0 between objects, 1 among an object's members, more inside a member's value. */
  #depth = 0;
  #inString = false;
  #escaped = false;
  /** The object's bytes from earlier chunks. */
  #kept: Buffer[] = [];
  #keptBytes = 0;
  #skippedBytes = 0;
  /** Where the latest string and the latest top-level object or list start, among the object's kept bytes. */
  readonly #offsets: Record<ValueKind, number> = { string: 0, member: 0 };
  readonly #limits: Record<ValueKind, number> = { string: MAX_VALUE_BYTES, member: MAX_VALUE_BYTES };
  #skipping: ValueKind | undefined;
  #summary: Summary | undefined;

  constructor(onObject: (json: string, skippedBytes: number) => void, summarize?: Summarize) {
    this.#summarize = summarize;
    this.#onObject = onObject;
  }

  write(chunk: Buffer): void {
    // The bytes from `start` on are part of the object, but neither kept nor skipped yet.
    let start = 0;
    let index = 0;
    while (index < chunk.length) {
      if (this.#inString) {
        index = this.#passString(chunk, index);
        if (!this.#inString) start = this.#endValue('string', chunk, start, index);
        continue;
      }
      const from = index;
      index = nextStructural(chunk, from);
      if (this.#depth === 0) this.#countStray(chunk, from, index);
      if (index === chunk.length) break;

      const byte = chunk[index++];
      if (this.#depth === 0) {
        if (byte === OPEN_BRACE) {
          start = index - 1;
          this.#depth = 1;
        }
      } else if (byte === QUOTE) {
        this.#offsets.string = this.#keptBytes + index - 1 - start;
        this.#inString = true;
      } else if (byte === OPEN_BRACE || byte === OPEN_BRACKET) {
        if (this.#depth++ > 1) continue;
        this.#offsets.member = this.#keptBytes + index - 1 - start;
        this.#limits.member = MAX_VALUE_BYTES;
      } else {
        this.#depth--;
        if (this.#depth === 1) start = this.#endValue('member', chunk, start, index);
        if (this.#depth === 0) this.#endObject(chunk.subarray(start, index));
      }
    }
    if (this.#inString) start = this.#skipIfLarge('string', chunk, start, chunk.length);
    else if (this.#depth > 1) start = this.#skipIfLarge('member', chunk, start, chunk.length);
    if (this.#depth > 0) this.#keep(chunk.subarray(start));
  }

  #countStray(chunk: Buffer, start: number, end: number): void {
    for (let index = start; index < end; index++)
      if (chunk[index]! > SPACE && chunk[index] !== COMMA) this.strayBytes++;
  }

  /** The index just after the string's closing quote, or the chunk's length if the string goes on. */
  #passString(chunk: Buffer, from: number): number {
    const start = this.#escaped ? from + 1 : from;
    const end = endOfString(chunk, start);
    this.#inString = end === chunk.length;
    this.#escaped = this.#inString && isEscaped(chunk, end, start);
    return this.#inString ? end : end + 1;
  }

  #endValue(kind: ValueKind, chunk: Buffer, start: number, end: number): number {
    // No value of a short object can be too long. Looking no further saves a quarter of the time for NDJSON.
    if (!this.#skipping && this.#keptBytes + end - start <= MAX_VALUE_BYTES) return start;
    const next = this.#skipIfLarge(kind, chunk, start, end);
    if (this.#skipping !== kind) return next;
    this.#keep(this.#summary ? Buffer.from(this.#summary.json()) : NULL);
    this.#skipping = undefined;
    this.#summary = undefined;
    return next;
  }

  /** Drops the current string or member up to `end` if it has grown too long, and returns the new `start`. */
  #skipIfLarge(kind: ValueKind, chunk: Buffer, start: number, end: number): number {
    if (this.#skipping) {
      this.#summary?.write(chunk.subarray(start, end));
      this.#skippedBytes += end - start;
      return end;
    }
    const offsets = this.#offsets;
    const limits = this.#limits;
    const position = this.#keptBytes + end - start;
    // A string's member may be too long even without it.
    const isMemberLong = kind === 'string' && this.#depth > 1 && offsets.string - offsets.member > limits.member;
    const isLong = isMemberLong || position - offsets[kind] > limits[kind];
    if (!isLong || this.#keptBytes > MAX_OBJECT_BYTES) return start;
    const longKind = isMemberLong ? 'member' : kind;
    const offset = offsets[longKind];
    const parts = [...this.#kept, chunk.subarray(start, end)];
    const before = Buffer.concat(parts, offset > MAX_OBJECT_BYTES ? 0 : offset);
    if (longKind === 'member') {
      const name = MEMBER_NAME.exec(before.subarray(-MAX_NAME_BYTES).toString())?.[1] ?? '';
      if (name === 'output' && limits.member < MAX_OUTPUT_BYTES) {
        limits.member = MAX_OUTPUT_BYTES;
        return this.#skipIfLarge(kind, chunk, start, end);
      }
      this.#summary = this.#summarize?.(name);
      this.#summary?.write(Buffer.concat(parts).subarray(offset));
    }
    this.#skipping = longKind;
    this.#kept = [before];
    this.#keptBytes = offset;
    this.#skippedBytes += position - offset;
    return end;
  }

  #keep(bytes: Buffer): void {
    this.#keptBytes += bytes.length;
    // A copy, because the writer may reuse its buffer.
    if (bytes.length > 0 && this.#keptBytes <= MAX_OBJECT_BYTES) this.#kept.push(Buffer.from(bytes));
  }

  #endObject(tail: Buffer): void {
    if (this.#keptBytes + tail.length <= MAX_OBJECT_BYTES) {
      const bytes = this.#keptBytes === 0 ? tail : Buffer.concat([...this.#kept, tail]);
      this.#onObject(bytes.toString(), this.#skippedBytes);
    }
    this.#kept = [];
    this.#keptBytes = 0;
    this.#skippedBytes = 0;
  }
}

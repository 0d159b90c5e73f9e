import { crc32 } from 'node:zlib';
import { fields, parseJson } from '../json.js';
import type { Framing, OnDocument } from './documents.js';

/** A message begins with its own length, in this many bytes. AWS sends none shorter or longer than these. */
const LENGTH_BYTES = 4;
const MIN_MESSAGE_BYTES = 16;
const MAX_MESSAGE_BYTES = 16 * 1024 * 1024;

/** Before the headers come the two lengths and their checksum. The whole message's checksum ends it. */
const PRELUDE_BYTES = 12;
const CHECKSUM_BYTES = 4;

/** Only an error has one of these headers. After the name come a byte for the type, and two for the length of the text. */
const ERROR_HEADER = /:(?:exception-type|error-code)..(.)(.*)/s;

/** `headers` has a character for each byte. No error's name is longer than the low byte of its length can say. */
function errorNameIn(headers: string): string | undefined {
  const [, length, rest] = ERROR_HEADER.exec(headers) ?? [];
  return length && rest!.slice(0, length.charCodeAt(0));
}

function payloadOf(message: Buffer): string {
  const end = message.length - CHECKSUM_BYTES;
  if (crc32(message.subarray(0, end)) !== message.readUInt32BE(end)) throw new RangeError('Not an event stream.');
  const start = PRELUDE_BYTES + message.readUInt32BE(LENGTH_BYTES);
  const errorName = errorNameIn(message.toString('latin1', PRELUDE_BYTES, start));
  // It is given the shape that other providers' error events have.
  if (errorName) return JSON.stringify({ type: 'error', error: { type: errorName } });
  const json = message.toString('utf8', start, end);
  // InvokeModel wraps each of the model's own events in base64.
  const { bytes } = json.includes('bytes"') ? fields(parseJson(json)) : { bytes: undefined };
  return typeof bytes === 'string' ? Buffer.from(bytes, 'base64').toString() : json;
}

/** Amazon's binary event stream. Other binary data can begin as it does, so it stops at the first thing that is not one. */
export function awsEvents(onDocument: OnDocument): Framing {
  let pending: Buffer[] = [];
  let pendingBytes = 0;
  let neededBytes = LENGTH_BYTES;

  function readMessages(): void {
    let bytes = pending.length === 1 ? pending[0]! : Buffer.concat(pending);
    while (bytes.length >= LENGTH_BYTES) {
      neededBytes = bytes.readUInt32BE();
      if (neededBytes < MIN_MESSAGE_BYTES || neededBytes > MAX_MESSAGE_BYTES)
        throw new RangeError('Not an event stream.');
      if (bytes.length < neededBytes) break;
      onDocument(payloadOf(bytes.subarray(0, neededBytes)), 0);
      bytes = bytes.subarray(neededBytes);
      neededBytes = LENGTH_BYTES;
    }
    pending = bytes.length > 0 ? [bytes] : [];
    pendingBytes = bytes.length;
  }

  const framing = {
    isEventStream: true,
    write(chunk: string | Buffer): void {
      if (!framing.isEventStream) return;
      // A copy, because the writer may reuse its buffer.
      pending.push(Buffer.from(chunk));
      pendingBytes += pending.at(-1)!.length;
      try {
        if (pendingBytes >= neededBytes) readMessages();
      } catch {
        framing.isEventStream = false;
        pending = [];
      }
    },
  };
  return framing;
}

import type { EventStreamCodec } from '@smithy/eventstream-codec';
import { asBuffer } from '@tokenweir/common';
import { loadEventStreamCodec } from '@tokenweir/lazy';
import { fields, parseJson } from '../json.js';
import type { Framing, OnDocument } from './framing.js';

/** A message begins with its own length, in this many bytes. AWS sends none shorter or longer than these. */
const LENGTH_BYTES = 4;
const MIN_MESSAGE_BYTES = 16;
const MAX_MESSAGE_BYTES = 16 * 1024 * 1024;

/** Every message but an error has a header of this name. */
const EVENT_HEADER = Buffer.from(':event-type');

/** Only an error's headers matter. Leaving those of other messages blank saves a third of the time. */
let codecs: Record<'withHeaders' | 'withoutHeaders', EventStreamCodec> | undefined;

const textOf = (bytes: Uint8Array): string => asBuffer(bytes).toString();

function decode(message: Buffer): ReturnType<EventStreamCodec['decode']> {
  if (!codecs) {
    const Codec = loadEventStreamCodec().EventStreamCodec;
    codecs = { withHeaders: new Codec(textOf, Buffer.from), withoutHeaders: new Codec(() => '', Buffer.from) };
  }
  return codecs[message.includes(EVENT_HEADER) ? 'withoutHeaders' : 'withHeaders'].decode(message);
}

function payloadOf(message: Buffer): string {
  const { headers, body } = decode(message);
  const json = textOf(body);
  const errorName = (headers[':exception-type'] ?? headers[':error-code'])?.value;
  // It is given the shape that other providers' error events have.
  if (errorName) return JSON.stringify({ type: 'error', error: { type: errorName } });
  // InvokeModel wraps each of the model's own events in base64.
  const { bytes } = json.includes('"bytes"') ? fields(parseJson(json)) : { bytes: undefined };
  return typeof bytes === 'string' ? Buffer.from(bytes, 'base64').toString() : json;
}

/** Amazon's binary event stream. Other binary data can begin as it does, so it stops at the first thing that is not one. */
export function awsEvents(onDocument: OnDocument): Framing {
  let pending: Buffer[] = [];
  let pendingBytes = 0;
  let neededBytes = LENGTH_BYTES;

  function readMessages(): void {
    let bytes = Buffer.concat(pending);
    while (bytes.length >= LENGTH_BYTES) {
      neededBytes = bytes.readUInt32BE();
      if (neededBytes < MIN_MESSAGE_BYTES || neededBytes > MAX_MESSAGE_BYTES)
        throw new RangeError('Not an event stream.');
      if (bytes.length < neededBytes) break;
      onDocument(payloadOf(bytes.subarray(0, neededBytes)), 0);
      bytes = bytes.subarray(neededBytes);
      neededBytes = LENGTH_BYTES;
    }
    pending = [bytes];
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

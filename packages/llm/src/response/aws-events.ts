import type { EventStreamCodec } from '@smithy/eventstream-codec';
import { asBuffer } from '@tokenweir/common';
import { loadEventStreamCodec } from '@tokenweir/lazy';
import { fields, parseJson } from '../json.js';
import type { Framing, OnDocument } from './framing.js';

/** A message begins with its own length, in this many bytes. AWS sends none shorter or longer than these. */
const LENGTH_BYTES = 4;
const MIN_MESSAGE_BYTES = 16;
const MAX_MESSAGE_BYTES = 16 * 1024 * 1024;

let codec: EventStreamCodec | undefined;

function payloadOf(message: Buffer): string {
  // The codec decodes text only for headers. None is needed, and leaving them blank saves two fifths of the time.
  codec ??= new (loadEventStreamCodec().EventStreamCodec)(() => '', Buffer.from);
  const json = asBuffer(codec.decode(message).body).toString();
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

import type { Readable } from 'node:stream';
import type { BodyCopy } from '../body/copy.js';
import type { RawRequest } from './raw.js';

const asBytes = (chunk: Uint8Array | string): Uint8Array => (typeof chunk === 'string' ? Buffer.from(chunk) : chunk);

/**
 * Writes a request's body to `copy` as it arrives, without consuming it. Reading and then `unshift` would lose an HTTP/2
 * body, and mark the stream as disturbed, which `fetch` refuses to forward. So this watches `push`, and lets the
 * stream's own buffer fill.
 */
export function peek(request: RawRequest, copy: BodyCopy): void {
  const stream = request as Readable as Readable & { readableBuffer: Iterable<Buffer | string> };
  const onClose = (): void => copy.fail(new Error('The request closed before its body had arrived.'));
  for (const chunk of stream.readableBuffer) copy.write(asBytes(chunk));
  if (request.complete) copy.end(true);
  else if (request.destroyed) onClose();
  if (!copy.isOpen) return;

  const { push } = stream;
  function tappedPush(chunk: Uint8Array | string | null, encoding?: BufferEncoding): boolean {
    const wantsMore = push.call(stream, chunk, encoding);
    if (chunk === null) copy.end(true);
    else copy.write(asBytes(chunk));
    return copy.isOpen || wantsMore;
  }
  function untap(): void {
    // Another peek may have wrapped this one, and must not be cut off.
    if (stream.push === tappedPush) stream.push = push;
    stream.off('close', onClose);
  }
  copy.onClose = untap;
  stream.push = tappedPush;
  stream.on('close', onClose);
  // Starts the flow on HTTP/2, and resumes a socket that back-pressure has paused.
  stream._read(0);
}

/** Throws away a body that nobody has begun to read. Node does that after a response, but takes a peek for reading. */
export function discard(request: RawRequest): void {
  if (request.readableFlowing === null && !request.readableDidRead) request.resume();
}

/**
 * Puts JSON in the place of a body that has all arrived and is still unread. It is written over the stream's own chunks,
 * which disturbs nothing. JSON that is shorter is padded with spaces, and the excess of a longer one goes in front.
 */
export function overwrite(request: RawRequest, json: Buffer): void {
  const stream = request as Readable as Readable & { readableBuffer: Iterable<Buffer> };
  const excess = Math.max(json.length - stream.readableLength, 0);
  let offset = excess;
  for (const chunk of stream.readableBuffer) offset += json.copy(chunk.fill(' '), 0, offset);
  if (excess > 0) stream.unshift(json.subarray(0, excess));
  const { headers } = request;
  delete headers['content-encoding'];
  if (headers['content-length'] !== undefined) headers['content-length'] = String(stream.readableLength);
}

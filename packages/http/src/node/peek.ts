import type { Readable } from 'node:stream';
import type { Peeked } from '../body/compression.js';
import type { RawRequest } from './raw.js';

const asBytes = (chunk: Buffer | string): Buffer => (typeof chunk === 'string' ? Buffer.from(chunk) : chunk);

/**
 * Waits for a request's body and gives a copy, without consuming it. Reading and then `unshift` would lose an HTTP/2
 * body, and mark the stream as disturbed, which `fetch` refuses to forward. So this watches `push`, and lets the
 * stream's own buffer fill.
 */
export function peek(request: RawRequest, maxBytes: number): Promise<Peeked> {
  const stream = request as Readable as Readable & { readableBuffer: Iterable<Buffer | string> };
  const chunks = Array.from(stream.readableBuffer, asBytes);
  let length = chunks.reduce((sum, chunk) => sum + chunk.length, 0);
  if (request.complete || length > maxBytes) {
    return Promise.resolve({ bytes: Buffer.concat(chunks), isWhole: length <= maxBytes });
  }

  return new Promise((resolve) => {
    const { push } = stream;
    let isDone = false;
    const finish = (isWhole: boolean): void => {
      isDone = true;
      // Another peek may have wrapped this one, and must not be cut off.
      if (stream.push === tappedPush) stream.push = push;
      stream.off('close', onClose);
      resolve({ bytes: Buffer.concat(chunks), isWhole });
    };
    const onClose = (): void => finish(false);

    function tappedPush(chunk: Buffer | string | null, encoding?: BufferEncoding): boolean {
      const wantsMore = push.call(stream, chunk, encoding);
      if (isDone) return wantsMore;
      if (chunk !== null) {
        chunks.push(asBytes(chunk));
        length += Buffer.byteLength(chunk);
        if (length <= maxBytes) return true;
      }
      finish(chunk === null);
      return wantsMore;
    }
    stream.push = tappedPush;
    stream.on('close', onClose);
    // Starts the flow on HTTP/2, and resumes a socket that back-pressure has paused.
    stream._read(0);
  });
}

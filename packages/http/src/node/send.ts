import type { ServerResponse } from 'node:http';
import { isArriving, pump, type ResponseMessage } from '../message.js';
import type { RawResponse } from './raw.js';

/** Sends a whole response. If its body fails part-way, the connection is cut, so that the client sees an error. */
export async function send(raw: RawResponse, { status, headers, body }: ResponseMessage): Promise<void> {
  // The `compression` middleware holds events back until it is told to flush.
  const response = raw as ServerResponse & { flush?: () => void };
  if (!isArriving(body)) {
    if (body) headers['content-length'] = String(body.length);
    response.writeHead(status, headers).end(body);
    return;
  }

  let isClosed = false;
  let resume: (() => void) | undefined;
  response.on('drain', () => resume?.());
  response.on('close', () => {
    isClosed = true;
    body.cancel();
    resume?.();
  });
  function write(chunk: Buffer): Promise<void> | undefined {
    const hasRoom = isClosed || response.write(chunk);
    response.flush?.();
    if (hasRoom) return undefined;
    return new Promise((resolve) => {
      resume = resolve;
    });
  }
  try {
    response.writeHead(status, headers);
    await pump(body, { write });
    response.end();
  } catch {
    body.cancel();
    response.destroy();
  }
}

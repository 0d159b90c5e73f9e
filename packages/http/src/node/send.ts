import type { ServerResponse } from 'node:http';
import { isArriving, type ResponseMessage } from '@tokenweir/wire';
import type { RawResponse } from './raw.js';

/** Sends a whole response. If its body fails part-way, the connection is cut, so that the client sees an error. */
export function send(raw: RawResponse, { status, headers, body }: ResponseMessage): Promise<void> | undefined {
  // The `compression` middleware holds events back until it is told to flush.
  const response = raw as ServerResponse & { flush?: () => void };
  if (!isArriving(body)) {
    if (body) headers['content-length'] = String(body.length);
    response.writeHead(status, headers).end(body);
    return undefined;
  }

  function write(chunk: Buffer): boolean {
    const hasRoom = response.write(chunk);
    response.flush?.();
    return hasRoom;
  }
  // What has been written goes out first.
  const fail = (): void => void setImmediate(() => response.destroy());
  return new Promise((resolve) => {
    response.on('drain', () => body.resume());
    response.on('close', () => resolve(body.cancel()));
    response.writeHead(status, headers);
    body.pipe({ write, end: () => resolve(void response.end()), fail });
  });
}

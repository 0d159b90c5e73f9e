/** Requests that reach a server through connections in memory. They leave out the kernel, which is most of the noise. */

import type { Server } from 'node:http';
import { Duplex } from 'node:stream';
import { type Client, CONNECTIONS, checkResponse, requestOf } from './http-client.js';
import { inParallel, type Work } from './work.js';

/** Node writes each of these small responses at once, as a group of chunks. */
class MemorySocket extends Duplex {
  readonly remoteAddress = '127.0.0.1';
  onResponse = (_head: Buffer): void => {};

  override _read(): void {}

  override _writev(chunks: { chunk: Buffer }[], done: () => void): void {
    if (chunks[0]!.chunk.length > 0) this.onResponse(chunks[0]!.chunk);
    done();
  }
}

function clientOf(server: Server): Client {
  const socket = new MemorySocket();
  server.emit('connection', socket);
  return (request) =>
    new Promise<Buffer>((resolve) => {
      socket.onResponse = resolve;
      // A request comes in a new turn of the event loop, as it does from a real socket.
      setImmediate(() => socket.push(request));
    }).then(checkResponse);
}

export function requestingInMemory(server: Server): Work {
  const request = requestOf(['Hello']);
  const idle = Array.from({ length: CONNECTIONS }, () => clientOf(server));
  return inParallel(CONNECTIONS, async () => {
    const send = idle.pop()!;
    await send(request);
    idle.push(send);
  });
}

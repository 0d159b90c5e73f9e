import type { IncomingMessage, Server, ServerResponse } from 'node:http';
import type { Duplex } from 'node:stream';

type Received = [IncomingMessage, ServerResponse];

const receivers = new WeakMap<Duplex, (received: Received) => void>();
let server: Server | undefined;

/** It listens on no port. Whether a request's headers will do is for the real server to say. */
function memoryServer(): Server {
  server ??= process
    .getBuiltinModule('node:http')
    .createServer({ maxHeaderSize: 2 ** 20, requireHostHeader: false }, (incoming, response) =>
      receivers.get(incoming.socket)!([incoming, response]),
    );
  return server;
}

/** Carries one request of `node:http` to a server in this process, and its response back. */
export class MemoryConnection {
  /** The client's end, with the methods that clients call on a real socket. */
  readonly socket: Duplex;
  /** It never settles if the client leaves before it has sent its headers. */
  readonly received: Promise<Received>;
  /** Whether the client has set a timeout on the socket. */
  hasOwnTimeout = false;
  readonly #serverEnd: Duplex;
  #idleTimer: NodeJS.Timeout | undefined;

  constructor(timeoutMs: number | undefined) {
    const [socket, serverEnd] = process.getBuiltinModule('node:stream').duplexPair();
    const { push } = socket;
    const ignore = (): Duplex => socket;
    this.#serverEnd = serverEnd;
    this.socket = Object.assign(socket, {
      setNoDelay: ignore,
      setKeepAlive: ignore,
      ref: ignore,
      unref: ignore,
      destroySoon: () => socket.end().destroy(),
      setTimeout: (ms: number, listener?: () => void) => {
        this.hasOwnTimeout = true;
        this.#setIdleTimeout(ms);
        return listener ? socket[ms > 0 ? 'once' : 'off']('timeout', listener) : socket;
      },
      push: (chunk: Buffer | null) => {
        this.#idleTimer?.refresh();
        return push.call(socket, chunk);
      },
    });
    this.#setIdleTimeout(timeoutMs ?? 0);
    // This is how a request hands a socket back to its agent.
    socket.on('free', () => socket.destroy());
    socket.on('close', () => {
      this.#setIdleTimeout(0);
      serverEnd.destroy();
    });
    this.received = new Promise((resolve) => receivers.set(serverEnd, resolve));
    memoryServer().emit('connection', serverEnd);
  }

  /** The client's request fails with this error. */
  fail(error: unknown): void {
    this.socket.destroy(error as Error);
  }

  /** The client gets what has been written, and then finds the connection closed. */
  cut(): void {
    this.#serverEnd.end();
  }

  #setIdleTimeout(ms: number): void {
    clearTimeout(this.#idleTimer);
    const isSet = ms > 0 && !this.socket.destroyed;
    this.#idleTimer = isSet ? setTimeout(() => this.socket.emit('timeout'), ms).unref() : undefined;
  }
}

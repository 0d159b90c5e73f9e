import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Server, type Socket } from 'node:net';
import { HOST } from './redis-server.js';

/** A TCP relay to a port on loopback, which adds a whole number of milliseconds to each round trip. */
export class DelayRelay {
  readonly #server: Server;
  readonly #sockets = new Set<Socket>();

  constructor(targetPort: number, roundTripMs: number) {
    this.#server = createServer({ noDelay: true }, (client) => {
      const target = connect({ host: HOST, port: targetPort, noDelay: true });
      this.#forward(client, target, Math.ceil(roundTripMs / 2));
      this.#forward(target, client, Math.floor(roundTripMs / 2));
    });
  }

  get port(): number {
    return (this.#server.address() as AddressInfo).port;
  }

  async start(): Promise<this> {
    await once(this.#server.listen(0, HOST), 'listening');
    return this;
  }

  async stop(): Promise<void> {
    for (const socket of this.#sockets) socket.destroy();
    await once(this.#server.close(), 'close');
  }

  /** Timers of one length fire in the order in which they were set, so the bytes stay in order. */
  #forward(from: Socket, to: Socket, delayMs: number): void {
    this.#sockets.add(from);
    from.on('data', (data) => setTimeout(() => to.write(data), delayMs));
    // An error is followed by `close`, which passes it on.
    from.on('error', () => {});
    from.on('close', () => {
      this.#sockets.delete(from);
      setTimeout(() => to.end(), delayMs);
    });
  }
}

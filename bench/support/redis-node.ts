import { Redis } from 'ioredis';
import { HOST, RedisServer } from './redis-server.js';

/** A server, with a client for administering it. */
export interface RedisNode {
  readonly server: RedisServer;
  readonly client: Redis;
}

/** Servers that are stopped together. */
export class RedisNodes {
  readonly #command: string;
  readonly #servers: RedisServer[] = [];
  readonly #clients: Redis[] = [];

  constructor(command: string) {
    this.#command = command;
  }

  async add(args: string[] = [], config = ''): Promise<RedisNode> {
    const server = new RedisServer(this.#command, args, config);
    this.#servers.push(server);
    await server.start();
    // Servers are killed on purpose, so a lost connection is no news.
    const client = new Redis(server.port, HOST).on('error', () => {});
    this.#clients.push(client);
    return { server, client };
  }

  async stop(): Promise<void> {
    for (const client of this.#clients) client.disconnect();
    await Promise.all(this.#servers.map((server) => server.stop()));
  }
}

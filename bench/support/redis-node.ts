import { Redis } from 'ioredis';
import { HOST, RedisServer } from './redis-server.js';
import { until } from './until.js';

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

  /** Resolves once the replica is getting the primary's writes. */
  async addReplica(primary: RedisNode): Promise<RedisNode> {
    // A sync through a file begins at once, and needs no reply from the replica to end.
    await primary.client.config('SET', 'repl-diskless-sync', 'no');
    const replica = await this.add(['--replicaof', HOST, `${primary.server.port}`]);
    await until('the replica to sync', async () => (await replica.client.info()).includes('master_link_status:up'));
    return replica;
  }

  async stop(): Promise<void> {
    for (const client of this.#clients) client.disconnect();
    await Promise.all(this.#servers.map((server) => server.stop()));
  }
}

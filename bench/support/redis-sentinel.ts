import { type RedisNode, RedisNodes } from './redis-node.js';
import { HOST } from './redis-server.js';
import { until } from './until.js';

export const PRIMARY_NAME = 'primary';

/** A primary, its replica and their Sentinels on loopback. */
export class SentinelSet {
  primary!: RedisNode;
  replica!: RedisNode;
  readonly #sentinels: RedisNode[] = [];
  readonly #servers: RedisNodes;

  readonly #count: number;

  /** `count` is the number of Sentinels. More than one take seconds to meet. */
  constructor(command: string, count = 3) {
    this.#servers = new RedisNodes(command);
    this.#count = count;
  }

  get sentinelPorts(): number[] {
    return this.#sentinels.map(({ server }) => server.port);
  }

  async start(): Promise<this> {
    this.primary = await this.#servers.add();
    this.replica = await this.#servers.addReplica(this.primary);
    const { port } = this.primary.server;
    const config = [
      `sentinel monitor ${PRIMARY_NAME} ${HOST} ${port} ${Math.floor(this.#count / 2) + 1}`,
      `sentinel down-after-milliseconds ${PRIMARY_NAME} 1000`,
      // A split vote is held again after twice this time.
      `sentinel failover-timeout ${PRIMARY_NAME} 2000`,
    ].join('\n');
    for (let index = 0; index < this.#count; index++) {
      this.#sentinels.push(await this.#servers.add(['--sentinel'], config));
    }
    for (const { client } of this.#sentinels) {
      await until('the Sentinels to meet', async () =>
        (await client.info('sentinel')).includes(`slaves=1,sentinels=${this.#count}`),
      );
    }
    return this;
  }

  /** The replica gets everything that was written before this call, and nothing that is written after it ends. */
  async cutReplication(): Promise<void> {
    const { client } = this.primary;
    // WAIT covers only this connection's writes, and those that came before them.
    await client.set('replicated', 1);
    if ((await client.wait(1, 5000)) !== 1) throw new Error('The replica did not catch up.');
    await client.call('ACL', 'SETUSER', 'default', '-psync', '-sync');
    await client.call('CLIENT', 'KILL', 'TYPE', 'replica');
  }

  /** Begins a planned failover. The old primary takes writes until a Sentinel demotes it, some ten seconds later. */
  async failOver(): Promise<void> {
    const { client } = this.#sentinels[0]!;
    // A Sentinel refuses until it has heard from the replica.
    await until('a failover to begin', () =>
      client.call('SENTINEL', 'FAILOVER', PRIMARY_NAME).then(
        () => true,
        () => false,
      ),
    );
  }

  /** Resolves once any Sentinel names the replica as the primary. */
  promotion(): Promise<void> {
    const namesReplica = async ({ client }: RedisNode): Promise<boolean> => {
      const [, port] = (await client.call('SENTINEL', 'GET-MASTER-ADDR-BY-NAME', PRIMARY_NAME)) as string[];
      return Number(port) === this.replica.server.port;
    };
    return until('a failover', async () => (await Promise.all(this.#sentinels.map(namesReplica))).includes(true));
  }

  stop(): Promise<void> {
    return this.#servers.stop();
  }
}

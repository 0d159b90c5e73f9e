import { type RedisNode, RedisNodes } from './redis-node.js';
import { HOST } from './redis-server.js';
import { until } from './until.js';

export const PRIMARY_NAME = 'primary';
const SENTINELS = 3;

/** A primary, its replica and three Sentinels on loopback. */
export class SentinelSet {
  primary!: RedisNode;
  replica!: RedisNode;
  readonly #sentinels: RedisNode[] = [];
  readonly #servers: RedisNodes;

  constructor(command: string) {
    this.#servers = new RedisNodes(command);
  }

  get sentinelPorts(): number[] {
    return this.#sentinels.map(({ server }) => server.port);
  }

  async start(): Promise<this> {
    this.primary = await this.#servers.add(['--repl-diskless-sync-delay', '0']);
    const { port } = this.primary.server;
    this.replica = await this.#servers.add(['--replicaof', HOST, `${port}`]);
    await until('the replica to sync', async () => (await this.primary.client.info()).includes('state=online'));
    const config = [
      `sentinel monitor ${PRIMARY_NAME} ${HOST} ${port} 2`,
      `sentinel down-after-milliseconds ${PRIMARY_NAME} 1000`,
      // A split vote is held again after twice this time.
      `sentinel failover-timeout ${PRIMARY_NAME} 2000`,
    ].join('\n');
    for (let index = 0; index < SENTINELS; index++) {
      this.#sentinels.push(await this.#servers.add(['--sentinel'], config));
    }
    for (const { client } of this.#sentinels) {
      await until('the Sentinels to meet', async () =>
        (await client.info('sentinel')).includes(`slaves=1,sentinels=${SENTINELS}`),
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

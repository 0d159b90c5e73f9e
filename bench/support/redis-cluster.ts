import { setTimeout as pause } from 'node:timers/promises';
import { type RedisNode, RedisNodes } from './redis-node.js';
import { freePort, HOST } from './redis-server.js';
import { until } from './until.js';

const PRIMARIES = 3;
const SLOTS = 16_384;
/** This is how many keys `redis-cli --cluster reshard` moves at a time. */
const KEYS_PER_STEP = 10;

const firstSlotOf = (index: number): number => Math.ceil((index * SLOTS) / PRIMARIES);

/** Three primaries on loopback. */
export class RedisCluster {
  readonly nodes: RedisNode[] = [];
  readonly #servers: RedisNodes;

  constructor(command: string) {
    this.#servers = new RedisNodes(command);
  }

  get port(): number {
    return this.nodes[0]!.server.port;
  }

  async start(): Promise<this> {
    const addresses: [port: number, busPort: number][] = [];
    for (let index = 0; index < PRIMARIES; index++) {
      const busPort = await freePort();
      const node = await this.#servers.add(['--cluster-enabled', 'yes', '--cluster-port', `${busPort}`]);
      await node.client.call('CLUSTER', 'ADDSLOTSRANGE', firstSlotOf(index), firstSlotOf(index + 1) - 1);
      await node.client.call('CLUSTER', 'SET-CONFIG-EPOCH', index + 1);
      for (const address of addresses) await node.client.call('CLUSTER', 'MEET', HOST, ...address);
      addresses.push([node.server.port, busPort]);
      this.nodes.push(node);
    }
    for (const { client } of this.nodes) {
      await until('the cluster to form', async () => (await client.cluster('INFO')).includes('cluster_state:ok'));
    }
    return this;
  }

  /**
   * Moves the slot of `key` from its first owner to the next primary, and gives the number of keys moved. It pauses for
   * `stepMs` between steps, so that traffic meets a slot that is split between the two.
   */
  async migrateSlotOf(key: string, stepMs: number): Promise<number> {
    const slot = await this.nodes[0]!.client.cluster('KEYSLOT', key);
    const owner = this.nodes.findLastIndex((_, index) => firstSlotOf(index) <= slot);
    const [source, target, third] = [...this.nodes.slice(owner), ...this.nodes] as [RedisNode, RedisNode, RedisNode];
    const targetId = await target.client.cluster('MYID');
    await target.client.cluster('SETSLOT', slot, 'IMPORTING', await source.client.cluster('MYID'));
    await source.client.cluster('SETSLOT', slot, 'MIGRATING', targetId);
    let moved = 0;
    for (;;) {
      const keys = (await source.client.cluster('GETKEYSINSLOT', slot, KEYS_PER_STEP)) as string[];
      if (keys.length === 0) break;
      await source.client.call('MIGRATE', HOST, target.server.port, '', 0, 5000, 'KEYS', ...keys);
      moved += keys.length;
      await pause(stepMs);
    }
    for (const { client } of [target, source, third]) await client.cluster('SETSLOT', slot, 'NODE', targetId);
    return moved;
  }

  stop(): Promise<void> {
    return this.#servers.stop();
  }
}

/** The faults that a fleet must recover from, each with the servers that it needs. */

import assert from 'node:assert/strict';
import { setTimeout as pause } from 'node:timers/promises';
import { RedisCluster } from '../support/redis-cluster.js';
import { type RedisNode, RedisNodes } from '../support/redis-node.js';
import { SentinelSet } from '../support/redis-sentinel.js';
import type { Address } from './connection.js';
import type { Fleet } from './fleet.js';
import type { CallRecord } from './traffic.js';

export const PREFIX = 'fleet';
const PAUSE_MS = 600;
const RESTART_MS = 500;
const MIGRATION_STEP_MS = 50;

export interface Fault {
  readonly address: Address;
  /** Only a fault that loses data has this. Earlier writes will survive the fault, and later ones will not. */
  checkpoint?(): Promise<void>;
  /** Resolves once Redis is back. If it kills a worker, it gives that worker's records. */
  inject(): Promise<CallRecord[] | undefined>;
}

/** It is written after a checkpoint, and its absence proves that acknowledged writes were lost. */
const MARKER = 'after-checkpoint';

async function assertDataLost({ client }: RedisNode): Promise<void> {
  assert.equal(await client.exists(MARKER), 0, 'The fault lost no data.');
}

async function oneServer(fleet: Fleet): Promise<RedisNode & { address: Address }> {
  const nodes = new RedisNodes(fleet.redisCommand);
  fleet.defer(() => nodes.stop());
  const node = await nodes.add();
  return { ...node, address: { port: node.server.port } };
}

export const FAULTS = {
  async 'worker kill'(fleet: Fleet): Promise<Fault> {
    const { address } = await oneServer(fleet);
    return {
      address,
      async inject() {
        const worker = fleet.workers[0]!;
        const { records } = await worker.ask('halt');
        await worker.kill();
        return records;
      },
    };
  },

  async 'Redis pause'(fleet: Fleet): Promise<Fault> {
    const { address, server } = await oneServer(fleet);
    return {
      address,
      async inject() {
        server.signal('SIGSTOP');
        await pause(PAUSE_MS);
        server.signal('SIGCONT');
      },
    };
  },

  async 'Sentinel failover'(fleet: Fleet): Promise<Fault> {
    const set = await fleet.start(new SentinelSet(fleet.redisCommand));
    return {
      address: { sentinelPorts: set.sentinelPorts },
      async checkpoint() {
        await set.cutReplication();
        await set.primary.client.set(MARKER, 1);
      },
      async inject() {
        await set.primary.server.kill();
        await assertDataLost(set.replica);
        await set.promotion();
      },
    };
  },

  async 'restart from a snapshot'(fleet: Fleet): Promise<Fault> {
    const node = await oneServer(fleet);
    const { address, server, client } = node;
    return {
      address,
      async checkpoint() {
        await client.save();
        await client.set(MARKER, 1);
      },
      async inject() {
        // Left to reconnect by itself, this client would make Redis seem to be back later than it is.
        client.disconnect();
        await server.kill();
        await pause(RESTART_MS);
        await server.start();
        await client.connect();
        await assertDataLost(node);
      },
    };
  },

  async 'SCRIPT FLUSH'(fleet: Fleet): Promise<Fault> {
    const { address, client } = await oneServer(fleet);
    return {
      address,
      async inject() {
        await client.script('FLUSH');
      },
    };
  },

  async 'slot migration'(fleet: Fleet): Promise<Fault> {
    const cluster = await fleet.start(new RedisCluster(fleet.redisCommand));
    return {
      address: { clusterPort: cluster.port },
      async inject() {
        const moved = await cluster.migrateSlotOf(`{${PREFIX}}`, MIGRATION_STEP_MS);
        assert.ok(moved > 0, "The slot had none of the limiter's keys.");
      },
    };
  },
};

export type FaultName = keyof typeof FAULTS;

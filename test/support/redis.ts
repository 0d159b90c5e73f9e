import { Cluster, Redis } from 'ioredis';
import { createClient, createCluster } from 'redis';
import { inject, onTestFinished, vi } from 'vitest';
import { freePort, RedisServer } from '../../bench/support/redis-server.js';

export const shared = inject('redis');
export const hasRedis = shared !== undefined;

const host = '127.0.0.1';
const ignore = () => {};

/** Clients with their default options, which are closed when the test ends. */
export const connect = {
  ioredis(port, isCluster = false) {
    const client = isCluster ? new Cluster([{ host, port }]) : new Redis(port, host);
    onTestFinished(() => client.disconnect());
    return client.on('error', ignore);
  },
  redis(port, isCluster = false) {
    const url = `redis://${host}:${port}`;
    const client = (isCluster ? createCluster({ rootNodes: [{ url }] }) : createClient({ url })).on('error', ignore);
    const connected = client.connect().catch(ignore);
    onTestFinished(() => connected.then(() => client.destroy()));
    return Object.assign(client, { connected });
  },
};

export const sharedClients = { ioredis: () => connect.ioredis(shared.port), redis: () => connect.redis(shared.port) };

export async function ownServer(...args) {
  const server = await new RedisServer(shared.command, args).start();
  onTestFinished(() => server.stop());
  return server;
}

/** Three primaries. */
export async function startCluster() {
  const nodes = [];
  for (let index = 0; index < 3; index++) {
    const busPort = await freePort();
    const server = await new RedisServer(shared.command, [
      '--cluster-enabled',
      'yes',
      '--cluster-port',
      `${busPort}`,
    ]).start();
    const client = new Redis(server.port, host);
    await client.call(
      'CLUSTER',
      'ADDSLOTSRANGE',
      Math.ceil((index * 16_384) / 3),
      Math.ceil(((index + 1) * 16_384) / 3) - 1,
    );
    await client.call('CLUSTER', 'SET-CONFIG-EPOCH', index + 1);
    for (const other of nodes) await client.call('CLUSTER', 'MEET', host, other.server.port, other.busPort);
    nodes.push({ server, client, busPort });
  }
  for (const { client } of nodes) {
    await vi.waitUntil(async () => (await client.call('CLUSTER', 'INFO')).includes('cluster_state:ok'), {
      timeout: 30_000,
    });
  }
  const stop = () => Promise.all(nodes.map(({ server, client }) => client.disconnect() ?? server.stop()));
  return { port: nodes[0].server.port, nodes, stop };
}

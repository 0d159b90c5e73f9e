import { Cluster, Redis } from 'ioredis';
import { createClient, createCluster } from 'redis';
import { inject, onTestFinished } from 'vitest';
import { RedisCluster } from '../../bench/support/redis-cluster.js';
import { HOST as host, RedisServer } from '../../bench/support/redis-server.js';

export const shared = inject('redis');
export const hasRedis = shared !== undefined;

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

export const startCluster = () => new RedisCluster(shared.command).start();

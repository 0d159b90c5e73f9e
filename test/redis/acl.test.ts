import { readFileSync } from 'node:fs';
import { Cluster, Redis } from 'ioredis';
import { createClient, createCluster } from 'redis';
import { createLimiter, fakeClock } from 'tokenweir';
import { redisStore } from 'tokenweir/redis';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { RedisCluster } from '../../bench/support/redis-cluster.js';
import { RedisNodes } from '../../bench/support/redis-node.js';
import { HOST as host } from '../../bench/support/redis-server.js';
import { collect, input } from '../support/limiter.js';
import { root } from '../support/processes.js';
import { hasRedis, shared } from '../support/redis.js';

const [rights] = /^~\{tokenweir\}.*/m.exec(readFileSync(`${root}docs/redis.md`, 'utf8'));
const user = { username: 'app', password: 'password' };

const clients = {
  'one server': {
    ioredis: (port) => new Redis({ host, port, db: 1, ...user }),
    redis: (port) => createClient({ socket: { host, port }, database: 1, ...user }).connect(),
  },
  'a cluster': {
    ioredis: (port) => new Cluster([{ host, port }], { redisOptions: user }),
    redis: (port) => createCluster({ rootNodes: [{ socket: { host, port } }], defaults: user }).connect(),
  },
};

describe.runIf(hasRedis).each(Object.keys(clients))('the rights that the docs list, on %s,', (where) => {
  let servers;
  let nodes;
  beforeAll(async () => {
    if (where === 'a cluster') {
      servers = new RedisCluster(shared.command);
      ({ nodes } = await servers.start());
    } else {
      servers = new RedisNodes(shared.command);
      nodes = [await servers.add()];
      await servers.addReplica(nodes[0]);
    }
    for (const { client } of nodes) await client.call('ACL', 'SETUSER', 'app', 'on', '>password', ...rights.split(' '));
  });
  afterAll(() => servers.stop());

  test.each([
    ['ioredis', {}],
    ['ioredis', { shardBy: 'key', partitions: 4 }],
    ['redis', {}],
    ['redis', { shardBy: 'key', partitions: 4 }],
  ])('are enough for %s with %o', async (kind, options) => {
    for (const { client } of nodes) await client.multi().flushall().call('ACL', 'LOG', 'RESET').exec();
    const client = await clients[where][kind](nodes[0].server.port);
    onTestFinished(() => (kind === 'redis' ? client.destroy() : client.disconnect()));
    const clock = fakeClock();
    const limiter = createLimiter({
      clock,
      limits: [
        { name: 'slots', concurrency: 1 },
        { name: 'month', tokens: 1000, per: 'month' },
        { name: 'credits', tokens: 1000, per: 'lifetime' },
      ],
      store: redisStore(client, { time: 'limiter', timeout: '10s', ...options }),
    });
    const warnings = collect(limiter, 'warning');
    for (const key of ['a', `sk-${'x'.repeat(40)}`, 'a']) {
      await clock.advance('40d');
      (await limiter.acquire(input(10, { key }))).cancel();
      (await limiter.acquire(input(10, { key }))).settle();
      await limiter.grant({ key }, { limit: 'credits', id: 1, tokens: 5 });
      await limiter.override({ key }, { limit: 'slots', concurrency: 2 });
    }
    const balances = [];
    for await (const { remaining } of limiter.listMeters({ limit: 'credits' })) balances.push(remaining);
    await limiter.close();

    const log = (await Promise.all(nodes.map(({ client }) => client.call('ACL', 'LOG')))).flat();
    // Clients try to tell the server their own names, and carry on if they may not.
    const denied = log.map((entry) => entry[entry.indexOf('object') + 1]).filter((name) => !name.startsWith('client'));
    expect({ denied, warnings, balances: balances.sort() }).toEqual({ denied: [], warnings: [], balances: [985, 995] });
  });
});

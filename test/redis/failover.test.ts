import { setTimeout as pause } from 'node:timers/promises';
import { Redis } from 'ioredis';
import { createSentinel } from 'redis';
import { createLimiter, fakeClock } from 'tokenweir';
import { redisStore } from 'tokenweir/redis';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { RedisNodes } from '../../bench/support/redis-node.js';
import { PRIMARY_NAME, SentinelSet } from '../../bench/support/redis-sentinel.js';
import { HOST } from '../../bench/support/redis-server.js';
import { collect, leftOf } from '../support/limiter.js';
import { connect, hasRedis, shared } from '../support/redis.js';

const limits = [{ name: 'credits', usd: 0, per: 'lifetime' }];
const pay = (limiter, id, key = 'a') => limiter.grant({ key }, { limit: 'credits', id, usd: 1 });
const until = (check) => vi.waitUntil(check, { timeout: 20_000, interval: 10 });
const ignore = () => {};

/** Whether a change is confirmed, rejected or still waiting, a while after the primary has applied it. */
function stateOf(change, { client }, key = 'a') {
  const isApplied = () => client.exists(`{tokenweir}:v1:limit:credits:${key}`);
  const outcome = change.then(
    () => 'confirmed',
    ({ code }) => code,
  );
  return Promise.race([outcome, until(isApplied).then(() => pause(50, 'waiting'))]);
}

function limiterOn(client, clock = undefined) {
  const store = redisStore(client, { timeout: '10s', time: clock ? 'limiter' : 'server' });
  const limiter = createLimiter({ limits, clock, store });
  collect(limiter, 'warning');
  onTestFinished(() => limiter.close());
  return limiter;
}

async function replicated(count) {
  const nodes = new RedisNodes(shared.command);
  onTestFinished(() => nodes.stop());
  const primary = await nodes.add();
  const replicas = await Promise.all(Array.from({ length: count }, () => nodes.addReplica(primary)));
  return { primary, replicas };
}

/** A client that can be moved to another server, as one is by a failover. */
function movableClient({ client }) {
  return {
    eval: (...args) => client.eval(...args),
    evalsha: (...args) => client.evalsha(...args),
    wait: (...args) => client.wait(...args),
    moveTo(node) {
      client = node.client;
    },
  };
}

describe.runIf(hasRedis)('a failover', () => {
  test('by SENTINEL FAILOVER loses no grant that was confirmed, with either client', async () => {
    const set = new SentinelSet(shared.command, 1);
    onTestFinished(() => set.stop());
    await set.start();
    const sentinels = set.sentinelPorts.map((port) => ({ host: HOST, port }));
    const ioredis = new Redis({ name: PRIMARY_NAME, sentinels }).on('error', ignore);
    const redis = await createSentinel({ name: PRIMARY_NAME, sentinelRootNodes: sentinels })
      .on('error', ignore)
      .connect();
    onTestFinished(() => ioredis.disconnect());
    onTestFinished(() => redis.destroy());

    let isPaying = true;
    const confirmed = { ioredis: [], redis: [] };
    const payers = Object.entries({ ioredis, redis }).map(async ([key, client]) => {
      const limiter = limiterOn(client);
      for (let id = 0; isPaying; id++) {
        await pay(limiter, id, key).then(() => confirmed[key].push(id), ignore);
        await pause(10);
      }
    });
    const moreGrants = () => {
      const before = structuredClone(confirmed);
      return until(() => Object.keys(confirmed).every((key) => confirmed[key].length > before[key].length + 3));
    };
    await moreGrants();
    await set.failOver();
    await set.promotion();
    await pause(200);
    // This is what Sentinel would do after ten seconds.
    await set.replica.client.config('SET', 'repl-diskless-sync', 'no');
    await set.primary.client.multi().replicaof(HOST, set.replica.server.port).client('KILL', 'TYPE', 'normal').exec();
    await moreGrants();
    isPaying = false;
    await Promise.all(payers);

    const observer = limiterOn(connect.ioredis(set.replica.server.port));
    for (const [key, ids] of Object.entries(confirmed)) {
      const areNew = await Promise.all(ids.map((id) => pay(observer, id, key)));
      expect({ key, lost: ids.filter((_, index) => areNew[index]) }).toEqual({ key, lost: [] });
    }
  });

  test.each([
    ['a first grant', (limiter) => pay(limiter, 1)],
    ['an override', (limiter) => limiter.override({ key: 'a' }, { limit: 'credits', usd: 1 })],
  ])('rejects %s on the old primary, which can then be made on the new one', async (_name, change) => {
    const { primary, replicas } = await replicated(1);
    await replicas[0].client.replicaof('NO', 'ONE');
    await until(async () => (await primary.client.info()).includes('connected_slaves:0'));
    const client = movableClient(primary);
    const limiter = limiterOn(client);
    const changing = change(limiter);
    expect(await stateOf(changing, primary)).toBe('waiting');
    client.moveTo(replicas[0]);
    await expect(changing).rejects.toMatchObject({ code: 'store_unavailable' });
    await change(limiter);
    expect(await leftOf(limiter, { key: 'a' })).toEqual([1]);
  });

  test('to one of two replicas confirms nothing that only the other has', async () => {
    const { primary, replicas } = await replicated(2);
    const client = movableClient(primary);
    const limiter = limiterOn(client);
    await limiter.remaining();
    await replicas[0].client.replicaof('NO', 'ONE');
    await until(async () => (await primary.client.info()).includes('connected_slaves:1'));
    const paying = pay(limiter, 1);
    expect(await stateOf(paying, primary)).toBe('waiting');
    client.moveTo(replicas[0]);
    await expect(paying).rejects.toMatchObject({ code: 'store_unavailable' });
  });

  test('confirms no repeat of a grant that only the old primary has', async () => {
    const { primary, replicas } = await replicated(1);
    await replicas[0].client.replicaof('NO', 'ONE');
    const client = movableClient(primary);
    const [first, second] = [limiterOn(client), limiterOn(client)];
    const deliveries = [pay(first, 1), pay(second, 1)];
    expect(await stateOf(Promise.race(deliveries), primary)).toBe('waiting');
    client.moveTo(replicas[0]);
    await Promise.allSettled(deliveries);
  });

  test('confirms and announces a waiting grant that the new primary has', async () => {
    const { primary, replicas } = await replicated(2);
    const client = movableClient(primary);
    const limiter = limiterOn(client);
    const grants = collect(limiter, 'grant');
    replicas[1].server.signal('SIGSTOP');
    const paying = pay(limiter, 1);
    expect(await stateOf(paying, primary)).toBe('waiting');
    await until(async () => (await replicas[0].client.keys('*:grants:*')).length > 0);
    await replicas[0].client.replicaof('NO', 'ONE');
    client.moveTo(replicas[0]);
    expect({ isNew: await paying, events: grants.length }).toEqual({ isNew: true, events: 1 });
  });
});

describe.runIf(hasRedis)('a replica', () => {
  test('that has gone holds up grants for 30 seconds, and never calls', async () => {
    const { primary, replicas } = await replicated(1);
    const clock = fakeClock();
    const limiter = limiterOn(connect.ioredis(primary.server.port), clock);
    await pay(limiter, 1);
    await replicas[0].server.kill();
    await until(async () => (await primary.client.info()).includes('connected_slaves:0'));
    const paying = pay(limiter, 2, 'b');
    expect(await stateOf(paying, primary, 'b')).toBe('waiting');
    expect((await limiter.tryAcquire({ key: 'a', model: 'gpt-4.1', inputTokens: 1, maxOutputTokens: 1 })).ok).toBe(
      true,
    );
    await clock.advance('31s');
    expect({ waited: await paying, next: await pay(limiter, 3) }).toEqual({ waited: true, next: true });
  });

  test.each(['ioredis', 'redis'])('confirms grants sooner than it reports by itself, with %s', async (kind) => {
    const { primary } = await replicated(1);
    const limiter = limiterOn(connect[kind](primary.server.port));
    const start = performance.now();
    for (let id = 0; id < 10; id++) await pay(limiter, id);
    // It reports once a second.
    expect(performance.now() - start).toBeLessThan(5000);
  });
});

test.runIf(hasRedis)('a grant on a server with no replicas takes one reading and one write', async () => {
  const { primary } = await replicated(0);
  const limiter = limiterOn(primary.client);
  await limiter.remaining();
  await until(async () => (await primary.client.keys('*:hashed:*')).length > 0);
  await primary.client.config('RESETSTAT');
  await pay(limiter, 1);
  await pause(20);
  expect((await primary.client.info('commandstats')).match(/cmdstat_(evalsha|wait):calls=\d+/g)).toEqual([
    'cmdstat_evalsha:calls=2',
  ]);
});

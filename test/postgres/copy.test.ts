import { randomUUID } from 'node:crypto';
import { copyFileSync, readFileSync } from 'node:fs';
import { fakeClock, fileStore, memoryStore } from 'tokenweir';
import * as middleware from 'tokenweir/express';
import { copyMeters } from 'tokenweir/postgres';
import { redisStore } from 'tokenweir/redis';
import { describe, expect, test } from 'vitest';
import * as released from '../fixtures/format-2/scenario.js';
import { input, setUp } from '../support/limiter.js';
import { hasPostgres, sharedPool, usePglite } from '../support/postgres.js';
import { listed, setUpOnPostgres, uniqueName } from '../support/postgres-databases.js';
import { connect, hasRedis, ownServer, sharedClients } from '../support/redis.js';
import { scratchFile } from '../support/stores.js';

const credits = { name: 'credits', tokens: 0, per: 'lifetime' };
const rate = { name: 'rate', tokens: 1000, per: '1h' };
const payment = { limit: 'credits', id: 'payment-1', tokens: 100 };
const acme = { key: 'acme' };

const callers = (count) => Array.from({ length: count }, (_, index) => ({ key: `tenant-${index}` }));

/** Gives a function that opens a store on the same data each time. */
function onRedis(options = {}) {
  const prefix = randomUUID();
  return () => redisStore(sharedClients.ioredis(), { prefix, time: 'limiter', timeout: '10s', ...options });
}

function onFile() {
  const path = scratchFile();
  return () => fileStore(path);
}

const sources = [
  { name: 'a file', newSource: onFile },
  ...(hasRedis ? [{ name: 'Redis', newSource: onRedis }] : []),
  ...(hasRedis ? [{ name: 'Redis in partitions', newSource: () => onRedis({ shardBy: 'key', partitions: 3 }) }] : []),
];

describe.runIf(hasPostgres).each(sources)('from $name', ({ newSource }) => {
  /** Gives 600 callers a balance and some spend, and one an override. */
  async function fill(store) {
    const { limiter, left } = setUp([credits, rate], { store });
    const all = callers(600);
    await Promise.all(all.map((caller) => limiter.grant(caller, payment)));
    await Promise.all(all.map((caller, index) => limiter.adjust(caller, { tokens: 1 + (index % 90) })));
    await limiter.override(all[0], { limit: 'rate', tokens: 5000 });
    const before = await Promise.all(all.map(left));
    await limiter.close();
    return { all, before };
  }

  test.each([false, true])('meters, balances, overrides and grant ids arrive (hashKeys: %s)', async (hashKeys) => {
    const [source, prefix] = [newSource(), uniqueName()];
    const { all, before } = await fill(source());
    const from = setUp([credits, rate], { store: source(), hashKeys }).limiter;
    expect(await copyMeters(from, sharedPool(), { prefix })).toEqual({ credits: 600, rate: 600 });

    const { limiter, left } = setUpOnPostgres(sharedPool(), [credits, rate], { prefix, hashKeys });
    const grants = await Promise.all(all.map((caller) => limiter.grant(caller, payment)));
    expect(grants.filter(Boolean)).toEqual([]);
    expect(await Promise.all(all.map(left))).toEqual(before);
  });
});

test.runIf(hasPostgres && hasRedis)('a key with both a plain and a hashed account in Redis keeps both', async () => {
  const [source, prefix] = [onRedis(), uniqueName()];
  const hashed = setUp([credits], { store: source(), hashKeys: true }).limiter;
  await hashed.grant(acme, payment);
  const plain = setUp([credits], { store: source() }).limiter;
  await plain.adjust(acme, { tokens: 5 });
  await plain.close();

  await copyMeters(hashed, sharedPool(), { prefix });
  expect(await setUpOnPostgres(sharedPool(), [credits], { prefix, hashKeys: true }).left(acme)).toEqual([95]);
});

describe.runIf(hasPostgres).each(Object.keys(released.setups))('what release 0.2.0 stored with %s keys', (name) => {
  const fixture = (ending) => new URL(`../fixtures/format-2/${name}-${ending}`, import.meta.url);
  const readJson = (ending) => JSON.parse(readFileSync(fixture(ending), 'utf8'));
  const expected = readJson('expected.json');
  const { limits, ...options } = released.setups[name];

  async function observeCopyOf(store) {
    const [prefix, clock] = [uniqueName(), fakeClock(expected.endedAt)];
    const from = setUp(limits, { ...options, store, clock }).limiter;
    await copyMeters(from, sharedPool(), { prefix });
    await from.close();
    const { limiter } = setUpOnPostgres(sharedPool(), limits, { ...options, prefix, clock });
    return released.observe(limiter, clock, middleware);
  }

  test('arrives whole from a state file', async () => {
    const path = scratchFile();
    copyFileSync(fixture('state.txt'), path);
    expect(await observeCopyOf(fileStore(path))).toEqual({ ...expected.file, newGrants: 0 });
  });

  test.runIf(hasRedis)('arrives whole from Redis', async () => {
    const client = connect.ioredis((await ownServer()).port);
    for (const { key, command, args } of readJson('redis.json')) {
      await client.call(command, key, ...args.map((arg) => Buffer.from(arg, 'base64')));
    }
    const store = redisStore(client, { prefix: released.PREFIX, time: 'limiter', timeout: '10s' });
    expect(await observeCopyOf(store)).toEqual({ ...expected.redis, newGrants: 0 });
  });
});

describe('into PGlite', () => {
  const { newDb } = usePglite();

  async function withBalance(store = memoryStore()) {
    const { limiter } = setUp([credits, rate], { store });
    await limiter.grant(acme, payment);
    await limiter.adjust(acme, { tokens: 10 });
    return limiter;
  }

  test('a second copy is refused, and the spend since the first stays', async () => {
    const [db, from] = [await newDb(), await withBalance()];
    await copyMeters(from, db);
    const { limiter, left } = setUpOnPostgres(db, [credits]);
    await limiter.adjust(acme, { tokens: 30 });
    await expect(copyMeters(from, db)).rejects.toThrow('already has meters of limit "credits", so nothing was copied');
    expect(await left(acme)).toEqual([60]);
  });

  test('a copy that fails halfway leaves nothing, and can be made again', async () => {
    const store = memoryStore();
    const [db, from] = [await newDb(), await withBalance(store)];
    const list = store.list.bind(store);
    store.list = (limit, ...rest) => (limit.name === 'rate' ? expect.fail('The store is down') : list(limit, ...rest));
    await expect(copyMeters(from, db)).rejects.toThrow('The store is down');
    expect(await listed(setUpOnPostgres(db, [credits, rate]).limiter)).toEqual([]);
    store.list = list;
    expect(await copyMeters(from, db)).toEqual({ credits: 1, rate: 1 });
  });

  test('a call that is still running is charged in the copy, and still held in the old store', async () => {
    const [db, from] = [await newDb(), await withBalance()];
    await from.acquire(input(20, acme));
    await copyMeters(from, db);
    const [copied] = await setUpOnPostgres(db, [credits]).limiter.remaining(acme);
    const [original] = await from.remaining(acme);
    expect({ copied, original }).toMatchObject({ copied: { used: 30, held: 0 }, original: { used: 10, held: 20 } });
  });

  test('bad arguments are refused', async () => {
    const [db, from] = [await newDb(), await withBalance()];
    await expect(copyMeters(memoryStore(), db)).rejects.toThrow(/limiter.*createLimiter/);
    await expect(copyMeters(from, db, { timeout: '1s' })).rejects.toThrow(/copyMeters.*timeout/);
    await expect(copyMeters(from, db, { prefix: '"' })).rejects.toThrow(/prefix/);
  });
});

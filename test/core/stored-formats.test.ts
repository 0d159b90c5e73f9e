import { copyFileSync, readFileSync } from 'node:fs';
import { fakeClock, fileStore } from 'tokenweir';
import * as middleware from 'tokenweir/express';
import { redisStore } from 'tokenweir/redis';
import { describe, expect, test } from 'vitest';
import * as format1 from '../fixtures/format-1/scenario.js';
import * as format2 from '../fixtures/format-2/scenario.js';
import { setUp } from '../support/limiter.js';
import { connect, hasRedis, ownServer } from '../support/redis.js';
import { scratchFile } from '../support/stores.js';

const fixture = (name) => new URL(`../fixtures/${name}`, import.meta.url);
const readJson = (name) => JSON.parse(readFileSync(fixture(name), 'utf8'));

function copyOf(name) {
  const path = scratchFile();
  copyFileSync(fixture(name), path);
  return path;
}

async function redisWith(name, prefix) {
  const client = connect.ioredis((await ownServer()).port);
  for (const { key, command, args } of readJson(name)) {
    await client.call(command, key, ...args.map((arg) => Buffer.from(arg, 'base64')));
  }
  return redisStore(client, { prefix, time: 'limiter', timeout: '10s' });
}

describe('what release 0.1.0 stored opens with its spend, open holds and sent alerts', () => {
  /** What that release read back from its own state. */
  const expected = readJson('format-1/expected.json');

  function observeIn(store) {
    const { limits, prices, observe } = format1;
    const { limiter, clock } = setUp(limits, { store, prices, clock: fakeClock(expected.endedAt) });
    return observe(limiter, clock);
  }

  test('from a state file', async () => {
    expect(await observeIn(fileStore(copyOf('format-1/state.txt')))).toEqual(expected.file);
  });

  test.runIf(hasRedis)('from Redis', async () => {
    expect(await observeIn(await redisWith('format-1/redis.json', format1.PREFIX))).toEqual(expected.redis);
  });
});

describe.each(Object.keys(format2.setups))('what release 0.2.0 stored with %s keys opens whole', (name) => {
  const expected = readJson(`format-2/${name}-expected.json`);
  const { limits, ...options } = format2.setups[name];
  const open = (store) => setUp(limits, { ...options, store, clock: fakeClock(expected.endedAt) });

  async function expectWhole(store, observed) {
    const { limiter, clock } = open(store);
    const rows = await limiter.remaining(format2.splitCaller);
    const credits = rows.find(({ limit }) => limit === 'credits');
    expect(credits.used).toBe(1.5);
    expect(credits.capacity).toBeGreaterThanOrEqual(20);
    expect(await format2.observe(limiter, clock, middleware)).toEqual({ ...observed, newGrants: 0 });
  }

  test('from a state file', async () => {
    await expectWhole(fileStore(copyOf(`format-2/${name}-state.txt`)), expected.file);
  });

  test('from a state file that this release has opened and closed', async () => {
    const path = copyOf(`format-2/${name}-state.txt`);
    await open(fileStore(path)).limiter.close();
    await expectWhole(fileStore(path), expected.file);
  });

  test.runIf(hasRedis)('from Redis', async () => {
    await expectWhole(await redisWith(`format-2/${name}-redis.json`, format2.PREFIX), expected.redis);
  });
});

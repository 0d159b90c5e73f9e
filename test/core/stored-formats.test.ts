import { copyFileSync, readFileSync } from 'node:fs';
import { fakeClock, fileStore } from 'tokenweir';
import { redisStore } from 'tokenweir/redis';
import { expect, test } from 'vitest';
import { limits, observe, PREFIX, prices } from '../fixtures/format-1/scenario.js';
import { setUp } from '../support/limiter.js';
import { connect, hasRedis, ownServer } from '../support/redis.js';
import { scratchFile } from '../support/stores.js';

const fixture = (name) => new URL(`../fixtures/format-1/${name}`, import.meta.url);
const readJson = (name) => JSON.parse(readFileSync(fixture(name), 'utf8'));

/** What release 0.1.0 read back from its own state. */
const expected = readJson('expected.json');

function observeIn(store) {
  const { limiter, clock } = setUp(limits, { store, prices, clock: fakeClock(expected.endedAt) });
  return observe(limiter, clock);
}

test('a state file of release 0.1.0 opens with its spend, open holds and sent alerts', async () => {
  const path = scratchFile();
  copyFileSync(fixture('state.txt'), path);
  expect(await observeIn(fileStore(path))).toEqual(expected.file);
});

test.runIf(hasRedis)('Redis keys of release 0.1.0 open with their spend, open holds and sent alerts', async () => {
  const client = connect.ioredis((await ownServer()).port);
  for (const { key, command, args } of readJson('redis.json')) {
    await client.call(command, key, ...args.map((arg) => Buffer.from(arg, 'base64')));
  }
  const store = redisStore(client, { prefix: PREFIX, time: 'limiter', timeout: '10s' });
  expect(await observeIn(store)).toEqual(expected.redis);
});

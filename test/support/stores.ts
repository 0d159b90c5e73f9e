import { randomUUID } from 'node:crypto';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileStore, memoryStore } from 'tokenweir';
import { postgresStore } from 'tokenweir/postgres';
import { redisStore } from 'tokenweir/redis';
import { onTestFinished } from 'vitest';
import { setUp } from './limiter.js';
import { hasPostgres, sharedPool } from './postgres.js';
import { hasRedis, sharedClients } from './redis.js';

/** A path in a folder that is removed when the test ends. */
export function scratchFile() {
  const folder = mkdtempSync(join(tmpdir(), 'tokenweir-'));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  return join(folder, 'state');
}

/** Every store, for the suites that all of them must pass. */
export const stores = [
  { name: 'memory', create: () => memoryStore() },
  { name: 'file', create: () => fileStore(scratchFile()) },
  ...(hasRedis ? Object.keys(sharedClients) : []).map((kind) => ({
    name: `Redis (${kind})`,
    create: () => redisStore(sharedClients[kind](), { prefix: randomUUID(), time: 'limiter', timeout: '10s' }),
  })),
  ...(hasPostgres
    ? [{ name: 'PostgreSQL', create: () => postgresStore(sharedPool(), { prefix: randomUUID(), timeout: '10s' }) }]
    : []),
];

/** `setUp` on that store, which needs names on the limits. */
export const setUpOn =
  (store) =>
  (limits, options = {}) =>
    setUp(
      limits.map((limit, index) => ({ name: `limit-${index + 1}`, ...limit })),
      { store: store.create(), ...options },
    );

import { deepStrictEqual } from 'node:assert';
import { postgresStore } from 'tokenweir/postgres';
import { redisStore } from 'tokenweir/redis';
import { probe } from './probe.js';

// The clients are the app's own, so they are left out of the bundle.
const { CLIENTS_FROM, POSTGRES_URL, REDIS_URL } = process.env;
const load = process.getBuiltinModule('node:module').createRequire(CLIENTS_FROM);
const redis = new (load('ioredis'))(REDIS_URL);
const pool = new (load('pg').Pool)({ connectionString: POSTGRES_URL });

async function main() {
  const options = { prefix: crypto.randomUUID(), timeout: '10s' };
  await redis.ping();
  const seen = await probe(redisStore(redis, options));
  deepStrictEqual(await probe(postgresStore(pool, options)), seen);
  console.log(JSON.stringify(seen));
}

main().finally(() => {
  redis.disconnect();
  return pool.end();
});

import { probe } from './probe.js';

// The Redis client is the app's own, so it is left out of the bundle.
const { REDIS_CLIENT, REDIS_URL } = process.env;
const Redis = process.getBuiltinModule('node:module').createRequire(REDIS_CLIENT)(REDIS_CLIENT);
const redis = new Redis(REDIS_URL);

redis
  .ping()
  .then(() => probe(redis))
  .then((seen) => console.log(JSON.stringify(seen)))
  .finally(() => redis.disconnect());

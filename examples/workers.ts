// Several workers with one set of limits. It needs a Redis at REDIS_URL.
import cluster from 'node:cluster';
import express from 'express';
import { Redis } from 'ioredis';
import { rateLimit } from 'tokenweir/express';
import { redisStore } from 'tokenweir/redis';

const { REDIS_URL = 'redis://127.0.0.1:6379', PREFIX = 'example', PORT = '3000' } = process.env;
const WORKERS = 3;

if (cluster.isPrimary) {
  let listening = 0;
  for (let worker = 0; worker < WORKERS; worker++) cluster.fork();
  cluster.on('listening', (_worker, { port }) => {
    if (++listening === WORKERS) console.log(`Listening on http://127.0.0.1:${port} with ${WORKERS} workers`);
  });
} else {
  const redis = new Redis(REDIS_URL);
  await redis.ping();

  const limit = rateLimit({
    store: redisStore(redis, { prefix: PREFIX }),
    limits: [
      { name: 'client', requests: 10, tokens: 40_000, per: '1h' },
      { name: 'spend', by: 'all', usd: 100, per: 'month' },
    ],
  });

  express()
    .use(express.json(), limit)
    .post('/v1/chat/completions', (req, res) => {
      req.tokenweir.settle({ inputTokens: 20, outputTokens: 30 });
      res.json({ worker: cluster.worker?.id });
    })
    .listen(Number(PORT), '127.0.0.1');

  process.on('SIGTERM', () => limit.limiter.close().then(() => process.exit()));
}

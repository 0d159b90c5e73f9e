// A BullMQ worker whose jobs are paid for by their tenants. It needs a Redis at REDIS_URL.
import { DelayedError, type Job, UnrecoverableError, Worker } from 'bullmq';
import { Redis } from 'ioredis';
import OpenAI from 'openai';
import { createLimiter } from 'tokenweir';
import { redisStore } from 'tokenweir/redis';
import { instrument, refusalOf } from 'tokenweir/upstream';
import { provider } from './support/environment.js';

const { REDIS_URL = 'redis://127.0.0.1:6379', PREFIX = 'example' } = process.env;

instrument();

const redis = new Redis(REDIS_URL);
await redis.ping();

// These limits are for each tenant, across all workers.
const limiter = createLimiter({
  store: redisStore(redis, { prefix: PREFIX }),
  limits: [
    { name: 'pace', requests: 60, tokens: 40_000 },
    { name: 'trial', usd: 1, per: 'lifetime' },
  ],
  // A job that waited here, or in the client's retries, would keep a worker from other tenants' jobs.
  maxWait: 0,
});
const openai = new OpenAI({ ...provider, maxRetries: 0 });

async function summarise(text: string) {
  const messages = [{ role: 'user' as const, content: `Summarise: ${text}` }];
  const { choices } = await openai.chat.completions.create({ model: 'gpt-4.1', messages, max_tokens: 500 });
  return choices[0]?.message.content;
}

async function work(job: Job<{ tenant: string; text: string }>, token?: string) {
  try {
    return await limiter.run({ key: job.data.tenant }, () => summarise(job.data.text));
  } catch (error) {
    const refusal = refusalOf(error);
    if (!refusal) throw error;
    if (refusal.retryAfterMs === undefined) throw new UnrecoverableError(refusal.message);
    // A delay uses up none of the job's attempts.
    await job.moveToDelayed(Date.now() + refusal.retryAfterMs, token);
    throw new DelayedError();
  }
}

const connection = new Redis(REDIS_URL, { maxRetriesPerRequest: null });
const worker = new Worker('summaries', work, { connection, prefix: `${PREFIX}-jobs`, concurrency: 10 });
worker.once('ready', () => console.log('Waiting for jobs'));

process.once('SIGTERM', async () => {
  await worker.close();
  await limiter.close();
  process.exit();
});

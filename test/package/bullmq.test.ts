import { randomUUID } from 'node:crypto';
import http from 'node:http';
import { json } from 'node:stream/consumers';
import { Queue } from 'bullmq';
import { createLimiter } from 'tokenweir';
import { redisStore } from 'tokenweir/redis';
import { expect, onTestFinished, test } from 'vitest';
import { chatReply } from '../support/chat.js';
import { startExample, warningsOf } from '../support/processes.js';
import { hasRedis, shared, sharedClients } from '../support/redis.js';
import { host, until } from '../support/serve.js';

/** A thousand tokens in and a hundred out, at $2 and $8 a million. */
const JOB_USD = 0.0028;

test.runIf(hasRedis)(
  'the BullMQ worker charges each tenant, delays a job that must wait, and fails one that never fits',
  async () => {
    const prompts = [];
    const provider = http.createServer(async (req, res) => {
      const { messages } = (await json(req)) as { messages: { content: string }[] };
      const prompt = messages[0].content.replace('Summarise: ', '');
      const reply = { ...chatReply(1000, 100), id: `chatcmpl-${prompts.push(prompt)}` };
      res.writeHead(prompt === 'outage' ? 500 : 200, { 'content-type': 'application/json' });
      res.end(JSON.stringify(prompt === 'outage' ? { error: { message: 'Down.' } } : reply));
    });
    const prefix = randomUUID();
    const worker = startExample('bullmq', {
      PROVIDER_BASE_URL: `${await host(provider)}/v1`,
      PROVIDER_API_KEY: 'sk-test',
      REDIS_URL: `redis://127.0.0.1:${shared.port}`,
      PREFIX: prefix,
    });
    const queue = new Queue('summaries', { connection: sharedClients.ioredis(), prefix: `${prefix}-jobs` });
    const limiter = createLimiter({
      store: redisStore(sharedClients.ioredis(), { prefix }),
      limits: [
        { name: 'pace', requests: 60, tokens: 40_000 },
        { name: 'trial', usd: 1, per: 'lifetime' },
      ],
    });
    onTestFinished(async () => void (await Promise.all([queue.close(), limiter.close()])));
    await worker.printed(/Waiting for jobs/);

    const add = async (tenant, attempts) => (await queue.add('summary', { tenant, text: tenant }, { attempts })).id;
    const whenIn = async (state, id) =>
      (await until(async () => (await queue.getJobState(id)) === state)) && queue.getJob(id);
    // The first is refused as its job begins, and the second at its model call. Each is a minute in debt.
    await limiter.adjust({ key: 'busy' }, { requests: 120 });
    await limiter.adjust({ key: 'wordy' }, { tokens: 80_000 });
    await limiter.adjust({ key: 'spent' }, { usd: 1 });
    const [busy, wordy] = [await add('busy', 1), await add('wordy', 1)];
    const [spent, outage, quiet] = [await add('spent', 3), await add('outage', 3), await add('quiet', 1)];

    expect(await whenIn('completed', quiet)).toMatchObject({ returnvalue: 'Hello' });
    expect(await whenIn('failed', outage)).toMatchObject({ attemptsMade: 3 });
    expect(await whenIn('failed', spent)).toMatchObject({
      attemptsMade: 1,
      failedReason: expect.stringContaining('Budget "trial" has too little left'),
    });
    for (const id of [busy, wordy]) {
      const job = await whenIn('delayed', id);
      expect(job.attemptsMade).toBe(0);
      expect(job.delay).toBeGreaterThan(45_000);
      expect(job.delay).toBeLessThan(62_000);
      await limiter.reset({ key: job.data.tenant }, { limit: 'pace' });
      await job.promote();
      expect(await whenIn('completed', id)).toMatchObject({ returnvalue: 'Hello' });
    }

    await worker.kill('SIGTERM');
    const usd = {};
    for (const key of ['quiet', 'busy', 'wordy', 'spent', 'outage'])
      usd[key] = (await limiter.remaining({ key })).find(({ unit }) => unit === 'usd').used;
    expect(usd).toEqual({ quiet: JOB_USD, busy: JOB_USD, wordy: JOB_USD, spent: 1, outage: 0 });
    expect(prompts.sort()).toEqual(['busy', 'outage', 'outage', 'outage', 'quiet', 'wordy']);
    expect({ exitCode: await worker.exitCode(), warnings: warningsOf(worker) }).toEqual({ exitCode: 0, warnings: [] });
  },
);

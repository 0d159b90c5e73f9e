/** One process of the app under test. Its parent sends it a set-up, and later asks what the budget has been charged. */

import { once } from 'node:events';
import type { AddressInfo } from 'node:net';
import { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import express, { type Request, type Response } from 'express';
import { Redis } from 'ioredis';
import { createLimiter, fileStore, memoryStore } from 'tokenweir';
import { rateLimit } from 'tokenweir/express';
import { redisStore } from 'tokenweir/redis';
import { createUpstream, instrument } from 'tokenweir/upstream';
import { fastClock } from './clock.js';

/** With `'upstream alone'` there is no middleware, so it is `upstream` that lowers the cap. */
export const WAYS = ['forwarding handler', 'proxy', 'upstream', 'upstream alone', 'instrument'] as const;

export interface SetUp {
  readonly way: (typeof WAYS)[number];
  readonly usd: number;
  readonly providerUrl: string;
  /** Whether its clock runs in real time. A simulated second is too short to rely on. */
  readonly isRealTime?: boolean;
  readonly file?: string;
  readonly redis?: { readonly port: number; readonly prefix: string };
}

export type Order = { readonly start: SetUp } | 'charged' | 'stop';

async function start({ way, usd, providerUrl, isRealTime, file, redis }: SetUp) {
  const clock = fastClock(isRealTime ? 1 : undefined);
  const stopInstrument = way === 'instrument' ? instrument() : undefined;
  const client = redis && new Redis(redis.port, '127.0.0.1');
  const shared = client && redisStore(client, { prefix: redis.prefix, timeout: '5s' });
  const store = shared ?? (file ? fileStore(file) : memoryStore());
  const limiter = createLimiter({
    limits: [{ name: 'spend', usd, per: 'month', by: 'all' }],
    store,
    clock,
    maxWait: '10m',
  });
  const upstream = createUpstream({ targets: [{ name: 'provider', baseURL: providerUrl, apiKey: false }], clock });
  limiter.on('warning', ({ code, message }) => code === 'usage_not_reported' || console.warn(message));

  upstream.limiter.on('warning', ({ code, message }) => code === 'upstream_failed' || console.warn(message));

  async function forward(req: Request, res: Response, send: typeof fetch): Promise<void> {
    const left = new AbortController();
    res.on('close', () => left.abort());
    const init = { method: 'POST', body: JSON.stringify(req.body), signal: left.signal };
    try {
      const answer = await send(providerUrl + req.originalUrl, init);
      res.status(answer.status).type(answer.headers.get('content-type')!);
      await pipeline(Readable.fromWeb(answer.body!), res);
    } catch {
      res.status(502).end();
    }
  }
  const app = express().use(express.json());
  if (way === 'upstream alone') {
    app.use((req, res) =>
      limiter
        .run({ maxOutputTokens: 0 }, (lease) => forward(req, res, upstream.fetchFor(lease)))
        .catch(({ status }) => res.status(status).json({})),
    );
  } else if (way === 'proxy') {
    app.use(rateLimit({ limiter }), upstream.proxy());
  } else {
    app.use(rateLimit({ limiter }));
    app.use((req, res) => forward(req, res, way === 'upstream' ? upstream.fetchFor(req.tokenweir) : fetch));
  }
  const server = app.listen(0, '127.0.0.1');
  await once(server, 'listening');

  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    /** It is `null` while calls are running. */
    async charged() {
      const { used, held } = (await limiter.remaining())[0]!;
      return limiter.stats().active > 0 || held > 0 ? null : used;
    },
    async stop() {
      stopInstrument?.();
      server.close().closeAllConnections();
      await Promise.all([limiter.close(), upstream.close()]);
      client?.disconnect();
      return null;
    },
  };
}

let running: Awaited<ReturnType<typeof start>>;

// The parent imports this file too, for its names.
if (process.argv[2] === 'serve') {
  process.on('message', async (order: Order) => {
    if (typeof order === 'object') running = await start(order.start);
    process.send!(typeof order === 'object' ? running.url : await running[order]());
  });
}

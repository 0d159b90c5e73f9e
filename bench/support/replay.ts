import Fastify from 'fastify';
import { createLimiter } from 'tokenweir';
import tokenweir from 'tokenweir/fastify';
import type { Exchange } from './recordings.js';

/** Plays the exchanges in order through one limiter, under one key, and gives the input that it estimated for each. */
export async function estimatesWhileLearning(exchanges: readonly Exchange[]): Promise<Map<Exchange, number>> {
  const limiter = createLimiter({ limits: [{ tokens: 1e12 }] });
  const estimates = new Map<Exchange, number>();
  let current: Exchange;
  limiter.on('admit', ({ inputTokens }) => estimates.set(current, inputTokens));
  limiter.on('warning', () => {});

  const app = Fastify({ bodyLimit: 1e8 });
  await app.register(tokenweir, { limiter });
  app.post('/*', async () => current.responseBody);
  const url = await app.listen({ host: '127.0.0.1', port: 0 });
  for (current of exchanges) {
    const headers = { 'content-type': 'application/json' };
    await (await fetch(url + current.path, { method: 'POST', headers, body: JSON.stringify(current.request) })).text();
  }
  await app.close();
  await limiter.close();
  return estimates;
}

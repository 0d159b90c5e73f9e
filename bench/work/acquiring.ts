/** Each operation reserves a request and 500 tokens in memory, and then settles at 400. */

import { RateLimiterMemory } from 'rate-limiter-flexible';
import { createLimiter, type LimitOptions, memoryStore } from 'tokenweir';
import type { Work } from './work.js';

export type Limits = 'empty' | 'half-used' | 'budget';

export const RATE = { requests: 1e6, tokens: 1e9, per: '1d' } as const satisfies LimitOptions;
const BUDGET: LimitOptions = { name: 'spend', usd: 1000, per: 'month' };

export async function acquiring(keys: readonly string[], limits: Limits): Promise<Work> {
  const model = limits === 'budget' ? 'gpt-4.1' : undefined;
  const limiter = createLimiter({ limits: limits === 'budget' ? [RATE, BUDGET] : [RATE], store: memoryStore() });
  if (limits === 'half-used') {
    for (const key of keys) await limiter.adjust({ key }, { requests: RATE.requests / 2, tokens: RATE.tokens / 2 });
  }
  return async (count) => {
    for (let call = 0; call < count; call++) {
      const key = keys[call % keys.length];
      const lease = await limiter.acquire({ key, model, inputTokens: 300, maxOutputTokens: 200 });
      lease.settle({ inputTokens: 300, outputTokens: 100 });
    }
  };
}

/** The peer has a counter for each amount. That of a budget counts millionths of a dollar, at a price that it is handed. */
export async function consuming(keys: readonly string[], limits: Limits, options = {}): Promise<Work> {
  const counter = (): RateLimiterMemory => new RateLimiterMemory({ points: 1e9, duration: 86_400, ...options });
  const [requests, tokens, spend] = [counter(), counter(), limits === 'budget' ? counter() : undefined];
  if (limits === 'half-used') {
    for (const key of keys) await Promise.all([requests.consume(key, 5e8), tokens.consume(key, 5e8)]);
  }
  return async (count) => {
    for (let call = 0; call < count; call++) {
      const key = keys[call % keys.length]!;
      await requests.consume(key, 1);
      await tokens.consume(key, 500);
      if (spend) await spend.consume(key, 2200);
      await tokens.reward(key, 100);
      if (spend) await spend.reward(key, 800);
    }
  };
}

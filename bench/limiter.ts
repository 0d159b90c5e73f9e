import { RateLimiterMemory } from 'rate-limiter-flexible';
import { createLimiter } from 'tokenweir';
import { compare, report, timed } from './support/compare.js';

const CALLS = 200_000;
const AMPLE = 1e9;

/** Reserves a request and 150 tokens, then settles at 130. */
async function reserveAndSettle(keyCount: number): Promise<void> {
  const keys = Array.from({ length: keyCount }, (_, index) => `tenant-${index}`);
  const limiter = createLimiter({ limits: [{ requests: 1e6, tokens: AMPLE, per: '1d' }] });
  const requests = new RateLimiterMemory({ points: AMPLE, duration: 86_400, keyPrefix: '' });
  const tokens = new RateLimiterMemory({ points: AMPLE, duration: 86_400, keyPrefix: '' });

  const { tryAcquire, acquire, peer } = await compare({
    tryAcquire: () =>
      timed(CALLS, () => {
        for (let call = 0; call < CALLS; call++) {
          const attempt = limiter.tryAcquire({ key: keys[call % keyCount], inputTokens: 100, maxOutputTokens: 50 });
          if (!attempt.ok) throw new Error(attempt.message);
          attempt.lease.settle({ inputTokens: 100, outputTokens: 30 });
        }
      }),
    acquire: () =>
      timed(CALLS, async () => {
        for (let call = 0; call < CALLS; call++) {
          const lease = await limiter.acquire({ key: keys[call % keyCount], inputTokens: 100, maxOutputTokens: 50 });
          lease.settle({ inputTokens: 100, outputTokens: 30 });
        }
      }),
    peer: () =>
      timed(CALLS, async () => {
        for (let call = 0; call < CALLS; call++) {
          const key = keys[call % keyCount]!;
          await requests.consume(key, 1);
          await tokens.consume(key, 150);
          await tokens.reward(key, 20);
        }
      }),
  });
  const work = `Reserve and settle, ${keyCount.toLocaleString('en-US')} keys`;
  report(`${work}, \`tryAcquire\``, 'µs', tryAcquire, 'rate-limiter-flexible', peer);
  report(`${work}, \`acquire\``, 'µs', acquire, 'rate-limiter-flexible', peer);
}

await reserveAndSettle(10_000);
await reserveAndSettle(100_000);

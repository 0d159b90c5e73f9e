import { RateLimiterMemory } from 'rate-limiter-flexible';
import { createLimiter } from 'tokenweir';
import { compare, type Round, report, timed } from './support/compare.js';

const CALLS = 200_000;
const AMPLE = 1e9;

/** Reserves a request and 500 tokens, then settles at 400. */
async function reserveAndSettle(keyCount: number): Promise<void> {
  const keys = Array.from({ length: keyCount }, (_, index) => `tenant-${index}`);
  const limiter = createLimiter({ limits: [{ requests: 1e6, tokens: AMPLE, per: '1d' }] });
  function peerWith(options: { keyPrefix?: string }): Round {
    const [requests, tokens] = [0, 1].map(() => new RateLimiterMemory({ points: AMPLE, duration: 86_400, ...options }));
    return () =>
      timed(CALLS, async () => {
        for (let call = 0; call < CALLS; call++) {
          const key = keys[call % keyCount]!;
          await requests!.consume(key, 1);
          await tokens!.consume(key, 500);
          await tokens!.reward(key, 100);
        }
      });
  }

  const { tryAcquire, acquire, peer, tunedPeer } = await compare({
    tryAcquire: () =>
      timed(CALLS, () => {
        for (let call = 0; call < CALLS; call++) {
          const attempt = limiter.tryAcquire({ key: keys[call % keyCount], inputTokens: 300, maxOutputTokens: 200 });
          if (!attempt.ok) throw new Error(attempt.message);
          attempt.lease.settle({ inputTokens: 300, outputTokens: 100 });
        }
      }),
    acquire: () =>
      timed(CALLS, async () => {
        for (let call = 0; call < CALLS; call++) {
          const lease = await limiter.acquire({ key: keys[call % keyCount], inputTokens: 300, maxOutputTokens: 200 });
          lease.settle({ inputTokens: 300, outputTokens: 100 });
        }
      }),
    peer: peerWith({}),
    tunedPeer: peerWith({ keyPrefix: '' }),
  });
  const work = `Reserve and settle, ${keyCount.toLocaleString('en-US')} keys`;
  report(`${work}, \`tryAcquire\``, 'µs', tryAcquire, 'rate-limiter-flexible', peer);
  report(`${work}, \`acquire\``, 'µs', acquire, 'rate-limiter-flexible', peer);
  report(`${work}, \`tryAcquire\``, 'µs', tryAcquire, 'the same, with no key prefix', tunedPeer);
}

await reserveAndSettle(20_000);
await reserveAndSettle(100_000);

import { createLimiter } from 'tokenweir';
import { compare, type Round, report, timed } from './support/compare.js';
import { acquiring, consuming, RATE } from './work/acquiring.js';
import { tenants, type Work } from './work/work.js';

const CALLS = 200_000;

const roundOf =
  (work: Work): Round =>
  () =>
    timed(CALLS, () => work(CALLS));

async function reserveAndSettle(keyCount: number): Promise<void> {
  const keys = tenants(keyCount);
  const limiter = createLimiter({ limits: [RATE] });
  const { tryAcquire, acquire, peer, tunedPeer } = await compare({
    tryAcquire: () =>
      timed(CALLS, () => {
        for (let call = 0; call < CALLS; call++) {
          const attempt = limiter.tryAcquire({ key: keys[call % keyCount], inputTokens: 300, maxOutputTokens: 200 });
          if (!attempt.ok) throw new Error(attempt.message);
          attempt.lease.settle({ inputTokens: 300, outputTokens: 100 });
        }
      }),
    acquire: roundOf(await acquiring(keys, 'empty')),
    peer: roundOf(await consuming(keys, 'empty')),
    tunedPeer: roundOf(await consuming(keys, 'empty', { keyPrefix: '' })),
  });
  const work = `Reserve and settle, ${keyCount.toLocaleString('en-US')} keys`;
  report(`${work}, \`tryAcquire\``, 'µs', tryAcquire, 'rate-limiter-flexible', peer);
  report(`${work}, \`acquire\``, 'µs', acquire, 'rate-limiter-flexible', peer);
  report(`${work}, \`tryAcquire\``, 'µs', tryAcquire, 'the same, with no key prefix', tunedPeer);
}

await reserveAndSettle(20_000);
await reserveAndSettle(100_000);

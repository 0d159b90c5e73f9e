import PQueue from 'p-queue';
import { createLimiter, type Lease } from 'tokenweir';
import { compare, report, timed } from './support/compare.js';

const PRIORITIES = ['critical', 'high', 'normal', 'low'] as const;
const priorityOf = (index: number): number => Math.imul(index, 0x9e3779b1) >>> 30;
const settle = (lease: Lease): void => lease.settle();
const nothing = (): void => {};

const limiter = createLimiter({ limits: [{ by: 'all', concurrency: 1 }], maxQueue: Infinity, maxWait: '1h' });
const queue = new PQueue({ concurrency: 1 });

/** Queues `waiters` calls behind one slot, and lets them through one at a time. */
async function drain(waiters: number, keys: readonly string[]): Promise<void> {
  const first = await limiter.acquire();
  const calls = Array.from({ length: waiters }, (_, index) =>
    limiter.acquire({ key: keys[index % keys.length], priority: PRIORITIES[priorityOf(index)] }).then(settle),
  );
  first.settle();
  await Promise.all(calls);
}

async function drainPeer(waiters: number): Promise<void> {
  queue.pause();
  const calls = Array.from({ length: waiters }, (_, index) => queue.add(nothing, { priority: priorityOf(index) }));
  queue.start();
  await Promise.all(calls);
}

const manyKeys = Array.from({ length: 10_000 }, (_, index) => `tenant-${index}`);
for (const waiters of [100, 1000, 10_000, 100_000]) {
  // Small queues are drained many times over, so that each round does the same amount of work.
  const round = (work: () => Promise<void>) => (): Promise<number> =>
    timed(100_000, async () => {
      for (let done = 0; done < 100_000; done += waiters) await work();
    });
  const { one, many, peer } = await compare(
    {
      one: round(() => drain(waiters, ['tenant'])),
      many: round(() => drain(waiters, manyKeys)),
      peer: round(() => drainPeer(waiters)),
    },
    5,
  );
  const work = `Queue and drain ${waiters.toLocaleString('en-US')} prioritised waiters`;
  report(`${work}, one key`, 'µs each', one, 'p-queue', peer);
  report(`${work}, 10,000 keys`, 'µs each', many, 'p-queue', peer);
}

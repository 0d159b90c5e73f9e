/** Queues `waiters` prioritised calls behind one slot, and lets them through. That repeats until `count` have passed. */

import PQueue from 'p-queue';
import { createLimiter, type Lease } from 'tokenweir';
import type { Work } from './work.js';

const PRIORITIES = ['critical', 'high', 'normal', 'low'] as const;
const priorityOf = (index: number): number => Math.imul(index, 0x9e3779b1) >>> 30;
const settle = (lease: Lease): void => lease.settle();
const nothing = (): void => {};

export function draining(waiters: number, keys: readonly string[]): Work {
  const limiter = createLimiter({ limits: [{ by: 'all', concurrency: 1 }], maxQueue: Infinity, maxWait: '1h' });
  return async (count) => {
    for (let done = 0; done < count; done += waiters) {
      const first = await limiter.acquire();
      const calls = Array.from({ length: waiters }, (_, index) =>
        limiter.acquire({ key: keys[index % keys.length], priority: PRIORITIES[priorityOf(index)] }).then(settle),
      );
      first.settle();
      await Promise.all(calls);
    }
  };
}

export function drainingPQueue(waiters: number): Work {
  const queue = new PQueue({ concurrency: 1 });
  return async (count) => {
    for (let done = 0; done < count; done += waiters) {
      queue.pause();
      const calls = Array.from({ length: waiters }, (_, index) => queue.add(nothing, { priority: priorityOf(index) }));
      queue.start();
      await Promise.all(calls);
    }
  };
}

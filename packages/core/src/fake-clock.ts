import { setImmediate as promisesSettled } from 'node:timers/promises';
import { type Duration, Heap, invalid, toMilliseconds } from '@tokenweir/common';
import type { Clock } from './clock.js';
import { isDueBefore, type Timer } from './queue/timer-queue.js';

/** A clock for tests, which moves only when told to. */
export interface FakeClock extends Clock {
  /** Moves time forward. Timers fire in order, and the promises that each one settles run before the next. */
  advance(duration: Duration): Promise<void>;
}

export function fakeClock(start: Date | string | number = '2027-01-01T00:00:00Z'): FakeClock {
  let now = new Date(start).getTime();
  if (Number.isNaN(now)) throw invalid('start', 'a date', start);
  let created = 0;
  const timers = new Heap<Timer & { callback: () => void }>(isDueBefore);

  return {
    now: () => now,

    setTimer(callback, delayMs) {
      const timer = { dueAt: now + Math.max(delayMs, 0), order: created++, callback, heapIndex: -1 };
      timers.place(timer);
      return () => timers.remove(timer);
    },

    async advance(duration) {
      const end = now + toMilliseconds('duration', duration);
      await promisesSettled();
      for (let timer = timers.first; timer && timer.dueAt <= end; timer = timers.first) {
        timers.remove(timer);
        now = timer.dueAt;
        timer.callback();
        await promisesSettled();
      }
      now = Math.max(now, end);
    },
  };
}

import { Reach } from '../limits/by.js';
import type { Limit } from '../limits/limit.js';

/** The mean time between questions, for a queue that is standing still and for one that has just moved. */
const LONGEST_DELAY_MS = 40;
const SHORTEST_DELAY_MS = 5;
/** Each time that a process has this many more queues, its tenants' queues ask that much less often. */
const QUEUES_PER_SLOWDOWN = 100;
const MAX_BATCH_SIZE = 512;

/** How often a queue asks a remote store, and about how many waiters. Nothing tells it when another process frees capacity. */
export class Polling {
  /** It stays 1 with a store that answers at once. */
  batchSize = 1;
  #movedAt = -Infinity;

  /** A batch doubles while all of it leaves the queue, and halves while none does. */
  noteBatch(tried: number, departures: number, now: number): void {
    this.batchSize = Math.min(Math.max(departures * 2, Math.ceil(tried / 2)), MAX_BATCH_SIZE);
    if (departures > 0) this.#movedAt = now;
  }

  /** A freed slot is idle until the process whose turn it is asks, so a queue that has just moved asks sooner. */
  delayMs({ reach }: Limit, queueCount: number, now: number): number {
    const meanMs = Math.min(Math.max((now - this.#movedAt) / 4, SHORTEST_DELAY_MS), LONGEST_DELAY_MS);
    const slowdown = reach === Reach.everyone ? 1 : Math.ceil(queueCount / QUEUES_PER_SLOWDOWN);
    return Math.ceil(meanMs * slowdown * (0.5 + Math.random()));
  }
}

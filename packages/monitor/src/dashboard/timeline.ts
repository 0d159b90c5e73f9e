import type { Priority } from '@tokenweir/core';
import { Activity } from './activity.js';

export const PRIORITIES: readonly Priority[] = ['critical', 'high', 'normal', 'low'];

export const HISTORY_SECONDS = 300;
/** This much more is kept than is shown, for the first rolling sums. */
export const LEAD_IN_SECONDS = 60;

/** What happened in one second. Lists are by priority. */
export class Second extends Activity {
  readonly at: number;
  readonly admitted: number[] = PRIORITIES.map(() => 0);
  readonly admittedWaitMs: number[] = PRIORITIES.map(() => 0);
  /** The deepest that was seen. It is `undefined` until the queue has been looked at. */
  queued: number[] | undefined = undefined;
  estimatedInput = 0;
  realInput = 0;

  constructor(at: number) {
    super();
    this.at = at;
  }
}

/** The last few minutes, by the second. Times are in seconds since 1970. */
export class Timeline {
  /** Oldest first, with gaps where nothing happened. */
  readonly #seconds: Second[] = [];

  at(time: number): Second {
    const latest = this.#seconds[this.#seconds.length - 1];
    if (latest && latest.at >= time) return latest;
    const second = new Second(time);
    if (this.#seconds.push(second) > HISTORY_SECONDS + LEAD_IN_SECONDS) this.#seconds.shift();
    return second;
  }

  /** Each of the `count` seconds up to `time`. */
  upTo(time: number, count: number): Second[] {
    const recorded = new Map(this.#seconds.map((second) => [second.at, second]));
    return Array.from({ length: count }, (_, index) => time - count + 1 + index).map(
      (at) => recorded.get(at) ?? new Second(at),
    );
  }
}

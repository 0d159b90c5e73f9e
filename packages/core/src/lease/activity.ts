import type { MaybePromise } from '@tokenweir/common';
import type { Clock } from '../clock.js';

/** A lease or a call that can be ended with what is known of it. */
export interface Closable {
  close(): MaybePromise<unknown>;
}

/** What is running on a limiter, for when it closes. */
export class Activity {
  /** The open leases, and the running calls of `upstream` under any lease. */
  leases = 0;
  calls = 0;
  /** Those of them that hold part of a budget. A worst case is far too much to charge, so they are ended on closing. */
  readonly onBudgets: Set<Closable> = new Set();
  #onIdle: (() => void) | undefined;

  /** Resolves once no lease is open and no call is running, or after `maxWaitMs`. */
  drain(clock: Clock, maxWaitMs: number): Promise<void> {
    return new Promise((resolve) => {
      const cancelTimer = clock.setTimer(resolve, maxWaitMs);
      this.#onIdle = () => resolve(cancelTimer());
      this.checkIdle();
    });
  }

  /** It is called once the store and the listeners have heard of an ending. */
  checkIdle(): void {
    if (this.#onIdle && this.leases + this.calls === 0) this.#onIdle();
  }
}

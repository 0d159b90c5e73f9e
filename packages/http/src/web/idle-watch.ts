import type { Clock } from '@tokenweir/core';

/** A stream that nobody has read for this long is given up, or it would keep its lease for ever. */
const ABANDONED_MS = 5 * 60_000;

/** Tells when a stream's reader has gone without cancelling it. Time spent waiting for the source does not count. */
export class IdleWatch {
  readonly #clock: Clock;
  readonly #onAbandoned: () => void;
  #idleSince: number | undefined;
  /** It stays set after `stop`, so that the watch does not begin again. */
  #cancelTimer: (() => void) | undefined;

  constructor(clock: Clock, onAbandoned: () => void) {
    this.#clock = clock;
    this.#onAbandoned = onAbandoned;
  }

  waitForReader(): void {
    this.#idleSince = this.#clock.now();
    if (!this.#cancelTimer) this.#check();
  }

  waitForSource(): void {
    this.#idleSince = undefined;
  }

  stop(): void {
    this.#cancelTimer?.();
  }

  #check(): void {
    if (this.#idleSince !== undefined && this.#clock.now() - this.#idleSince >= ABANDONED_MS) this.#onAbandoned();
    else this.#cancelTimer = this.#clock.setTimer(() => this.#check(), ABANDONED_MS, { background: true });
  }
}

import type { Clock } from '@tokenweir/core';

/** Aborts an attempt whose provider has sent nothing of use for too long. Time spent waiting for the reader does not count. */
export class StallTimer {
  readonly #clock: Clock;
  readonly #limitMs: number;
  readonly #controller = new AbortController();
  /** How long the provider has been waited for since it last made progress, before the present wait. */
  #waitedMs = 0;
  #waitingSince: number | undefined;
  #cancelTimer: (() => void) | undefined;

  constructor(clock: Clock, limitMs: number) {
    this.#clock = clock;
    this.#limitMs = limitMs;
  }

  get signal(): AbortSignal {
    return this.#controller.signal;
  }

  startWaiting(): void {
    this.#waitingSince ??= this.#clock.now();
    if (!this.#cancelTimer) this.#check();
  }

  stopWaiting(hasProgressed: boolean): void {
    this.#waitedMs = hasProgressed ? 0 : this.#waitedMs + this.#clock.now() - this.#waitingSince!;
    this.#waitingSince = undefined;
  }

  cancel(): void {
    this.#cancelTimer?.();
    this.#waitingSince = undefined;
  }

  #check(): void {
    this.#cancelTimer = undefined;
    if (this.#waitingSince === undefined) return;
    const leftMs = this.#limitMs - this.#waitedMs - (this.#clock.now() - this.#waitingSince);
    if (leftMs > 0) this.#cancelTimer = this.#clock.setTimer(() => this.#check(), leftMs);
    else this.#controller.abort(new DOMException(`No answer in ${this.#limitMs} ms.`, 'TimeoutError'));
  }
}

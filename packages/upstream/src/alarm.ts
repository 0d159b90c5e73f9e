import type { Clock } from '@tokenweir/core';

/** Calls back at a time that may be put off again and again, which costs no new timer. */
export class Alarm {
  readonly #clock: Clock;
  #dueAt = Infinity;
  #onDue: (() => void) | undefined;
  #timerAt = Infinity;
  #cancelTimer: (() => void) | undefined;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** It takes the place of what was set before. A delay of `Infinity` turns the alarm off. */
  set(delayMs: number, onDue: () => void): void {
    this.#dueAt = delayMs === Infinity ? Infinity : this.#clock.now() + delayMs;
    this.#onDue = onDue;
    if (this.#dueAt < this.#timerAt) this.#startTimer(delayMs);
  }

  stop(): void {
    this.#dueAt = Infinity;
    this.#cancelTimer?.();
    this.#timerAt = Infinity;
  }

  #startTimer(delayMs: number): void {
    this.#cancelTimer?.();
    this.#timerAt = this.#dueAt;
    this.#cancelTimer = this.#clock.setTimer(() => this.#check(), delayMs, { background: true });
  }

  #check(): void {
    const leftMs = this.#dueAt - this.#clock.now();
    this.#timerAt = Infinity;
    if (leftMs <= 0) this.#onDue!();
    else if (leftMs < Infinity) this.#startTimer(leftMs);
  }
}

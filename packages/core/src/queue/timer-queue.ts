import { Heap, type HeapItem } from '@tokenweir/common';
import type { Clock } from '../clock.js';

export interface Timer extends HeapItem {
  dueAt: number;
  /** Among timers that are due at the same time, the lowest goes first. */
  readonly order: number;
}

export const isDueBefore = (a: Timer, b: Timer): boolean =>
  a.dueAt < b.dueAt || (a.dueAt === b.dueAt && a.order < b.order);

/** Runs any number of timers on one of the clock's, which keeps the process alive only while there are some. */
export class TimerQueue<Item extends Timer> {
  readonly #heap = new Heap<Item>(isDueBefore);
  readonly #clock: Clock;
  readonly #onDue: (item: Item) => void;
  #cancelTimer: (() => void) | undefined;
  #timerAt = Infinity;

  constructor(clock: Clock, onDue: (item: Item) => void) {
    this.#clock = clock;
    this.#onDue = onDue;
  }

  /** Starts the timer, or moves it if it is running. */
  set(item: Item, dueAt: number): void {
    item.dueAt = dueAt;
    this.#heap.place(item);
    if (!this.#cancelTimer || dueAt < this.#timerAt) this.#arm(dueAt);
  }

  cancel(item: Item): void {
    this.#heap.remove(item);
    if (this.#heap.size === 0) this.#disarm();
  }

  #arm(dueAt: number): void {
    this.#disarm();
    this.#timerAt = dueAt;
    this.#cancelTimer = this.#clock.setTimer(() => this.#fire(), dueAt - this.#clock.now());
  }

  #disarm(): void {
    this.#cancelTimer?.();
    this.#cancelTimer = undefined;
  }

  #fire(): void {
    const now = this.#clock.now();
    let item = this.#heap.first;
    for (; item && item.dueAt <= now; item = this.#heap.first) {
      this.#heap.remove(item);
      this.#onDue(item);
    }
    if (item) this.#arm(item.dueAt);
    else this.#disarm();
  }
}

import type { Clock } from '../clock.js';
import { Heap, type HeapItem } from '../heap.js';

export interface Appointment extends HeapItem {
  dueAt: number;
  /** Lower goes first among those due at the same time. */
  readonly order: number;
}

/** Any number of appointments on one timer, which keeps the process alive only while there are some. */
export class Agenda<Item extends Appointment> {
  readonly #items = new Heap<Item>((a, b) => a.dueAt < b.dueAt || (a.dueAt === b.dueAt && a.order < b.order));
  readonly #clock: Clock;
  readonly #onDue: (item: Item) => void;
  #cancelTimer: (() => void) | undefined;
  #timerAt = Infinity;

  constructor(clock: Clock, onDue: (item: Item) => void) {
    this.#clock = clock;
    this.#onDue = onDue;
  }

  set(item: Item, dueAt: number): void {
    item.dueAt = dueAt;
    this.#items.place(item);
    if (!this.#cancelTimer || dueAt < this.#timerAt) this.#arm(dueAt);
  }

  cancel(item: Item): void {
    this.#items.remove(item);
    if (this.#items.size === 0) this.#disarm();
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
    for (let item = this.#items.first; item && item.dueAt <= now; item = this.#items.first) {
      this.#items.remove(item);
      this.#onDue(item);
    }
    if (this.#items.first) this.#arm(this.#items.first.dueAt);
    else this.#disarm();
  }
}

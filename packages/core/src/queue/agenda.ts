import type { Clock } from '../clock.js';
import { Heap, type HeapItem } from '../heap.js';

export interface Appointment extends HeapItem {
  dueAt: number;
  /** Lower goes first among those due at the same time. */
  readonly order: number;
  earlier: Appointment | undefined;
  later: Appointment | undefined;
}

const precedes = (a: Appointment, b: Appointment): boolean =>
  a.dueAt < b.dueAt || (a.dueAt === b.dueAt && a.order < b.order);

/** Any number of appointments on one timer, which keeps the process alive only while there are some. */
export class Agenda<Item extends Appointment> {
  /** Most deadlines come in order, and join the end of this ring at no cost. The others go in the heap. */
  readonly #ring: Appointment = { dueAt: -Infinity, order: 0, heapIndex: -1, earlier: undefined, later: undefined };
  readonly #heap = new Heap<Appointment>(precedes);
  readonly #clock: Clock;
  readonly #onDue: (item: Item) => void;
  #cancelTimer: (() => void) | undefined;
  #timerAt = Infinity;

  constructor(clock: Clock, onDue: (item: Item) => void) {
    this.#clock = clock;
    this.#onDue = onDue;
    this.#ring.earlier = this.#ring.later = this.#ring;
  }

  set(item: Item, dueAt: number): void {
    this.#remove(item);
    item.dueAt = dueAt;
    const last = this.#ring.earlier!;
    if (dueAt < Infinity && precedes(last, item)) {
      item.earlier = last;
      item.later = this.#ring;
      last.later = this.#ring.earlier = item;
    } else {
      this.#heap.place(item);
    }
    if (!this.#cancelTimer || dueAt < this.#timerAt) this.#arm(dueAt);
  }

  cancel(item: Item): void {
    this.#remove(item);
    if (this.#heap.size === 0 && this.#ring.later === this.#ring) this.#disarm();
  }

  get #first(): Item | undefined {
    const inRing = this.#ring.later === this.#ring ? undefined : this.#ring.later;
    const inHeap = this.#heap.first;
    return (inRing && (!inHeap || precedes(inRing, inHeap)) ? inRing : inHeap) as Item | undefined;
  }

  #remove(item: Appointment): void {
    this.#heap.remove(item);
    if (!item.earlier) return;
    item.earlier.later = item.later;
    item.later!.earlier = item.earlier;
    item.earlier = item.later = undefined;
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
    let item = this.#first;
    for (; item && item.dueAt <= now; item = this.#first) {
      this.#remove(item);
      this.#onDue(item);
    }
    if (item) this.#arm(item.dueAt);
    else this.#disarm();
  }
}

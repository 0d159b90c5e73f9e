import { Heap } from '@tokenweir/common';
import type { Share } from '../meters/entry.js';
import type { Flow, Waiter } from './waiter.js';

/** Keys are forgotten only once there are at least this many. */
const MIN_KEYS_TO_PRUNE = 64;

function goesBefore(a: { tag: number; order: number }, b: { tag: number; order: number }): boolean {
  return a.tag < b.tag || (a.tag === b.tag && a.order < b.order);
}

/** The flows of one priority in one wait queue, in fair order. The README in this folder derives it. */
export class FairQueue<Queue> {
  /** The number of its waiters, and the sum of their costs. */
  size = 0;
  cost = 0;
  readonly #flows = new Heap<Flow<Queue>>(goesBefore);
  /** The virtual time at which each key's latest turn finishes. */
  readonly #finishes = new Map<string, number>();
  #pruneAt = MIN_KEYS_TO_PRUNE;
  /** The virtual time, in tokens per unit of weight. */
  #now = 0;
  /** A shared store's virtual time when it last gave it, and what to add to the store's times to get this queue's. */
  #sharedNow = Infinity;
  #sharedOffset = 0;

  get first(): Waiter<Queue> | undefined {
    return this.#flows.first?.first;
  }

  get flowCount(): number {
    return this.#flows.size;
  }

  /** Whether more than one key has waited here lately. */
  get isContested(): boolean {
    return this.#finishes.size > 1;
  }

  /** The first `count` waiters, in the order in which they will be served if nothing changes. */
  next(count: number): Waiter<Queue>[] {
    if (count === 1) return [this.first!];
    const cursors = new Heap<{ waiter: Waiter<Queue>; start: number; tag: number; order: number; heapIndex: number }>(
      goesBefore,
    );
    for (const { first, start, tag, order } of this.#flows.firstOf(count)) {
      cursors.place({ waiter: first!, start, tag, order, heapIndex: -1 });
    }
    const waiters: Waiter<Queue>[] = [];
    for (let cursor = cursors.first; cursor && waiters.length < count; cursor = cursors.first) {
      const { waiter } = cursor;
      waiters.push(waiter);
      cursors.remove(cursor);
      if (!waiter.next) continue;
      const start = cursor.start + waiter.turnLength;
      const { turnLength, order } = waiter.next;
      cursors.place({ waiter: waiter.next, start, tag: start + turnLength, order, heapIndex: -1 });
    }
    return waiters;
  }

  join(flow: Flow<Queue>): void {
    this.size += flow.size;
    this.cost += flow.cost;
    this.#schedule(flow, Math.max(this.#now, this.#finishes.get(flow.backlog.key) ?? 0), 'start');
  }

  leave(flow: Flow<Queue>): void {
    this.size -= flow.size;
    this.cost -= flow.cost;
    this.charge(flow.backlog.key, -flow.first!.turnLength);
    this.#flows.remove(flow);
  }

  /** Schedules the next turn of `flow`, whose first waiter has just been taken out of it. */
  advance(flow: Flow<Queue>, waiter: Waiter<Queue>, wasServed: boolean): void {
    const { key } = flow.backlog;
    if (!wasServed) this.charge(key, -waiter.turnLength);
    else if (flow.start > this.#now) this.#now = flow.start;
    // Time has to pass even if only newcomers are served, or a stream of new keys would starve the rest.
    else if (flow.isNew) this.#now += waiter.turnLength / (this.#flows.size + 1);

    if (flow.first) this.#schedule(flow, this.#finishes.get(key) ?? this.#now, 'finish');
    else this.#flows.remove(flow);
  }

  /** Postpones the turn of `flow` by what other processes have served its key. */
  follow(flow: Flow<Queue>, { now, finish }: Share): void {
    // The two clocks are lined up at the first reading. The store's starts again from 0 whenever nobody has been waiting.
    if (now < this.#sharedNow) this.#sharedOffset = this.#now - now;
    this.#sharedNow = now;
    const start = finish + this.#sharedOffset;
    if (start > flow.start) this.#schedule(flow, start, flow.isNew ? 'start' : 'finish');
  }

  /** Moves the key's next turn by `length` of virtual time. */
  charge(key: string, length: number): void {
    this.#finishes.set(key, (this.#finishes.get(key) ?? this.#now) + length);
  }

  /** Gives a function that corrects the turn of a served waiter by the tokens that it really used. */
  corrector(
    key: string,
    {
      cost,
      ticket: {
        call: { weight },
      },
    }: Waiter<Queue>,
  ): (tokens: number) => void {
    return (tokens) => {
      if (this.#finishes.has(key)) this.charge(key, (Math.max(tokens, 1) - cost) / weight);
    };
  }

  #schedule(flow: Flow<Queue>, start: number, sortedBy: 'start' | 'finish'): void {
    const waiter = flow.first!;
    const finish = start + waiter.turnLength;
    flow.start = start;
    // Others wait for a starving waiter, so it must never wait for them.
    flow.tag = waiter.isStarving ? -Infinity : sortedBy === 'start' ? start : finish;
    flow.order = waiter.order;
    this.#finishes.set(flow.backlog.key, finish);
    this.#flows.place(flow);
    if (this.#finishes.size >= this.#pruneAt) this.#prune();
  }

  /** A key whose latest turn has finished is the same as one that was never here. */
  #prune(): void {
    for (const [key, finish] of this.#finishes) if (finish <= this.#now) this.#finishes.delete(key);
    this.#pruneAt = this.#finishes.size * 2 + MIN_KEYS_TO_PRUNE;
  }
}

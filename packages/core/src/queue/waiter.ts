/** A waiter, its flow and its key's backlog. They know the `Queue` that they stand in only by its identity. */

import type { Signal } from '@tokenweir/common';
import type { Ticket } from '../admission/ticket.js';
import type { Timer } from './timer-queue.js';

/** A ticket that is waiting. As a timer, it is due at its deadline. */
export class Waiter<Queue> implements Timer {
  readonly ticket: Ticket;
  /** Its number in the order of arrival. */
  readonly order: number;
  /** The tokens that it is expected to use, which is what it counts for when capacity is shared out. */
  readonly cost: number;
  readonly resolve: (decision: Ticket | Promise<Ticket>) => void;
  readonly reject: (reason: unknown) => void;
  dueAt = 0;
  heapIndex = -1;
  signal: Signal | undefined = undefined;
  /** It is `undefined` once the waiter has left. */
  flow: Flow<Queue> | undefined = undefined;
  previous: Waiter<Queue> | undefined = undefined;
  next: Waiter<Queue> | undefined = undefined;
  /** Whether a remote store is deciding on it. */
  isBeingTried = false;
  /** The queues in which it reached the front, only to be short of another limit. */
  passed: Queue[] | undefined = undefined;
  /** Whether it has had to return to such a queue. From then on it keeps its place in those that it leaves. */
  isStarving = false;

  constructor(ticket: Ticket, order: number, resolve: Waiter<Queue>['resolve'], reject: Waiter<Queue>['reject']) {
    this.ticket = ticket;
    this.order = order;
    this.cost = Math.max(ticket.expectedTokens, 1);
    this.resolve = resolve;
    this.reject = reject;
  }

  /** The virtual time that its turn takes. */
  get turnLength(): number {
    return this.cost / this.ticket.call.weight;
  }
}

/**
 * The waiters of one key and priority that need the same meters, first in, first out. The whole flow stands in the
 * queue for the limit that the first of them is short of.
 */
export class Flow<Queue> {
  readonly backlog: KeyBacklog<Queue>;
  /** Names its meters, among the flows of its backlog. */
  readonly id: string;
  first: Waiter<Queue> | undefined = undefined;
  last: Waiter<Queue> | undefined = undefined;
  size = 0;
  /** The sum of its waiters' costs. */
  cost = 0;
  queue!: Queue;
  /** The virtual time at which the first waiter's turn starts. */
  start = 0;
  /** A fair queue sorts flows by this virtual time, and then by the `order` of their first waiters. */
  tag = 0;
  order = 0;
  heapIndex = -1;

  constructor(backlog: KeyBacklog<Queue>, id: string) {
    this.backlog = backlog;
    this.id = id;
  }

  /** Whether it has yet to have a turn in its queue. Only after one is it tagged with a time past its `start`. */
  get isNew(): boolean {
    return this.tag <= this.start;
  }

  push(waiter: Waiter<Queue>): void {
    waiter.flow = this;
    waiter.previous = this.last;
    if (this.last) this.last.next = waiter;
    else this.first = waiter;
    this.last = waiter;
    this.size++;
    this.cost += waiter.cost;
  }

  remove(waiter: Waiter<Queue>): void {
    const { previous, next } = waiter;
    if (previous) previous.next = next;
    else this.first = next;
    if (next) next.previous = previous;
    else this.last = previous;
    waiter.flow = waiter.previous = waiter.next = undefined;
    this.size--;
    this.cost -= waiter.cost;
  }
}

/** The waiters of one key and priority. */
export class KeyBacklog<Queue> {
  readonly key: string;
  readonly rank: number;
  size = 0;
  bytes = 0;
  heapIndex = -1;
  /** Most backlogs have one flow, and a map for each would double the queue's memory. */
  #flow: Flow<Queue> | undefined;
  #otherFlows: Map<string, Flow<Queue>> | undefined;

  constructor(key: string, rank: number) {
    this.key = key;
    this.rank = rank;
  }

  get flows(): Flow<Queue>[] {
    return [...(this.#flow ? [this.#flow] : []), ...(this.#otherFlows?.values() ?? [])];
  }

  get anyFlow(): Flow<Queue> | undefined {
    return this.#flow ?? this.#otherFlows?.values().next().value;
  }

  open(id: string): Flow<Queue> {
    const known = this.#flow?.id === id ? this.#flow : this.#otherFlows?.get(id);
    if (known) return known;
    const flow = new Flow(this, id);
    if (this.#flow) this.#otherFlows = (this.#otherFlows ?? new Map()).set(id, flow);
    else this.#flow = flow;
    return flow;
  }

  close(flow: Flow<Queue>): void {
    if (this.#flow === flow) this.#flow = undefined;
    else this.#otherFlows?.delete(flow.id);
  }
}

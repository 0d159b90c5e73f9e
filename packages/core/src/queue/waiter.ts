import type { AdmissionRequest, Decision } from '../admission-request.js';
import type { KeyBacklog } from './backlogs.js';
import type { Timer } from './timer-queue.js';
import type { WaitQueue } from './wait-queue.js';

/** A request that is waiting. As a timer, it is due at its deadline. */
export class Waiter implements Timer {
  readonly request: AdmissionRequest;
  /** Its number in the order of arrival. */
  readonly order: number;
  /** The tokens that it is expected to use, which is what it counts for when capacity is shared out. */
  readonly cost: number;
  readonly resolve: (decision: Decision | Promise<Decision>) => void;
  readonly reject: (reason: unknown) => void;
  dueAt = 0;
  heapIndex = -1;
  signal: AbortSignal | undefined = undefined;
  /** It is `undefined` once the waiter has left. */
  flow: Flow | undefined = undefined;
  previous: Waiter | undefined = undefined;
  next: Waiter | undefined = undefined;
  /** Whether a remote store is deciding on it. */
  isBeingTried = false;
  /** The queues in which it reached the front, only to be short of another limit. */
  passed: WaitQueue[] | undefined = undefined;
  /** Whether it has had to return to such a queue. From then on it keeps its place in those that it leaves. */
  isStarving = false;

  constructor(request: AdmissionRequest, order: number, resolve: Waiter['resolve'], reject: Waiter['reject']) {
    this.request = request;
    this.order = order;
    this.cost = Math.max(request.expectedTokens, 1);
    this.resolve = resolve;
    this.reject = reject;
  }

  /** The virtual time that its turn takes. */
  get turnLength(): number {
    return this.cost / this.request.weight;
  }
}

/**
 * The waiters of one key and priority that need the same meters, first in, first out. The whole flow stands in the
 * queue for the limit that the first of them is short of.
 */
export class Flow {
  readonly backlog: KeyBacklog;
  /** Names its meters, among the flows of its backlog. */
  readonly id: string;
  first: Waiter | undefined = undefined;
  last: Waiter | undefined = undefined;
  size = 0;
  /** The sum of its waiters' costs. */
  cost = 0;
  queue!: WaitQueue;
  /** The virtual time at which the first waiter's turn starts. */
  start = 0;
  /** A fair queue sorts flows by this virtual time, and then by the `order` of their first waiters. */
  tag = 0;
  order = 0;
  heapIndex = -1;

  constructor(backlog: KeyBacklog, id: string) {
    this.backlog = backlog;
    this.id = id;
  }

  /** Whether it has yet to have a turn in its queue. Only after one is it tagged with a time past its `start`. */
  get isNew(): boolean {
    return this.tag <= this.start;
  }

  push(waiter: Waiter): void {
    waiter.flow = this;
    waiter.previous = this.last;
    if (this.last) this.last.next = waiter;
    else this.first = waiter;
    this.last = waiter;
    this.size++;
    this.cost += waiter.cost;
  }

  remove(waiter: Waiter): void {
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

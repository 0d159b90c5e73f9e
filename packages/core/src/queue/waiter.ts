import type { Refusal } from '../refusal.js';
import type { Ticket } from '../ticket.js';
import type { Appointment } from './agenda.js';
import type { Line } from './line.js';
import type { Party } from './parties.js';

/** `undefined` when the ticket's claims were taken. */
export type Verdict = Refusal | undefined;

/** Turns a verdict into what the caller gets. What it throws, the caller gets as a rejection. */
export type Conclude<Result> = (ticket: Ticket, verdict: Verdict, now: number) => Result;

/** A ticket in the queue. Its appointment is its deadline. */
export class Waiter implements Appointment {
  readonly ticket: Ticket;
  /** By arrival. */
  readonly order: number;
  /** What it counts for when capacity is shared out, in tokens. */
  readonly cost: number;
  readonly conclude: Conclude<unknown>;
  readonly resolve: (result: never) => void;
  readonly reject: (reason: unknown) => void;
  dueAt = 0;
  heapIndex = -1;
  earlier: Appointment | undefined = undefined;
  later: Appointment | undefined = undefined;
  signal: AbortSignal | undefined = undefined;
  /** `undefined` once it has left the queue. */
  flow: Flow | undefined = undefined;
  previous: Waiter | undefined = undefined;
  next: Waiter | undefined = undefined;
  /** A remote store is deciding on it. */
  isBeingTried = false;
  /** Lines in which it reached the front, only to be short of something else. */
  passed: Line[] | undefined = undefined;
  /** It has had to return to such a line. From then on it keeps its place in those it leaves, or it might never run. */
  isInsistent = false;

  constructor(
    ticket: Ticket,
    order: number,
    conclude: Conclude<unknown>,
    resolve: Waiter['resolve'],
    reject: Waiter['reject'],
  ) {
    this.ticket = ticket;
    this.order = order;
    this.cost = Math.max(ticket.expectedTokens, 1);
    this.conclude = conclude;
    this.resolve = resolve;
    this.reject = reject;
  }

  answer(verdict: Verdict, now: number): void {
    try {
      this.resolve(this.conclude(this.ticket, verdict, now) as never);
    } catch (error) {
      this.reject(error);
    }
  }
}

/**
 * The waiters of one key and priority that need the same meters, first in, first out. Only the first is ever tried,
 * and the flow stands as a whole in the line for what that one is short of.
 */
export class Flow {
  readonly party: Party;
  /** Names its meters, among the party's flows. */
  readonly id: string;
  first: Waiter | undefined = undefined;
  last: Waiter | undefined = undefined;
  size = 0;
  /** The sum of its waiters' costs. */
  cost = 0;
  line!: Line;
  /** When the first waiter's turn begins, in its lane's virtual time. */
  turn = 0;
  /** What it is ordered by: a virtual time, and then the first waiter's arrival. */
  place = 0;
  order = 0;
  heapIndex = -1;

  constructor(party: Party, id: string) {
    this.party = party;
    this.id = id;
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

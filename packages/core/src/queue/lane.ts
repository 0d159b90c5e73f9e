import { Heap } from '../heap.js';
import type { Flow, Waiter } from './waiter.js';

/**
 * The flows of one priority in one line, in fair order. Virtual time counts tokens per unit of weight, and a key's turn
 * begins where its last one ended, or at the present if it has been away. A newcomer is placed by when its turn begins,
 * so small calls cannot starve it. A flow with a backlog is placed by when its turn ends, so a quiet key never waits
 * behind its large calls.
 */
export class Lane {
  readonly #flows = new Heap<Flow>((a, b) => a.place < b.place || (a.place === b.place && a.order < b.order));
  /** Where each key's latest turn ends. */
  readonly #ends = new Map<string, number>();
  #pruneAt = 64;
  #now = 0;
  /** Totals over its flows. */
  size = 0;
  cost = 0;

  get first(): Waiter | undefined {
    return this.#flows.first?.first;
  }

  /** Whether more than one key has waited here lately. */
  get isContested(): boolean {
    return this.#ends.size > 1;
  }

  join(flow: Flow): void {
    this.size += flow.size;
    this.cost += flow.cost;
    this.#book(flow, Math.max(this.#now, this.#ends.get(flow.party.key) ?? 0), true);
  }

  leave(flow: Flow): void {
    this.size -= flow.size;
    this.cost -= flow.cost;
    this.charge(flow.party.key, -lengthOf(flow.first!));
    this.#flows.remove(flow);
  }

  /** Follows up on `waiter`, which was the first of `flow` and has been taken out of it. */
  advance(flow: Flow, waiter: Waiter, wasServed: boolean): void {
    const { key } = flow.party;
    if (!wasServed) this.charge(key, -lengthOf(waiter));
    else if (flow.turn > this.#now) this.#now = flow.turn;
    // Time has to pass even if only newcomers are served, or a stream of new keys would starve the rest.
    else if (flow.place <= flow.turn) this.#now += lengthOf(waiter) / (this.#flows.size + 1);

    if (flow.first) this.#book(flow, this.#ends.get(key) ?? this.#now, false);
    else this.#flows.remove(flow);
  }

  /** Moves the key's next turn by `length` of virtual time. */
  charge(key: string, length: number): void {
    this.#ends.set(key, (this.#ends.get(key) ?? this.#now) + length);
  }

  /** For a waiter that was served: a function that sets its turn right, once its real use is known. */
  corrector(key: string, { cost, ticket: { weight } }: Waiter): (tokens: number) => void {
    return (tokens) => {
      if (this.#ends.has(key)) this.charge(key, (Math.max(tokens, 1) - cost) / weight);
    };
  }

  #book(flow: Flow, turn: number, isNewcomer: boolean): void {
    const waiter = flow.first!;
    const end = turn + lengthOf(waiter);
    flow.turn = turn;
    // Others wait for an insistent waiter, so it must never wait for them.
    flow.place = waiter.isInsistent ? -Infinity : isNewcomer ? turn : end;
    flow.order = waiter.order;
    this.#ends.set(flow.party.key, end);
    this.#flows.place(flow);
    if (this.#ends.size < this.#pruneAt) return;
    for (const [key, end] of this.#ends) if (end <= this.#now) this.#ends.delete(key);
    this.#pruneAt = this.#ends.size * 2 + 64;
  }
}

/** The length of the waiter's turn. */
export function lengthOf(waiter: Waiter): number {
  return waiter.cost / waiter.ticket.weight;
}

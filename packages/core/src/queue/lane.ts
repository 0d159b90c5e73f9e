import { Heap } from '../heap.js';
import type { Flow, Waiter } from './waiter.js';

/** Puts a newcomer just ahead of the flows whose turn ties with the one last served. */
const HEAD_START = 1e-3;

/**
 * The flows of one priority in one line, in start-time fair order. Virtual time counts tokens per unit of weight. A
 * key's turn begins where its last one ended, or at the present if it has been away, and the earliest turn goes first.
 */
export class Lane {
  readonly #flows = new Heap<Flow>((a, b) => a.turn < b.turn || (a.turn === b.turn && a.first!.order < b.first!.order));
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

  /** A flow whose first waiter already had its turn here goes to the front. */
  join(flow: Flow, hadTurn: boolean): void {
    this.size += flow.size;
    this.cost += flow.cost;
    this.#book(flow, Math.max(this.#now, this.#ends.get(flow.party.key) ?? 0), hadTurn);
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
    else if (flow.turn > this.#now) this.#now = Math.max(this.#now, flow.turn - HEAD_START);
    // Time has to pass even if only newcomers are served, or a stream of new keys would starve the rest.
    else this.#now += lengthOf(waiter) / (this.#flows.size + 1);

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

  #book(flow: Flow, turn: number, toFront: boolean): void {
    flow.turn = toFront ? -Infinity : turn;
    this.#ends.set(flow.party.key, turn + lengthOf(flow.first!));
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

import { Heap, nameOf } from '@tokenweir/common';
import { RANKS } from '../admission/ticket.js';
import { Reach } from '../limits/by.js';
import type { LimitEntry } from '../meters/entry.js';
import type { Flow, Waiter, WaitQueue } from './wait-queue.js';
import { KeyBacklog as BacklogIn } from './waiter.js';

type KeyBacklog = BacklogIn<WaitQueue>;

/** Tells apart the sets of meters that one key can need. */
function flowIdOf(entries: readonly LimitEntry[]): string {
  let id = '';
  for (const { limit, scope } of entries) {
    const isSameForKey = limit.by.length === 0 || (limit.by.length === 1 && limit.reach === Reach.key);
    id += isSameForKey ? `${limit.id},` : `${limit.id}=${JSON.stringify(scope)},`;
  }
  return id;
}

/** All waiters by priority and key. It bounds their number and their bytes. */
export class Backlogs {
  size = 0;
  readonly sizeByRank: number[] = Array(RANKS).fill(0);
  readonly maxBytes: number;
  #bytes = 0;
  readonly #maxSize: number;
  readonly #byRankAndKey = Array.from({ length: RANKS }, () => new Map<string, KeyBacklog>());
  /** The lowest priority is first, and within it the largest backlog. It is built when shedding begins. */
  #shedOrder: Heap<KeyBacklog> | undefined;

  constructor(maxSize: number, maxBytes: number) {
    this.#maxSize = maxSize;
    this.maxBytes = maxBytes;
  }

  get isOverfull(): boolean {
    return this.size > this.#maxSize || this.#bytes > this.maxBytes;
  }

  /** Adds the waiter to its flow, and returns that. */
  add(waiter: Waiter): Flow {
    const { call, rank, entries, bytes } = waiter.ticket;
    const key = nameOf(call.caller.key);
    const byKey = this.#byRankAndKey[rank]!;
    let backlog = byKey.get(key);
    if (!backlog) {
      backlog = new BacklogIn(key, rank);
      byKey.set(key, backlog);
    }
    const flow = backlog.open(flowIdOf(entries));
    flow.push(waiter);
    this.#resize(backlog, 1, bytes);
    return flow;
  }

  remove(waiter: Waiter, flow: Flow): void {
    flow.remove(waiter);
    if (flow.size === 0) flow.backlog.close(flow);
    this.#resize(flow.backlog, -1, -waiter.ticket.bytes);
  }

  /** Every waiter, in order of priority and then of arrival. */
  all(): Waiter[] {
    const waiters: Waiter[] = [];
    for (const { flows } of this.#byRankAndKey.flatMap((byKey) => [...byKey.values()])) {
      for (const flow of flows) for (let waiter = flow.first; waiter; waiter = waiter.next) waiters.push(waiter);
    }
    return waiters.sort((a, b) => a.ticket.rank - b.ticket.rank || a.order - b.order);
  }

  /** The waiter to shed. On a tie it is the `newcomer`, which has not yet spent any time waiting. */
  victim(newcomer: Waiter): Waiter | undefined {
    if (!this.#shedOrder) {
      this.#shedOrder = new Heap((a, b) => (a.rank === b.rank ? this.#load(a) > this.#load(b) : a.rank > b.rank));
      for (const byKey of this.#byRankAndKey) for (const backlog of byKey.values()) this.#shedOrder.place(backlog);
    }
    const backlog = this.#shedOrder.first;
    if (!backlog) return undefined;
    const rival = newcomer.flow?.backlog;
    if (rival?.rank === backlog.rank && this.#load(rival) >= this.#load(backlog)) return newcomer;
    return backlog.anyFlow?.last;
  }

  #resize(backlog: KeyBacklog, waiters: number, bytes: number): void {
    this.size += waiters;
    this.sizeByRank[backlog.rank]! += waiters;
    this.#bytes += bytes;
    backlog.size += waiters;
    backlog.bytes += bytes;
    if (backlog.size > 0) {
      this.#shedOrder?.place(backlog);
    } else {
      this.#shedOrder?.remove(backlog);
      this.#byRankAndKey[backlog.rank]!.delete(backlog.key);
      if (this.size === 0) this.#shedOrder = undefined;
    }
  }

  /** A backlog's size in waiters. Its bytes are converted by the ratio of the two bounds. */
  #load({ size, bytes }: KeyBacklog): number {
    return size + (bytes / this.maxBytes) * Math.min(this.#maxSize, Number.MAX_SAFE_INTEGER);
  }
}

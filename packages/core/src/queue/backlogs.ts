import { Heap, shorten } from '@tokenweir/common';
import { RANKS } from '../admission-request.js';
import { Reach } from '../limits/by.js';
import type { LimitEntry } from '../meters/entry.js';
import { BufferedBodies, type BufferedBody } from './buffered-bodies.js';
import { Flow, Waiter } from './waiter.js';

/** The waiters of one key and priority. */
export class KeyBacklog {
  readonly key: string;
  readonly rank: number;
  size = 0;
  bytes = 0;
  heapIndex = -1;
  /** Most backlogs have one flow, and a map for each would double the queue's memory. */
  #flow: Flow | undefined;
  #otherFlows: Map<string, Flow> | undefined;

  constructor(key: string, rank: number) {
    this.key = key;
    this.rank = rank;
  }

  get flows(): Flow[] {
    return [...(this.#flow ? [this.#flow] : []), ...(this.#otherFlows?.values() ?? [])];
  }

  get anyFlow(): Flow | undefined {
    return this.#flow ?? this.#otherFlows?.values().next().value;
  }

  open(id: string): Flow {
    const known = this.#flow?.id === id ? this.#flow : this.#otherFlows?.get(id);
    if (known) return known;
    const flow = new Flow(this, id);
    if (this.#flow) this.#otherFlows = (this.#otherFlows ?? new Map()).set(id, flow);
    else this.#flow = flow;
    return flow;
  }

  close(flow: Flow): void {
    if (this.#flow === flow) this.#flow = undefined;
    else this.#otherFlows?.delete(flow.id);
  }
}

/** Tells apart the sets of meters that one key can need. */
function flowIdOf(entries: readonly LimitEntry[]): string {
  let id = '';
  for (const { limit, scope } of entries) {
    const isSameForKey = limit.by.length === 0 || (limit.by.length === 1 && limit.reach === Reach.key);
    id += isSameForKey ? `${limit.id},` : `${limit.id}=${JSON.stringify(scope)},`;
  }
  return id;
}

/** All waiters by priority and key. It bounds their number, and their bytes together with those of buffered bodies. */
export class Backlogs {
  size = 0;
  readonly sizeByRank: number[] = Array(RANKS).fill(0);
  readonly maxBytes: number;
  /** The bytes that are read only for shadow limits and listeners. No decision may depend on them. */
  passiveBytes = 0;
  #bytes = 0;
  readonly #bodies = new BufferedBodies();
  /** By a waiter's signal: the function that aborts it. */
  readonly #shedders = new WeakMap<AbortSignal, BufferedBody['onShed']>();
  readonly #maxSize: number;
  readonly #byRankAndKey = Array.from({ length: RANKS }, () => new Map<string, KeyBacklog>());
  /** The lowest priority is first, and within it the largest backlog. It is built when shedding begins. */
  #shedOrder: Heap<KeyBacklog> | undefined;

  constructor(maxSize: number, maxBytes: number) {
    this.#maxSize = maxSize;
    this.maxBytes = maxBytes;
  }

  get isOverfull(): boolean {
    return this.size > this.#maxSize || this.#freeBytes < 0;
  }

  /** What is left for passive reading. */
  get spareBytes(): number {
    return this.#freeBytes - this.passiveBytes;
  }

  get #freeBytes(): number {
    return this.maxBytes - this.#bytes - this.#bodies.bytes;
  }

  /** Lets a buffered body take the place of the waiter that has `signal`. `onShed` must abort that signal. */
  allowShedding(signal: AbortSignal, onShed: BufferedBody['onShed']): void {
    this.#shedders.set(signal, onShed);
  }

  /** Counts `body` as that many bytes, or removes it if there are 0. Others are shed to make room, or it is itself. */
  resizeBody(body: BufferedBody, bytes: number): void {
    this.#bodies.resize(body, bytes);
    while (bytes > 0 && this.#freeBytes < 0) {
      const victim = this.#victimOfBytes();
      if (!victim) return;
      if (victim instanceof Waiter) this.#shedders.get(victim.signal!)!(victim.request);
      else this.#shedBody(victim);
    }
  }

  /** Adds the waiter to its flow, and returns that. */
  add(waiter: Waiter): Flow {
    const { caller, rank, entries, bytes } = waiter.request;
    const key = shorten(caller.key);
    const byKey = this.#byRankAndKey[rank]!;
    let backlog = byKey.get(key);
    if (!backlog) {
      backlog = new KeyBacklog(key, rank);
      byKey.set(key, backlog);
    }
    const flow = backlog.open(flowIdOf(entries));
    flow.push(waiter);
    this.#resize(backlog, 1, bytes);
    // Waiters are left to the scheduler, which first tries to serve this one.
    while (this.#freeBytes < 0) {
      const victim = this.#victimOfBytes();
      if (!victim || victim instanceof Waiter) break;
      this.#shedBody(victim);
    }
    return flow;
  }

  remove(waiter: Waiter, flow: Flow): void {
    flow.remove(waiter);
    if (flow.size === 0) flow.backlog.close(flow);
    this.#resize(flow.backlog, -1, -waiter.request.bytes);
  }

  /** Every waiter, in order of priority and then of arrival. */
  all(): Waiter[] {
    const waiters: Waiter[] = [];
    for (const { flows } of this.#byRankAndKey.flatMap((byKey) => [...byKey.values()])) {
      for (const flow of flows) for (let waiter = flow.first; waiter; waiter = waiter.next) waiters.push(waiter);
    }
    return waiters.sort((a, b) => a.request.rank - b.request.rank || a.order - b.order);
  }

  /** The waiter to shed. On a tie it is the `newcomer`, which has not yet spent any time waiting. */
  victim(newcomer?: Waiter): Waiter | undefined {
    if (!this.#shedOrder) {
      this.#shedOrder = new Heap((a, b) => (a.rank === b.rank ? this.#load(a) > this.#load(b) : a.rank > b.rank));
      for (const byKey of this.#byRankAndKey) for (const backlog of byKey.values()) this.#shedOrder.place(backlog);
    }
    const backlog = this.#shedOrder.first;
    if (!backlog) return undefined;
    const rival = newcomer?.flow?.backlog;
    if (rival?.rank === backlog.rank && this.#load(rival) >= this.#load(backlog)) return newcomer;
    return backlog.anyFlow?.last;
  }

  /**
   * While any body is buffered, the key with the most bytes gives way. A waiter never does so to a body of lower
   * priority. But priority does not protect a body, since its client could keep it unfinished for as long as it liked.
   */
  #victimOfBytes(): BufferedBody | Waiter | undefined {
    const buffered = this.#bodies.victim();
    if (!buffered) return undefined;
    const { rank } = buffered.body.request;
    let victim: BufferedBody | Waiter = buffered.body;
    let mostBytes = buffered.bytes + (this.#byRankAndKey[rank]!.get(buffered.key)?.bytes ?? 0);
    for (const byKey of this.#byRankAndKey.slice(rank)) {
      for (const backlog of byKey.values()) {
        const waiter = backlog.bytes > mostBytes ? this.#newestSheddable(backlog) : undefined;
        if (waiter) [victim, mostBytes] = [waiter, backlog.bytes];
      }
    }
    return victim;
  }

  #newestSheddable({ flows }: KeyBacklog): Waiter | undefined {
    for (const { last } of flows) {
      for (let waiter = last; waiter; waiter = waiter.previous) {
        if (waiter.request.bytes > 0 && waiter.signal && this.#shedders.has(waiter.signal)) return waiter;
      }
    }
    return undefined;
  }

  #shedBody(body: BufferedBody): void {
    this.#bodies.resize(body, 0);
    body.onShed(body.request);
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

import type { Claim } from '../claim.js';
import { Heap } from '../heap.js';
import { Reach, shorten } from '../limits/by.js';
import { RANKS } from '../ticket.js';
import { Flow, type Waiter } from './waiter.js';

/** The waiters of one key and priority. */
export class Party {
  readonly key: string;
  readonly rank: number;
  size = 0;
  bytes = 0;
  heapIndex = -1;
  /** Most parties have one flow, and a map for each would double the queue's memory. */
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

/** Tells apart the sets of meters that one key can claim. */
function flowIdOf(claims: readonly Claim[]): string {
  let id = '';
  for (const { limit, scope } of claims) {
    const isSameForKey = limit.by.length === 0 || (limit.by.length === 1 && limit.reach === Reach.key);
    id += isSameForKey ? String.fromCharCode(2 * limit.id + limit.by.length + 1) : `\0${limit.id} ${scope}\0`;
  }
  return id;
}

export interface QueueBounds {
  readonly maxQueue: number;
  readonly maxQueueBytes: number;
}

/** Who is waiting, and who has to go when there are too many. */
export class Parties {
  size = 0;
  readonly sizeByRank: number[] = Array(RANKS).fill(0);
  #bytes = 0;
  readonly #bounds: QueueBounds;
  readonly #byRankAndKey = Array.from({ length: RANKS }, () => new Map<string, Party>());
  /** The lowest priority first, and within it the party that takes up most. Kept only once there has been shedding. */
  #shedOrder: Heap<Party> | undefined;

  constructor(bounds: QueueBounds) {
    this.#bounds = bounds;
  }

  get isOverfull(): boolean {
    return this.size > this.#bounds.maxQueue || this.#bytes > this.#bounds.maxQueueBytes;
  }

  /** Adds the waiter to its flow, and returns that. */
  add(waiter: Waiter): Flow {
    const { caller, rank, claims, bytes } = waiter.ticket;
    const key = shorten(caller.key);
    const byKey = this.#byRankAndKey[rank]!;
    let party = byKey.get(key);
    if (!party) {
      party = new Party(key, rank);
      byKey.set(key, party);
    }
    const flow = party.open(flowIdOf(claims));
    flow.push(waiter);
    this.#resize(party, 1, bytes);
    return flow;
  }

  remove(waiter: Waiter, flow: Flow): void {
    flow.remove(waiter);
    if (flow.size === 0) flow.party.close(flow);
    this.#resize(flow.party, -1, -waiter.ticket.bytes);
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
  victim(newcomer?: Waiter): Waiter | undefined {
    if (!this.#shedOrder) {
      this.#shedOrder = new Heap((a, b) => (a.rank === b.rank ? this.#load(a) > this.#load(b) : a.rank > b.rank));
      for (const byKey of this.#byRankAndKey) for (const party of byKey.values()) this.#shedOrder.place(party);
    }
    const party = this.#shedOrder.first;
    if (!party) return undefined;
    const rival = newcomer?.flow?.party;
    if (rival?.rank === party.rank && this.#load(rival) >= this.#load(party)) return newcomer;
    return party.anyFlow?.last;
  }

  #resize(party: Party, waiters: number, bytes: number): void {
    this.size += waiters;
    this.sizeByRank[party.rank]! += waiters;
    this.#bytes += bytes;
    party.size += waiters;
    party.bytes += bytes;
    if (party.size > 0) {
      this.#shedOrder?.place(party);
    } else {
      this.#shedOrder?.remove(party);
      this.#byRankAndKey[party.rank]!.delete(party.key);
      if (this.size === 0) this.#shedOrder = undefined;
    }
  }

  /** In waiters, with bytes converted by the ratio of the two bounds. */
  #load({ size, bytes }: Party): number {
    const { maxQueue, maxQueueBytes } = this.#bounds;
    return size + (bytes / maxQueueBytes) * Math.min(maxQueue, Number.MAX_SAFE_INTEGER);
  }
}

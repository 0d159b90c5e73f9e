import { Heap } from '../heap.js';
import { shorten } from '../limits/by.js';
import { RANKS } from '../ticket.js';
import { Flow, type Waiter } from './waiter.js';

/** The waiters of one key and priority. */
export class Party {
  readonly key: string;
  readonly rank: number;
  readonly flows = new Map<string, Flow>();
  size = 0;
  bytes = 0;
  heapIndex = -1;

  constructor(key: string, rank: number) {
    this.key = key;
    this.rank = rank;
  }
}

export interface QueueBounds {
  readonly maxQueue: number;
  readonly maxQueueBytes: number;
}

/** Who is waiting, and who has to go when there are too many. */
export class Parties {
  size = 0;
  #bytes = 0;
  readonly #bounds: QueueBounds;
  readonly #byRankAndKey = Array.from({ length: RANKS }, () => new Map<string, Party>());
  /** The lowest priority first, and within it the party that takes up most of the queue. */
  readonly #shedOrder = new Heap<Party>((a, b) =>
    a.rank === b.rank ? this.#load(a) > this.#load(b) : a.rank > b.rank,
  );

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
    let id = '';
    for (const { limit, scope } of claims) id += `${limit.name}\0${scope}\0`;
    let flow = party.flows.get(id);
    if (!flow) {
      flow = new Flow(party, id);
      party.flows.set(id, flow);
    }
    flow.push(waiter);
    this.#resize(party, 1, bytes);
    return flow;
  }

  remove(waiter: Waiter, flow: Flow): void {
    flow.remove(waiter);
    if (flow.size === 0) flow.party.flows.delete(flow.id);
    this.#resize(flow.party, -1, -waiter.ticket.bytes);
  }

  /** The waiter to shed. On a tie it is the `newcomer`, which has not yet spent any time waiting. */
  victim(newcomer?: Waiter): Waiter | undefined {
    const party = this.#shedOrder.first;
    if (!party) return undefined;
    const rival = newcomer?.flow?.party;
    if (rival?.rank === party.rank && this.#load(rival) >= this.#load(party)) return newcomer;
    return party.flows.values().next().value?.last;
  }

  #resize(party: Party, waiters: number, bytes: number): void {
    this.size += waiters;
    this.#bytes += bytes;
    party.size += waiters;
    party.bytes += bytes;
    if (party.size > 0) {
      this.#shedOrder.place(party);
    } else {
      this.#shedOrder.remove(party);
      this.#byRankAndKey[party.rank]!.delete(party.key);
    }
  }

  /** In waiters, with bytes converted by the ratio of the two bounds. */
  #load({ size, bytes }: Party): number {
    const { maxQueue, maxQueueBytes } = this.#bounds;
    return size + (bytes / maxQueueBytes) * Math.min(maxQueue, Number.MAX_SAFE_INTEGER);
  }
}

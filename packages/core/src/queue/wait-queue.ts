import type { Ticket } from '../admission/ticket.js';
import { Reach } from '../limits/by.js';
import type { Limit } from '../limits/limit.js';
import { countsTokens, type Unit } from '../limits/options.js';
import type { LimitEntry, MeterStatus } from '../meters/entry.js';
import type { Turn } from '../stores/store.js';
import { FairQueue } from './fair-queue.js';
import { Polling } from './polling.js';
import type { Timer } from './timer-queue.js';
import type * as waiting from './waiter.js';

export type Waiter = waiting.Waiter<WaitQueue>;
export type Flow = waiting.Flow<WaitQueue>;

/** A key with this many calls waiting leaves this share of a shared token bucket free for other keys. */
const FLOOD_SIZE = 32;
const HEADROOM = 0.04;

/** The calls that wait for one limit in one scope. As a timer, it is due when the first of them should fit. */
export class WaitQueue implements Timer {
  /** The entry that it was opened for. */
  readonly entry: LimitEntry;
  readonly limit: Limit;
  readonly scope: string;
  /** It is served before any deadline that falls on the same instant. */
  readonly order = -1;
  dueAt = 0;
  heapIndex = -1;
  /** Starving waiters that stand in another queue, and keep their place in this one. */
  readonly placeholders: Waiter[] = [];
  /** The latest deadline of any waiter that has joined. */
  lastDeadline = 0;
  /** It is `'due'` to be served, `'asking'` a remote store, or `'outdated'` if capacity came back while it was asking. */
  state: 'idle' | 'due' | 'asking' | 'outdated' = 'idle';
  readonly polling: Polling = new Polling();
  /** The units that its waiters have been short of. A call that takes none of these may pass them. */
  readonly #shortOf: Unit[] = [];
  readonly #byRank: (FairQueue<WaitQueue> | undefined)[] = [];

  constructor(entry: LimitEntry) {
    this.entry = entry;
    this.limit = entry.limit;
    this.scope = entry.scope;
  }

  get first(): Waiter | undefined {
    for (const fairQueue of this.#byRank) if (fairQueue !== undefined && fairQueue.size > 0) return fairQueue.first;
    return undefined;
  }

  fairQueue(rank: number): FairQueue<WaitQueue> {
    this.#byRank[rank] ??= new FairQueue();
    return this.#byRank[rank];
  }

  isFor({ limit, scope }: LimitEntry): boolean {
    return this.limit.id === limit.id && this.scope === scope;
  }

  /** The turn of a waiter that has `ahead` others of its priority before it. */
  turnOf(waiter: Waiter, ahead: number): Turn {
    const { ticket } = waiter;
    const flow = waiter.flow!;
    const { size, flowCount } = this.fairQueue(ticket.rank);
    return {
      // The limit may have been replaced since the queue was opened.
      limit: (ticket.entries.find((entry) => this.isFor(entry)) ?? this.entry).limit,
      key: flow.backlog.key,
      length: waiter.turnLength,
      isNew: flow.isNew && flow.first === waiter,
      starvingSince: waiter.isStarving ? ticket.arrivedAt : undefined,
      waiting: size - ahead,
      flows: flowCount,
    };
  }

  /** The entries to reserve for a waiter. Those of a flooding key need some headroom besides. */
  entriesOf({ ticket, flow }: Waiter): readonly LimitEntry[] {
    const isSharedBucket = this.limit.reach !== Reach.key && this.limit.period.kind === 'bucket';
    if (!isSharedBucket || flow!.size < FLOOD_SIZE || !this.fairQueue(ticket.rank).isContested) return ticket.entries;
    return ticket.entries.map((entry) => {
      const { need, quota } = entry;
      if (!this.isFor(entry) || !countsTokens(quota.unit)) return entry;
      return { ...entry, need: need + Math.max(Math.floor(Math.min(quota.size * HEADROOM, quota.size - need)), 0) };
    });
  }

  /** Notes which of its meters are short, and returns the longest wait among them. */
  noteShortages(meters: readonly MeterStatus[]): number {
    let longestMs = 0;
    for (const { entry, waitMs } of meters) {
      if (waitMs === 0 || !this.isFor(entry)) continue;
      if (!this.#shortOf.includes(entry.quota.unit)) this.#shortOf.push(entry.quota.unit);
      longestMs = Math.max(longestMs, waitMs);
    }
    return longestMs;
  }

  /** Whether `entry` has to wait behind others here. `waiter` is the ticket's own, if its turn has come. */
  blocks(entry: LimitEntry, { rank }: Ticket, waiter?: Waiter): boolean {
    for (const { ticket, order } of this.placeholders) {
      const isEarlier = !waiter?.isStarving || order < waiter.order;
      if (ticket.rank < rank || (ticket.rank === rank && isEarlier)) return true;
    }
    const first = this.first;
    if (!first || waiter?.flow?.queue === this || first.ticket.rank > rank) return false;
    if (first.ticket.rank === rank && waiter?.passed?.includes(this)) return false;
    return this.isContested(entry);
  }

  isContested({ charge, hold, quota }: LimitEntry): boolean {
    return charge + hold > 0 && this.#shortOf.includes(quota.unit);
  }

  /** About how long the meter takes to serve the calls that are ahead of `ticket`, and to have room for it too. */
  waitMsBehind({ entry, room }: MeterStatus, ticket: Ticket, now: number): number {
    const { unit, amount } = entry.quota;
    if (this.limit.period.kind === 'calendar' || (unit !== 'requests' && !countsTokens(unit))) return 0;
    const need = entry.charge + entry.hold;
    // Waiters' costs are in tokens. They are taken to divide between input and output as this call's do.
    const inputShare = ticket.call.inputTokens / Math.max(ticket.expectedTokens, 1);
    const share = unit === 'tokens' ? 1 : unit === 'inputTokens' ? inputShare : 1 - inputShare;
    let ahead = 0;
    for (const fairQueue of this.#byRank.slice(0, ticket.rank + 1)) {
      if (fairQueue) ahead += unit === 'requests' ? fairQueue.size : fairQueue.cost * share;
    }
    const msPerUnit = this.limit.period.ms / amount;
    return Math.min((ahead + need - room) * msPerUnit, this.lastDeadline - now + need * msPerUnit);
  }
}

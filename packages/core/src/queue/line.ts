import type { Claim, Draw } from '../claim.js';
import { Reach } from '../limits/by.js';
import type { Limit } from '../limits/limit.js';
import { countsTokens, type Unit } from '../limits/options.js';
import type { Ticket } from '../ticket.js';
import type { Appointment } from './agenda.js';
import { Lane } from './lane.js';
import type { Waiter } from './waiter.js';

const FLOOD_SIZE = 32;
const HEADROOM = 0.04;

/** The calls that wait for one limit's meters in one scope. Its appointment is when the first of them should fit. */
export class Line implements Appointment {
  readonly limit: Limit;
  readonly scope: string;
  /** Ahead of any waiter's deadline at the same instant. */
  readonly order = -1;
  dueAt = 0;
  heapIndex = -1;
  earlier: Appointment | undefined = undefined;
  later: Appointment | undefined = undefined;
  /** The meters that its waiters have been short of. A call that takes nothing from these may pass. */
  readonly shortOf: Unit[] = [];
  /** Insistent waiters that stand in another line, and keep their place in this one. */
  readonly absentees: Waiter[] = [];
  /** By then, everyone now in line has left. */
  lastDeadline = 0;
  /** `'due'` to be served; `'asking'` a remote store; or `'outdated'`, if capacity has come back during that. */
  state: 'idle' | 'due' | 'asking' | 'outdated' = 'idle';
  /** By rank. */
  readonly #lanes: (Lane | undefined)[] = [];

  constructor({ limit, scope }: Claim) {
    this.limit = limit;
    this.scope = scope;
  }

  get first(): Waiter | undefined {
    for (const lane of this.#lanes) if (lane !== undefined && lane.size > 0) return lane.first;
    return undefined;
  }

  lane(rank: number): Lane {
    this.#lanes[rank] ??= new Lane();
    return this.#lanes[rank];
  }

  isFor(claim: Claim): boolean {
    return this.limit.id === claim.limit.id && this.scope === claim.scope;
  }

  claimOf({ ticket }: Waiter): Claim {
    return ticket.claims.find((claim) => this.isFor(claim))!;
  }

  /** Has a key with a long backlog leave a little of the bucket free, so that other keys' calls need not wait at all. */
  keepHeadroom(waiter: Waiter): void {
    if (this.limit.reach === Reach.key || this.limit.period.kind !== 'bucket') return;
    const isFlooding = waiter.flow!.size >= FLOOD_SIZE && this.lane(waiter.ticket.rank).isContested;
    for (const draw of this.claimOf(waiter).draws) {
      const { size, unit } = draw.quota;
      const most = size - Math.max(draw.charge + draw.hold, 1);
      if (countsTokens(unit)) draw.spare = isFlooding ? Math.floor(Math.min(size * HEADROOM, most)) : 0;
    }
  }

  noteShortages(claim: Claim): void {
    for (const { quota, waitMs } of claim.draws) {
      if (waitMs > 0 && !this.shortOf.includes(quota.unit)) this.shortOf.push(quota.unit);
    }
  }

  /** Whether `claim` has to wait behind others here. `waiter` is the ticket's, if it is already in the queue. */
  blocks(claim: Claim, ticket: Ticket, waiter?: Waiter): boolean {
    for (const absentee of this.absentees) {
      const isEarlier = !waiter?.isInsistent || absentee.order < waiter.order;
      if (absentee.ticket.rank < ticket.rank || (absentee.ticket.rank === ticket.rank && isEarlier)) return true;
    }
    const first = this.first;
    if (!first || first === waiter || first.ticket.rank > ticket.rank) return false;
    if (first.ticket.rank === ticket.rank && waiter?.passed?.includes(this)) return false;
    for (const draw of claim.draws) if (this.isContested(draw)) return true;
    return false;
  }

  isContested(draw: Draw): boolean {
    return draw.charge + draw.hold > 0 && this.shortOf.includes(draw.quota.unit);
  }

  /** About how long until the meter has served the calls ahead of `ticket`, and has room for its draw too. */
  waitMsBehind(draw: Draw, ticket: Ticket, now: number): number {
    const { unit, amount } = draw.quota;
    if (this.limit.period.kind === 'calendar' || (unit !== 'requests' && !countsTokens(unit))) return 0;
    const need = draw.charge + draw.hold;
    // Waiters' costs are in tokens. For input or output alone, they are taken to divide as this call's do.
    const inputShare = ticket.inputTokens / Math.max(ticket.expectedTokens, 1);
    const share = unit === 'tokens' ? 1 : unit === 'inputTokens' ? inputShare : 1 - inputShare;
    let ahead = 0;
    for (const lane of this.#lanes.slice(0, ticket.rank + 1)) {
      if (lane) ahead += unit === 'requests' ? lane.size : lane.cost * share;
    }
    const msPerUnit = this.limit.period.ms / amount;
    return Math.min((ahead + need - draw.room) * msPerUnit, this.lastDeadline - now + need * msPerUnit);
  }
}

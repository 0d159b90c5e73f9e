import type { Claim } from '../claim.js';
import type { Ticket } from '../ticket.js';
import { lengthOf } from './lane.js';
import { Line } from './line.js';
import type { Flow, Waiter } from './waiter.js';

/** The lines that exist now, by limit and scope, and who stands in which. */
export class Lines {
  size = 0;
  /** Those whose first waiter is worth trying. */
  readonly due: Line[] = [];
  readonly #byLimit: Map<string, Line>[] = [];

  find(claim: Claim): Line | undefined {
    return this.#byLimit[claim.limit.id]?.get(claim.scope);
  }

  open(claim: Claim): Line {
    let line = this.find(claim);
    if (!line) {
      line = new Line(claim);
      const byScope = this.#byLimit[claim.limit.id] ?? new Map<string, Line>();
      this.#byLimit[claim.limit.id] = byScope.set(claim.scope, line);
      this.size++;
    }
    return line;
  }

  close(line: Line): void {
    const byScope = this.#byLimit[line.limit.id];
    if (byScope?.get(line.scope) !== line) return;
    byScope.delete(line.scope);
    this.size--;
  }

  /** The narrowest of the ticket's claims that has to wait behind others. */
  blocked(ticket: Ticket, waiter?: Waiter): Claim | undefined {
    if (this.size === 0) return undefined;
    let narrowest: Claim | undefined;
    for (const claim of ticket.claims) {
      if (narrowest && narrowest.limit.reach <= claim.limit.reach) continue;
      if (this.find(claim)?.blocks(claim, ticket, waiter)) narrowest = claim;
    }
    return narrowest;
  }

  /** Enters a waiter that has just been added to `flow`. */
  join(waiter: Waiter, flow: Flow, blocked: Claim | undefined): void {
    const { claims, rank, deadline } = waiter.ticket;
    if (flow.size === 1) {
      this.#stand(waiter, bottleneck(claims, blocked));
      return;
    }
    const lane = flow.line.lane(rank);
    lane.size++;
    lane.cost += waiter.cost;
    flow.line.lastDeadline = Math.max(flow.line.lastDeadline, deadline);
  }

  /** Follows up on a waiter that has just been taken out of `flow`. */
  leave(waiter: Waiter, flow: Flow, wasFirst: boolean, wasServed: boolean): void {
    const { ticket } = waiter;
    const lane = flow.line.lane(ticket.rank);
    lane.size--;
    lane.cost -= waiter.cost;
    if (wasFirst) lane.advance(flow, waiter, wasServed);
    if (wasServed) ticket.onUsed = lane.corrector(flow.party.key, waiter);
    if (wasServed && waiter.passed) {
      for (const line of new Set(waiter.passed)) {
        if (line !== flow.line) line.lane(ticket.rank).charge(flow.party.key, lengthOf(waiter));
      }
    }
    this.#giveUpPlaces(waiter);
  }

  wake(line: Line | undefined): void {
    if (line?.state === 'idle') {
      line.state = 'due';
      this.due.push(line);
    } else if (line?.state === 'asking') {
      line.state = 'outdated';
    }
  }

  /** Puts the flow that `waiter` leads in the line for `claim`. */
  #stand(waiter: Waiter, claim: Claim): void {
    const flow = waiter.flow!;
    const line = this.open(claim);
    flow.line = line;
    line.noteShortages(claim);
    line.lastDeadline = Math.max(line.lastDeadline, flow.last!.ticket.deadline);
    line.lane(waiter.ticket.rank).join(flow);
    if (line.first === waiter) this.wake(line);
  }

  /** Moves the flow that `waiter` leads to the line for `claim`. */
  move(waiter: Waiter, claim: Claim): void {
    const from = waiter.flow!.line;
    from.lane(waiter.ticket.rank).leave(waiter.flow!);
    waiter.passed ??= [];
    waiter.isInsistent ||= waiter.passed.some((line) => line.isFor(claim));
    waiter.passed = [...waiter.passed.filter((line) => !line.isFor(claim) || line === this.find(claim)), from];
    this.#giveUpPlaces(waiter);
    if (waiter.isInsistent) {
      for (const other of waiter.ticket.claims) {
        const keepsPlace = other !== claim && other.limit.reach <= claim.limit.reach;
        if (keepsPlace && waiter.passed.some((line) => line.isFor(other))) this.open(other).absentees.push(waiter);
      }
    }
    this.#stand(waiter, claim);
  }

  #giveUpPlaces(waiter: Waiter): void {
    if (!waiter.isInsistent) return;
    for (const claim of waiter.ticket.claims) {
      const line = this.find(claim);
      if (!line?.absentees.includes(waiter)) continue;
      line.absentees.splice(line.absentees.indexOf(waiter), 1);
      this.wake(line);
    }
  }
}

/**
 * The claim in whose line a ticket should stand: the narrowest that is `blocked` or short. Among equals, it is the
 * blocked one, or else the one with the longest wait.
 */
export function bottleneck(claims: readonly Claim[], blocked: Claim | undefined): Claim {
  let chosen = blocked;
  for (const claim of claims) {
    if (claim.waitMs === 0) continue;
    const wider = chosen ? chosen.limit.reach - claim.limit.reach : 1;
    if (wider > 0 || (wider === 0 && chosen !== blocked && claim.waitMs > chosen!.waitMs)) chosen = claim;
  }
  return chosen ?? claims[0]!;
}

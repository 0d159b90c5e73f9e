import type { Claim } from '../claim.js';
import type { Ticket } from '../ticket.js';
import { Line } from './line.js';
import type { Waiter } from './waiter.js';

/** The lines that exist now, by limit and scope. */
export class Lines {
  size = 0;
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

import { Claim, Draw } from './claim.js';
import type { Ticket } from './ticket.js';

/** The room that was made for one further call under a lease. */
export interface Earmark {
  readonly model: string | undefined;
  /** What it takes of the lease's own reservation. */
  readonly parts: Map<Draw, number>;
  /** Holds for the rest. */
  claims: readonly Claim[];
}

/** The books of a lease that makes several calls. */
export class FollowUps {
  /** On meters that only further calls have touched, such as another model's. */
  readonly claims: Claim[] = [];
  /** For calls under way, oldest first. */
  readonly earmarks = new Set<Earmark>();

  /** The lease's claims on the same meters as `wanted`, from `admitted` or else begun empty. */
  claimsLike(wanted: readonly Claim[], admitted: readonly Claim[]): Claim[] {
    return wanted.map((claim) => {
      const isSame = (other: Claim): boolean => other.isFor(claim);
      let own = admitted.find(isSame) ?? this.claims.find(isSame);
      if (!own) {
        own = new Claim(claim.limit, claim.caller, [], claim.scope);
        own.opens = 0;
        this.claims.push(own);
      }
      for (const { quota, output } of claim.draws) {
        if (!own.drawOn(quota.unit)) own.draws.push(new Draw(quota, 0, 0, output));
      }
      return own;
    });
  }

  /** Earmarks what the lease has to spare, and leaves the rest of the ticket's needs on it as holds. */
  earmark(ticket: Ticket, admitted: readonly Claim[], hasSpare: boolean): Earmark {
    const earmark: Earmark = { model: ticket.caller.model, parts: new Map(), claims: [] };
    const owned = this.claimsLike(ticket.claims, admitted);
    for (const [index, claim] of ticket.claims.entries()) {
      for (const draw of [...claim.draws]) {
        const own = owned[index]!.drawOn(draw.quota.unit)!;
        const need = Math.max(draw.need, 0);
        const part = hasSpare ? Math.min(need, Math.max(own.charged + own.held - own.spent - own.promised, 0)) : 0;
        own.output = draw.output;
        own.promised += part;
        earmark.parts.set(own, part);
        draw.charge = 0;
        draw.hold = need - part;
        if (draw.hold === 0) claim.draws.splice(claim.draws.indexOf(draw), 1);
      }
    }
    ticket.claims = ticket.claims.filter(({ draws }) => draws.length > 0);
    return earmark;
  }

  /** The one that a call to `model` was most likely made under. */
  earmarkFor(model: string | undefined): Earmark | undefined {
    const all = [...this.earmarks];
    return all.find((earmark) => earmark.model === model) ?? all[0];
  }

  /** Undoes an earmark, and returns the claims whose holds have to be given back. */
  drop(earmark: Earmark): readonly Claim[] {
    const { parts, claims } = earmark;
    for (const [draw, amount] of parts) draw.promised -= amount;
    parts.clear();
    earmark.claims = [];
    this.earmarks.delete(earmark);
    return claims;
  }
}

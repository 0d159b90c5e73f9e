import { Claim, Draw } from './claim.js';
import { Echoes } from './echoes.js';
import type { NextCall, Reservation } from './lease.js';
import { LimitError, refuseIfTooLarge } from './refusal.js';
import { type Size, Ticket } from './ticket.js';

/** The room that was made for one further call under a lease. */
export interface Earmark {
  readonly model: string | undefined;
  /** What it takes of the lease's own reservation. */
  readonly parts: { readonly claim: Claim; readonly draw: Draw; readonly amount: number }[];
  /** Its output cap on each meter, for limits that charge the cap. */
  readonly caps: Map<Draw, number>;
  /** Holds for the rest. */
  readonly claims: Claim[];
}

/**
 * An `'extension'` is the handler's, and ends with the lease. A `'call'` is sure to be reported or dropped, so it keeps
 * its room until then. A `'trial'` is a call with somewhere else to go, whose refusal does not count as one.
 */
export type Purpose = 'extension' | 'call' | 'trial';

/** The books of a lease that makes several calls. */
export class FollowUps {
  readonly echoes: Echoes = new Echoes();
  /** On meters that only further calls have touched, such as another model's. */
  readonly #claims: Claim[] = [];
  readonly #lease: Reservation;
  /** Oldest first. */
  readonly #extensions = new Set<Earmark>();
  /** Each with what is to be done when it ends. */
  readonly #calls = new Map<Earmark, (() => void)[]>();

  constructor(lease: Reservation) {
    this.#lease = lease;
  }

  get hasCallsUnderWay(): boolean {
    return this.#calls.size > 0;
  }

  /** Makes room for a call. Rejects with a `LimitError`, or with the reason of an abort. */
  async earmark(call: NextCall & Size, purpose: Purpose): Promise<Earmark> {
    call.signal?.throwIfAborted();
    const { engine } = this.#lease;
    const ticket = this.#ticketFor(call);
    const earmark: Earmark = { model: ticket.caller.model, parts: [], caps: new Map(), claims: [] };
    try {
      let verdict = refuseIfTooLarge(ticket.claims);
      if (!verdict) {
        this.#takeSpare(ticket, earmark);
        if (purpose !== 'extension') this.#calls.set(earmark, []);
        if (ticket.claims.length > 0)
          verdict = await engine.queue.enter(ticket, ticket.arrivedAt, call, (_ticket, given) => given);
      }
      if (verdict) throw new LimitError(purpose === 'trial' ? verdict : engine.refuse(ticket, verdict));
    } catch (error) {
      this.drop(earmark);
      throw error;
    }
    earmark.claims.push(...ticket.claims);
    if (purpose !== 'extension') return earmark;
    // Once the lease has ended, nothing would release it later. The limits have still had their say.
    if (this.#lease.isOpen) this.#extensions.add(earmark);
    else this.drop(earmark);
    return earmark;
  }

  /** The extension that a call to `model` was most likely made under. */
  extensionFor(model: string | undefined): Earmark | undefined {
    const all = [...this.#extensions];
    return all.find((earmark) => earmark.model === model) ?? all[0];
  }

  /** The lease's claims on the meters that cover a call to `model`, with that call's cap. */
  claimsFor(model: string | undefined, earmark: Earmark | undefined): Claim[] {
    for (const [draw, cap] of earmark?.caps ?? []) draw.output = cap;
    return this.#own(this.#ticketFor({ model, maxOutputTokens: this.#lease.ticket.maxOutputTokens }).claims);
  }

  /** Charges what has been spent on `claims`, in place of the earmark and of holds that no other call counts on. */
  charge(claims: readonly Claim[], earmark: Earmark | undefined): void {
    if (earmark) freeParts(earmark);
    for (const draw of claims.flatMap(({ draws }) => draws)) {
      draw.charge = Math.max(draw.spent - draw.charged, 0);
      const kept = Math.max(draw.promised - Math.max(draw.charged - draw.spent, 0), 0);
      draw.hold = 0 - Math.min(draw.charge, Math.max(draw.held - kept, 0));
    }
    // Charged before its holds go, so that no waiter gets in between.
    this.#lease.engine.queue.apply(claims);
    if (earmark) this.drop(earmark);
  }

  drop(earmark: Earmark): void {
    freeParts(earmark);
    this.#extensions.delete(earmark);
    const callbacks = this.#calls.get(earmark) ?? [];
    this.#calls.delete(earmark);
    for (const callback of callbacks) callback();
    if (earmark.claims.length > 0) this.#lease.engine.queue.giveBack(earmark.claims.splice(0));
  }

  /** Calls back once the calls that are now under way have ended. */
  afterCalls(callback: () => void): void {
    let left = this.#calls.size;
    for (const callbacks of this.#calls.values()) callbacks.push(() => --left === 0 && callback());
  }

  /**
   * Gives the further claims that end with the lease, which now include its extensions. Calls under way hold their parts
   * of its reservation themselves from here on.
   */
  wrapUp(): readonly Claim[] {
    for (const earmark of this.#extensions) {
      this.#claims.push(...earmark.claims.splice(0));
      this.drop(earmark);
    }
    for (const earmark of this.#calls.keys()) {
      const holds = freeParts(earmark).map(
        ({ claim, draw, amount }) => new Claim(claim.limit, claim.caller, [new Draw(draw.quota, 0, amount, 0)]),
      );
      this.#lease.engine.queue.apply(holds);
      earmark.claims.push(...holds);
    }
    return this.#claims;
  }

  #ticketFor(call: NextCall & Size): Ticket {
    const { engine, ticket } = this.#lease;
    const now = engine.clock.now();
    const inherited = { ...call, priority: ticket.priority, weight: ticket.weight };
    const covers = this.#lease.coversFor(call.model);
    return new Ticket(inherited, covers, now, now + engine.patienceOf(call), engine, 'follow-up');
  }

  /** The lease's claims on the same meters as `wanted`, begun empty if it has none. */
  #own(wanted: readonly Claim[]): Claim[] {
    return wanted.map((claim) => {
      const isSame = (other: Claim): boolean => other.isFor(claim);
      let own = this.#lease.claims.find(isSame) ?? this.#claims.find(isSame);
      if (!own) {
        own = new Claim(claim.limit, claim.caller, [], claim.scope);
        own.opens = 0;
        this.#claims.push(own);
      }
      for (const { quota, output } of claim.draws) {
        const draw = own.drawOn(quota.unit);
        if (draw) draw.quota = quota;
        else own.draws.push(new Draw(quota, 0, 0, output));
      }
      return own;
    });
  }

  /** Earmarks what the lease has to spare, and leaves the rest of the ticket's needs on it as holds. */
  #takeSpare(ticket: Ticket, earmark: Earmark): void {
    const owned = this.#own(ticket.claims);
    for (const [index, claim] of ticket.claims.entries()) {
      for (const draw of [...claim.draws]) {
        const own = owned[index]!.drawOn(draw.quota.unit)!;
        const need = Math.max(draw.need, 0);
        const spare = this.#lease.isOpen ? Math.max(own.charged + own.held - own.spent - own.promised, 0) : 0;
        const amount = Math.min(need, spare);
        earmark.caps.set(own, draw.output);
        own.promised += amount;
        if (amount > 0) earmark.parts.push({ claim, draw: own, amount });
        draw.charge = 0;
        draw.hold = need - amount;
        if (draw.hold === 0) claim.draws.splice(claim.draws.indexOf(draw), 1);
      }
    }
    ticket.claims = ticket.claims.filter(({ draws }) => draws.length > 0);
  }
}

function freeParts({ parts }: Earmark): Earmark['parts'] {
  for (const { draw, amount } of parts) draw.promised -= amount;
  return parts.splice(0);
}

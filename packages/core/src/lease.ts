import type { Usage } from '../../llm/dist/index.js';
import { type Call, modelOf } from './call.js';
import { Claim, closeOut, Draw } from './claim.js';
import type { Engine } from './engine.js';
import type { SettleEvent } from './events.js';
import type { Limit } from './limits/limit.js';
import { LimitError, refuseIfTooLarge } from './refusal.js';
import { type Cover, Ticket } from './ticket.js';
import { measure, NO_USAGE, sumOf, type UsageReport, usageOf } from './usage.js';

/** A further call under a lease. Its key, labels and priority are the lease's, and so is its model by default. */
export type NextCall = Pick<Call, 'model' | 'inputTokens' | 'maxOutputTokens' | 'maxWait' | 'signal'>;

/** Capacity reserved for one request. End it once, with `settle` or `cancel`; a second ending does nothing. */
export interface Lease {
  /**
   * Ends it with the real usage, on top of whatever `add` recorded. With no usage and nothing recorded, the
   * reservation is charged.
   */
  settle(usage?: UsageReport): void;
  /** Ends it as if it never ran. Usage that `add` recorded stays charged. */
  cancel(): void;
  /** Records one of several calls, against the limits of its own model. It counts even after the lease has ended. */
  add(usage: UsageReport): void;
  /**
   * Makes room for the next call, from what is already reserved first. It takes no request or slot and goes ahead of
   * waiters. Rejects with a `LimitError`, at once if it would have to wait for other calls to end.
   */
  extend(call?: NextCall): Promise<void>;
}

/** The room that `extend` earmarked for one call. */
export interface Earmark {
  readonly model: string | undefined;
  readonly parts: Map<Draw, number>;
}

const requestsOn = (draw: Draw): number => (draw.quota.unit === 'requests' ? Math.min(draw.charged, 1) : 0);
const dueAsReported = (draw: Draw): number => draw.spent + requestsOn(draw);
const dueAsReserved = (draw: Draw): number => (draw.quota.unit === 'concurrency' ? 0 : draw.charged + draw.held);
const dueNothing = (): number => 0;

export class Reservation implements Lease {
  readonly ticket: Ticket;
  /** The ticket's, and those of routes that joined later. */
  covers: readonly Cover[];
  /** Taken at admission. */
  claims: readonly Claim[];
  readonly engine: Engine;
  readonly #admittedAt: number;
  /** On meters that only further calls touched, such as another model's. */
  #laterClaims: Claim[] | undefined;
  #earmarks: Earmark[] | undefined;
  #reported: Usage | undefined;
  /** A provisional ending has freed the holds, but can still be corrected once. */
  #state: 'open' | 'provisional' | 'ended' = 'open';
  #provisionalEvent: SettleEvent | undefined;

  constructor(engine: Engine, ticket: Ticket, admittedAt: number) {
    this.#admittedAt = admittedAt;
    this.engine = engine;
    this.ticket = ticket;
    this.covers = ticket.covers;
    this.claims = ticket.claims;
  }

  get isOpen(): boolean {
    return this.#state === 'open';
  }

  get hasEnded(): boolean {
    return this.#state === 'ended';
  }

  get hasReports(): boolean {
    return this.#reported !== undefined;
  }

  settle(report?: UsageReport): void {
    if (this.#state === 'ended') return;
    if (report !== undefined) this.#record(usageOf(report, this.#reported ? 0 : this.ticket.inputTokens), this.claims);
    else if (this.#state === 'provisional') return;
    this.#endAs('ended', undefined);
  }

  /** Ends it with what was recorded, or else with `guess`, or else with the reservation. */
  settleProvisionally(guess?: Usage): void {
    if (this.#state === 'open') this.#endAs('provisional', guess && usageOf(guess, 0));
  }

  cancel(): void {
    if (this.#state === 'ended') return;
    if (this.#reported) this.#endAs('ended', undefined);
    else this.#end('ended', dueNothing, this.#state === 'provisional' ? NO_USAGE : undefined, 'reported');
  }

  add(report: UsageReport): void {
    const usage = usageOf(report, 0);
    const earmarks = this.#earmarks ?? [];
    this.addFor(earmarks.find(({ model }) => model === usage.model) ?? earmarks[0], usage);
  }

  /** Records the call that `earmark` was made for. */
  addFor(earmark: Earmark | undefined, report: Usage): void {
    const usage = { ...report, model: report.model ?? earmark?.model };
    const claims = this.#ownClaims(this.#ticketFor({ model: usage.model }).claims);
    if (earmark) this.dropEarmark(earmark);
    this.#record(usage, claims);
    if (this.#state === 'provisional') {
      this.#endAs('ended', undefined);
      return;
    }
    for (const { draws } of claims) {
      for (const draw of draws) {
        draw.charge = Math.max(draw.spent - draw.charged, 0);
        draw.hold = 0 - Math.min(draw.charge, draw.held);
      }
    }
    this.engine.queue.apply(claims);
    if (this.#state === 'ended') this.#announce(usage, 'reported');
  }

  async extend(call: NextCall = {}): Promise<void> {
    await this.earmark(call);
  }

  async earmark(call: NextCall): Promise<Earmark> {
    call.signal?.throwIfAborted();
    const ticket = this.#ticketFor(call);
    const earmark: Earmark = { model: ticket.caller.model, parts: new Map() };
    let verdict = refuseIfTooLarge(ticket.claims);
    try {
      if (!verdict && this.#earmarkSpare(ticket, earmark)) {
        verdict = await this.engine.queue.enter(ticket, ticket.arrivedAt, call, (_ticket, given) => given);
      }
      if (verdict) throw new LimitError(this.engine.refuse(ticket, verdict));
    } catch (error) {
      this.dropEarmark(earmark);
      throw error;
    }
    if (this.isOpen) {
      this.#absorb(ticket.claims, earmark);
      this.#earmarks = [...(this.#earmarks ?? []), earmark];
    } else {
      // Nothing would release it later. The limits have still had their say.
      this.engine.queue.giveBack(ticket.claims);
    }
    return earmark;
  }

  dropEarmark(earmark: Earmark): void {
    for (const [draw, amount] of earmark.parts) draw.promised -= amount;
    earmark.parts.clear();
    this.#earmarks = this.#earmarks?.filter((other) => other !== earmark);
  }

  isUnder(limit: Limit): boolean {
    return this.covers.some(({ limits }) => limits.some(({ name }) => name === limit.name));
  }

  /** Takes over what `ticket` reserved on a route's limits. */
  join(ticket: Ticket): void {
    this.covers = [...this.covers, ...ticket.covers];
    this.claims = [...this.claims, ...ticket.claims];
  }

  #ticketFor(call: NextCall): Ticket {
    const model = modelOf(call.model);
    const covers = this.covers.map(({ caller, limits }) => ({ caller: model ? { ...caller, model } : caller, limits }));
    const { priority, weight } = this.ticket;
    const now = this.engine.clock.now();
    return new Ticket(
      { ...call, priority, weight },
      covers,
      now,
      now + this.engine.patienceOf(call),
      this.engine.habits,
      true,
    );
  }

  /** This lease's claims on the same meters as `claims`, with empty ones begun where it has none. */
  #ownClaims(claims: readonly Claim[]): Claim[] {
    return claims.map((claim) => {
      const isSame = (other: Claim): boolean => other.isFor(claim);
      let own = this.claims.find(isSame) ?? this.#laterClaims?.find(isSame);
      if (!own) {
        own = new Claim(claim.limit, claim.scope, []);
        own.opens = 0;
        this.#laterClaims = [...(this.#laterClaims ?? []), own];
      }
      for (const { quota, output } of claim.draws) {
        if (!own.drawOn(quota.unit)) own.draws.push(new Draw(quota, 0, 0, output));
      }
      return own;
    });
  }

  /** Earmarks what is spare, leaves the rest on the ticket as holds, and says whether there is any. */
  #earmarkSpare(ticket: Ticket, earmark: Earmark): boolean {
    const owned = this.#ownClaims(ticket.claims);
    for (const [index, claim] of ticket.claims.entries()) {
      for (const draw of [...claim.draws]) {
        const own = owned[index]!.drawOn(draw.quota.unit)!;
        const { need } = draw;
        const spare = this.isOpen ? Math.max(own.charged + own.held - own.spent - own.promised, 0) : 0;
        const part = Math.min(need, spare);
        own.output = draw.output;
        own.promised += part;
        earmark.parts.set(own, part);
        draw.charge = 0;
        draw.hold = need - part;
        if (draw.hold === 0) claim.draws.splice(claim.draws.indexOf(draw), 1);
      }
    }
    ticket.claims = ticket.claims.filter(({ draws }) => draws.length > 0);
    return ticket.claims.length > 0;
  }

  #absorb(claims: readonly Claim[], earmark: Earmark): void {
    for (const [index, own] of this.#ownClaims(claims).entries()) {
      const claim = claims[index]!;
      own.opened += claim.opened;
      own.handle = claim.handle;
      for (const { quota, held } of claim.draws) {
        const draw = own.drawOn(quota.unit)!;
        draw.held += held;
        draw.promised += held;
        earmark.parts.set(draw, earmark.parts.get(draw)! + held);
      }
    }
  }

  #record(usage: Usage, claims: readonly Claim[]): void {
    for (const claim of claims) for (const draw of claim.draws) draw.spent += measure(usage, draw, claim);
    this.#reported = this.#reported ? sumOf(this.#reported, usage) : usage;
  }

  #endAs(state: 'provisional' | 'ended', guess: Usage | undefined): void {
    if (this.#reported) {
      this.#end(state, dueAsReported, this.#reported, 'reported');
    } else if (guess) {
      const due = (draw: Draw, claim: Claim): number =>
        this.claims.includes(claim) ? measure(guess, draw, claim) + requestsOn(draw) : 0;
      this.#end(state, due, guess, 'estimated');
    } else {
      const { inputTokens, outputTokens } = this.ticket;
      this.#end(state, dueAsReserved, { ...NO_USAGE, inputTokens, outputTokens }, 'estimated');
    }
  }

  #end(
    state: 'provisional' | 'ended',
    due: (draw: Draw, claim: Claim) => number,
    usage: Usage | undefined,
    source: SettleEvent['source'],
  ): void {
    const now = this.engine.clock.now();
    if (this.#state === 'open') this.#leave(usage ?? NO_USAGE, source, now);
    this.#state = state;
    const claims = this.#laterClaims ? [...this.claims, ...this.#laterClaims] : this.claims;
    closeOut(claims, due);
    this.engine.queue.apply(claims, now);
    if (usage) this.#announce(usage, source);
  }

  #leave(usage: Usage, source: SettleEvent['source'], now: number): void {
    const { engine, ticket } = this;
    engine.active--;
    ticket.onUsed?.(usage.inputTokens + usage.outputTokens);
    // A call that failed or was cut short says nothing of how long replies are.
    if (source === 'reported' && (usage.outputTokens > 0 || ticket.maxOutputTokens === 0) && ticket.isUnderPressure) {
      const observation = {
        estimatedInput: ticket.inputTokens,
        usage,
        durationMs: now - this.#admittedAt,
        endedAt: now,
      };
      engine.habits.learn(ticket.caller, ticket.maxOutputTokens, observation);
    }
  }

  #announce(usage: Usage, source: SettleEvent['source']): void {
    const { events } = this.engine;
    if (events.listeners.settle.length === 0) return;
    const { key, labels, model } = this.covers[this.covers.length - 1]!.caller;
    const { inputTokens, outputTokens } = this.ticket;
    const event: SettleEvent = {
      key,
      model: usage.model ?? model,
      labels,
      usage,
      source,
      estimate: { inputTokens, outputTokens },
      replaces: this.#provisionalEvent,
    };
    this.#provisionalEvent = this.#state === 'provisional' ? event : undefined;
    events.emit('settle', event);
  }
}

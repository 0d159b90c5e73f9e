import { randomUUID } from 'node:crypto';
import { costOf, type Usage } from '../../llm/dist/index.js';
import { type Call, modelOf } from './call.js';
import { type Claim, closeOut, type Draw } from './claim.js';
import type { Engine } from './engine.js';
import type { SettleEvent } from './events.js';
import { type Earmark, FollowUps } from './follow-ups.js';
import type { Limit } from './limits/limit.js';
import { inOwnUnits } from './limits/options.js';
import { LimitError, refuseIfTooLarge } from './refusal.js';
import { Shadow } from './shadow.js';
import { type Cover, type Size, Ticket } from './ticket.js';
import { measure, NO_USAGE, type PricedCall, totalOf, type UsageReport, usageOf } from './usage.js';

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
  readonly admittedAt: number;
  /** Calls under way whose usage will be recorded without fail. */
  reportsDue = 0;
  #followUps: FollowUps | undefined;
  readonly #shadow: Shadow | undefined;
  #reported: PricedCall[] | undefined;
  /** A provisional ending has freed the holds, but can still be corrected once. */
  #state: 'open' | 'provisional' | 'ended' = 'open';
  #provisionalEvent: SettleEvent | undefined;

  constructor(engine: Engine, ticket: Ticket, admittedAt: number) {
    this.admittedAt = admittedAt;
    this.engine = engine;
    this.ticket = ticket;
    this.covers = ticket.covers;
    this.claims = ticket.claims;
    this.#shadow = engine.hasShadows ? new Shadow(engine) : undefined;
    this.#shadow?.try(ticket, ticket.covers);
  }

  get isOpen(): boolean {
    return this.#state === 'open';
  }

  get hasEnded(): boolean {
    return this.#state === 'ended';
  }

  /** Whether usage has been recorded, or is sure to be. */
  get hasReports(): boolean {
    return this.#reported !== undefined || this.reportsDue > 0;
  }

  settle(report?: UsageReport): void {
    if (this.#state === 'ended') return;
    if (report === undefined && this.#state === 'provisional') return;
    const { inputTokens, caller } = this.ticket;
    if (report !== undefined)
      this.#record(usageOf(report, this.#reported ? 0 : inputTokens), this.claims, caller.model);
    this.#endAs('ended', undefined);
  }

  /** Ends it with what was recorded, or else with `guess`, or else with the reservation. */
  settleProvisionally(guess?: Usage): void {
    if (this.#state === 'open') this.#endAs('provisional', guess && usageOf(guess, 0));
  }

  cancel(): void {
    if (this.#state === 'ended') return;
    if (this.#reported) this.#endAs('ended', undefined);
    else this.#end('ended', dueNothing, this.#state === 'provisional' ? [] : undefined, 'reported');
  }

  add(report: UsageReport): void {
    const usage = usageOf(report, 0);
    const earmark = this.#followUps?.earmarkFor(usage.model);
    this.#addTo(usage.model ?? earmark?.model, earmark, usage);
  }

  /** Records the call that `earmark` was made for, against the limits of the model that it named. */
  addFor(earmark: Earmark, report: UsageReport): void {
    this.#addTo(earmark.model, earmark, usageOf(report, 0));
  }

  async extend(call: NextCall = {}): Promise<void> {
    await this.earmark(call);
  }

  async earmark(call: NextCall & Size): Promise<Earmark> {
    call.signal?.throwIfAborted();
    const ticket = this.#ticketFor(call);
    const tooLarge = refuseIfTooLarge(ticket.claims);
    if (tooLarge) throw new LimitError(this.engine.refuse(ticket, tooLarge));
    this.#followUps ??= new FollowUps();
    const earmark = this.#followUps.earmark(ticket, this.claims, this.isOpen);
    try {
      const verdict =
        ticket.claims.length > 0 &&
        (await this.engine.queue.enter(ticket, ticket.arrivedAt, call, (_ticket, given) => given));
      if (verdict) throw new LimitError(this.engine.refuse(ticket, verdict));
    } catch (error) {
      this.dropEarmark(earmark);
      throw error;
    }
    earmark.claims = ticket.claims;
    // Once the lease has ended, nothing would release it later. The limits have still had their say.
    if (this.isOpen) this.#followUps.earmarks.add(earmark);
    else this.dropEarmark(earmark);
    return earmark;
  }

  dropEarmark(earmark: Earmark): void {
    const claims = this.#followUps!.drop(earmark);
    if (claims.length > 0) this.engine.queue.giveBack(claims);
  }

  isUnder(limit: Limit): boolean {
    return this.covers.some(({ limits }) => limits.some(({ name }) => name === limit.name));
  }

  /** Takes over what `ticket` reserved on a route's limits. */
  join(ticket: Ticket): void {
    this.covers = [...this.covers, ...ticket.covers];
    this.claims = [...this.claims, ...ticket.claims];
    this.#shadow?.try(ticket, ticket.covers);
  }

  /** Its covers, for a call to another model if one is named. */
  coversFor(name: string | undefined): Cover[] {
    const model = modelOf(name);
    return this.covers.map(({ caller, limits }) => ({ caller: model ? { ...caller, model } : caller, limits }));
  }

  #ticketFor(call: NextCall): Ticket {
    const covers = this.coversFor(call.model);
    const { priority, weight } = this.ticket;
    const now = this.engine.clock.now();
    return new Ticket(
      { ...call, priority, weight },
      covers,
      now,
      now + this.engine.patienceOf(call),
      this.engine,
      'follow-up',
    );
  }

  #addTo(model: string | undefined, earmark: Earmark | undefined, reported: Usage): void {
    const usage = { ...reported, model: reported.model ?? model };
    this.#followUps ??= new FollowUps();
    const claims = this.#followUps.claimsLike(
      this.#ticketFor({ model, maxOutputTokens: this.ticket.maxOutputTokens }).claims,
      this.claims,
    );
    const call = this.#record(usage, claims, model ?? this.ticket.caller.model);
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
    // Charged before its holds go, so that no waiter gets in between.
    this.engine.queue.apply(claims);
    if (earmark) this.dropEarmark(earmark);
    if (this.#state === 'ended') this.#announce([call], 'reported');
  }

  #record(usage: Usage, claims: readonly Claim[], requestedModel: string | undefined): PricedCall {
    const call = this.#price(usage, requestedModel);
    for (let index = 0; index < claims.length; index++) {
      const claim = claims[index]!;
      for (let at = 0; at < claim.draws.length; at++)
        claim.draws[at]!.spent += measure(usage, call.cost, claim.draws[at]!, claim);
    }
    if (this.#reported) this.#reported.push(call);
    else this.#reported = [call];
    return call;
  }

  /** The price list is not even loaded unless something depends on the cost. */
  #price(usage: Usage, requestedModel: string | undefined): PricedCall {
    const { engine } = this;
    const isPriced =
      (engine.countsMoney || engine.events.listeners.settle.length > 0) && usage.inputTokens + usage.outputTokens > 0;
    return { usage, cost: isPriced ? costOf(usage, engine.pricing.tariffOf(requestedModel, usage.model)) : 0 };
  }

  #endAs(state: 'provisional' | 'ended', guess: Usage | undefined): void {
    const { ticket } = this;
    if (this.#reported) {
      this.#end(state, dueAsReported, this.#reported, 'reported');
    } else if (guess) {
      const call = this.#price(guess, ticket.caller.model);
      const due = (draw: Draw, claim: Claim): number =>
        this.claims.includes(claim) ? measure(guess, call.cost, draw, claim) + requestsOn(draw) : 0;
      this.#end(state, due, [call], 'estimated');
    } else {
      const reserved = { ...NO_USAGE, inputTokens: ticket.inputTokens, outputTokens: ticket.outputTokens };
      const call = this.#price(reserved, ticket.caller.model);
      const money = this.engine.countsMoney
        ? this.claims.find((claim) => claim.drawOn('usd'))?.drawOn('usd')
        : undefined;
      this.#end(state, dueAsReserved, [money ? { usage: reserved, cost: dueAsReserved(money) } : call], 'estimated');
    }
  }

  /** With no `calls` there is nothing to announce. */
  #end(
    state: 'provisional' | 'ended',
    due: (draw: Draw, claim: Claim) => number,
    calls: readonly PricedCall[] | undefined,
    source: SettleEvent['source'],
  ): void {
    const now = this.engine.clock.now();
    if (this.#state === 'open') this.#leave(totalOf(calls ?? []), source, now);
    this.#state = state;
    const claims = this.#followUps ? [...this.claims, ...this.#followUps.claims] : this.claims;
    closeOut(claims, due);
    this.engine.queue.apply(claims, now);
    if (this.#followUps) for (const earmark of this.#followUps.earmarks) this.dropEarmark(earmark);
    this.#shadow?.end(calls);
    if (calls) this.#announce(calls, source);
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
        durationMs: now - this.admittedAt,
        endedAt: now,
      };
      engine.habits.learn(ticket.caller, ticket.maxOutputTokens, observation);
    }
  }

  #announce(calls: readonly PricedCall[], source: SettleEvent['source']): void {
    const { events, clock } = this.engine;
    if (events.listeners.settle.length === 0) return;
    const { key, labels, model } = this.covers[this.covers.length - 1]!.caller;
    const { inputTokens, outputTokens } = this.ticket;
    const usage = totalOf(calls);
    const event: SettleEvent = {
      id: randomUUID(),
      at: new Date(clock.now()),
      key,
      model: usage.model ?? model,
      labels,
      usage,
      usd: inOwnUnits(
        'usd',
        calls.reduce((sum, { cost }) => sum + cost, 0),
      ),
      calls: calls.map(({ usage, cost }) => ({ model: usage.model ?? model, usage, usd: inOwnUnits('usd', cost) })),
      source,
      estimate: { inputTokens, outputTokens },
      replaces: this.#provisionalEvent,
    };
    this.#provisionalEvent = this.#state === 'provisional' ? event : undefined;
    events.emit('settle', event);
  }
}

import { costOf, type Usage } from '@tokenweir/llm';
import { type Call, modelOf } from './call.js';
import { type Claim, closeOut, type Draw } from './claim.js';
import type { Engine } from './engine.js';
import type { SettleEvent } from './events.js';
import { type Earmark, FollowUps } from './follow-ups.js';
import type { Limit } from './limits/limit.js';
import { settleEvent } from './settle-event.js';
import { Shadow } from './shadow.js';
import type { Cover, Ticket } from './ticket.js';
import { measure, NO_USAGE, type PricedCall, type Source, totalOf, type UsageReport, usageOf } from './usage.js';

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
const dueAsSpent = (draw: Draw): number => draw.spent;
const dueNothing = (): number => 0;

/** For good, so that usage which is added later comes on top of it. */
function spendReservation(draw: Draw): number {
  draw.spent = dueAsReserved(draw);
  return draw.spent;
}

export class Reservation implements Lease {
  readonly ticket: Ticket;
  /** The ticket's, and those of routes that joined later. */
  covers: readonly Cover[];
  /** Taken at admission. */
  claims: readonly Claim[];
  readonly engine: Engine;
  readonly admittedAt: number;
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

  get hasReports(): boolean {
    return this.#reported !== undefined;
  }

  /** Calls that `upstream` is making, which will be reported if they cost anything. */
  get hasCallsUnderWay(): boolean {
    return this.#followUps?.hasCallsUnderWay ?? false;
  }

  get followUps(): FollowUps {
    this.#followUps ??= new FollowUps(this);
    return this.#followUps;
  }

  settle(report?: UsageReport): void {
    if (this.#state === 'ended') return;
    if (report === undefined && this.#state === 'provisional') return;
    if (report !== undefined) {
      const { inputTokens, caller } = this.ticket;
      const usage = usageOf(report, this.#reported || this.hasCallsUnderWay ? 0 : inputTokens);
      if (!this.#followUps || this.#isNews(usage))
        this.#record(this.#price(usage, caller.model, 'reported'), this.claims);
    }
    this.#endAs('ended', undefined);
  }

  /** Ends it with what was recorded, or else with `guess`, or else with the reservation. */
  settleProvisionally(guess?: Usage): void {
    if (this.#state === 'open') this.#endAs('provisional', guess && usageOf(guess, 0));
  }

  cancel(): void {
    if (this.#state === 'ended') return;
    if (this.#reported) this.#endAs('ended', undefined);
    else this.#end('ended', dueNothing, this.#state === 'provisional' ? [] : undefined);
  }

  /** Gives it back, request and all, for the request to queue again. Usage that has been recorded stays charged. */
  withdraw(): void {
    if (this.#state !== 'ended') this.#end('ended', dueAsSpent, this.#reported);
  }

  add(report: UsageReport): void {
    const usage = usageOf(report, 0);
    if (this.#isNews(usage)) this.#addOwn(usage);
  }

  /** Records the call that `earmark` was made for, against the limits of the model that it named. */
  addFor(earmark: Earmark, report: UsageReport, source: Source): void {
    const usage = usageOf(report, 0);
    if (this.followUps.echoes.isEcho(usage, 'upstream', earmark.model)) this.followUps.drop(earmark);
    else this.#addTo(earmark.model, earmark, usage, source);
  }

  async extend(call: NextCall = {}): Promise<void> {
    await this.followUps.earmark(call, 'extension');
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

  /** Its covers under today's limits, for a call to another model if one is named. */
  coversFor(name: string | undefined): Cover[] {
    const model = modelOf(name);
    return this.engine.registry
      .upToDate(this.covers)
      .map(({ caller, limits }) => ({ caller: model ? { ...caller, model } : caller, limits }));
  }

  /** Whether a handler's report is to be recorded now. It may repeat what `upstream` has recorded, or is about to. */
  #isNews(usage: Usage): boolean {
    const { echoes, hasCallsUnderWay } = this.followUps;
    if (usage.model !== undefined || !hasCallsUnderWay) return !echoes.isEcho(usage, 'handler');
    // Upstream knows the model, and so the price. Its report is to be the one that counts.
    this.followUps.afterCalls(() => echoes.isEcho(usage, 'handler') || this.#addOwn(usage));
    return false;
  }

  #addOwn(usage: Usage): void {
    const earmark = this.followUps.extensionFor(usage.model);
    this.#addTo(usage.model ?? earmark?.model, earmark, usage, 'reported');
  }

  #addTo(model: string | undefined, earmark: Earmark | undefined, usage: Usage, source: Source): void {
    const call = this.#price({ ...usage, model: usage.model ?? model }, model ?? this.ticket.caller.model, source);
    const claims = this.followUps.claimsFor(model, earmark);
    this.#record(call, claims);
    const state = this.#state;
    if (state === 'provisional') this.#endAs('ended', undefined);
    this.followUps.charge(claims, earmark);
    if (state === 'ended') this.#announce([call], true);
  }

  #record(call: PricedCall, claims: readonly Claim[]): void {
    for (let index = 0; index < claims.length; index++) {
      const claim = claims[index]!;
      for (let at = 0; at < claim.draws.length; at++) claim.draws[at]!.spent += measure(call, claim.draws[at]!, claim);
    }
    if (this.#reported) this.#reported.push(call);
    else this.#reported = [call];
  }

  /** The price list is not even loaded unless something depends on the cost. */
  #price(usage: Usage, requestedModel: string | undefined, source: Source): PricedCall {
    const { engine } = this;
    const isPriced =
      (engine.countsMoney || engine.events.listeners.settle.length > 0) && usage.inputTokens + usage.outputTokens > 0;
    return { usage, cost: isPriced ? costOf(usage, engine.pricing.tariffOf(requestedModel, usage.model)) : 0, source };
  }

  #endAs(state: 'provisional' | 'ended', guess: Usage | undefined): void {
    if (this.#reported || (state === 'ended' && this.hasCallsUnderWay)) {
      this.#end(state, dueAsReported, this.#reported ?? []);
    } else if (guess) {
      const call = this.#price(guess, this.ticket.caller.model, 'estimated');
      const due = (draw: Draw, claim: Claim): number =>
        this.claims.includes(claim) ? measure(call, draw, claim) + requestsOn(draw) : 0;
      this.#end(state, due, [call]);
    } else {
      this.#end(state, state === 'ended' ? spendReservation : dueAsReserved, [this.#reservation()]);
    }
  }

  /** The reservation as one call. Its cost is what a budget holds for it, extensions included. */
  #reservation(): PricedCall {
    const { inputTokens, outputTokens, caller } = this.ticket;
    const call = this.#price({ ...NO_USAGE, inputTokens, outputTokens }, caller.model, 'estimated');
    const budget = this.engine.countsMoney && this.claims.find((claim) => claim.drawOn('usd'));
    if (!budget) return call;
    const holds = this.#allClaims().flatMap((claim) => (claim.isFor(budget) && claim.drawOn('usd')) || []);
    return { ...call, cost: holds.reduce((sum, draw) => sum + dueAsReserved(draw), 0) };
  }

  /** For an ending. */
  #allClaims(): readonly Claim[] {
    return this.#followUps ? [...this.claims, ...this.#followUps.wrapUp()] : this.claims;
  }

  /** With no `calls` there is nothing to announce. */
  #end(
    state: 'provisional' | 'ended',
    due: (draw: Draw, claim: Claim) => number,
    calls: readonly PricedCall[] | undefined,
  ): void {
    const now = this.engine.clock.now();
    if (this.#state === 'open') this.#leave(calls ?? [], now);
    this.#state = state;
    const claims = this.#allClaims();
    closeOut(claims, due);
    this.engine.queue.apply(claims, now);
    this.#shadow?.end(calls);
    if (calls) this.#announce(calls);
  }

  #leave(calls: readonly PricedCall[], now: number): void {
    const { engine, ticket } = this;
    const usage = totalOf(calls);
    engine.active--;
    ticket.onUsed?.(usage.inputTokens + usage.outputTokens);
    // A call that failed or was cut short says nothing of how long replies are.
    const isTelling = calls[0]?.source === 'reported' && (usage.outputTokens > 0 || ticket.maxOutputTokens === 0);
    if (!isTelling || !ticket.isUnderPressure) return;
    const observation = { estimatedInput: ticket.inputTokens, usage, durationMs: now - this.admittedAt, endedAt: now };
    engine.habits.learn(ticket.caller, ticket.maxOutputTokens, observation);
  }

  #announce(calls: readonly PricedCall[], isLate = false): void {
    const { events } = this.engine;
    if (events.listeners.settle.length === 0) return;
    const event = settleEvent(this, calls, this.#provisionalEvent, isLate);
    this.#provisionalEvent = this.#state === 'provisional' ? event : undefined;
    events.emit('settle', event);
  }
}

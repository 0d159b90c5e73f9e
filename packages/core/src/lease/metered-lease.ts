import { andThen, type MaybePromise, type Signal, shareInstances } from '@tokenweir/common';
import { awaitPoll, type CallSize, FAILED, type Outcome, UNSEEN } from '@tokenweir/llm';
import type { Plan } from '../admission/plan.js';
import { Ticket } from '../admission/ticket.js';
import { type Call, type Caller, modelOf, type Priority } from '../call.js';
import type { CallFacts } from '../call-facts.js';
import type { Clock } from '../clock.js';
import { bindTo } from '../context.js';
import type { ChargeEvent, Events, SettleEvent } from '../events.js';
import { isUnderPressure } from '../learning/hold-estimator.js';
import type { MeterStatus } from '../meters/entry.js';
import { LimitError, type Refusal } from '../refusal.js';
import type { Closable } from './activity.js';
import type { ReservationState } from './balance.js';
import { CallLog, NO_RECORDS } from './call-log.js';
import { CallRecord, type Trip, totalOf } from './call-record.js';
import { ChargeEvents } from './charge-events.js';
import { callUnder, FurtherCalls, sizeOfAdded } from './further-calls.js';
import { Holdings } from './holdings.js';
import type { LeaseHost } from './host.js';
import type { Lease, NextCall } from './lease.js';
import { recordOf, recordOfWatched, replaces } from './outcome.js';
import type { Reservation } from './reservation.js';
import { mayHaveProduced } from './response-match.js';
import { firstEvent, laterEvents } from './settle-events.js';
import { type CallOwner, UpstreamCall } from './upstream-call.js';
import { readReport, type UsageReport, usageOf } from './usage.js';

/** What a closed response is charged as, unless it repeats the recorded calls. */
interface ResponseCharge {
  readonly records: readonly CallRecord[];
  readonly isOneCall: boolean;
}

export interface ResponseOptions {
  /** It is false for a request in no known format, whose input may have been split between several calls. */
  readonly isOneCall?: boolean;
  /** It is false if the response was read only for a listener, which must change no later charge. */
  readonly teaches?: boolean;
  /** It is set if the client has left. Until then its slots stay taken while calls are running, so that leaving passes no limit. */
  readonly keepsSlotsUntil?: number | undefined;
  readonly status?: number | undefined;
  /** It is there if the lease is for one attempt at a target. */
  readonly trip?: Trip;
}

export interface CallOptions {
  readonly priority: Priority | undefined;
  readonly signal: Signal | undefined;
  readonly maxWaitMs: number;
  readonly hasAlternative: boolean;
}

/** A call that the middleware has seen go by. */
export interface WatchedCall {
  readonly size: CallSize;
  readonly outcome: Outcome;
  readonly trip: Trip;
}

/**
 * One request's reservations, and the records of its calls. Every method changes those, and then calls `#reconcile`.
 *
 * Its owner and its response can each end it, in either order, and it is open until one of them has. Each ending notes
 * what it would be charged as, and `#impliedRecords` chooses which of that is added to the calls that were recorded.
 */
export class MeteredLease implements Lease, Closable, CallOwner {
  readonly ticket: Ticket;
  /** How long its request may wait in all. A route may lower that. */
  maxWaitMs: number;
  /** Ends it with what is known, should the limiter close while it is open. By default nobody has seen its reply. */
  onClose: (() => MaybePromise<unknown>) | undefined = undefined;
  budgetIndex = -1;
  readonly #host: LeaseHost;
  readonly #holdings: Holdings;
  readonly #log = new CallLog();
  #further: FurtherCalls | undefined;
  /** How its owner ended it: by `settle` with or without usage, by `cancel`, or by `withdraw`. */
  #ending: 'reported' | 'unreported' | 'cancelled' | 'withdrawn' | undefined;
  #response: ResponseCharge | undefined;
  /** What is charged if nobody has seen a reply. */
  #unseen: readonly CallRecord[] | undefined;
  #watched: readonly CallRecord[] | undefined;
  #chargeEvents: ChargeEvents | undefined;
  #slotsUntil = 0;
  #isActive = false;
  #isFinished = false;

  constructor(host: LeaseHost, ticket: Ticket) {
    this.ticket = ticket;
    this.#host = host;
    this.#holdings = new Holdings(host, ticket);
    this.maxWaitMs = ticket.maxWaitMs;
    if (ticket.budgets) host.activity.closeOnExit(this);
  }

  get clock(): Clock {
    return this.#host.scheduler.clock;
  }

  get events(): Events {
    return this.#host.announcer.events;
  }

  get plan(): Plan {
    return this.#holdings.plan;
  }

  /** The meters of its real limits, as they were when it was admitted. */
  get meters(): readonly MeterStatus[] {
    return this.#holdings.meters;
  }

  /** Its first reservation, which the door made for the call that the request stands for. */
  get first(): Reservation {
    return this.#holdings.first;
  }

  /** Its caller, with any secret hashed. */
  get shownCaller(): Caller {
    return this.#host.announcer.secrets.shown(this.first.call.caller);
  }

  get maxOutputTokens(): number | undefined {
    return (this.#further?.latestExtension ?? this.first).allowedOutput;
  }

  get isOpen(): boolean {
    return this.#ending === undefined && this.#response === undefined;
  }

  /** Whether its owner's word stands in place of whatever the response shows. */
  get overrulesResponse(): boolean {
    return this.#ending !== undefined && this.#ending !== 'unreported';
  }

  /** The output of the call that was reported last. */
  get latestOutput(): number {
    return this.#log.records.at(-1)?.usage.outputTokens ?? 0;
  }

  /** The calls that it has been charged so far. */
  get charged(): readonly CallRecord[] {
    return this.#log.charged;
  }

  /** Whether tokenweir has itself seen a paid call under it. */
  get hasSeenCall(): boolean {
    return this.#further?.hasSeenCall === true;
  }

  settle(given?: UsageReport): void {
    if (this.#ending) return;
    // A request with no estimate has named no model, so its report has to find the limits of its own.
    if (given !== undefined && this.first.call.hints.isUnestimated) this.#recordAdded(given);
    else if (given !== undefined) this.#recordOwn(given);
    else if (this.isOpen && !this.#hasCalls()) this.#noteUnseen();
    this.#ending = given === undefined ? 'unreported' : 'reported';
    this.#reconcile();
  }

  cancel(): void {
    if (this.#ending) return;
    this.#ending = 'cancelled';
    this.#further?.abortExtensions();
    this.#reconcile();
  }

  /** Like `cancel`, for a request that is to queue again. It gives back its request even if calls have been recorded. */
  withdraw(): void {
    this.#ending ??= 'withdrawn';
    this.#reconcile();
  }

  add(report: UsageReport): void {
    this.#recordAdded(report);
    this.#reconcile();
  }

  async extend(given: NextCall = {}): Promise<void> {
    given.signal?.throwIfAborted();
    const { scheduler, announcer } = this.#host;
    const further = this.#furtherCalls();
    const abortable = further.cancellable(given.signal);
    const result = await this.#holdings.reserve(
      this.#factsOf(given, (given as Call).priority),
      scheduler.maxWaitOf(given),
      abortable,
    );
    if (result instanceof Ticket) throw new LimitError(announcer.refusal(result));
    further.extensions.add(result);
    further.latestExtension = result;
    // On a lease that has ended, this only checks that there is room. Nothing else would release it later.
    if (!this.isOpen) this.#reconcile();
  }

  bind<Work extends (...args: never[]) => unknown>(work: Work): Work {
    return bindTo(this, work);
  }

  /** Notes that something is going to end it. Until then it counts as active, and a drain waits for it. */
  expectEnd(): void {
    if (!this.#isActive && this.isOpen) this.#host.activity.leases++;
    this.#isActive = true;
  }

  /** Its meters as they are now. A store takes operations in order, so by then it has all that the lease has done. */
  async readMeters(): Promise<readonly MeterStatus[]> {
    const entries = this.plan.current().size(this.first.call, undefined, false);
    return (await this.#host.scheduler.store.askAsGiven('inspect', entries, this.clock.now())).meters;
  }

  /**
   * Makes room for a call by `upstream`. It takes the place of an `earlier` attempt, which the caller then ends. A refusal
   * is not counted if the call `hasAlternative`, and will be tried elsewhere.
   */
  beginCall(
    size: CallSize,
    { priority, signal, maxWaitMs, hasAlternative }: CallOptions,
    earlier?: UpstreamCall,
  ): MaybePromise<UpstreamCall | Refusal> {
    const call = this.#factsOf(size, priority);
    const holdings = this.#holdings;
    // A retry is part of its call, even if the lease has ended since that began.
    const isUnderLease = this.isOpen || earlier?.reservation.isUnderLease;
    const pending = isUnderLease
      ? holdings.reserve(call, maxWaitMs, { signal }, earlier?.reservation)
      : holdings.reserveAsRequest(call, maxWaitMs, { signal }, earlier?.reservation);
    return andThen(pending, (result) => {
      if (result instanceof Ticket) return hasAlternative ? result.refusal! : this.#host.announcer.refusal(result);
      const further = this.#furtherCalls();
      further.running.add(result);
      further.hasSeenCall ||= !call.hints.isFree;
      return new UpstreamCall(this.#host, result, this);
    });
  }

  endCall(reservation: Reservation, record: CallRecord | undefined, earlier: CallRecord | undefined): void {
    if (record && earlier) this.#log.replace(earlier, record);
    else if (record) this.#log.add(record);
    this.#further!.running.delete(reservation);
    if (reservation.isOpen) this.#holdings.end(reservation, record ? 'ended' : 'cancelled');
    this.#reconcile();
  }

  /** Announces a call that was sent and has failed. It is charged nothing, and stands for no report or response. */
  noteFailure(trip: Trip, reservation: Reservation): void {
    if (this.events.listeners.charge.length === 0) return;
    const record = recordOf(FAILED, 'upstream', reservation);
    record.trip = trip;
    this.#chargeEvents ??= new ChargeEvents(this.shownCaller);
    this.events.emit('charge', this.#chargeEvents.forFailure(record, this.plan, this.clock.now()));
  }

  /** Counts and gives the refusal of a call by `upstream`, if its models are not allowed. It reserves nothing. */
  refuseIfForbidden(size: CallSize): Refusal | undefined {
    const plan = this.plan.current();
    const call = this.#factsOf(size);
    const prohibition = plan.prohibitionOf(call);
    if (!prohibition) return undefined;
    return this.#host.announcer.refusal(new Ticket(plan, call, call.at, 0).decide(prohibition, [], call.at));
  }

  /** Ends it because its response has closed. A later outcome may replace an estimate. Returns whether an estimate was charged. */
  endWithResponse(seen: Outcome, options: ResponseOptions = {}): boolean {
    const { isOneCall = true, teaches = true, keepsSlotsUntil, status, trip } = options;
    if (keepsSlotsUntil !== undefined && this.isOpen) this.#keepSlots(keepsSlotsUntil);
    // A call that is read on after its client has left tells its own bill, of which the response saw only the start.
    const outcome = keepsSlotsUntil !== undefined && this.#isOwnCallRunning() ? FAILED : seen;
    const earlier = this.#response?.records[0];
    const reservation = outcome.kind === 'unreported' ? this.#bestEstimate(earlier) : this.first;
    const record = recordOf(outcome, 'response', reservation);
    if (earlier && !replaces(outcome, record, earlier)) return false;

    const records = outcome.kind === 'unseen' ? this.#noteUnseen() : [record];
    if (this.events.listeners.charge.length > 0) records[0]!.trip = trip ?? this.#tripSoFar(status);
    this.#response = { records, isOneCall };
    if (outcome.kind === 'reported' && teaches && !this.#hasCalls())
      this.#host.forecast.learn(this.first, record.usage);
    if (outcome.kind === 'background' && outcome.id !== undefined) {
      awaitPoll(outcome.id, 'response', (polled) => this.endWithResponse(polled, options));
    }
    this.#reconcile();
    return record.isEstimate && this.#log.implied === records;
  }

  /** Has these calls charged in place of any estimate of its response. They replace those that it was given before. */
  setWatched(calls: readonly WatchedCall[]): void {
    const billed = calls.filter(({ outcome }) => outcome.kind !== 'failed');
    this.#watched = billed.map(({ size, outcome, trip }) => {
      const reservation = this.#reservationForWatched(size);
      const record = recordOfWatched(outcome, reservation);
      record.trip = trip;
      if (!record.isEstimate && this.isOpen) this.#host.forecast.learn(reservation, record.usage);
      return record;
    });
    if (!this.isOpen) this.#reconcile();
  }

  noteWatchedFailure({ size, trip }: WatchedCall): void {
    if (this.events.listeners.charge.length > 0) this.noteFailure(trip, this.#reservationForWatched(size));
  }

  /** Takes on what a route has reserved for the same request, on further limits. */
  join(ticket: Ticket): void {
    this.#holdings.join(ticket);
    if (!this.isOpen) this.#reconcile();
    else if (ticket.budgets) this.#host.activity.closeOnExit(this);
  }

  /** Tries it against shadow limits. `call` may know more of its size than the door did. */
  observe(shadows: Plan | undefined, call: CallFacts = this.first.call): void {
    this.#holdings.observe(shadows, call);
    if (!this.isOpen) this.#reconcile();
  }

  close(): MaybePromise<unknown> {
    return this.onClose ? this.onClose() : this.endWithResponse(UNSEEN);
  }

  #furtherCalls(): FurtherCalls {
    this.#further ??= new FurtherCalls();
    return this.#further;
  }

  #factsOf(size: CallSize, priority?: Priority): CallFacts {
    return this.#host.forecast.factsOf(callUnder(this.first.call, size, priority), this.clock.now());
  }

  #reservationForWatched(size: CallSize): Reservation {
    const { first } = this;
    const call = this.#factsOf(size);
    return this.#holdings.reservationFor(call, first.isFor(call.caller.model) ? first : undefined);
  }

  #hasCalls(): boolean {
    return this.#log.records.length > 0 || this.hasSeenCall;
  }

  /** What a response with no usage is estimated by. An extension may know of a larger prompt than the door saw. */
  #bestEstimate(earlier: CallRecord | undefined): Reservation {
    const own = earlier?.reservation ?? this.#further?.inPlaceOf(this.first) ?? this.first;
    return own.call.inputTokens > this.first.call.inputTokens ? own : this.first;
  }

  #recordOwn(given: UsageReport): void {
    const own = this.#further?.inPlaceOf(this.first) ?? this.first;
    const usage = usageOf(readReport(given), this.#log.records.length > 0 ? 0 : own.call.inputTokens);
    const record = new CallRecord('handler', usage, 'report', own);
    if (!this.#hasCalls()) this.#host.forecast.learn(own, record.usage);
    this.#log.add(record);
  }

  #recordAdded(report: UsageReport): void {
    const { first } = this;
    const usage = usageOf(readReport(report), 0);
    const model = modelOf(usage.model);
    const extension = this.#further?.extensionFor(model);
    const call = this.#factsOf(sizeOfAdded(usage, (extension ?? first).call));
    const host = extension ?? (first.isFor(model) ? first : undefined);
    const reservation = this.#holdings.reservationFor(call, host);
    this.#log.add(new CallRecord('handler', usage, 'report', reservation));
    this.#host.forecast.learn(reservation, usage);
    if (extension) this.#endExtension(extension);
  }

  #endExtension(extension: Reservation): void {
    this.#further!.extensions.delete(extension);
    this.#holdings.end(extension, 'ended');
  }

  /** Supposes that each call that room was made for has had a reply that nobody saw. */
  #noteUnseen(): readonly CallRecord[] {
    const further = this.#further;
    const reservations = new Set([further?.inPlaceOf(this.first) ?? this.first, ...(further?.extensions ?? [])]);
    this.#unseen ??= Array.from(reservations, (reservation) => recordOf(UNSEEN, 'handler', reservation));
    return this.#unseen;
  }

  /** What is charged besides the calls that were recorded, now that the lease has ended. */
  #impliedRecords(): readonly CallRecord[] {
    if (this.overrulesResponse) return NO_RECORDS;
    // With no response, it was ended by a bare `settle`, whose guess gives way to any call.
    if (!this.#response) return this.#hasCalls() ? NO_RECORDS : this.#unseen!;

    // A response adds nothing if it came from a call that is recorded, or that will be when it ends.
    const { records, isOneCall } = this.#response;
    const response = records[0]!;
    if (this.#log.accountsFor(response, isOneCall)) return NO_RECORDS;
    for (const { call } of this.#further?.running ?? []) {
      if (mayHaveProduced(response, call.countedTokens)) return NO_RECORDS;
    }
    // The calls that were watched say more than an estimate.
    return this.#watched && response.isEstimate ? this.#log.notAmong(this.#watched) : records;
  }

  /** Whether `upstream` is running what is probably the call that the lease was admitted for. */
  #isOwnCallRunning(): boolean {
    const least = this.first.call.countedTokens / 2;
    return [...(this.#further?.running ?? [])].some(({ call }) => !call.hints.isFree && call.countedTokens >= least);
  }

  #keepSlots(until: number): void {
    if (!this.plan.countsSlots || !this.#further?.running.size) return;
    this.#slotsUntil = until;
    const release = (): void => {
      this.#slotsUntil = 0;
      this.#reconcile();
    };
    this.clock.setTimer(release, until - this.clock.now(), { background: true });
  }

  #endState(): ReservationState {
    const hasRun = this.#ending !== 'cancelled' || this.#log.records.length > 0;
    return hasRun && this.#ending !== 'withdrawn' ? 'ended' : 'cancelled';
  }

  /** Brings the store, and whoever listens for `charge` and `settle` events, into line with the records. */
  #reconcile(): void {
    const { scheduler, announcer, activity } = this.#host;
    const holdings = this.#holdings;
    const now = scheduler.clock.now();
    if (!this.isOpen) {
      this.#log.setImplied(this.#impliedRecords());
      holdings.endRequest(this.#endState(), now < this.#slotsUntil && this.#further!.running.size > 0);
      if (this.#further) for (const extension of this.#further.extensions) this.#endExtension(extension);
    }
    const changed = this.#log.takeChanged();
    for (const { reservation } of changed) holdings.noteChange(reservation);
    const { listeners } = announcer.events;
    const charges = listeners.charge.length > 0 && changed.length > 0 ? this.#chargesFor(changed, now) : undefined;
    const isHeard = listeners.settle.length > 0;
    const id = this.isOpen ? undefined : this.#chargeEvents?.takeSettleId();
    let events: SettleEvent[] | undefined;
    if (this.#isFinished) events = isHeard ? laterEvents(this.shownCaller, now, changed, id) : undefined;
    else if (!this.isOpen) events = this.#finish(now, isHeard, id);

    // Listeners may call this lease, so nothing that runs them comes before all its records are in order.
    holdings.sync(now);
    if (charges) for (const event of charges) announcer.events.emit('charge', event);
    if (events) for (const event of events) announcer.events.emit('settle', event);
    activity.checkIdle();
  }

  #chargesFor(changed: readonly CallRecord[], now: number): ChargeEvent[] {
    // A lease that ends with the report of its only call has lasted as long as that call.
    const isOnlyCall = !this.isOpen && !this.#isFinished && this.#log.records.length + this.#log.implied.length === 1;
    this.#chargeEvents ??= new ChargeEvents(this.shownCaller);
    return this.#chargeEvents.forChanges(changed, this.plan, now, isOnlyCall ? this.#tripSoFar(undefined) : undefined);
  }

  #tripSoFar(status: number | undefined): Trip {
    return { status, durationMs: this.clock.now() - this.ticket.decidedAt };
  }

  /** What is done once, when the lease stops being open. Gives the event for that. */
  #finish(now: number, isHeard: boolean, id: string | undefined): SettleEvent[] | undefined {
    const { activity, forecast } = this.#host;
    const { first, ticket, plan } = this;
    this.#isFinished = true;
    if (this.#isActive) activity.leases--;
    activity.forget(this);
    // A background response keeps its lease, which must not keep the request.
    this.onClose = undefined;
    const learnsHolds = isUnderPressure(this.meters);
    if (!isHeard && !learnsHolds && !ticket.correctShare) return undefined;

    const records = this.#log.charged;
    const usage = totalOf(records);
    // With no limit on usage, a response's usage is known only if something listens. It must not change the queue's order.
    if (!this.#response || plan.countsUsage) ticket.correctShare?.(usage.inputTokens + usage.outputTokens);
    if (learnsHolds && records[0]?.isEstimate === false)
      forecast.holds.learn(first.call, usage, now - ticket.decidedAt, now);
    if (!isHeard || (records.length === 0 && this.#endState() === 'cancelled')) return undefined;
    return [firstEvent(this.shownCaller, now, first, records, id)];
  }
}

shareInstances(MeteredLease, 'MeteredLease');

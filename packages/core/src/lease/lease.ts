import type { MaybePromise } from '@tokenweir/common';
import { shareInstances } from '@tokenweir/common';
import { NO_HINTS, type Usage } from '@tokenweir/llm';
import { AdmissionRequest, type CallSize, type Decision } from '../admission-request.js';
import { type Call, type Caller, modelOf } from '../call.js';
import type { Engine } from '../engine.js';
import type { SettleEvent } from '../events.js';
import type { Limit, LimitSet } from '../limits/limit.js';
import { countsUsage } from '../limits/options.js';
import type { LimitEntry, MeterStatus } from '../meters/entry.js';
import { awaitPoll } from './background.js';
import { Balance, type ReservationState } from './balance.js';
import { Balances } from './balances.js';
import { CallLog, NO_RECORDS } from './call-log.js';
import { CallRecord, totalOf } from './call-record.js';
import { bindTo } from './context.js';
import { isWellUsed, learnFromCall, learnFromLease } from './feedback.js';
import { FurtherCalls } from './further-calls.js';
import { type Outcome, recordOf, replaces, UNSEEN, unseenRecords } from './outcome.js';
import { firstEvent, laterEvents } from './settle-events.js';
import { tryShadowLimits } from './shadow.js';
import { UpstreamCall } from './upstream-call.js';
import { readReport, type UsageReport, usageOf } from './usage.js';

/** A further call under a lease. Its key, labels and priority are the lease's, and so is its model by default. */
export type NextCall = Pick<Call, 'model' | 'provider' | 'inputTokens' | 'maxOutputTokens' | 'maxWait' | 'signal'>;

/** Capacity reserved for one request. End it once, with `settle` or `cancel`; a second ending does nothing. */
export interface Lease {
  /**
   * The output cap to send to the provider, for the call that was admitted or that `extend` last made room for. A budget
   * may have lowered it. It is `undefined` if the call has no cap and its budgets can pay for any reply.
   */
  readonly maxOutputTokens: number | undefined;
  /**
   * Ends it with the real usage, on top of whatever `add` recorded. With no usage and nothing recorded, the input
   * and a usual reply are charged until a call is recorded.
   */
  settle(usage?: UsageReport): void;
  /** Ends it as if it never ran. Usage that `add` recorded stays charged. A waiting `extend` rejects with an `AbortError`. */
  cancel(): void;
  /** Records one of several calls, against the limits of its own model. It counts even after the lease has ended. */
  add(usage: UsageReport): void;
  /**
   * Makes room for the next call, from what is already reserved first. It takes no request or slot and goes ahead of
   * waiters. It rejects with a `LimitError` if there is no room in time.
   */
  extend(call?: NextCall): Promise<void>;
  /** Gives a function that runs `work` with this lease as its async context, even if it is called from a queue. */
  bind<Work extends (...args: never[]) => unknown>(work: Work): Work;
}

/**
 * A lease keeps records of what is known. Every method changes those records and then calls `reconcile`.
 *
 * Its owner and its response can each end it, in either order, and it is open until one of them has. `#impliedRecords`
 * says what those two endings add to the calls that were recorded.
 */
export class MeteredLease implements Lease {
  readonly engine: Engine;
  readonly request: AdmissionRequest;
  readonly waitedMs: number;
  readonly admittedAt: number;
  /** Ends it with what is known, if the limiter closes while it is open. By default nobody has seen its reply. */
  onClose: (() => MaybePromise<unknown>) | undefined = undefined;
  /** The limits that it is under, the entries that it took of them, and the real limits' meters at that moment. */
  limitSets: readonly LimitSet[];
  entries: readonly LimitEntry[];
  meters: readonly MeterStatus[];
  readonly balances: Balances;
  readonly #log: CallLog;
  readonly #correctShare: Decision['correctShare'];
  #furtherCalls: FurtherCalls | undefined;
  /** How its owner ended it: by `settle` with or without usage, by `cancel`, or by `withdraw`. */
  #ending: 'reported' | 'unreported' | 'cancelled' | 'withdrawn' | undefined;
  /** What its response is charged as, once that has closed. */
  #response: readonly CallRecord[] | undefined;
  /** What it is charged as if nothing is known of what was used. */
  #unseen: readonly CallRecord[] | undefined;
  /** Usage that `settle` got with no input. It has the estimated input only while no other call can account for that. */
  #partialReport: { readonly alone: readonly CallRecord[]; readonly besideOthers: CallRecord } | undefined;
  #isFinished = false;

  constructor(engine: Engine, { request, meters, decidedAt, waitedMs, correctShare }: Decision) {
    this.engine = engine;
    this.request = request;
    this.waitedMs = waitedMs;
    this.admittedAt = decidedAt;
    this.limitSets = request.limitSets;
    this.entries = request.entries;
    this.meters = meters;
    const reserved = meters.map((status) => new Balance(status.entry).open(status, decidedAt));
    this.balances = new Balances(reserved, engine.pricing);
    this.#log = new CallLog(this.balances);
    this.#correctShare = correctShare;
    if (engine.hasShadows) this.#tryShadowLimits(request);
    if (request.budgets) this.#endOnClose();
  }

  get maxOutputTokens(): number | undefined {
    return (this.#furtherCalls?.latestExtension ?? this.request).allowedOutput;
  }

  get isOpen(): boolean {
    return this.#ending === undefined && this.#response === undefined;
  }

  /** Whether its owner's word stands in place of whatever the response shows. */
  get overrulesResponse(): boolean {
    return this.#ending !== undefined && this.#ending !== 'unreported';
  }

  /** The caller by its latest identity. */
  get caller(): Caller {
    return this.limitSets[this.limitSets.length - 1]!.caller;
  }

  get hasUsedUpstream(): boolean {
    return this.#furtherCalls?.hasUsedUpstream === true;
  }

  /** Whether a paid call through `upstream` is still running, or has failed with none begun since. */
  get hasUnansweredCall(): boolean {
    const calls = this.#furtherCalls;
    if (!calls) return false;
    return calls.hasFailedCall || [...calls.upstreamCalls].some(({ hints }) => !hints.isFree);
  }

  get furtherCalls(): FurtherCalls {
    this.#furtherCalls ??= new FurtherCalls(this);
    return this.#furtherCalls;
  }

  settle(given?: UsageReport): void {
    if (this.#ending) return;
    const report = given === undefined ? undefined : readReport(given);
    const now = this.engine.clock.now();
    if (report !== undefined && this.request.hints.isUnestimated) {
      // The request named no model, so the report has to find the limits of its own.
      this.add(report);
    } else if (report !== undefined) {
      const record = this.#ownRecord(usageOf(report, 0));
      if (!this.#hasCalls()) learnFromCall(this.request, record.usage, now - this.admittedAt);
      if (typeof report.inputTokens === 'number' || this.#log.records.length > 0) {
        this.#log.add(record);
      } else {
        const alone = [this.#ownRecord(usageOf(report, this.request.inputTokens))];
        this.#partialReport = { alone, besideOthers: record };
      }
    }
    this.#ending = report === undefined ? 'unreported' : 'reported';
    this.reconcile(now);
  }

  cancel(): void {
    if (this.#ending) return;
    this.#ending = 'cancelled';
    this.#furtherCalls?.abortExtensions();
    this.reconcile();
  }

  /** Like `cancel`, for a request that is to queue again. It gives back its request even if calls have been recorded. */
  withdraw(): void {
    this.#ending ??= 'withdrawn';
    this.reconcile();
  }

  add(report: UsageReport): void {
    const usage = usageOf(readReport(report), 0);
    const extension = this.#furtherCalls?.extensionFor(modelOf(usage.model));
    const size = sizeOfAdded(usage, extension ?? this.request);
    // This request is never admitted. It only works out which meters a call to that model counts on.
    const call = new AdmissionRequest(this.engine, size, this.limitSetsFor(size.model), this.request.arrivedAt, 0);
    const entries = [...call.entries, ...this.engine.shadowEntriesOf(call)];
    this.record(new CallRecord('handler', usage, 'report', call, entries), 0);
    learnFromCall(call, usage, 0);
    if (extension) this.furtherCalls.end(extension, 'ended');
    this.reconcile();
  }

  async extend(call: NextCall = {}): Promise<void> {
    await this.furtherCalls.begin(call, 'handler');
    // On a lease that has ended, `extend` only checks that there is room. Nothing else would release it later.
    if (!this.isOpen) this.reconcile();
  }

  bind<Work extends (...args: never[]) => unknown>(work: Work): Work {
    return bindTo(this, work);
  }

  /** Makes room for a call by `upstream`. */
  async beginCall(given: Call & CallSize, hasAlternative: boolean): Promise<UpstreamCall> {
    return new UpstreamCall(this, await this.furtherCalls.begin(given, 'upstream', hasAlternative));
  }

  /** Adds a call's record, in place of an `earlier` one if that is given. `estimatedInput` is 0 if it is not known. */
  record(record: CallRecord, estimatedInput: number, earlier?: CallRecord): void {
    if (this.#partialReport) this.#log.add(this.#partialReport.besideOthers);
    this.#partialReport = undefined;
    if (earlier) this.#log.replace(earlier, record);
    else this.#log.add(record, estimatedInput);
  }

  /**
   * Ends it because its response has closed. A later outcome may replace an estimate.
   * `isOneCall` is false for a request in no known format, whose input may have been split between several calls.
   * Returns whether an estimate was charged.
   */
  endWithResponse(outcome: Outcome, isOneCall = true): boolean {
    const record = recordOf(outcome, 'response', this.request, this.entries);
    const earlier = this.#response?.[0];
    if (earlier && !replaces(outcome, record, earlier)) return false;

    this.#response = outcome.kind === 'unseen' ? this.#asUnseen() : [record];
    this.#log.setResponse(record.usage, record.isEstimate, isOneCall);
    // The response of a lease with other calls took their time too.
    if (outcome.kind === 'reported' && !this.#hasCalls()) learnFromCall(this.request, record.usage, outcome.durationMs);
    if (outcome.kind === 'background' && outcome.id !== undefined) {
      awaitPoll(outcome.id, 'response', (polled) => this.endWithResponse(polled, isOneCall));
    }
    this.reconcile();
    return record.isEstimate && this.#log.implied === this.#response;
  }

  isUnder(limit: Limit): boolean {
    return this.limitSets.some(({ limits }) => limits.some(({ id }) => id === limit.id));
  }

  /** Takes over what was reserved on further limits. Their request may know more of the call's size. */
  join({ request, meters }: Decision): void {
    this.request.adopt(request);
    this.limitSets = [...this.limitSets, ...request.limitSets];
    this.meters = [...this.meters, ...meters];
    this.#addBalances(meters.map((status) => new Balance(status.entry).open(status, request.arrivedAt)));
    this.#tryShadowLimits(request);
    if (request.budgets && this.isOpen) this.#endOnClose();
    this.reconcile();
  }

  /** Its limit sets as the limits are now, for a call to another model if one is named. */
  limitSetsFor(name: string | undefined): LimitSet[] {
    const model = modelOf(name);
    const sets = this.engine.registry.upToDate(this.limitSets);
    return model ? sets.map(({ caller, limits }) => ({ caller: { ...caller, model }, limits })) : sets;
  }

  /** Brings the store, and whoever listens for `settle` events, into line with the records. */
  reconcile(now: number = this.engine.clock.now()): void {
    const { engine } = this;
    if (!this.isOpen) this.#log.setImplied(this.#impliedRecords());
    const endedCalls = this.#furtherCalls?.takeEnded();
    const changes: LimitEntry[] = [];
    for (const balance of this.balances.all) balance.takeChanges(changes, this.#state(), now);
    if (endedCalls)
      for (const { topUps, state } of endedCalls) for (const topUp of topUps) topUp.takeChanges(changes, state, now);
    let events: SettleEvent[] | undefined;
    if (this.#isFinished) events = this.#laterEvents();
    else if (!this.isOpen) events = this.#finish(now);

    // Listeners may call this lease, so nothing that runs them comes before all its records are in order.
    engine.scheduler.apply(changes, now);
    // What an ended call had borrowed is free for the lease's waiting calls, even if the store has seen no change.
    if (endedCalls) for (const { entries } of endedCalls) engine.scheduler.wake(entries, now);
    if (events) for (const event of events) engine.events.emit('settle', event);
    engine.onLeaseChange?.();
  }

  #endOnClose(): void {
    this.onClose ??= () => this.endWithResponse(UNSEEN);
    this.engine.running.add(this);
  }

  #hasCalls(): boolean {
    return this.#log.records.length > 0 || this.hasUsedUpstream;
  }

  #state(): ReservationState {
    if (this.isOpen) return 'open';
    const hasRun = this.#ending !== 'cancelled' || this.#log.records.length > 0;
    return hasRun && this.#ending !== 'withdrawn' ? 'ended' : 'cancelled';
  }

  /** What is charged besides the calls that were recorded, now that the lease has ended. */
  #impliedRecords(): readonly CallRecord[] {
    if (this.overrulesResponse) return this.#partialReport?.alone ?? NO_RECORDS;
    if (!this.#response) return this.#hasCalls() ? NO_RECORDS : this.#asUnseen();
    if (this.#log.accountsForResponse) return NO_RECORDS;
    for (const { countedTokens } of this.#furtherCalls?.upstreamCalls ?? []) {
      if (this.#log.mayHaveProduced(countedTokens)) return NO_RECORDS;
    }
    return this.#response;
  }

  #asUnseen(): readonly CallRecord[] {
    this.#unseen ??= unseenRecords(this.request, this.entries, this.#furtherCalls?.extensions);
    return this.#unseen;
  }

  /** The handler's record of the call that the lease was admitted for. */
  #ownRecord(usage: Usage): CallRecord {
    return new CallRecord('handler', usage, 'report', this.request, this.entries);
  }

  /** What is done once, when the lease stops being open. Returns the events for that. */
  #finish(now: number): SettleEvent[] | undefined {
    const { engine } = this;
    this.#isFinished = true;
    this.balances.changed = [];
    engine.active--;
    if (this.request.budgets) engine.running.delete(this);
    // A background response keeps its lease, which must not keep the request.
    this.onClose = undefined;
    const isHeard = engine.events.listeners.settle.length > 0;
    const isUnderPressure = this.meters.some(isWellUsed);
    if (!isHeard && !isUnderPressure && !this.#correctShare) return undefined;

    const records = [...this.#log.records, ...this.#log.implied].filter(({ isCharged }) => isCharged);
    const usage = totalOf(records);
    // With no limit on usage, a response's usage is known only if something listens. It must not change the queue's order.
    if (!this.#response || this.meters.some(({ entry }) => countsUsage(entry.quota.unit))) {
      this.#correctShare?.(usage.inputTokens + usage.outputTokens);
    }
    if (isUnderPressure && records[0]?.isEstimate === false) learnFromLease(this, usage, now);
    return isHeard && (records.length > 0 || this.#state() === 'ended') ? [firstEvent(this, records)] : [];
  }

  #laterEvents(): SettleEvent[] {
    const changed = this.balances.changed!.splice(0);
    return this.engine.events.listeners.settle.length > 0 ? laterEvents(this, changed) : [];
  }

  #addBalances(balances: readonly Balance[]): void {
    this.balances.all.splice(this.entries.length, 0, ...balances);
    this.entries = [...this.entries, ...balances.map(({ entry }) => entry)];
  }

  #tryShadowLimits(request: AdmissionRequest): void {
    const balances = this.engine.shadowEntriesOf(request).map((entry) => new Balance(entry));
    this.#addBalances(balances);
    tryShadowLimits(this.engine, request, balances, () => this.reconcile());
  }
}

shareInstances(MeteredLease, 'MeteredLease');

/** What a call that is given to `add` has in common with the call that room was made for. */
function sizeOfAdded(
  { model }: Usage,
  { caller, modelId, provider, maxOutputTokens, hints }: AdmissionRequest,
): CallSize {
  if (model !== undefined && modelOf(model) !== caller.model) return { model, provider, maxOutputTokens };
  const { tier, region, isModelUnconfirmed } = hints;
  return {
    model: modelId ?? model,
    provider,
    maxOutputTokens,
    hints: { ...NO_HINTS, tier, region, isModelUnconfirmed },
  };
}

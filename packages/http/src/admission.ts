import { andThen, type MaybePromise, sharedSymbol, shareInstances } from '@tokenweir/common';
import type { Clock, NextCall, Refusal, UsageReport } from '@tokenweir/core';
import { bindTo, FAILED, type MeteredLease, notePoll, readReport } from '@tokenweir/core/internal';
import type { TokenCounter } from '@tokenweir/llm';
import type { Adapter, RequestLease } from './adapter.js';
import type { BodyReading } from './body/reading.js';
import { checkCap, outputOf } from './cap.js';
import type { Ending, Exchange } from './exchange.js';
import { CAP_HEADER, type HeaderOptions, limitHeaders } from './headers.js';
import type { Inspection } from './inspection.js';
import { routeLike } from './route.js';
import { lacksUsage, outcomeOfResponse } from './settlement.js';

const ADMISSION = sharedSymbol('admission');

/** A request as its framework has it, with the settings of the latest gate that it has been to. */
export interface Source<Request = unknown, Reply = unknown> {
  readonly adapter: Adapter<Request, Reply>;
  readonly request: Request;
  readonly reply: Reply;
  readonly maxBodyBytes: number;
  readonly countTokens: TokenCounter | undefined;
  /** Answers the client, and gives what its handler should return. */
  refuse(refusal: Refusal): Promise<unknown>;
}

/** One request's leases, one for each limiter that it has passed. A skipped request has none. */
export class Admission implements RequestLease {
  readonly exchange: Exchange;
  readonly leases: MeteredLease[] = [];
  /** Each gate that it has been to, with that gate's answer, so that none decides twice. */
  readonly answers: { readonly gate: unknown; readonly isAdmitted: MaybePromise<boolean> }[] = [];
  /** Whether any gate has sent it a refusal. */
  isRefused = false;
  /** What the body showed, once a real limit has needed to know. */
  inspection: Inspection | undefined;
  /** What the body showed when only shadow limits or listeners wanted to know. No decision may depend on it. */
  passiveInspection: Inspection | undefined;
  source!: Source;
  /** Whether its handler accounts for every call, so that its response says nothing new. */
  #ignoresResponse = false;
  /** The cap that has been written into its parsed body. */
  #writtenCap: number | undefined;
  #readings: BodyReading[] | undefined;

  /** `identity` is the object that stands for the request in every middleware. */
  static of(identity: object): Admission | undefined {
    return (identity as Record<symbol, Admission>)[ADMISSION];
  }

  constructor(identity: object, exchange: Exchange, clock: Clock) {
    (identity as Record<symbol, Admission>)[ADMISSION] = this;
    this.exchange = exchange;
    exchange.watch(clock, (ending) => this.#settleBy(ending));
  }

  get signal(): AbortSignal {
    return this.exchange.signal;
  }

  get maxOutputTokens(): number | undefined {
    const least = Math.min(...this.leases.map(({ maxOutputTokens = Infinity }) => maxOutputTokens));
    return least === Infinity ? undefined : least;
  }

  /** With no usage it does nothing, because the response has more to say than the reservation. */
  settle(usage?: UsageReport): void {
    if (usage === undefined) return;
    for (const lease of this.leases) {
      const isFirst = !lease.overrulesResponse;
      lease.settle(usage);
      if (isFirst) this.#checkCap(lease, readReport(usage).outputTokens ?? 0);
    }
  }

  cancel(): void {
    for (const lease of this.leases) lease.cancel();
  }

  add(usage: UsageReport): void {
    for (const lease of this.leases) lease.add(usage);
  }

  async extend(call: NextCall = {}): Promise<void> {
    for (const lease of this.leases) await lease.extend({ signal: this.signal, ...call });
  }

  bind<Work extends (...args: never[]) => unknown>(work: Work): Work {
    return bindTo(this, work);
  }

  /** Takes on a lease, in place of an earlier one from the same limiter. */
  hold(lease: MeteredLease, options: HeaderOptions): void {
    const index = this.leases.findIndex(({ engine }) => engine === lease.engine);
    if (index !== -1 && this.leases[index] !== lease) this.leases[index]!.withdraw();
    this.leases[index === -1 ? this.leases.length : index] = lease;
    const meters = this.leases.length === 1 ? lease.meters : this.leases.flatMap((each) => each.meters);
    this.exchange.setLimitHeaders(limitHeaders(meters, options, true));
    if (!lease.request.budgets) return;
    lease.onClose = () => andThen(this.exchange.endingSoFar(), (ending) => this.#end(lease, ending));
    const { loweredCap, caller } = lease.request;
    if (loweredCap === undefined || loweredCap >= (this.#writtenCap ?? Infinity)) return;
    this.#writtenCap = loweredCap;
    this.exchange.noteChangedBody(this.inspection!.writeCap(loweredCap, caller.model));
    this.announceCap(loweredCap);
  }

  /**
   * Resolves once the stores have answered for all that its leases have done, as they take operations in order, and
   * listeners such as the ledger have written what they hold. It never rejects, since a store that fails only warns.
   */
  async stored(): Promise<void> {
    const pending: unknown[] = [];
    for (const { engine, entries } of this.leases) {
      pending.push(engine.store.inspect(entries, engine.clock.now()));
      engine.events.emit('flush', { waitUntil: (work) => void pending.push(work) });
    }
    await Promise.allSettled(pending);
  }

  /** Has the response read for its usage. The request's body is let go of then, and a later gate would read it afresh. */
  readResponse(): void {
    this.exchange.readResponse(() => {
      this.inspection?.dropBody();
      this.passiveInspection?.dropBody();
    });
  }

  ignoreResponse(): void {
    this.#ignoresResponse = true;
    this.exchange.ignoreResponse();
  }

  /** Has a reading stopped when the response ends. A server may never close a request that it has answered. */
  stopAtEnd(reading: BodyReading): void {
    this.#readings = [...(this.#readings ?? []), reading];
    if (this.exchange.isOver) this.#stopReadings();
  }

  /** Tells the client that a budget has lowered the cap of its call. */
  announceCap(tokens: number): void {
    this.exchange.setHeader(CAP_HEADER, String(tokens));
  }

  /** A cap that the client states to a provider binds, and so does the app's own. Any other may be ignored. */
  #checkCap(lease: MeteredLease, outputTokens: number): void {
    const { inspection } = this;
    if (!inspection || !lease.request.budgets) return;
    if (lease.request.loweredCap !== undefined || !inspection.isCapBinding)
      checkCap(lease, outputTokens, inspection.route);
  }

  #stopReadings(): void {
    for (const reading of this.#readings?.splice(0) ?? []) reading.stop(new Error('The response has ended.'));
  }

  #settleBy(ending: Ending): void {
    this.#stopReadings();
    const inspection = this.inspection ?? this.passiveInspection;
    if (ending.reader && inspection?.isReplay) notePoll(ending.reader);
    for (const lease of this.leases) this.#end(lease, ending);
  }

  #end(lease: MeteredLease, ending: Ending): void {
    if (lease.overrulesResponse) return;
    // A call that has failed is charged nothing, which leaves the request itself and the calls that were recorded.
    if (this.#ignoresResponse || lease.request.hints.isUnestimated) return void lease.endWithResponse(FAILED);
    const inspection = this.inspection ?? this.passiveInspection;
    const outcome = outcomeOfResponse(ending, inspection, lease);
    this.#checkCap(lease, outputOf(outcome));
    const isEstimated = lease.endWithResponse(outcome, inspection?.isKnownFormat ?? false);
    if (!isEstimated || !inspection?.countsTokens || !lacksUsage(outcome, ending, lease)) return;
    const { adapter, request } = this.source;
    const route = `${this.exchange.method} ${adapter.route(request) ?? routeLike(adapter.view(request).originalUrl)}`;
    const message =
      `${route} reported no usage, so an estimate was charged. Report it with the lease's settle(), ` +
      'or ask the provider for it (stream_options.include_usage on OpenAI streams).';
    lease.engine.events.warn({ code: 'usage_not_reported', message }, route);
  }
}

shareInstances(Admission, 'Admission');

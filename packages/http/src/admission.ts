import { andThen, type Departure, type MaybePromise, sharedSymbol, shareInstances } from '@tokenweir/common';
import type { Clock, NextCall, Refusal, UsageReport } from '@tokenweir/core';
import { bindTo } from '@tokenweir/core/context';
import type { Door, MeteredLease } from '@tokenweir/core/internal';
import { FAILED, notePoll, type TokenCounter } from '@tokenweir/llm';
import { canDecode, installInterception, type RequestMessage, type ResponseSink, type Watcher } from '@tokenweir/wire';
import type { Adapter, RequestLease } from './adapter.js';
import type { BodyReading } from './body/reading.js';
import { CallWatch } from './call-watch.js';
import { checkCap, outputOf } from './cap.js';
import { ClientError } from './client-error.js';
import { type Ending, type Exchange, GRACE_MS } from './exchange.js';
import { CAP_HEADER, type HeaderOptions, limitHeaders } from './headers.js';
import { Inspection } from './inspection.js';
import { routeLike } from './route.js';
import { lacksUsage, outcomeOfResponse } from './settlement.js';

const ADMISSION = sharedSymbol('admission');

const LATE_CALL = {
  code: 'call_after_response',
  message:
    'A model call ended after the response of the request in whose context it ran, so it was not charged. If a queue ran it, ' +
    'wrap the queued work in the lease.bind() of the request that it is for. To charge work that outlasts a response, use instrument().',
};

const STREAM_WITHOUT_USAGE = {
  code: 'stream_without_usage',
  message:
    "A handler's OpenAI chat stream had no usage, so it was charged an estimate from its text, which misses hidden reasoning and " +
    'cache discounts. Give such calls stream_options: { include_usage: true }, which adds a last chunk with no choices, or use instrument().',
};

/** What an admission needs of a gate that its request has been to. */
export interface Entrance<Request = unknown, Reply = unknown> {
  readonly adapter: Adapter<Request, Reply>;
  readonly clock: Clock;
  readonly countTokens: TokenCounter | undefined;
  /** Begins to count a body of this key's against the limiter's memory. */
  readingFor(key: string): BodyReading;
  /** Answers the client. */
  refuse(request: Request, reply: Reply, refusal: Refusal): Promise<void>;
}

/** A request as its framework gave it to one gate. */
export interface Visit<Request = unknown, Reply = unknown> {
  readonly gate: Entrance<Request, Reply>;
  readonly request: Request;
  readonly reply: Reply;
  readonly previous: Visit | undefined;
  /** The gate's answer, so that it does not decide twice. */
  isAdmitted: MaybePromise<boolean> | undefined;
}

/** One request's leases, one for each limiter that it has passed. A skipped request has none. */
export class Admission implements RequestLease, Watcher {
  readonly exchange: Exchange;
  leases: readonly MeteredLease[] = [];
  /** Its visit to the latest gate. */
  visit!: Visit;
  /** Whether any gate has sent it a refusal. */
  isRefused = false;
  /** What its body showed, once anything has needed to know. */
  inspection: Inspection | undefined;
  /** Whether the model calls of its handler are looked at. */
  isWatching = false;
  /** The lease of the latest limiter that shows the caller its dollars. */
  usdLease: MeteredLease | undefined;
  #calls: CallWatch | undefined;
  #hasEnded = false;
  #arriving: Promise<unknown> | undefined;
  #reading: BodyReading | undefined;
  /** Whether its handler accounts for every call, so that its response says nothing new. */
  #ignoresResponse = false;
  /** The cap that has been written into its parsed body. */
  #writtenCap: number | undefined;

  /** `identity` is the object that stands for the request in every middleware. */
  static of(identity: object): Admission | undefined {
    return (identity as Record<symbol, Admission>)[ADMISSION];
  }

  constructor(identity: object, exchange: Exchange) {
    (identity as Record<symbol, Admission>)[ADMISSION] = this;
    this.exchange = exchange;
  }

  get signal(): AbortSignal {
    return this.departure.abortSignal;
  }

  get departure(): Departure {
    this.awaitEnd();
    return this.exchange.departure;
  }

  get maxOutputTokens(): number | undefined {
    const least = Math.min(...this.leases.map(({ maxOutputTokens = Infinity }) => maxOutputTokens));
    return least === Infinity ? undefined : least;
  }

  /** With no usage it does nothing, because the response has more to say than the reservation. */
  settle(usage?: UsageReport): void {
    if (usage === undefined) return;
    for (const lease of this.leases) {
      if (lease.overrulesResponse) continue;
      lease.settle(usage);
      this.#checkCap(lease, lease.latestOutput);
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

  leaseOf({ events }: Door): MeteredLease | undefined {
    for (const lease of this.leases) if (lease.events === events) return lease;
    return undefined;
  }

  /** Has its leases end with its response. Limits that count only requests have no need of that. */
  awaitEnd(): void {
    if (this.exchange.isWatched) return;
    for (const lease of this.leases) lease.expectEnd();
    this.exchange.watch(this.visit.gate.clock, (ending) => this.#settleBy(ending));
  }

  /** Takes on a lease. If it takes the place of an `earlier` one, that has been withdrawn. */
  hold(lease: MeteredLease, earlier: MeteredLease | undefined, options: HeaderOptions): void {
    const { leases } = this;
    if (earlier) this.leases = leases.map((each) => (each === earlier ? lease : each));
    else this.leases = leases.length === 0 ? [lease] : [...leases, lease];
    if (this.exchange.isWatched) lease.expectEnd();
    if (options.usdHeaders) this.usdLease = lease;
    this.#describeLimits(options);
    if (!lease.plan.hasHardStop) return;

    const onClose = (): MaybePromise<void> =>
      andThen(this.exchange.endingSoFar(), (ending) => this.#end(lease, ending));
    lease.onClose = onClose;
    const { loweredCap, call } = lease.first;
    if (loweredCap === undefined || loweredCap >= (this.#writtenCap ?? Infinity)) return;
    this.#writtenCap = loweredCap;
    this.exchange.noteChangedBody(this.inspection!.writeCap(loweredCap, call.caller.model));
    this.announceCap(loweredCap);
  }

  /** Gives a lease back, as if its limiter had skipped the request. */
  withdraw(lease: MeteredLease, options: HeaderOptions): void {
    lease.withdraw();
    this.leases = this.leases.filter((each) => each !== lease);
    this.#describeLimits(options);
  }

  /**
   * Reads the request's body, unless that has been done. `key` is whose memory it counts as. `use` gets it at once, before
   * a response can have it dropped.
   */
  inspect<Result>(key: string, use: (inspection: Inspection) => MaybePromise<Result>): MaybePromise<Result> {
    if (this.inspection?.hasBody) return use(this.inspection);
    if (this.#arriving) return this.#arriving.then(() => this.inspect(key, use));
    const { gate, request } = this.visit;
    const reading = gate.readingFor(key);
    this.awaitEnd();
    this.#reading?.release();
    this.#reading = reading;
    const body = this.exchange.readRequest(gate.adapter.body(request), reading);
    if (body instanceof Promise) this.#arriving = body;
    return andThen(body, (known) => {
      this.#arriving = undefined;
      reading.weigh(known.bytes);
      const inspection = new Inspection(known, gate.adapter.view(request).originalUrl, gate.countTokens);
      if (inspection.isUnreadCall) checkEncoding(this.exchange.requestHeader('content-encoding'));
      inspection.countsTokens = this.inspection?.countsTokens ?? false;
      this.inspection = inspection;
      return use(inspection);
    });
  }

  /** Lets go of the request's body, which a long stream would keep in memory. A later gate would read it afresh. */
  dropBody(): void {
    if (!this.inspection) return;
    this.inspection.dropBody();
    this.#reading?.release();
  }

  /**
   * Resolves once the stores have answered for all that its leases have done, and listeners such as the ledger have
   * written what they hold. It never rejects, since a store that fails only warns.
   */
  async stored(): Promise<void> {
    const pending: unknown[] = [];
    for (const lease of this.leases) {
      pending.push(lease.readMeters());
      lease.events.emit('flush', { waitUntil: (work) => void pending.push(work) });
    }
    await Promise.allSettled(pending);
  }

  /** Has the response read for its usage. */
  readResponse(): void {
    this.awaitEnd();
    this.exchange.readResponse(() => this.dropBody());
  }

  /** Has the model calls that its handler makes charged in place of an estimate. */
  watchCalls(): void {
    installInterception();
    this.isWatching = true;
  }

  watchCall(request: RequestMessage): ResponseSink {
    this.#calls ??= new CallWatch(this.visit.gate.clock, {
      onChange: (calls) => {
        for (const lease of this.leases) if (!lease.first.call.hints.isUnestimated) lease.setWatched(calls);
      },
      onFailure: (call) => {
        for (const lease of this.leases) lease.noteWatchedFailure(call);
      },
      onLateCall: () => {
        for (const lease of this.leases) if (!lease.overrulesResponse) lease.events.warn(LATE_CALL);
      },
    });
    if (this.#hasEnded) this.#calls.close(false);
    return this.#calls.add(request);
  }

  ignoreResponse(): void {
    this.#ignoresResponse = true;
    this.exchange.ignoreResponse();
  }

  /** Tells the client that a budget has lowered the cap of its call. */
  announceCap(tokens: number): void {
    this.exchange.setHeader(CAP_HEADER, String(tokens));
  }

  #describeLimits(options: HeaderOptions): void {
    const { leases } = this;
    const meters = leases.length === 1 ? leases[0]!.meters : leases.flatMap((each) => each.meters);
    this.exchange.setLimitHeaders(leases.length > 0 ? limitHeaders(meters, options, true) : undefined);
  }

  /** A cap that the client states to a provider binds, and so does the app's own. Any other may be ignored. */
  #checkCap(lease: MeteredLease, outputTokens: number): void {
    const { inspection } = this;
    if (!inspection || !lease.plan.hasHardStop || !lease.first.isOnBudget) return;
    if (lease.first.loweredCap !== undefined || !inspection.isCapBinding) checkCap(lease, outputTokens, inspection);
  }

  #settleBy(ending: Ending): void {
    this.#hasEnded = true;
    this.#reading?.release();
    if (ending.reader && this.inspection?.isReplay) notePoll(ending.reader);
    for (const lease of this.leases) this.#end(lease, ending);
  }

  #end(lease: MeteredLease, ending: Ending): void {
    if (lease.overrulesResponse) return;
    const keepsSlotsUntil = ending.wasCut ? ending.at + GRACE_MS : undefined;
    if (this.#ignoresResponse || lease.first.call.hints.isUnestimated) {
      // What is charged then is the request itself, and the calls that were recorded.
      lease.endWithResponse(FAILED, { keepsSlotsUntil });
      return;
    }
    const { inspection } = this;
    const outcome = outcomeOfResponse(ending, inspection, lease);
    const watched = this.#calls?.close(ending.wasCut);
    if (watched?.length) lease.setWatched(watched);
    this.#checkCap(lease, outputOf(outcome));
    const isOneCall = inspection?.isKnownFormat ?? false;
    const isEstimated = lease.endWithResponse(outcome, {
      isOneCall,
      teaches: lease.plan.countsUsage,
      keepsSlotsUntil,
      status: ending.status,
    });
    if (isEstimated && inspection?.countsTokens && lacksUsage(outcome, ending, lease))
      this.#warnOfEstimate(lease, inspection);
    if (this.#calls?.lacksUsage && lease.charged.some(({ isEstimate }) => isEstimate))
      lease.events.warn(STREAM_WITHOUT_USAGE);
  }

  #warnOfEstimate({ events }: MeteredLease, { asksForStream }: Inspection): void {
    const { gate, request } = this.visit;
    const path = gate.adapter.route(request) ?? routeLike(gate.adapter.view(request).originalUrl);
    const mend = asksForStream
      ? 'Ask the provider for its usage, with stream_options.include_usage on an OpenAI stream.'
      : "Give the real usage to the lease's settle(), or skip the routes that call no model.";
    const message =
      `${this.exchange.method} ${path} reported no usage, so it was charged an estimate, from the size of its request and ` +
      `its reply. Other such routes will be too, with no further warning. ${mend}`;
    events.warn({ code: 'usage_not_reported', message });
  }
}

shareInstances(Admission, 'Admission');

function checkEncoding(encoding: string | undefined): void {
  if (canDecode(encoding)) return;
  const message = `This server cannot read a body with Content-Encoding: ${encoding!.slice(0, 40)}. Send it plain, or as gzip.`;
  throw new ClientError(415, 'unsupported_encoding', message);
}

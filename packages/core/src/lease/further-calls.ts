import { andThen, type MaybePromise } from '@tokenweir/common';
import type { CallSize, Decision } from '../admission-request.js';
import type { Call } from '../call.js';
import { isSameMeter, type LimitEntry, type MeterStatus } from '../meters/entry.js';
import { LimitError, refuseIfTooLarge, UNAVAILABLE } from '../refusal.js';
import { Balance } from './balance.js';
import { FurtherCall } from './further-call.js';
import type { MeteredLease } from './lease.js';
import { tryShadowLimits } from './shadow.js';

type Abortable = Pick<Call, 'signal'>;

/** The further calls of one lease that are waiting or running. */
export class FurtherCalls {
  /** The running calls that came from `extend`, oldest first. */
  readonly extensions: Set<FurtherCall> = new Set();
  /** The running calls of `upstream`. */
  readonly upstreamCalls: Set<FurtherCall> = new Set();
  /** Whether `upstream` has ever had a call admitted under this lease. */
  hasUsedUpstream = false;
  /** Whether a paid call of `upstream` has failed or been cut off, and no other, such as a retry, has begun since. */
  hasFailedCall = false;
  /** The call that `extend` last made room for. */
  latestExtension: FurtherCall | undefined;
  /** The calls that have yet to be admitted or refused, oldest first. */
  readonly #undecided = new Set<FurtherCall>();
  /** The calls that have ended, and whose room has yet to be released. */
  readonly #ended: FurtherCall[] = [];
  /** Aborts the calls from `extend` that have been made so far, if they have to wait. */
  #cancellation: AbortController | undefined;
  readonly #lease: MeteredLease;

  constructor(lease: MeteredLease) {
    this.#lease = lease;
  }

  /**
   * Makes room for a call. It rejects with a `LimitError`, or with the reason of an abort. The refusal of a call that
   * `hasAlternative` is not counted as one, because it will be tried elsewhere.
   */
  async begin(given: Call & CallSize, madeBy: FurtherCall['madeBy'], hasAlternative = false): Promise<FurtherCall> {
    given.signal?.throwIfAborted();
    const { engine } = this.#lease;
    const call = new FurtherCall(this.#lease, given, madeBy);
    this.#undecided.add(call);
    try {
      const pending = this.#admit(call, madeBy === 'handler' ? this.#cancellable(given) : given);
      const decision = pending instanceof Promise ? await this.#wait(call, pending) : pending;
      if (decision.refusal) throw new LimitError(hasAlternative ? decision.refusal : engine.refuse(decision));
      this.#start(call, decision);
      return call;
    } catch (error) {
      this.end(call, 'cancelled');
      this.#lease.reconcile();
      throw error;
    }
  }

  /** Ends a call. The lease's next `reconcile` releases its room. */
  end(call: FurtherCall, state: 'ended' | 'cancelled'): void {
    this.#noteDecided(call);
    this.extensions.delete(call);
    if (this.upstreamCalls.delete(call)) this.#lease.engine.upstreamCalls--;
    call.state = state;
    call.repay();
    this.#ended.push(call);
  }

  /** Takes the waiting calls from `extend` out of the queue. Those of `upstream` are real calls, and go on. */
  abortExtensions(): void {
    const cancellation = this.#cancellation;
    this.#cancellation = undefined;
    cancellation?.abort(new DOMException('The lease was cancelled.', 'AbortError'));
  }

  /** Gives the calls that have ended since it was last asked. Extensions end with their lease. */
  takeEnded(): FurtherCall[] {
    if (!this.#lease.isOpen) for (const call of this.extensions) this.end(call, 'ended');
    return this.#ended.splice(0);
  }

  /** The extension that a call to `model` was most likely made under. */
  extensionFor(model: string | undefined): FurtherCall | undefined {
    for (const call of model === undefined ? [] : this.extensions) if (call.caller.model === model) return call;
    return this.extensions.values().next().value;
  }

  /**
   * Decides whether `call` may wait for the holds on a meter. Its lease keeps its own holds while it waits, so two leases
   * that waited for each other would never go on. The one that finds every holder waiting gives up.
   */
  canWait(call: FurtherCall, { entry, held }: MeterStatus): boolean {
    // The lease's earlier calls will end or be refused, and the question is asked again then.
    if (this.upstreamCalls.size > 0 || this.#undecided.values().next().value !== call) return true;
    if (call.madeBy === 'handler' && this.extensions.size > 0) return true;
    const { waitingLeases } = this.#lease.engine;
    let stalled = 0;
    for (const calls of waitingLeases) stalled += calls.#stalledHoldOn(entry);
    if (held > stalled) return true;
    // This lease is about to go on, so the others may wait for it.
    waitingLeases.delete(this);
    return false;
  }

  /** What the lease holds on a meter and may not release until one of its waiting calls has been decided. */
  #stalledHoldOn(entry: LimitEntry): number {
    if (this.upstreamCalls.size > 0) return 0;
    const topUps = [...this.extensions].flatMap((call) => call.topUps.filter((each) => isSameMeter(each.entry, entry)));
    return topUps.reduce((sum, { held }) => sum + held, this.#lease.balances.find(entry)?.held ?? 0);
  }

  /** The signals are joined only when they are read, which is when the call has to wait. */
  #cancellable({ signal: own }: Call): Abortable {
    this.#cancellation ??= new AbortController();
    const cancellation = this.#cancellation;
    return {
      get signal() {
        return own ? AbortSignal.any([own, cancellation.signal]) : cancellation.signal;
      },
    };
  }

  #admit(call: FurtherCall, given: Abortable): MaybePromise<Decision> {
    const realEntries = (): LimitEntry[] => call.wholeEntries.filter(({ limit }) => !limit.isShadow);
    if (!refuseIfTooLarge(realEntries())) return this.#reserve(call, given);
    // The store may have a grant or an override that makes room.
    return andThen(this.#lease.engine.store.askAsGiven('inspect', realEntries(), call.arrivedAt), ({ outcome }) => {
      call.resize();
      const obstacle = outcome === 'unavailable' ? UNAVAILABLE : refuseIfTooLarge(realEntries());
      return obstacle ? call.decided(obstacle, [], call.arrivedAt) : this.#reserve(call, given);
    });
  }

  #reserve(call: FurtherCall, given: Abortable): MaybePromise<Decision> {
    const { scheduler, waitingLeases } = this.#lease.engine;
    if (!call.isOwnRequest && call.entries.every(({ hold }) => hold === 0))
      return call.decided(undefined, [], call.arrivedAt);
    waitingLeases.add(this);
    return scheduler.admit(call, given, call.arrivedAt);
  }

  /** A call ahead of this one may be waiting for this lease's holds, and has to learn that they will not come back. */
  #wait(call: FurtherCall, pending: Promise<Decision>): Promise<Decision> {
    const { scheduler, store } = this.#lease.engine;
    // A remote store is asked again before long in any case.
    if (!store.isRemote) scheduler.wake(call.entries, call.arrivedAt);
    return pending;
  }

  /** The lease counts as waiting for as long as any of its calls is undecided. */
  #noteDecided(call: FurtherCall): void {
    this.#undecided.delete(call);
    const { waitingLeases } = this.#lease.engine;
    if (this.#undecided.size === 0) waitingLeases.delete(this);
    else waitingLeases.add(this);
  }

  #start(call: FurtherCall, decision: Decision): void {
    const lease = this.#lease;
    this.#noteDecided(call);
    (call.madeBy === 'handler' ? this.extensions : this.upstreamCalls).add(call);
    if (call.madeBy === 'upstream') {
      this.hasUsedUpstream = true;
      if (!call.hints.isFree) this.hasFailedCall = false;
      lease.engine.upstreamCalls++;
    } else {
      this.latestExtension = call;
    }
    for (const status of decision.meters) call.topUps.push(new Balance(status.entry).open(status, decision.decidedAt));
    if (call.isOwnRequest) lease.engine.announceAdmission(decision);
    if (call.shadowEntries.length === 0) return;

    const shadows = call.shadowEntries
      .filter((entry) => !lease.balances.find(entry)?.isSuspended)
      .map((entry) => new Balance(entry));
    call.topUps.push(...shadows);
    tryShadowLimits(lease.engine, call, shadows, (limit, isAdmitted) => {
      if (!isAdmitted) call.wholeEntries = call.wholeEntries.filter((entry) => entry.limit !== limit);
      if (call.state === 'open') return;
      this.#ended.push(call);
      lease.reconcile();
    });
  }
}

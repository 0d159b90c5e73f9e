import { Reach } from '../limits/by.js';
import { entryFor } from '../meters/entry.js';
import { awaitPoll } from './background.js';
import type { CallRecord } from './call-record.js';
import { learnFromCall } from './feedback.js';
import type { FurtherCall } from './further-call.js';
import type { MeteredLease } from './lease.js';
import { FAILED, isUnanswered, type Outcome, recordOf, replaces, UNSEEN } from './outcome.js';

/** A call that `upstream` makes under a lease, from its admission until its real usage is known. */
export class UpstreamCall {
  /** Ends it with what is known, if the limiter closes while it runs. */
  onClose: () => void = () => this.end(UNSEEN);
  readonly #lease: MeteredLease;
  readonly #call: FurtherCall;
  #record: CallRecord | undefined;

  constructor(lease: MeteredLease, call: FurtherCall) {
    this.#lease = lease;
    this.#call = call;
    if (call.budgets) lease.engine.running.add(this);
  }

  /** The cap to write into the request, if a budget has lowered it. */
  get loweredCap(): number | undefined {
    return this.#call.loweredCap;
  }

  /**
   * Ends a call that was given up on because its provider hung. The provider may bill for it, so it counts on the limits
   * that everyone shares. The caller got nothing, and pays nothing.
   */
  abandon(outcome: Outcome): void {
    const call = this.#call;
    if (call.state !== 'open') return;
    const { pricing, scheduler, clock } = call.engine;
    const record = recordOf(outcome, 'upstream', call, call.wholeEntries);
    const charges = call.wholeEntries
      .filter(({ limit }) => limit.reach === Reach.everyone)
      .map((entry) => entryFor(entry.limit, entry.caller, entry.quota, record.amountOn(entry, pricing)));
    scheduler.apply(charges, clock.now());
    this.end(FAILED);
  }

  /** A later outcome may replace an estimate. */
  end(outcome: Outcome): void {
    const lease = this.#lease;
    const call = this.#call;
    const isRunning = call.state === 'open';
    const record = recordOf(outcome, 'upstream', call, call.wholeEntries);
    if (!isRunning && !(this.#record && replaces(outcome, record, this.#record))) return;
    // A call that failed leaves no record, unless it has an earlier one to take back.
    if (outcome.kind !== 'failed' || this.#record) {
      lease.record(record, call.countedTokens, this.#record);
      this.#record = record;
    }
    if (outcome.kind === 'reported') learnFromCall(call, record.usage, outcome.durationMs);
    if (outcome.kind === 'background' && outcome.id !== undefined) {
      awaitPoll(outcome.id, 'upstream', (polled) => this.end(polled));
    }
    if (isRunning && !call.hints.isFree && isUnanswered(outcome)) lease.furtherCalls.hasFailedCall = true;
    if (isRunning) lease.furtherCalls.end(call, this.#record ? 'ended' : 'cancelled');
    lease.engine.running.delete(this);
    lease.reconcile();
  }
}

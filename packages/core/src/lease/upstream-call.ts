import { awaitPoll, type Outcome, UNSEEN } from '@tokenweir/llm';
import { Reach } from '../limits/by.js';
import { entryFor } from '../meters/entry.js';
import type { Closable } from './activity.js';
import type { CallRecord, Trip } from './call-record.js';
import type { LeaseHost } from './host.js';
import { recordOf, replaces } from './outcome.js';
import type { Reservation } from './reservation.js';

/** The lease that a call is made under. */
export interface CallOwner {
  /** Takes the call's record, in the place of any earlier one. A call that has failed has none. */
  endCall(reservation: Reservation, record: CallRecord | undefined, earlier: CallRecord | undefined): void;
  noteFailure(trip: Trip, reservation: Reservation): void;
}

/** A call that `upstream` makes under a lease, from its admission until its real usage is known. */
export class UpstreamCall implements Closable {
  readonly reservation: Reservation;
  /** Says what is known of it, should the limiter close while it runs. */
  outcomeSoFar: (() => Outcome) | undefined = undefined;
  /** It is there once the call is being sent. */
  trip: Trip | undefined = undefined;
  budgetIndex = -1;
  readonly #host: LeaseHost;
  readonly #lease: CallOwner;
  #isRunning = true;
  #record: CallRecord | undefined;

  constructor(host: LeaseHost, reservation: Reservation, lease: CallOwner) {
    this.reservation = reservation;
    this.#host = host;
    this.#lease = lease;
    host.activity.calls++;
    if (reservation.isOnBudget) host.activity.closeOnExit(this);
  }

  /** A later outcome may replace an estimate. */
  end(outcome: Outcome): void {
    const { reservation } = this;
    const { activity, forecast } = this.#host;
    const earlier = this.#record;
    const record = recordOf(outcome, 'upstream', reservation);
    record.trip = this.trip;
    if (this.#isRunning) {
      this.#isRunning = false;
      activity.calls--;
      activity.forget(this);
      this.outcomeSoFar = undefined;
    } else if (!earlier || !replaces(outcome, record, earlier)) {
      return;
    }
    if (outcome.kind !== 'failed' || earlier) this.#record = record;
    if (outcome.kind === 'reported') forecast.learn(reservation, record.usage);
    if (outcome.kind === 'background' && outcome.id !== undefined) {
      awaitPoll(outcome.id, 'upstream', (polled) => this.end(polled));
    }
    this.#lease.endCall(reservation, this.#record, earlier);
  }

  /** Announces that the call was sent, has failed, and will not be tried again. It may have ended already. */
  noteFailure(trip: Trip): void {
    this.#lease.noteFailure(trip, this.reservation);
  }

  /**
   * Counts an attempt that hung or was cut off. The provider may bill for it, so it counts on the limits that everyone
   * shares. The caller got nothing and pays nothing, and the call goes on.
   */
  countLost(outcome: Outcome): void {
    const { reservation } = this;
    const { scheduler } = this.#host;
    if (!this.#isRunning || outcome.kind === 'failed') return;
    const record = recordOf(outcome, 'upstream', reservation);
    const charges = reservation.entries
      .filter(({ limit }) => limit.reach === Reach.everyone)
      .map((entry) => entryFor(entry.limit, entry.caller, entry.quota, record.amountOn(entry)));
    scheduler.apply(charges, scheduler.clock.now());
  }

  close(): void {
    this.end(this.outcomeSoFar?.() ?? UNSEEN);
  }
}

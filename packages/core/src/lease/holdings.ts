import { andThen, type MaybePromise } from '@tokenweir/common';
import type { Plan } from '../admission/plan.js';
import { Ticket } from '../admission/ticket.js';
import type { CallFacts } from '../call-facts.js';
import { countsUsage } from '../limits/options.js';
import type { LimitEntry, MeterStatus } from '../meters/entry.js';
import type { Abortable } from '../queue/scheduler.js';
import { Balance, balancesOf, type ReservationState } from './balance.js';
import type { LeaseHost } from './host.js';
import { Reservation } from './reservation.js';
import { Shadows } from './shadows.js';

const isUsage = ({ quota }: LimitEntry): boolean => countsUsage(quota.unit);
const isRequestOrSlot = (entry: LimitEntry): boolean => !isUsage(entry);
const isAny = (): boolean => true;
const isFree = ({ need }: LimitEntry): boolean => need === -Infinity;

/**
 * Everything that one lease has reserved.
 *
 * The door reserves the request itself, which takes requests and slots. It also makes the `first` reservation, which takes
 * tokens and dollars. That is handed over to the earliest call to its model. Every other call has a reservation of its own.
 */
export class Holdings {
  /** The limits that the lease is under, and the meters of the real ones when it was admitted. */
  plan: Plan;
  meters: readonly MeterStatus[];
  first: Reservation;
  readonly #host: LeaseHost;
  readonly #admittedAt: number;
  /** The request's own balances. Unless it has a slot, they are needed only if it is cancelled. */
  #request: Balance[] | undefined;
  /** The other reservations that have changed since the store last heard of them. */
  #changed: Reservation[] | undefined;
  #shadows: Shadows | undefined;

  constructor(host: LeaseHost, { plan, call, meters, decidedAt, budgets }: Ticket) {
    this.#host = host;
    this.#admittedAt = decidedAt;
    this.plan = plan;
    this.meters = meters;
    this.first = new Reservation(call, balancesOf(meters, decidedAt, isUsage), budgets?.cap);
    if (plan.countsSlots) this.#requestBalances();
  }

  /** Takes on what a route has reserved for the same request, on further limits. */
  join({ plan, call, meters, decidedAt, budgets }: Ticket): void {
    this.#requestBalances().push(...balancesOf(meters, decidedAt, isRequestOrSlot));
    this.plan = this.plan.followedBy(plan, this.first.call.caller);
    this.meters = [...this.meters, ...meters];
    this.first = this.first.joinedBy(call, balancesOf(meters, decidedAt, isUsage), budgets?.cap);
  }

  /** Tries the request against shadow limits. `call` may know more of its size than the door did. */
  observe(shadows: Plan | undefined, call: CallFacts): void {
    const balances = this.#reserveShadows(shadows, call, false, () => this.sync());
    const forFirst = balances.filter(({ entry }) => isUsage(entry));
    this.#requestBalances().push(...balances.filter((balance) => !forFirst.includes(balance)));
    this.first = this.first.joinedBy(call, forFirst, undefined);
  }

  /**
   * Makes room for a call under the lease, in place of the room of an `earlier` attempt if it has had one. If there is none
   * in time, it gives the refused ticket.
   */
  reserve(
    call: CallFacts,
    maxWaitMs: number,
    abortable: Abortable,
    earlier?: Reservation,
  ): MaybePromise<Reservation | Ticket> {
    const { first, meters } = this;
    const takesFirst = !earlier && first.isOpen && first.isFor(call.caller.model);
    const from = takesFirst ? first : earlier;
    // A lease that reserved nothing has not queued for tokens, so its calls do that at their own priority.
    const lease = { meters, goesFirst: !first.call.hints.isUnestimated };
    // The holds are learned from whole leases, which says nothing of one call among several.
    const holds = takesFirst ? this.#host.forecast.holds : undefined;
    const ticketFor = (waitMs: number): Ticket => new Ticket(this.plan.current(), call, call.at, waitMs, holds, lease);

    const ticket = ticketFor(maxWaitMs);
    if (ticket.prohibition) return ticket.decide(ticket.prohibition, [], call.at);
    if (ticket.entries.every(isFree)) {
      const balances = ticket.entries.map((entry) => new Balance(entry));
      return this.#start(ticket, balances);
    }
    if (from) return this.#takeOver(from, ticket, abortable);
    if (!first.isOpen) return this.#admit(ticket, abortable);
    // The first reservation is kept for as long as nothing has to wait.
    return andThen(this.#admit(ticketFor(0), abortable), (result) =>
      result instanceof Ticket && mayBeShortOfRoom(result)
        ? this.#admitInPlaceOf(this.first, ticket, abortable)
        : result,
    );
  }

  /** Makes room for a call after the lease has ended. It is a request of its own, which takes a slot and waits its turn. */
  reserveAsRequest(
    call: CallFacts,
    maxWaitMs: number,
    abortable: Abortable,
    earlier?: Reservation,
  ): MaybePromise<Reservation | Ticket> {
    const ticket = new Ticket(this.plan.current(), call, call.at, maxWaitMs);
    return earlier && !ticket.prohibition ? this.#takeOver(earlier, ticket, abortable) : this.#admit(ticket, abortable);
  }

  /** Stands for a call that is reported only afterwards. It uses up the room of `host`, on the meters that they share. */
  reservationFor(call: CallFacts, host: Reservation | undefined): Reservation {
    const plan = this.plan.current();
    const entries = plan.size(call, undefined, true);
    if (plan.shadows) {
      this.#shadows ??= new Shadows(this.#host);
      entries.push(...this.#shadows.entriesOf(plan.shadows, call));
    }
    return Reservation.within(host, call, entries);
  }

  end(reservation: Reservation, state: ReservationState): void {
    reservation.end(state);
    this.noteChange(reservation);
  }

  /** Ends the request, and the first reservation if no call has taken that over. */
  endRequest(state: ReservationState, keepsSlots: boolean): void {
    if (this.first.isOpen) this.first.end(state);
    if (keepsSlots) return;
    const balances = state === 'cancelled' ? this.#requestBalances() : this.#request;
    if (balances) for (const balance of balances) balance.state = state;
  }

  noteChange(reservation: Reservation): void {
    if (reservation === this.first) return;
    this.#changed ??= [];
    this.#changed.push(reservation);
  }

  /** Tells the store of every change since the last time, in one operation. */
  sync(now: number = this.#host.scheduler.clock.now()): void {
    const changes: LimitEntry[] = [];
    this.first.takeChanges(changes, now);
    if (this.#request) for (const balance of this.#request) balance.takeChanges(changes, now);
    if (this.#changed) for (const reservation of this.#changed.splice(0)) reservation.takeChanges(changes, now);
    this.#host.scheduler.apply(changes, now);
  }

  #requestBalances(): Balance[] {
    this.#request ??= balancesOf(this.meters, this.#admittedAt, isRequestOrSlot);
    return this.#request;
  }

  #takeOver(from: Reservation, ticket: Ticket, abortable: Abortable): MaybePromise<Reservation | Ticket> {
    if (!from.isOpen || !from.fits(ticket.entries)) return this.#admitInPlaceOf(from, ticket, abortable);
    const realBalances = from.handOver();
    // Its shadow limits are tried afresh, so they have to hear of that first.
    if (realBalances.length < from.balances.length) {
      this.noteChange(from);
      this.sync();
    }
    return this.#start(ticket, realBalances);
  }

  /** The waiters are woken only afterwards, so that none of them gets the room that is given back before this call can. */
  #admitInPlaceOf(from: Reservation, ticket: Ticket, abortable: Abortable): MaybePromise<Reservation | Ticket> {
    const { scheduler } = this.#host;
    const now = scheduler.clock.now();
    const changes: LimitEntry[] = [];
    if (from.isOpen) from.end('cancelled');
    from.takeChanges(changes, now);
    scheduler.store.apply(changes, now);
    const result = this.#admit(ticket, abortable);
    scheduler.wake(changes, now);
    return result;
  }

  #admit(ticket: Ticket, abortable: Abortable): MaybePromise<Reservation | Ticket> {
    const { scheduler, announcer } = this.#host;
    return andThen(scheduler.admit(ticket, abortable, scheduler.clock.now()), ({ refusal, meters, decidedAt }) => {
      if (refusal) return ticket;
      if (!ticket.isUnderLease) announcer.admission(ticket);
      return this.#start(ticket, balancesOf(meters, decidedAt, isAny));
    });
  }

  #start({ plan, call, entries, budgets, isUnderLease }: Ticket, balances: readonly Balance[]): Reservation {
    if (!plan.shadows) return new Reservation(call, balances, budgets?.cap, entries);
    const shadows = this.#reserveShadows(plan.shadows, call, isUnderLease, () => {
      this.noteChange(reservation);
      this.sync();
    });
    const allEntries = [...entries, ...shadows.map(({ entry }) => entry)];
    const reservation = new Reservation(call, [...balances, ...shadows], budgets?.cap, allEntries);
    return reservation;
  }

  #reserveShadows(plan: Plan | undefined, call: CallFacts, isUnderLease: boolean, onAdmitted: () => void): Balance[] {
    if (!plan) return [];
    this.#shadows ??= new Shadows(this.#host);
    return this.#shadows.reserve(plan, call, isUnderLease, onAdmitted);
  }
}

/** Whether a ticket was refused for a reason that other calls' room may have a part in. */
function mayBeShortOfRoom({ refusal }: Ticket): boolean {
  return refusal!.code === 'rate_limit_exceeded' || refusal!.code === 'rate_limit_local_timeout';
}

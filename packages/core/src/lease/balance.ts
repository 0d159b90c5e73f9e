import type { Amount, EarlierCharge, LimitEntry, MeterStatus } from '../meters/entry.js';

/** A reservation is open until it ends. If it is cancelled, it also gives back its request. */
export type ReservationState = 'open' | 'ended' | 'cancelled';

/**
 * What a meter is owed. `reserved` is what was taken from it at admission. `spent` is what the distinct calls come to,
 * and `lent` is the part of the reservation that running calls count on.
 */
export function amountOwed(reserved: LimitEntry, spent: number, lent: number, state: ReservationState): Amount {
  if (state !== 'open') {
    const request = reserved.quota.unit === 'requests' && state === 'ended' ? reserved.charge : 0;
    return { charge: spent + request, hold: lent };
  }
  // An open reservation never shrinks. Spend uses up its charge first, and then its hold.
  const charge = Math.max(reserved.charge, spent);
  return { charge, hold: Math.max(reserved.charge + reserved.hold, spent + lent) - charge };
}

type LaterCharge = EarlierCharge & { readonly previous: LaterCharge | undefined };

/** One reservation on one meter: what the lease's calls come to there, and what the store has been told so far. */
export class Balance {
  /** What was reserved. It has no charge and no hold on a meter that only later calls have touched. */
  readonly entry: LimitEntry;
  spent = 0;
  lent = 0;
  /** The store's answer to the reservation, if there has been one. */
  #status: MeterStatus | undefined;
  /** The store is told nothing while this is set. That is the case for a shadow limit until it has admitted the call. */
  isSuspended = false;
  #charged = 0;
  #held = 0;
  #margin = 0;
  #reservedAt: number | undefined;
  /** The charges since the reservation, latest first. A refund can return only what is left of each. */
  #later: LaterCharge | undefined;
  #isOpen = false;
  #state: ReservationState = 'open';

  constructor(entry: LimitEntry) {
    this.entry = entry;
  }

  get held(): number {
    return this.#held;
  }

  /** The part of the reservation that no call has used or counts on. */
  get unused(): number {
    return Math.max(this.entry.charge + this.entry.hold - this.spent - this.lent, 0);
  }

  /** Notes that the store reserved the entry at the time `at`. */
  open(status: MeterStatus, at: number): this {
    this.#status = status;
    this.isSuspended = false;
    this.#isOpen = this.entry.opens > 0;
    this.#charged = this.entry.charge;
    this.#held = this.entry.hold;
    this.#margin = this.entry.margin;
    this.#reservedAt = at;
    return this;
  }

  /** Adds the entries that bring the store to what it is owed. From now on they count as applied. */
  takeChanges(changes: LimitEntry[], state: ReservationState, now: number): void {
    if (this.isSuspended) return;
    const owed = amountOwed(this.entry, this.spent, this.lent, state);
    let charge = owed.charge - this.#charged;
    if (charge > 0) this.#later = { charge, at: now, isReservation: false, mark: 0, previous: this.#later };
    while (charge < 0 && this.#later) {
      const later = this.#later;
      const refund = Math.min(-charge, later.charge);
      changes.push(this.#change(-refund, 0, 0, 0, later));
      this.#later = refund < later.charge ? { ...later, charge: later.charge - refund } : later.previous;
      this.#charged -= refund;
      charge += refund;
    }

    const hold = owed.hold - this.#held;
    // The margin keeps its share of whatever is still held.
    const margin = this.entry.margin && Math.round((this.entry.margin * owed.hold) / this.entry.hold);
    const opens = this.#isOpen && state !== 'open' && owed.hold === 0 ? -1 : 0;
    // Once the reservation has ended, the store may have dropped its account, and the mark means nothing to a new one.
    const mark = this.#state === 'open' ? (this.#status?.mark ?? 0) : 0;
    const refundOf =
      charge < 0 ? { charge: this.#charged, at: this.#reservedAt!, isReservation: true, mark } : undefined;
    if (charge !== 0 || hold !== 0 || opens !== 0) {
      changes.push(this.#change(charge, hold, margin - this.#margin, opens, refundOf));
    }
    this.#charged = owed.charge;
    this.#held = owed.hold;
    this.#margin = margin;
    this.#state = state;
    if (opens < 0) this.#isOpen = false;
  }

  #change(
    charge: number,
    hold: number,
    margin: number,
    opens: number,
    refundOf: EarlierCharge | undefined,
  ): LimitEntry {
    const { limit, caller, scope, quota } = this.entry;
    return {
      limit,
      caller,
      scope,
      quota,
      charge,
      hold,
      margin,
      need: 0,
      leastNeed: 0,
      outputTokens: 0,
      opens,
      reserved: this.#status,
      refundOf,
    };
  }
}

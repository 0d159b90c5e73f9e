import type { Amount, LimitEntry, MeterStatus } from '../meters/entry.js';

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

/** One reservation on one meter: what the lease's calls come to there, and what the store has been told so far. */
export class Balance {
  /** What was reserved. It has no charge and no hold on a meter that only later calls have touched. */
  readonly entry: LimitEntry;
  spent = 0;
  lent = 0;
  /** The store's answer to the reservation, if there has been one. */
  status: MeterStatus | undefined = undefined;
  /** The store is told nothing while this is set. That is the case for a shadow limit until it has admitted the call. */
  isSuspended = false;
  #charged = 0;
  #held = 0;
  #chargedAt: number | undefined;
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
    this.status = status;
    this.isSuspended = false;
    this.#isOpen = this.entry.opens > 0;
    this.#charged = this.entry.charge;
    this.#held = this.entry.hold;
    this.#chargedAt = at;
    return this;
  }

  /** The entry that brings the store to what it is owed, which from now on counts as applied. There may be no need for one. */
  takeChange(state: ReservationState, now: number): LimitEntry | undefined {
    if (this.isSuspended) return undefined;
    const { entry, status } = this;
    const owed = amountOwed(entry, this.spent, this.lent, state);
    const charge = owed.charge - this.#charged;
    const hold = owed.hold - this.#held;
    const opens = this.#isOpen && state !== 'open' && owed.hold === 0 ? -1 : 0;
    // A closed account may have been dropped and begun again, and its old mark would then mislead.
    const mark = this.#state === 'open' && entry.charge > 0 ? status!.mark : 0;
    this.#state = state;
    if (charge === 0 && hold === 0 && opens === 0) return undefined;

    const refundOf = charge < 0 ? { charge: this.#charged, at: this.#chargedAt!, mark } : undefined;
    if (this.#charged === 0) this.#chargedAt = now;
    this.#charged = owed.charge;
    this.#held = owed.hold;
    if (opens < 0) this.#isOpen = false;
    const { limit, caller, scope, quota } = entry;
    return { limit, caller, scope, quota, charge, hold, need: 0, outputTokens: 0, opens, reserved: status, refundOf };
  }
}

/** The entries that bring the store to what all of `balances` are owed. */
export function takeChanges(balances: readonly Balance[], state: ReservationState, now: number): LimitEntry[] {
  let changes: LimitEntry[] | undefined;
  for (const balance of balances) {
    const change = balance.takeChange(state, now);
    // There is usually one change, and pushing it onto an empty array would make room for 17.
    if (change && changes) changes.push(change);
    else if (change) changes = [change];
  }
  return changes ?? [];
}

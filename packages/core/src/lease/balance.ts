import type { Amount, EarlierCharge, LimitEntry, MeterStatus } from '../meters/entry.js';

/** A reservation is open until it ends. If it is cancelled, it also gives back its request. */
export type ReservationState = 'open' | 'ended' | 'cancelled';

const NOTHING: Amount = { charge: 0, hold: 0 };

type LaterCharge = EarlierCharge & { readonly previous: LaterCharge | undefined };

/** One reservation on one meter: what its calls come to there, and what the store has been told so far. */
export class Balance {
  /** It names the meter. */
  readonly entry: LimitEntry;
  /** What the calls that are charged to it come to. */
  spent = 0;
  state: ReservationState = 'open';
  /** The store is told nothing while this is set. That is the case for a shadow limit until it has admitted the call. */
  isSuspended = false;
  /** The store's answer to the reservation. There is none for a call that was only reported afterwards. */
  #status: MeterStatus | undefined;
  #reservedAt = 0;
  /** Whether the store still counts the reservation as open. */
  #isOpen = false;
  #charged = 0;
  #held = 0;
  /** The charges since the reservation, latest first. A refund can return only what is left of each. */
  #later: LaterCharge | undefined;

  constructor(entry: LimitEntry) {
    this.entry = entry;
  }

  /** The part of the reservation that no call has used. */
  get unused(): number {
    const { charge, hold } = this.#status?.entry ?? NOTHING;
    return this.state === 'open' ? Math.max(charge + hold - this.spent, 0) : 0;
  }

  /** Notes that the store reserved the entry at the time `at`. */
  open(status: MeterStatus, at: number): this {
    this.#status = status;
    this.#reservedAt = at;
    this.#isOpen = status.entry.opens > 0;
    this.#charged = status.entry.charge;
    this.#held = status.entry.hold;
    this.isSuspended = false;
    return this;
  }

  /** Adds the entries that bring the store to what it is owed. From now on they count as applied. */
  takeChanges(changes: LimitEntry[], now: number): void {
    if (this.isSuspended) return;
    const reserved = this.#status?.entry ?? NOTHING;
    const isOpen = this.state === 'open';
    // An open reservation never shrinks. Spend uses up its charge first, and then its hold.
    const keepsCharge = isOpen || (this.state === 'ended' && this.entry.quota.unit === 'requests');
    const owed = keepsCharge ? Math.max(reserved.charge, this.spent) : this.spent;
    const held = isOpen ? Math.max(reserved.charge + reserved.hold - owed, 0) : 0;

    if (owed > this.#charged) {
      this.#later = { charge: owed - this.#charged, at: now, isReservation: false, mark: 0, previous: this.#later };
    } else if (this.#later) {
      this.#refundLater(changes, owed);
    }
    const opens = this.#isOpen && !isOpen ? -1 : 0;
    if (owed === this.#charged && held === this.#held && opens === 0) return;
    const refundOf = owed < this.#charged ? this.#reservedCharge(now) : undefined;
    const margin = this.#marginOf(held) - this.#marginOf(this.#held);
    changes.push(this.#change(owed - this.#charged, held - this.#held, margin, opens, refundOf));
    this.#charged = owed;
    this.#held = held;
    if (opens < 0) this.#isOpen = false;
  }

  /** Takes back the charges since the reservation, until no more than `owed` is charged. */
  #refundLater(changes: LimitEntry[], owed: number): void {
    while (this.#charged > owed && this.#later) {
      const later = this.#later;
      const refund = Math.min(this.#charged - owed, later.charge);
      changes.push(this.#change(-refund, 0, 0, 0, later));
      this.#later = refund < later.charge ? { ...later, charge: later.charge - refund } : later.previous;
      this.#charged -= refund;
    }
  }

  #reservedCharge(now: number): EarlierCharge {
    const { mark, resetMs, entry } = this.#status!;
    // A mark means nothing to a new account. The store keeps the old one while it is open, or has yet to drain.
    const isSameAccount = this.#isOpen || (entry.opens === 0 && now < this.#reservedAt + resetMs);
    return { charge: this.#charged, at: this.#reservedAt, isReservation: true, mark: isSameAccount ? mark : 0 };
  }

  /** The margin keeps its share of whatever is still held. */
  #marginOf(held: number): number {
    const reserved = this.#status?.entry;
    return reserved?.margin ? Math.round((reserved.margin * held) / reserved.hold) : 0;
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

/** The balances of a reading that was reserved at the time `at`. */
export function balancesOf(
  meters: readonly MeterStatus[],
  at: number,
  takes: (entry: LimitEntry) => boolean,
): Balance[] {
  // An array that grows by `push` sets aside room for seventeen, and most calls have one balance or two.
  let count = 0;
  for (const { entry } of meters) if (takes(entry)) count++;
  const balances = new Array<Balance>(count);
  count = 0;
  for (const status of meters) if (takes(status.entry)) balances[count++] = new Balance(status.entry).open(status, at);
  return balances;
}

import type { Caller } from './call.js';
import type { Limit, Quota } from './limits/limit.js';
import type { Unit } from './limits/options.js';

/** What one call takes from one meter. The limiter and its store talk to each other through these fields. */
export class Draw {
  quota: Quota;

  // The next change, which the limiter sets and the store applies.
  /** Added to the meter. Negative for a refund, of which the store returns only what has not drained away. */
  charge: number;
  /** Set aside beside the meter. Negative for a release. */
  hold: number;

  /** Room that a reservation has to leave free. `-Infinity` lets it in however full the meter is. */
  spare = 0;

  // The meter as the store last saw it.
  /** Its size less what is used and held. Negative in debt. */
  room = 0;
  /** Until everything used has drained. */
  resetMs = 0;
  /** Until the change fits if the holds stay: 0 if it fits now, `Infinity` if only a release can make room. */
  waitMs = 0;
  /** Until the change would fit if every hold came back now. */
  leastWaitMs = 0;
  /** The store's note of when this draw was first charged, and of the meter just after. They bound refunds. */
  chargedAt = 0;
  mark = 0;

  // The lease's books.
  /** The output tokens in the reservation. */
  output: number;
  charged = 0;
  held = 0;
  /** Usage that has been reported. */
  spent = 0;
  /** The part of the reservation that is earmarked for calls under way. */
  promised = 0;

  constructor(quota: Quota, charge: number, hold: number, output: number) {
    this.quota = quota;
    this.charge = charge;
    this.hold = hold;
    this.output = output;
  }

  /** The room that it takes to fit. At least 1, so that a spent limit refuses even a call that is estimated at 0. */
  get need(): number {
    return Math.max(this.charge + this.hold, 1) + this.spare;
  }
}

/** What one call takes from one limit. */
export class Claim {
  limit: Limit;
  readonly caller: Caller;
  /** Whose meters: the key, model or labels that the limit is shared by. */
  readonly scope: string;
  readonly draws: Draw[];
  /** The change to the number of reservations open on these meters, applied with the draws' changes. */
  opens = 1;
  /** How many of those reservations are this claim's. */
  opened = 0;
  /** An operator's change, whose credits are not bounded as refunds are. */
  isAdjustment = false;
  /** Its call stands in line for these meters. A shared store then keeps other processes from always getting in first. */
  isAwaited = false;
  /** The store's own, for finding the meters again. */
  handle: unknown = undefined;

  constructor(limit: Limit, caller: Caller, draws: Draw[], scope: string = limit.scopeOf(caller)) {
    this.limit = limit;
    this.caller = caller;
    this.scope = scope;
    this.draws = draws;
  }

  /** By the store's last reading. */
  get waitMs(): number {
    let longest = 0;
    for (const draw of this.draws) longest = Math.max(longest, draw.waitMs);
    return longest;
  }

  drawOn(unit: Unit): Draw | undefined {
    return this.draws.find(({ quota }) => quota.unit === unit);
  }

  isFor(other: Claim): boolean {
    return this.limit.id === other.limit.id && this.scope === other.scope;
  }
}

// Code that every call passes through loops by index. `for...of` is too much bytecode for V8 to inline.

/** Enters in the books a change that the store has been given. */
export function book(claims: readonly Claim[]): void {
  for (let index = 0; index < claims.length; index++) {
    const claim = claims[index]!;
    claim.opened += claim.opens;
    claim.opens = 0;
    for (let at = 0; at < claim.draws.length; at++) {
      const draw = claim.draws[at]!;
      draw.charged += draw.charge;
      draw.held += draw.hold;
      draw.charge = 0;
      draw.hold = 0;
    }
  }
}

/** Sets up the change that ends a reservation, leaving `due` charged on each meter. */
export function closeOut(claims: readonly Claim[], due: (draw: Draw, claim: Claim) => number): void {
  for (let index = 0; index < claims.length; index++) {
    const claim = claims[index]!;
    claim.opens = 0 - claim.opened;
    for (let at = 0; at < claim.draws.length; at++) {
      const draw = claim.draws[at]!;
      draw.charge = due(draw, claim) - draw.charged;
      draw.hold = 0 - draw.held;
    }
  }
}

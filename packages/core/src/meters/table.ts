import type { Claim, Draw } from '../claim.js';
import type { Limit } from '../limits/limit.js';
import type { Unit } from '../limits/options.js';
import {
  type Account,
  FIRST_METER,
  HELD,
  METER_CELLS,
  OPEN,
  OUTFLOW,
  RATE,
  TOLERANCE,
  UPDATED_AT,
  USED,
} from './account.js';
import { Bucket } from './bucket.js';
import { SlidingWindow } from './sliding.js';
import type { Window } from './window.js';

/** The accounts of one limit, and the arithmetic on them. */
export class Table {
  readonly accounts = new Map<string, Account>();
  readonly #units: readonly Unit[];
  readonly #window: Window;
  /** Stands in for the account of a scope that has none. Never changed. */
  readonly #blank: Account;

  constructor({ units, period }: Pick<Limit, 'units' | 'period'>) {
    this.#units = units;
    this.#window = period.kind === 'bucket' ? new Bucket() : new SlidingWindow(period.ms, units.length);
    // Begun with a fraction, so that V8 stores it and its copies as unboxed doubles.
    this.#blank = Array.from({ length: FIRST_METER + units.length * METER_CELLS }, () => 0.5).fill(0);
  }

  /** The scope's account, brought up to date. */
  find(scope: string, now: number): Account | undefined {
    const account = this.accounts.get(scope);
    if (account) this.advance(account, now);
    return account;
  }

  create(scope: string, now: number): Account {
    const account = this.#blank.slice();
    account[UPDATED_AT] = now;
    this.accounts.set(scope, account);
    return account;
  }

  advance(account: Account, now: number): void {
    if (now <= account[UPDATED_AT]!) return;
    this.#window.advance(account, now);
    account[UPDATED_AT] = now;
  }

  fits(claim: Claim, account: Account = this.#blank): boolean {
    for (const draw of claim.draws) {
      const meter = meterOf(draw);
      if (account[meter + USED]! + account[meter + HELD]! + draw.need > draw.quota.size + TOLERANCE) return false;
    }
    return true;
  }

  /** Fills in how long each draw has to wait, as well as what `read` does. */
  inspect(claim: Claim, account: Account = this.#blank): void {
    this.read(claim, account);
    for (const draw of claim.draws) {
      const meter = meterOf(draw);
      const level = draw.quota.size - draw.need;
      draw.leastWaitMs = this.#msUntil(account, meter, level, draw);
      draw.waitMs = this.#msUntil(account, meter, level - account[meter + HELD]!, draw);
    }
  }

  /** Fills in each draw's room and reset time. */
  read(claim: Claim, account: Account): void {
    for (const draw of claim.draws) {
      const meter = meterOf(draw);
      draw.room = Math.floor(draw.quota.size - account[meter + USED]! - account[meter + HELD]! + TOLERANCE);
      draw.resetMs = this.#msUntil(account, meter, 0, draw);
    }
  }

  apply(claim: Claim, account: Account): void {
    account[OPEN]! += claim.opens;
    for (const draw of claim.draws) {
      const meter = meterOf(draw);
      account[meter + RATE] = draw.quota.rate;
      account[meter + HELD]! += draw.hold;
      if (draw.charge > 0) this.#charge(account, meter, draw);
      else if (draw.charge < 0) this.#refund(account, meter, draw);
      // Once closed, the account may be dropped and begun again, and the mark would then mislead.
      if (claim.opened + claim.opens === 0) draw.mark = 0;
    }
  }

  /** How long until the account holds nothing and can be dropped, unless it is used again. */
  msUntilEmpty(account: Account): number {
    let longest = 0;
    for (let index = 0; index < this.#units.length; index++) {
      const meter = FIRST_METER + index * METER_CELLS;
      const used = account[meter + USED]! - TOLERANCE;
      if (used > 0) longest = Math.max(longest, this.#window.msToDrain(account, meter, used, account[meter + RATE]!));
    }
    return longest;
  }

  #charge(account: Account, meter: number, draw: Draw): void {
    account[meter + USED]! += draw.charge;
    this.#window.noteCharge(account, meter, draw.charge);
    if (draw.charged > 0) return;
    draw.chargedAt = account[UPDATED_AT]!;
    draw.mark = account[meter + OUTFLOW]! + account[meter + USED]!;
  }

  #refund(account: Account, meter: number, draw: Draw): void {
    const refund = this.#window.takeBack(account, meter, Math.min(-draw.charge, account[meter + USED]!), draw);
    account[meter + USED]! -= refund;
    account[meter + OUTFLOW]! += refund;
  }

  /** Whole milliseconds until the meter's `USED` is down to `level`. */
  #msUntil(account: Account, meter: number, level: number, draw: Draw): number {
    const excess = account[meter + USED]! - level;
    if (excess <= TOLERANCE) return 0;
    if (level < 0) return Infinity;
    return Math.max(Math.ceil(this.#window.msToDrain(account, meter, excess, draw.quota.rate) - TOLERANCE), 1);
  }
}

function meterOf(draw: Draw): number {
  return FIRST_METER + draw.quota.index * METER_CELLS;
}

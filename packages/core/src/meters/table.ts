import { isDeepStrictEqual } from 'node:util';
import type { Claim, Draw } from '../claim.js';
import type { Quota } from '../limits/limit.js';
import type { Unit } from '../limits/options.js';
import type { Period } from '../limits/period.js';
import type { Crossing } from '../store.js';
import {
  type Account,
  ALERTED,
  FIRST_METER,
  HELD,
  METER_CELLS,
  NEARLY_SPENT,
  OPEN,
  OUTFLOW,
  RATE,
  TOLERANCE,
  UPDATED_AT,
  USED,
} from './account.js';
import { Bucket } from './bucket.js';
import { CalendarWindow } from './calendar.js';
import { SlidingWindow } from './sliding.js';
import type { Window } from './window.js';

/** What gives the cells of an account their meaning. */
export interface Shape {
  readonly units: readonly Unit[];
  readonly period: Period;
}

function windowFor({ units, period }: Shape): Window {
  if (period.kind === 'calendar') return new CalendarWindow(period);
  return period.kind === 'bucket' ? new Bucket() : new SlidingWindow(period.ms, units.length);
}

/** Begun with a fraction, so that V8 stores it and its copies as unboxed doubles. */
function blankFor({ units }: Shape): Account {
  return Array.from({ length: FIRST_METER + units.length * METER_CELLS }, () => 0.5).fill(0);
}

/** The accounts of one limit, and the arithmetic on them. */
export class Table {
  readonly accounts: Map<string, Account> = new Map();
  shape: Shape;
  #window: Window;
  /** Stands in for the account of a scope that has none. Never changed. */
  #blank: Account;

  constructor({ units, period }: Shape) {
    this.shape = { units, period };
    this.#window = windowFor(this.shape);
    this.#blank = blankFor(this.shape);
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

  fits({ draws }: Claim, account: Account = this.#blank): boolean {
    for (let index = 0; index < draws.length; index++) {
      const draw = draws[index]!;
      const meter = this.#meterOf(draw);
      if (account[meter + USED]! + account[meter + HELD]! + draw.need > draw.quota.size + TOLERANCE) return false;
    }
    return true;
  }

  /** Fills in how long each draw has to wait, as well as what `read` does. */
  inspect(claim: Claim, account: Account = this.#blank): void {
    this.read(claim, account);
    for (const draw of claim.draws) {
      const meter = this.#meterOf(draw);
      const level = draw.quota.size - draw.need;
      draw.leastWaitMs = this.#msUntil(account, meter, level, draw);
      draw.waitMs = this.#msUntil(account, meter, level - account[meter + HELD]!, draw);
    }
  }

  /** Fills in each draw's room and reset time. */
  read({ draws }: Claim, account: Account): void {
    for (let index = 0; index < draws.length; index++) {
      const draw = draws[index]!;
      const meter = this.#meterOf(draw);
      draw.room = Math.floor(draw.quota.size - account[meter + USED]! - account[meter + HELD]! + TOLERANCE);
      draw.resetMs = this.#msUntil(account, meter, 0, draw);
    }
  }

  /** Adds to `crossings` the thresholds that the change reaches. */
  apply(claim: Claim, account: Account, crossings: Crossing[]): void {
    const { draws } = claim;
    account[OPEN]! += claim.opens;
    for (let index = 0; index < draws.length; index++) {
      const draw = draws[index]!;
      const meter = this.#meterOf(draw);
      // A lease that is ending may be from before the limit was changed, and a reset knows no rate.
      if (claim.opens >= 0 && draw.quota.rate > 0) account[meter + RATE] = draw.quota.rate;
      // With nothing open nothing is held, whatever rounding has left.
      account[meter + HELD] = account[OPEN] === 0 ? 0 : account[meter + HELD]! + draw.hold;
      if (draw.charge > 0) this.#charge(account, meter, draw);
      else if (draw.charge < 0) this.#refund(account, meter, draw, claim.isAdjustment);
      if (draw.charge > 0 && claim.limit.alertAt.length > 0) this.#alert(claim, draw, account, 0, crossings);
      // Once closed, the account may be dropped and begun again, and the mark would then mislead.
      if (claim.opened + claim.opens === 0) draw.mark = 0;
    }
  }

  /** Has the accounts drain at the rates of `quotas` from now on. */
  setRates(accounts: Iterable<Account>, quotas: readonly Quota[], now: number): void {
    for (const account of accounts) {
      this.advance(account, now);
      for (const quota of quotas) account[this.#meterOf({ quota }) + RATE] = quota.rate;
    }
  }

  /** A budget stops short of its amount, so it counts as used up when it is nearly spent and refuses a call. */
  noteRefusal(claim: Claim, account: Account, crossings: Crossing[]): void {
    for (const draw of claim.draws) {
      if (claim.limit.alertAt.length === 0 || draw.leastWaitMs === 0) continue;
      if (account[this.#meterOf(draw) + USED]! >= NEARLY_SPENT * draw.quota.size)
        this.#alert(claim, draw, account, 1, crossings);
    }
  }

  /** How long until the account holds nothing and can be dropped, unless it is used again. */
  msUntilEmpty(account: Account): number {
    let longest = 0;
    for (let meter = FIRST_METER; meter < this.#blank.length; meter += METER_CELLS) {
      const used = account[meter + USED]! - TOLERANCE;
      // A threshold is announced once in its period, even if the spend is refunded.
      const hasAlerted = this.shape.period.kind === 'calendar' && account[meter + ALERTED]! > 0;
      if (used > 0 || hasAlerted)
        longest = Math.max(longest, this.#window.msToDrain(account, meter, used, account[meter + RATE]!));
    }
    return longest;
  }

  /** For the accounts of a process that is gone: its slots are free, and what else it held may have been spent. */
  forfeitHolds(): void {
    for (const account of this.accounts.values()) {
      account[OPEN] = 0;
      for (const [index, unit] of this.shape.units.entries()) {
        const meter = FIRST_METER + index * METER_CELLS;
        if (unit !== 'concurrency' && account[meter + HELD]! > 0) this.#add(account, meter, account[meter + HELD]!);
        account[meter + HELD] = 0;
      }
    }
  }

  /** Follows a change to the limit. Units that it no longer has are kept, for open leases and for a change back. */
  reshape({ units, period }: Shape): void {
    const old = this.shape;
    const shape = { units: [...new Set([...units, ...old.units])], period };
    if (isDeepStrictEqual(shape, old)) return;
    const oldWindow = this.#window;
    this.shape = shape;
    this.#window = windowFor(shape);
    this.#blank = blankFor(shape);

    // In place, because open leases refer to their accounts.
    for (const account of this.accounts.values()) {
      const before = account.splice(0);
      account.push(...this.#blank);
      account[OPEN] = before[OPEN]!;
      const moves = old.units.map((unit, index) => ({
        from: FIRST_METER + index * METER_CELLS,
        to: FIRST_METER + shape.units.indexOf(unit) * METER_CELLS,
      }));
      const charges = moves.flatMap(({ from, to }) =>
        oldWindow.chargesOn(before, from).map((charge) => ({ ...charge, to })),
      );
      for (const { at, amount, to } of charges.sort((a, b) => a.at - b.at)) {
        account[UPDATED_AT] = at;
        this.#add(account, to, amount);
      }
      account[UPDATED_AT] = before[UPDATED_AT]!;
      for (const { from, to } of moves) {
        account[to + HELD] = before[from + HELD]!;
        account[to + RATE] = before[from + RATE]!;
        if (old.period.kind === period.kind) account[to + OUTFLOW] = before[from + OUTFLOW]!;
      }
    }
  }

  #add(account: Account, meter: number, amount: number): void {
    account[meter + USED]! += amount;
    this.#window.noteCharge(account, meter, amount);
  }

  #charge(account: Account, meter: number, draw: Draw): void {
    this.#add(account, meter, draw.charge);
    if (draw.charged > 0) return;
    draw.chargedAt = account[UPDATED_AT]!;
    draw.mark = Math.floor(account[meter + OUTFLOW]! + account[meter + USED]!);
  }

  #refund(account: Account, meter: number, draw: Draw, isCredit: boolean): void {
    const most = Math.min(-draw.charge, account[meter + USED]!);
    const refund = this.#window.takeBack(account, meter, most, isCredit ? undefined : draw);
    account[meter + USED]! -= refund;
    if (this.shape.period.kind === 'bucket') account[meter + OUTFLOW]! += refund;
    else if (isCredit && account[meter + USED] === 0) account[meter + ALERTED] = 0;
  }

  #alert(claim: Claim, draw: Draw, account: Account, leastShare: number, crossings: Crossing[]): void {
    if (this.shape.period.kind !== 'calendar') return;
    const meter = this.#meterOf(draw);
    const used = account[meter + USED]!;
    const share = Math.max(used / draw.quota.size, leastShare);
    const reached = claim.limit.alertAt.findLast((threshold) => threshold <= share) ?? 0;
    if (reached <= account[meter + ALERTED]!) return;
    crossings.push({ claim, draw, used, from: account[meter + ALERTED]!, to: reached });
    account[meter + ALERTED] = reached;
  }

  /** Whole milliseconds until the meter's `USED` is down to `level`. */
  #msUntil(account: Account, meter: number, level: number, draw: Draw): number {
    const excess = account[meter + USED]! - level;
    if (excess <= TOLERANCE) return 0;
    if (level < 0) return Infinity;
    return Math.max(Math.ceil(this.#window.msToDrain(account, meter, excess, draw.quota.rate) - TOLERANCE), 1);
  }

  /** A quota's index is right unless the limit has changed since its lease began. */
  #meterOf({ quota }: Pick<Draw, 'quota'>): number {
    const { units } = this.shape;
    return FIRST_METER + (units[quota.index] === quota.unit ? quota.index : units.indexOf(quota.unit)) * METER_CELLS;
  }
}

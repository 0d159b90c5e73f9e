import type { Draw } from '../claim.js';
import { type Account, FIRST_METER, METER_CELLS, UPDATED_AT, USED } from './account.js';
import type { Charge, Window } from './window.js';

/** Charges in the same 1/120 of the period share a log entry, and leave with the last of them. */
const SLOTS = 120;

/** Each charge leaves one period after it was made. The log, oldest first, has entries `[time, ...one amount per meter]`. */
export class SlidingWindow implements Window {
  readonly #periodMs: number;
  readonly #logStart: number;
  readonly #entryCells: number;

  constructor(periodMs: number, meters: number) {
    this.#periodMs = periodMs;
    this.#logStart = FIRST_METER + meters * METER_CELLS;
    this.#entryCells = 1 + meters;
  }

  advance(account: Account, now: number): void {
    let entry = this.#logStart;
    for (; entry < account.length && account[entry]! + this.#periodMs <= now; entry += this.#entryCells) {
      const isLast = entry + this.#entryCells === account.length;
      for (let meter = FIRST_METER; meter < this.#logStart; meter += METER_CELLS) {
        account[meter + USED] = isLast ? 0 : account[meter + USED]! - account[entry + column(meter)]!;
      }
    }
    if (entry > this.#logStart) account.splice(this.#logStart, entry - this.#logStart);
  }

  noteCharge(account: Account, meter: number, amount: number): void {
    const now = account[UPDATED_AT]!;
    let entry = account.length - this.#entryCells;
    if (entry < this.#logStart || this.#slotOf(account[entry]!) !== this.#slotOf(now)) {
      entry = account.length;
      for (let cell = 0; cell < this.#entryCells; cell++) account.push(0);
    }
    account[entry] = now;
    account[entry + column(meter)]! += amount;
  }

  takeBack(account: Account, meter: number, amount: number, draw?: Draw): number {
    const chargedAt = draw?.chargedAt ?? -Infinity;
    if (draw && chargedAt + this.#periodMs <= account[UPDATED_AT]!) return 0;
    let taken = 0;
    for (let entry = this.#logStart; entry < account.length && taken < amount; entry += this.#entryCells) {
      if (account[entry]! < chargedAt) continue;
      const part = Math.min(amount - taken, account[entry + column(meter)]!);
      account[entry + column(meter)]! -= part;
      taken += part;
    }
    return taken;
  }

  chargesOn(account: Account, meter: number): Charge[] {
    const charges: Charge[] = [];
    for (let entry = this.#logStart; entry < account.length; entry += this.#entryCells) {
      charges.push({ at: account[entry]!, amount: account[entry + column(meter)]! });
    }
    return charges;
  }

  msToDrain(account: Account, meter: number, excess: number): number {
    let left = excess;
    for (let entry = this.#logStart; entry < account.length; entry += this.#entryCells) {
      left -= account[entry + column(meter)]!;
      if (left <= 0) return account[entry]! + this.#periodMs - account[UPDATED_AT]!;
    }
    return this.#periodMs;
  }

  #slotOf(time: number): number {
    return Math.floor((time * SLOTS) / this.#periodMs);
  }
}

/** The meter's cell within a log entry. */
function column(meter: number): number {
  return 1 + (meter - FIRST_METER) / METER_CELLS;
}

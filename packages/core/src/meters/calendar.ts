import type { Draw } from '../claim.js';
import { type CalendarPeriod, spanAt } from '../limits/period.js';
import { type Account, ALERTED, FIRST_METER, METER_CELLS, UPDATED_AT, USED } from './account.js';
import { asOneCharge, type Window } from './window.js';

/** Everything comes back at once, when the day, week or month ends. */
export class CalendarWindow implements Window {
  readonly #period: CalendarPeriod;

  constructor(period: CalendarPeriod) {
    this.#period = period;
  }

  advance(account: Account, now: number): void {
    if (account[UPDATED_AT]! >= spanAt(this.#period, now).start) return;
    for (let meter = FIRST_METER; meter < account.length; meter += METER_CELLS) {
      account[meter + USED] = 0;
      account[meter + ALERTED] = 0;
    }
  }

  noteCharge(): void {}

  readonly chargesOn: Window['chargesOn'] = asOneCharge;

  takeBack(account: Account, _meter: number, amount: number, draw?: Draw): number {
    return !draw || draw.chargedAt >= spanAt(this.#period, account[UPDATED_AT]!).start ? amount : 0;
  }

  msToDrain(account: Account): number {
    return spanAt(this.#period, account[UPDATED_AT]!).end - account[UPDATED_AT]!;
  }
}

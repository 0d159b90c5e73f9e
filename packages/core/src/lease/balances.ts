import type { Pricing } from '@tokenweir/llm';
import { isSameMeter, type LimitEntry } from '../meters/entry.js';
import { Balance } from './balance.js';
import type { CallRecord } from './call-record.js';

/** A lease's balances: one on each meter that it reserved at admission, or that one of its calls has touched since. */
export class Balances {
  readonly all: Balance[];
  /** The records that have been charged or taken back, since the last event of a lease that has ended. */
  changed: CallRecord[] | undefined = undefined;
  readonly #pricing: Pricing;

  constructor(reserved: Balance[], pricing: Pricing) {
    this.all = reserved;
    this.#pricing = pricing;
  }

  find(entry: LimitEntry): Balance | undefined {
    return this.all.find((balance) => isSameMeter(balance.entry, entry));
  }

  /** The balance on the meter of `entry`, which starts empty if there is none. It is usually at `likelyIndex`. */
  on(entry: LimitEntry, likelyIndex: number): Balance {
    const likely = this.all[likelyIndex];
    const known = likely && isSameMeter(likely.entry, entry) ? likely : this.find(entry);
    if (known) return known;
    const balance = new Balance({ ...entry, charge: 0, hold: 0, margin: 0, opens: 0 });
    this.all.push(balance);
    return balance;
  }

  /** Adds a call to what has been spent on its meters, or takes it off. */
  setCharged(record: CallRecord, isCharged: boolean): void {
    if (record.isCharged === isCharged) return;
    record.isCharged = isCharged;
    this.changed?.push(record);
    record.entries.forEach((entry, index) => {
      const amount = record.amountOn(entry, this.#pricing);
      if (amount > 0) this.on(entry, index).spent += isCharged ? amount : -amount;
    });
  }
}

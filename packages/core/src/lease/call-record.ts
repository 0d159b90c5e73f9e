import type { Cost, Usage } from '@tokenweir/llm';
import { modelOf } from '../call.js';
import type { ChargeEvent, SettleEvent } from '../events.js';
import type { LimitEntry } from '../meters/entry.js';
import type { Reservation } from './reservation.js';
import { hasWork, NO_USAGE, sumOf } from './usage.js';

const NO_COST: Cost = { picodollars: 0, source: 'list', provider: undefined };

/** What is known of a call besides its usage. A `ChargeEvent` has the same fields. */
export interface Trip {
  readonly requestedModel?: string | undefined;
  readonly target?: string | undefined;
  status: number | undefined;
  durationMs: number | undefined;
}

/** One model call that has ended, as one party saw it. Several parties may each have a record of the same call. */
export class CallRecord {
  readonly seenBy: 'handler' | 'upstream' | 'response';
  /** It has the response's id and the canonical name of the model that served, where they are known. */
  readonly usage: Usage;
  /** Where the usage comes from. A `'hold'` is an estimate that counts on each token meter as what was reserved there. */
  readonly basis: 'report' | 'estimate' | 'hold';
  /** The call as it was asked for, and the meters on which it counts. */
  readonly reservation: Reservation;
  /** Whether the meters count it. They do not while another record stands for the same call. */
  isCharged = false;
  /** The latest `settle` event that listed it, with all the records of that event. */
  listing: { readonly event: SettleEvent; readonly records: readonly CallRecord[] } | undefined = undefined;
  /** The `charge` event that stands for it. */
  event: ChargeEvent | undefined = undefined;
  /** It is there if tokenweir sent the call, or saw it go by. */
  trip: Trip | undefined = undefined;
  /** Its price goes by the exact name of the model that served. */
  readonly #asReported: Usage;
  #cost: Cost | undefined;

  constructor(seenBy: CallRecord['seenBy'], usage: Usage, basis: CallRecord['basis'], reservation: Reservation) {
    this.seenBy = seenBy;
    const served = modelOf(usage.model);
    this.usage = served === usage.model ? usage : { ...usage, model: served };
    this.#asReported = usage;
    this.basis = basis;
    this.reservation = reservation;
  }

  /** The canonical name of the model that was asked for. */
  get model(): string | undefined {
    return this.reservation.call.caller.model;
  }

  get isEstimate(): boolean {
    return this.basis !== 'report';
  }

  /** A guess that nothing was used shows no call, as for a request that only read a profile or was refused. */
  get isCall(): boolean {
    return !this.isEstimate || this.seenBy === 'upstream' || hasWork(this.usage);
  }

  get tokens(): number {
    return this.usage.inputTokens + this.usage.outputTokens;
  }

  /** It is worked out once, and only on demand, as that may load the price list. */
  get cost(): Cost {
    const { call } = this.reservation;
    this.#cost ??= hasWork(this.usage) ? call.pricing.costOf(call, this.#asReported) : NO_COST;
    return this.#cost;
  }

  /** Adds it to what has been spent on its meters, or takes it off. */
  setCharged(isCharged: boolean): void {
    this.isCharged = isCharged;
    const { entries, balances } = this.reservation;
    for (let index = 0; index < entries.length; index++) {
      const amount = this.amountOn(entries[index]!);
      balances[index]!.spent += isCharged ? amount : -amount;
    }
  }

  /** What it comes to on the meter of one of its entries. Requests and slots are not usage, and come to 0. */
  amountOn({ limit, quota: { unit }, outputTokens: heldOutput }: LimitEntry): number {
    if (unit === 'requests' || unit === 'concurrency') return 0;
    if (unit === 'usd') return limit.priceOf(this.cost.picodollars);
    const { usage } = this;
    const input = limit.countCached ? usage.inputTokens : usage.inputTokens - usage.cacheReadTokens;
    const used = this.basis === 'hold' ? heldOutput : usage.outputTokens;
    const output = limit.chargeCap && this.tokens > 0 ? Math.max(used, heldOutput) : used;
    return unit === 'tokens' ? input + output : unit === 'inputTokens' ? input : output;
  }
}

export function totalOf(records: readonly CallRecord[]): Usage {
  return records.length === 1 ? records[0]!.usage : records.reduce((sum, { usage }) => sumOf(sum, usage), NO_USAGE);
}

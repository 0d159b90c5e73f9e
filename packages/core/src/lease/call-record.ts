import type { Pricing } from '@tokenweir/llm';
import { costOf, type Usage } from '@tokenweir/llm';
import type { AdmissionRequest } from '../admission-request.js';
import type { SettleEvent } from '../events.js';
import type { LimitEntry } from '../meters/entry.js';
import { NO_USAGE, sumOf } from './usage.js';

/** One model call that has ended, as one party saw it. Several parties may each have a record of the same call. */
export class CallRecord {
  readonly seenBy: 'handler' | 'upstream' | 'response';
  /** It has the response's id and the model that served, where they are known. */
  readonly usage: Usage;
  /** Where the usage comes from. A `'hold'` is an estimate that counts on each token meter as what was reserved there. */
  readonly basis: 'report' | 'estimate' | 'hold';
  /** The model that was asked for. */
  readonly model: string | undefined;
  /** The entries that name the meters on which it counts. */
  readonly entries: readonly LimitEntry[];
  /** Whether the meters count it. They do not while another record stands for the same call. */
  isCharged = false;
  /** The latest `settle` event that listed it, with all the records of that event. */
  listing: { readonly event: SettleEvent; readonly records: readonly CallRecord[] } | undefined = undefined;
  readonly #isModelUnconfirmed: boolean;
  #cost: number | undefined;

  constructor(
    seenBy: CallRecord['seenBy'],
    usage: Usage,
    basis: CallRecord['basis'],
    call: AdmissionRequest,
    entries: readonly LimitEntry[],
  ) {
    this.seenBy = seenBy;
    this.usage = usage;
    this.basis = basis;
    this.model = call.caller.model;
    this.#isModelUnconfirmed = call.hints.isModelUnconfirmed;
    this.entries = entries;
  }

  get isEstimate(): boolean {
    return this.basis !== 'report';
  }

  get tokens(): number {
    return this.usage.inputTokens + this.usage.outputTokens;
  }

  /** Its price in picodollars. That is worked out once, and only on demand, as it may load the price list. */
  cost(pricing: Pricing): number {
    if (this.tokens === 0) return 0;
    const { model, usage } = this;
    this.#cost ??= costOf(
      usage,
      this.#isModelUnconfirmed ? pricing.tariffOfUnconfirmed(model, usage.model) : pricing.tariffOf(model, usage.model),
    );
    return this.#cost;
  }

  /** What it comes to on the meter of one of its entries. Requests and slots are not usage, and come to 0. */
  amountOn({ limit, quota: { unit }, outputTokens: heldOutput }: LimitEntry, pricing: Pricing): number {
    if (unit === 'requests' || unit === 'concurrency') return 0;
    if (unit === 'usd') return this.cost(pricing);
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

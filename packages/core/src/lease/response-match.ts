import type { Usage } from '@tokenweir/llm';
import type { CallRecord } from './call-record.js';

type Figures = Pick<Usage, 'inputTokens' | 'outputTokens'>;

function addTo(sum: Figures, { inputTokens, outputTokens }: Figures, sign: number): void {
  sum.inputTokens += sign * inputTokens;
  sum.outputTokens += sign * outputTokens;
}

/** Whether a response had no usage, and a call with this much input probably produced it. */
export function mayHaveProduced(response: CallRecord, inputTokens: number): boolean {
  return response.isEstimate && inputTokens >= response.usage.inputTokens / 2;
}

/**
 * Decides whether a response only repeats the calls that were recorded: one of them, or their sum. If not, it stands for
 * a further call. The work for a record does not grow with their number.
 */
export class ResponseMatch {
  readonly response: CallRecord;
  readonly #isOneCall: boolean;
  #repeatsOne = false;
  /** Whether any record may be of the model that the response names. */
  #hasItsModel = false;
  /** What the distinct calls add up to, and what those of `upstream` do. */
  readonly #sum: Figures = { inputTokens: 0, outputTokens: 0 };
  readonly #upstreamSum: Figures = { inputTokens: 0, outputTokens: 0 };

  /** `isOneCall` is false for a request in no known format, whose input may have been split between several calls. */
  constructor(response: CallRecord, isOneCall: boolean, records: readonly CallRecord[]) {
    this.response = response;
    this.#isOneCall = isOneCall;
    for (const record of records) {
      this.noteRecord(record);
      if (record.isCharged) this.noteCharge(record);
    }
  }

  get isRepeat(): boolean {
    if (this.#repeatsOne) return true;
    if (this.response.isEstimate)
      return !this.#isOneCall && this.#hasItsModel && mayHaveProduced(this.response, this.#sum.inputTokens);
    return this.#hasFigures(this.#sum) || this.#hasFigures(this.#upstreamSum);
  }

  noteRecord(record: CallRecord): void {
    const { usage, seenBy, reservation } = record;
    if (seenBy === 'upstream') addTo(this.#upstreamSum, usage, 1);
    // The response's estimate may be too high in the same way as the call's was.
    const inputTokens = Math.max(usage.inputTokens, seenBy === 'upstream' ? reservation.call.countedTokens : 0);
    const isItsModel = !this.#isOtherModel(record);
    this.#hasItsModel ||= isItsModel;
    this.#repeatsOne ||= this.#hasFigures(usage) || (isItsModel && mayHaveProduced(this.response, inputTokens));
  }

  /** The record has just been charged, or taken back. */
  noteCharge({ usage, isCharged }: CallRecord): void {
    addTo(this.#sum, usage, isCharged ? 1 : -1);
  }

  /** Ids are not compared, because a gateway that translates a reply gives it a new one. */
  #hasFigures({ inputTokens, outputTokens }: Figures): boolean {
    return this.response.usage.inputTokens === inputTokens && this.response.usage.outputTokens === outputTokens;
  }

  #isOtherModel({ usage, model }: CallRecord): boolean {
    const named = this.response.usage.model;
    return named !== undefined && usage.model !== undefined && named !== usage.model && named !== model;
  }
}

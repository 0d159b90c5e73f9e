import type { Usage } from '@tokenweir/llm';
import type { Balances } from './balances.js';
import type { CallRecord } from './call-record.js';
import { Matcher } from './matcher.js';

export const NO_RECORDS: CallRecord[] = [];

const hasFigures = (usage: Usage, input: number, output: number): boolean =>
  usage.inputTokens === input && usage.outputTokens === output;

/**
 * The records of one lease. It charges those that are distinct calls to the lease's balances, so that each call is
 * charged once, however many parties saw it and in whatever order they said so.
 */
export class CallLog {
  /** The records of the handler and of `upstream`, oldest first. */
  records: CallRecord[] = NO_RECORDS;
  /** The records that follow from how the lease ended: its response, or estimates for want of any report. */
  implied: readonly CallRecord[] = NO_RECORDS;
  readonly #balances: Balances;
  /** It is needed only once both the handler and `upstream` have a record. */
  #matcher: Matcher | undefined;
  /** What the distinct `records` add up to, and what those of `upstream` do. */
  #input = 0;
  #output = 0;
  #upstreamInput = 0;
  #upstreamOutput = 0;
  /** The most input that any one call had, or was estimated at. A response's estimate may be too high in the same way. */
  #largestInput = 0;
  /** The usage that the response showed or was estimated at, and whether a record has the same figures. */
  #response: { usage: Usage; isEstimate: boolean; isOneCall: boolean; isRecorded: boolean } | undefined;

  constructor(balances: Balances) {
    this.#balances = balances;
  }

  /** `estimatedInput` is what the call was admitted for, if that is known. */
  add(record: CallRecord, estimatedInput = 0): void {
    this.#largestInput = Math.max(this.#largestInput, record.usage.inputTokens, estimatedInput);
    if (this.records === NO_RECORDS) this.records = [record];
    else this.records.push(record);
    if (record.seenBy === 'upstream') {
      this.#upstreamInput += record.usage.inputTokens;
      this.#upstreamOutput += record.usage.outputTokens;
    }
    if (this.#response) this.#response.isRecorded ||= this.#isResponse(record.usage);

    if (this.#matcher) {
      this.#matcher.add(record);
    } else if (record.seenBy === this.records[0]!.seenBy) {
      this.#setCharged(record, true);
    } else {
      this.#matcher = new Matcher((each, isCharged) => this.#setCharged(each, isCharged));
      for (const each of this.records) this.#matcher.add(each);
    }
  }

  /** Puts a better record of a call in the place of an earlier one, and matches all the records afresh. */
  replace(earlier: CallRecord, better: CallRecord): void {
    const records = this.records.map((record) => (record === earlier ? better : record));
    for (const record of this.records) this.#setCharged(record, false);
    this.records = NO_RECORDS;
    this.#matcher = undefined;
    this.#upstreamInput = 0;
    this.#upstreamOutput = 0;
    if (this.#response) this.#response.isRecorded = false;
    for (const record of records) this.add(record);
  }

  setResponse(usage: Usage, isEstimate: boolean, isOneCall: boolean): void {
    this.#response = { usage, isEstimate, isOneCall, isRecorded: false };
    this.#response.isRecorded = this.records.some((record) => this.#isResponse(record.usage));
  }

  /** Whether the response only repeats what is recorded: one call, or the sum of them. If not, it is a further call. */
  get accountsForResponse(): boolean {
    const { usage, isEstimate, isOneCall, isRecorded } = this.#response!;
    if (isRecorded || this.records.length === 0) return isRecorded;
    if (isEstimate) return this.mayHaveProduced(Math.max(this.#largestInput, isOneCall ? 0 : this.#input));
    return hasFigures(usage, this.#input, this.#output) || hasFigures(usage, this.#upstreamInput, this.#upstreamOutput);
  }

  /** Whether the response had no usage, and a call with this much input probably produced it. */
  mayHaveProduced(inputTokens: number): boolean {
    return this.#response!.isEstimate && inputTokens >= this.#response!.usage.inputTokens / 2;
  }

  setImplied(records: readonly CallRecord[]): void {
    if (records === this.implied) return;
    for (const record of this.implied) this.#balances.setCharged(record, false);
    for (const record of records) this.#balances.setCharged(record, true);
    this.implied = records;
  }

  /** Ids are not compared, because a gateway that translates a reply gives it a new one. */
  #isResponse({ inputTokens, outputTokens }: Usage): boolean {
    return hasFigures(this.#response!.usage, inputTokens, outputTokens);
  }

  #setCharged(record: CallRecord, isCharged: boolean): void {
    if (record.isCharged === isCharged) return;
    this.#balances.setCharged(record, isCharged);
    const sign = isCharged ? 1 : -1;
    this.#input += sign * record.usage.inputTokens;
    this.#output += sign * record.usage.outputTokens;
  }
}

import type { Usage } from '@tokenweir/llm';
import { type CallRecord, totalOf } from './call-record.js';
import { Matcher } from './matcher.js';
import { ResponseMatch } from './response-match.js';

export const NO_RECORDS: CallRecord[] = [];

/** The list with one more record. Most lists get only one, for which `push` would set aside room for seventeen. */
function withRecord(list: CallRecord[], record: CallRecord): CallRecord[] {
  if (list === NO_RECORDS) return [record];
  list.push(record);
  return list;
}

/**
 * The records of one lease. It charges those that are distinct calls, so that each call is charged once, however many
 * parties saw it and in whatever order they said so.
 */
export class CallLog {
  /** The records of the handler and of `upstream`, oldest first. */
  records: CallRecord[] = NO_RECORDS;
  /** The records that follow from how the lease ended: its response, or estimates for want of any report. */
  implied: readonly CallRecord[] = NO_RECORDS;
  #changed: CallRecord[] = NO_RECORDS;
  /** Each of these is needed only once a second party has reported. */
  #matcher: Matcher | undefined;
  #responseMatch: ResponseMatch | undefined;

  /** The records that stand for a call each. With one party's records alone, that is all of them. */
  get charged(): readonly CallRecord[] {
    if (this.records.length === 0) return this.implied;
    if (!this.#matcher && this.implied.length === 0) return this.records.slice();
    return [...this.records, ...this.implied].filter(({ isCharged }) => isCharged);
  }

  add(record: CallRecord): void {
    this.records = withRecord(this.records, record);
    this.#responseMatch?.noteRecord(record);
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
    this.#matcher = undefined;
    this.#responseMatch = undefined;
    for (const record of this.records) this.#setCharged(record, false);
    this.records = NO_RECORDS;
    for (const record of records) this.add(record);
  }

  /** Whether the response only repeats what is recorded. */
  accountsFor(response: CallRecord, isOneCall: boolean): boolean {
    if (this.records.length === 0) return false;
    if (this.#responseMatch?.response !== response) {
      this.#responseMatch = new ResponseMatch(response, isOneCall, this.records);
    }
    return this.#responseMatch.isRepeat;
  }

  /** Those of `calls` that have the figures of no recorded call. There are none if one record has their sum. */
  notAmong(calls: readonly CallRecord[]): readonly CallRecord[] {
    if (this.records.length === 0) return calls;
    const figuresOf = ({ inputTokens, outputTokens }: Usage): string => `${inputTokens} ${outputTokens}`;
    const recorded = new Set(this.records.map(({ usage }) => figuresOf(usage)));
    if (recorded.has(figuresOf(totalOf(calls)))) return NO_RECORDS;
    return calls.filter(({ usage }) => !recorded.has(figuresOf(usage)));
  }

  setImplied(records: readonly CallRecord[]): void {
    if (records === this.implied) return;
    for (const record of this.implied) this.#change(record, false);
    for (const record of records) this.#change(record, true);
    this.implied = records;
  }

  /** Gives the records that have been charged or taken back since it was last asked. */
  takeChanged(): readonly CallRecord[] {
    const changed = this.#changed;
    this.#changed = NO_RECORDS;
    return changed;
  }

  #setCharged(record: CallRecord, isCharged: boolean): void {
    if (record.isCharged === isCharged) return;
    this.#change(record, isCharged);
    this.#responseMatch?.noteCharge(record);
  }

  #change(record: CallRecord, isCharged: boolean): void {
    record.setCharged(isCharged);
    this.#changed = withRecord(this.#changed, record);
  }
}

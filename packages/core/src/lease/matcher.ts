import type { Usage } from '@tokenweir/llm';
import { type CallRecord, totalOf } from './call-record.js';

/** The ways in which a handler's report can name a call, from the most exact to the least. */
const BY_ID = 0;
const BY_SERVED_MODEL = 1;
const BY_REQUESTED_MODEL = 2;
const BY_FIGURES = 3;

/** With more calls than this, a report can be the sum of all of them, but no longer the sum of only some. */
const MAX_CALLS_TO_COMBINE = 8;

type Figures = Pick<Usage, 'inputTokens' | 'outputTokens'>;

function figuresKey({ inputTokens, outputTokens }: Figures, model: string | undefined): string {
  return `${inputTokens} ${outputTokens} ${model ?? ''}`;
}

/** A handler's report has one key, which is the most exact that it can give. */
function keyOfReport({ usage }: CallRecord): string {
  return usage.id === undefined ? figuresKey(usage, usage.model) : `id ${usage.id}`;
}

/** The keys of the reports that could mean this call, by exactness. */
function keysOfCall({ usage, model }: CallRecord): (string | undefined)[] {
  const keys = [];
  keys[BY_ID] = usage.id && `id ${usage.id}`;
  keys[BY_SERVED_MODEL] = usage.model && figuresKey(usage, usage.model);
  keys[BY_REQUESTED_MODEL] = model && figuresKey(usage, model);
  keys[BY_FIGURES] = figuresKey(usage, undefined);
  return keys;
}

function addTo(lists: Map<string, CallRecord[]>, key: string, record: CallRecord): void {
  const list = lists.get(key);
  if (list) list.push(record);
  else lists.set(key, [record]);
}

/**
 * Pairs the handler's reports with the calls that `upstream` saw, one to one. A more exact report takes a call over from
 * a less exact one, which then looks for another. So the same pairs come about in whatever order the records arrive.
 * The work for a record does not grow with their number, because a batch can put any number of calls on one lease.
 */
export class Matcher {
  readonly #setCharged: (record: CallRecord, isCharged: boolean) => void;
  /** The calls by exactness and key, and the reports that have no call by key. */
  readonly #calls = Array.from({ length: BY_FIGURES + 1 }, () => new Map<string, CallRecord[]>());
  readonly #unpairedReports = new Map<string, CallRecord[]>();
  readonly #pairs = new Map<CallRecord, { readonly report: CallRecord; readonly exactness: number }>();
  /** The calls that have no report, their sum, and the models that a report of a sum may name. */
  readonly #unpairedCalls = new Set<CallRecord>();
  readonly #sum = { inputTokens: 0, outputTokens: 0 };
  readonly #models = new Set<string | undefined>([undefined]);
  #reportsOfSums: CallRecord[] = [];

  /** `setCharged` is told which records stand for a call of their own, and which repeat another. */
  constructor(setCharged: (record: CallRecord, isCharged: boolean) => void) {
    this.#setCharged = setCharged;
  }

  add(record: CallRecord): void {
    for (const report of this.#reportsOfSums) this.#setCharged(report, true);
    if (record.seenBy === 'upstream') this.#addCall(record);
    else this.#addReport(record);
    this.#reportsOfSums = this.#findReportsOfSums();
    for (const report of this.#reportsOfSums) this.#setCharged(report, false);
  }

  #addCall(call: CallRecord): void {
    this.#models.add(call.model).add(call.usage.model);
    this.#setCharged(call, true);
    this.#unpairedCalls.add(call);
    this.#addToSum(call, 1);
    for (const [exactness, key] of keysOfCall(call).entries()) {
      if (!key) continue;
      addTo(this.#calls[exactness]!, key, call);
      const report = this.#pairs.has(call) ? undefined : this.#unpairedReports.get(key)?.pop();
      if (report) this.#pair(call, report, exactness);
    }
  }

  #addReport(report: CallRecord): void {
    const key = keyOfReport(report);
    for (const [exactness, byKey] of this.#calls.entries()) {
      // A call never goes back to a less exact report, so one that this key cannot take now is dropped from its list.
      for (let call = byKey.get(key)?.pop(); call; call = byKey.get(key)?.pop()) {
        const rival = this.#pairs.get(call);
        if (rival && rival.exactness <= exactness) continue;
        this.#pair(call, report, exactness);
        if (rival) this.#addReport(rival.report);
        return;
      }
    }
    addTo(this.#unpairedReports, key, report);
    this.#setCharged(report, true);
  }

  /** Upstream's record is the one that is charged, as it has the provider's own figures. An estimate gives way, though. */
  #pair(call: CallRecord, report: CallRecord, exactness: number): void {
    if (this.#unpairedCalls.delete(call)) this.#addToSum(call, -1);
    this.#pairs.set(call, { report, exactness });
    const isReportBetter = call.isEstimate && exactness === BY_ID;
    this.#setCharged(call, !isReportBetter);
    this.#setCharged(report, isReportBetter);
  }

  #addToSum({ usage }: CallRecord, sign: number): void {
    this.#sum.inputTokens += sign * usage.inputTokens;
    this.#sum.outputTokens += sign * usage.outputTokens;
  }

  /** The unpaired reports that are each the sum of several unpaired calls. No call is part of two sums. */
  #findReportsOfSums(): CallRecord[] {
    const reports: CallRecord[] = [];
    const count = this.#unpairedCalls.size;
    const reportOf = (sum: Figures): CallRecord | undefined =>
      [...this.#models]
        .map((model) => this.#unpairedReports.get(figuresKey(sum, model))?.findLast((each) => !reports.includes(each)))
        .findLast((report) => report !== undefined);
    if (count > MAX_CALLS_TO_COMBINE) return [reportOf(this.#sum) ?? []].flat();

    // Each bit of `subset` stands for one call.
    const calls = [...this.#unpairedCalls];
    let taken = 0;
    for (let subset = 2 ** count - 1; subset > 0; subset--) {
      const members = subset & taken ? [] : calls.filter((_, index) => subset & (1 << index));
      const report = members.length > 1 ? reportOf(totalOf(members)) : undefined;
      if (!report) continue;
      reports.push(report);
      taken |= subset;
    }
    return reports;
  }
}

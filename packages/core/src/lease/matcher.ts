import type { Usage } from '@tokenweir/llm';
import type { CallRecord } from './call-record.js';

/** The ways in which a handler's report can name a call, from the most exact to the least. */
const BY_ID = 0;
const BY_MODEL_AND_FIGURES = 1;
const BY_FIGURES = 2;

type Figures = Pick<Usage, 'inputTokens' | 'outputTokens'>;

function figuresKey({ inputTokens, outputTokens }: Figures, model = ''): string {
  return `${inputTokens} ${outputTokens} ${model}`;
}

function exactnessOf({ usage }: CallRecord): number {
  return usage.id !== undefined ? BY_ID : usage.model !== undefined ? BY_MODEL_AND_FIGURES : BY_FIGURES;
}

/** A handler's report has one key, which is the most exact that it can give. */
function keyOfReport({ usage }: CallRecord): string {
  return usage.id === undefined ? figuresKey(usage, usage.model) : `id ${usage.id}`;
}

/** The keys of all reports that could mean this call, by exactness. */
function keysOfCall({ usage, model }: CallRecord): string[][] {
  const models = [usage.model, model].filter((name) => name !== undefined);
  return [
    usage.id === undefined ? [] : [`id ${usage.id}`],
    models.map((name) => figuresKey(usage, name)),
    [figuresKey(usage)],
  ];
}

/** Records by key. */
class Index {
  readonly #records = new Map<string, CallRecord[]>();

  add(key: string, record: CallRecord): void {
    const records = this.#records.get(key);
    if (records) records.push(record);
    else this.#records.set(key, [record]);
  }

  last(key: string): CallRecord | undefined {
    return this.#records.get(key)?.at(-1);
  }

  take(key: string): CallRecord | undefined {
    return this.#records.get(key)?.pop();
  }
}

/**
 * Pairs the handler's reports with the calls that `upstream` saw, one to one. A more exact report takes a call over from
 * a less exact one, which then looks for another. So the same pairs come about in whatever order the records arrive.
 * Each record takes constant time, because a batch can put any number of calls on one lease.
 */
export class Matcher {
  readonly #setCharged: (record: CallRecord, isCharged: boolean) => void;
  readonly #calls = new Index();
  readonly #unpairedReports = new Index();
  /** The report of each call that has one. */
  readonly #reportOf = new Map<CallRecord, CallRecord>();
  /** The sum of the calls that have no report, and the models of all calls. */
  readonly #unpaired = { count: 0, inputTokens: 0, outputTokens: 0 };
  readonly #models = new Set<string | undefined>([undefined]);
  /** A report that stands for all the unpaired calls together. */
  #reportOfSum: CallRecord | undefined;

  /** `setCharged` is told which records stand for a call of their own, and which repeat another. */
  constructor(setCharged: (record: CallRecord, isCharged: boolean) => void) {
    this.#setCharged = setCharged;
  }

  add(record: CallRecord): void {
    if (this.#reportOfSum) this.#setCharged(this.#reportOfSum, true);
    if (record.seenBy === 'upstream') this.#addCall(record);
    else this.#addReport(record);
    this.#reportOfSum = this.#findReportOfSum();
    if (this.#reportOfSum) this.#setCharged(this.#reportOfSum, false);
  }

  #addCall(call: CallRecord): void {
    this.#models.add(call.model).add(call.usage.model);
    this.#countUnpaired(call, 1);
    const keys = keysOfCall(call).flat();
    for (const key of keys) this.#calls.add(key, call);
    const waitingKey = keys.find((key) => this.#unpairedReports.last(key));
    if (waitingKey === undefined) this.#setCharged(call, true);
    else this.#pair(call, this.#unpairedReports.take(waitingKey)!);
  }

  #addReport(report: CallRecord): void {
    const key = keyOfReport(report);
    // A call that has a report at least as exact can never be taken over by this key, so it leaves the index here.
    for (let call = this.#calls.take(key); call; call = this.#calls.take(key)) {
      const rival = this.#reportOf.get(call);
      if (rival && exactnessOf(rival) <= exactnessOf(report)) continue;
      this.#pair(call, report);
      if (rival) this.#addReport(rival);
      return;
    }
    this.#unpairedReports.add(key, report);
    this.#setCharged(report, true);
  }

  /** Upstream's record is the one that is charged, as it has the provider's own figures. An estimate gives way, though. */
  #pair(call: CallRecord, report: CallRecord): void {
    if (!this.#reportOf.has(call)) this.#countUnpaired(call, -1);
    this.#reportOf.set(call, report);
    const isReportBetter = call.isEstimate && exactnessOf(report) === BY_ID;
    this.#setCharged(call, !isReportBetter);
    this.#setCharged(report, isReportBetter);
  }

  #countUnpaired({ usage }: CallRecord, sign: number): void {
    this.#unpaired.count += sign;
    this.#unpaired.inputTokens += sign * usage.inputTokens;
    this.#unpaired.outputTokens += sign * usage.outputTokens;
  }

  #findReportOfSum(): CallRecord | undefined {
    if (this.#unpaired.count < 2) return undefined;
    const reports = [...this.#models].map((model) => this.#unpairedReports.last(figuresKey(this.#unpaired, model)));
    return reports.findLast((report) => report !== undefined);
  }
}

import { FORMATS } from '../formats/index.js';
import { fields, isObject, parseJson, textOf } from '../json.js';
import { countTokens } from '../text/count.js';
import type { Usage } from '../usage.js';
import { type Chunk, type Framing, framingFor, PLAIN } from './framing.js';
import { BYTES_PER_TOKEN, type CountTexts, OutputSample } from './output-sample.js';

/** Passes over nearly every stream event without parsing it. */
const MAY_REPORT_USAGE = /"usage(?:Metadata)?"\s*:\s*\{|eval_count"/;
/** Running totals make earlier reports redundant. A few are kept, as a candidate may turn out to hold none. */
const RECENT_REPORTS = 3;
/** The events that a stream may send before its answer begins: openings, keep-alives and summaries of reasoning. */
const BEFORE_ANSWER = [
  /"type"\s*:\s*"(message_start|ping|content_block_st|thinking|signature|start|reasoning)/,
  /"type"\s*:\s*"response\.(?!output_text|\w*arguments|completed|incomplete)/,
  /"content"\s*:\s*""|"choices"\s*:\s*\[\s*\]/,
];
/** What tells such an event apart comes within this many characters. */
const EVENT_HEAD_LENGTH = 500;

/** Reads usage from a response as it goes by, in bounded memory: JSON, server-sent events or NDJSON. */
export class ResponseReader {
  hasDocuments = false;
  /** When the answer began, by the clock that the reader was given. */
  answeredAt: number | undefined;
  /** Whether the latest usage came before the answer began, and so has only opening figures. */
  isUsageFromOpening = false;
  readonly #now: () => number;
  #firstDocument: string | undefined;
  #framing: Framing | undefined;
  /** Documents that may report usage: the first, then the latest few. */
  readonly #reports: string[] = [];
  readonly #output = new OutputSample();
  #length = 0;
  #documentsSinceReport = 0;

  constructor(now: () => number = Date.now) {
    this.#now = now;
  }

  /** Whether the stream went on after its latest report, for longer than a closing event or two. */
  get hasOutrunUsage(): boolean {
    return this.#documentsSinceReport > 2;
  }

  get isEventStream(): boolean {
    return this.#framing?.isEventStream ?? false;
  }

  write(chunk: Chunk): void {
    this.#length += chunk.length;
    this.#framing ??= framingFor(chunk, (json, skippedBytes) => this.#onDocument(json, skippedBytes));
    this.#framing?.write(chunk);
    if (this.#framing === PLAIN) this.answeredAt ??= this.#now();
  }

  end(): void {
    this.#framing?.flush?.();
  }

  /** The usage reported so far. */
  usage(): Usage | undefined {
    let usage: Usage | undefined;
    for (const json of this.#reports) {
      const document = parseJson(json);
      if (!isObject(document)) continue;
      for (const format of FORMATS) {
        const reported = format.readUsage?.(document, usage);
        if (reported) {
          usage = reported;
          break;
        }
      }
    }
    return usage;
  }

  /** What a background response says of itself, even before it has any usage. */
  storedResponse(): { id: string | undefined; status: string | undefined } {
    const document = fields(parseJson(this.#firstDocument ?? ''));
    const { id, status } = fields(document.response ?? document.interaction ?? document);
    return { id: textOf(id), status: textOf(status) };
  }

  /** An estimate of the output so far. */
  outputTokens(count: CountTexts = (texts) => countTokens(texts, 'o200k_base')): number {
    return this.hasDocuments ? this.#output.tokens(count) : Math.ceil(this.#length / BYTES_PER_TOKEN);
  }

  #onDocument(json: string, skippedBytes: number): void {
    this.hasDocuments = true;
    this.#firstDocument ??= json;
    if (this.answeredAt === undefined && !(this.isEventStream && isBeforeAnswer(json))) this.answeredAt = this.#now();
    this.#output.add(json, skippedBytes);
    this.#documentsSinceReport++;
    if (!MAY_REPORT_USAGE.test(json)) return;
    this.#documentsSinceReport = 0;
    this.isUsageFromOpening = this.answeredAt === undefined;
    if (this.#reports.push(json) > 1 + RECENT_REPORTS) this.#reports.splice(1, 1);
  }
}

function isBeforeAnswer(json: string): boolean {
  const head = json.slice(0, EVENT_HEAD_LENGTH);
  return BEFORE_ANSWER.some((pattern) => pattern.test(head));
}

/** The usage in a whole response, JSON or streamed, or `undefined` if it reports none. */
export function readUsage(text: string | Uint8Array): Usage | undefined {
  const reader = new ResponseReader();
  reader.write(typeof text === 'string' ? text : Buffer.from(text.buffer, text.byteOffset, text.byteLength));
  reader.end();
  return reader.usage();
}

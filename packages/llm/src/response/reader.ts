import { asBuffer } from '@tokenweir/common';
import { usageInHeaders } from '../formats/bedrock-invoke.js';
import { usageIn } from '../formats/index.js';
import { fields, parseJson, textOf } from '../json.js';
import { countInAnyEncoding } from '../text/count.js';
import { type ReportedUsage, tierOf, type Usage, type UsageReading, withInput } from '../usage.js';
import { type Chunk, type Framing, framingFor, PLAIN } from './framing.js';
import { BYTES_PER_TOKEN, type CountTexts, OutputSample } from './output-sample.js';

/** Passes over nearly every stream event without parsing it. */
const MAY_REPORT_USAGE =
  /"(?:usage(?:Metadata)?|timings|billed_units|amazon-bedrock-invocationMetrics)"\s*:\s*\{|eval_count"/;
/** Running totals make earlier reports redundant. A few are kept, as a candidate may turn out to hold none. */
const RECENT_REPORTS = 3;
/** The events that a stream may send before its answer begins: openings, keep-alives and summaries of reasoning. */
const BEFORE_ANSWER = [
  /"type"\s*:\s*"(message_start|ping|content_block_st|thinking|signature|start|reasoning)/,
  /"type"\s*:\s*"response\.(?!output_text|\w*arguments|completed|incomplete)/,
  /"content"\s*:\s*""|^\{("p":"\w*",)?"role"|"choices"\s*:\s*\[\s*\]/,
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
  /** Gives a header of the response, by its name in lower case. */
  header: ((name: string) => unknown) | undefined;
  readonly #now: () => number;
  #isBinary = false;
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
    if (this.#length === 0) this.#isBinary = isBinary(chunk);
    this.#length += chunk.length;
    this.#framing ??= framingFor(chunk, (json, skippedBytes) => this.#onDocument(json, skippedBytes));
    this.#framing?.write(chunk);
    if (this.#framing === PLAIN) this.answeredAt ??= this.#now();
  }

  end(): void {
    this.#framing?.flush?.();
  }

  /** The usage reported so far. A report that is nonsense leaves none. */
  usage(): ReportedUsage | undefined {
    let usage: ReportedUsage | undefined;
    const update = (reading: UsageReading): void => {
      if (reading !== undefined) usage = reading ?? undefined;
    };
    for (const json of this.#reports) update(usageIn(fields(parseJson(json)), usage));
    if (this.header) update(usageInHeaders(this.header, usage));
    return usage;
  }

  /** The model and tier that a reply names, even if it has no usage. */
  served(): Pick<Usage, 'model' | 'tier'> {
    const document = fields(parseJson(this.#firstDocument ?? ''));
    const { model, modelVersion, service_tier } = fields(
      document.type === 'response.created' ? document.response : document,
    );
    return { model: textOf(model ?? modelVersion) || undefined, tier: tierOf(service_tier) };
  }

  /** What a background response says of itself, even before it has any usage. */
  storedResponse(): { id: string | undefined; status: string | undefined } {
    const document = fields(parseJson(this.#firstDocument ?? ''));
    const { id, status } = fields(document.response ?? document.interaction ?? document);
    return { id: textOf(id), status: textOf(status) };
  }

  /** An estimate of the output so far. The size of audio or an image says nothing of tokens. */
  outputTokens(count: CountTexts = countInAnyEncoding): number {
    if (this.hasDocuments) return this.#output.tokens(count);
    return this.#isBinary ? 0 : Math.ceil(this.#length / BYTES_PER_TOKEN);
  }

  #onDocument(json: string, skippedBytes: number): void {
    this.hasDocuments = true;
    // A whole reply may have its usage under any name, and is parsed only once in any case.
    const mayBeWhole = this.#firstDocument === undefined && !this.isEventStream;
    this.#firstDocument ??= json;
    if (this.answeredAt === undefined && !(this.isEventStream && isBeforeAnswer(json))) this.answeredAt = this.#now();
    this.#output.add(json, skippedBytes);
    this.#documentsSinceReport++;
    if (!mayBeWhole && !MAY_REPORT_USAGE.test(json)) return;
    this.#documentsSinceReport = 0;
    this.isUsageFromOpening = this.answeredAt === undefined;
    if (this.#reports.push(json) > 1 + RECENT_REPORTS) this.#reports.splice(1, 1);
  }
}

function isBeforeAnswer(json: string): boolean {
  const head = json.slice(0, EVENT_HEAD_LENGTH);
  return BEFORE_ANSWER.some((pattern) => pattern.test(head));
}

/** Whether bytes are anything but text. The last few may be part of a character that the next chunk ends. */
function isBinary(chunk: Chunk): boolean {
  if (typeof chunk === 'string') return false;
  // biome-ignore lint/suspicious/noControlCharactersInRegex: they are what tells binary data from text
  return /[\0-\x08\ufffd]./s.test(chunk.toString('utf8', 0, EVENT_HEAD_LENGTH));
}

/** The usage in a whole response, JSON or streamed, or `undefined` if it reports none. Bedrock may have it in `headers`. */
export function readUsage(
  text: string | Uint8Array,
  headers?: Headers | Readonly<Record<string, unknown>>,
): Usage | undefined {
  const reader = new ResponseReader();
  const known = headers && new Headers(headers as Headers);
  reader.header = known && ((name) => known.get(name));
  reader.write(typeof text === 'string' ? text : asBuffer(text));
  reader.end();
  const usage = reader.usage();
  return usage && withInput(usage);
}

import { asBuffer, copyOf } from '@tokenweir/common';
import { fallbackBlockIn } from '../formats/anthropic-refusals.js';
import { usageInHeaders } from '../formats/bedrock-invoke.js';
import { usageIn } from '../formats/index.js';
import { fields, type JsonObject, parseJson, textOf } from '../json.js';
import { countInAnyEncoding } from '../text/count.js';
import { type ReportedUsage, tierOf, type Usage, type UsageReading, withInput } from '../usage.js';
import type { Framing } from './documents.js';
import type { Chunk } from './event-parser.js';
import { framingFor, PLAIN } from './framing.js';
import { BYTES_PER_TOKEN, type CountTexts, DocumentOutput, MAX_USUAL_LENGTH, PlainOutput } from './output.js';

/** Matches at the opening brace of an object that may be a usage. */
const AFTER_USAGE_NAME =
  /(?<="(?:usage(?:Metadata)?|timings|billed_units|gateway|amazon-bedrock-invocationMetrics)"\s*:\s*)/y;
/** Running totals make earlier reports redundant. A few are kept, as a candidate may turn out to hold none. */
const RECENT_REPORTS = 3;
/** No chain of Claude's fallback models is longer. */
const MAX_FALLBACKS = 8;
/** The events that a stream may send before its answer begins: openings, keep-alives and summaries of reasoning. */
const BEFORE_ANSWER = [
  /"type"\s*:\s*"(message_start|ping|content_block_st|thinking|signature|start|reasoning|stream-start|response-metadata)/,
  /"type"\s*:\s*"response\.(?!output_text|\w*arguments|completed|incomplete)/,
  /"content"\s*:\s*""|^\{("p":"\w*",)?"role"|"choices"\s*:\s*\[\s*\]/,
];
/** Events that only keep the connection open. They are shorter than `KEEP_ALIVE_LENGTH`. */
const KEEP_ALIVE = /"(ping|keep_?alive)"/;
const KEEP_ALIVE_LENGTH = 64;
const MAY_BE_ERROR = /"error"\s*:\s*[{"]|"type"\s*:\s*"(error|response\.failed)"/;
/** The events that open a stream, before the model has produced anything. A chat's has a role, and nothing else that is not empty. */
const OPENING = [
  /"type"\s*:\s*"(message_start|stream-start|response-metadata|response\.(created|in_progress|queued))"/,
  /"delta"\s*:\s*\{\s*(("role"\s*:\s*"\w+"|"\w+"\s*:\s*(""|null|\[\]))\s*(,\s*)?)+\}/,
  /"choices"\s*:\s*\[\s*\]/,
];
/** How Anthropic's and OpenAI's streams say that one of their own tools has begun. */
const HOSTED_TOOL =
  /"type"\s*:\s*"(?:(?:server|mcp)_tool_use"(?:.*?"name"\s*:\s*"(\w+)")?|response\.(\w+)_call\.in_progress")/;
/** What tells such an event apart comes within this many characters. */
const EVENT_HEAD_LENGTH = 500;

/** Frameworks label any stream `application/octet-stream`, text included, so that type is not among these. */
const BINARY_TYPE = /^\s*((audio|image|video)\/|application\/(pdf|zip|ogg|vnd\.amazon\.eventstream))/i;

/** What the first document says of the whole response. */
interface Opening {
  readonly served: Pick<Usage, 'model' | 'tier'>;
  readonly stored: { readonly id: string | undefined; readonly status: string | undefined };
}

/** Reads usage from a response as it goes by, in bounded memory: JSON, server-sent events or NDJSON. */
export class ResponseReader {
  hasDocuments = false;
  /** It grows with each document that is no keep-alive, and with each chunk of a response that has no documents. */
  progress = 0;
  /** Whether anything has come but keep-alives and the events that open a stream. */
  hasOutput = false;
  /** An error that has come in place of any output. */
  openingError: string | undefined;
  /** Whether one of the provider's own tools has begun, and how many of those that have a fee. */
  hasHostedTool = false;
  readonly fees: { webSearches?: number; fileSearches?: number } = {};
  /** When the answer began, by the clock that the reader was given. */
  answeredAt: number | undefined;
  /** Whether the latest usage came before the answer began, and so has only opening figures. */
  isUsageFromOpening = false;
  /** Gives a header of the response, by its name in lower case. */
  header: ((name: string) => unknown) | undefined;
  readonly #now: () => number;
  #isBinary = false;
  /** The first document. A long event repeats the request's instructions, so only what it says of the response is kept. */
  #opening: string | Opening = '';
  #framing: Framing | undefined;
  /** Documents that may report usage: the first, then the latest few. */
  readonly #reports: string[] = [];
  /** A stream says why a model declined in an event of its own, long before the usage that depends on it. */
  #fallbacks: JsonObject[] | undefined;
  readonly #output = new DocumentOutput();
  /** The size of the response, while it has no documents. */
  #bytes = 0;
  #plainOutput: PlainOutput | undefined;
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
    if (this.#bytes === 0) this.#isBinary = BINARY_TYPE.test(String(this.header?.('content-type')));
    if (!this.hasDocuments) this.#bytes += Buffer.byteLength(chunk);
    this.#framing ??= framingFor(chunk, (json, skippedBytes) => this.#onDocument(json, skippedBytes));
    this.#framing?.write(chunk);
    if (this.#mayBePlainText) {
      this.#plainOutput ??= new PlainOutput();
      this.#plainOutput.write(chunk);
    }
    if (this.#framing !== PLAIN) return;
    this.answeredAt ??= this.#now();
    this.progress++;
    this.hasOutput = true;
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
    for (const json of this.#reports) {
      const document = fields(parseJson(json));
      update(usageIn(this.#fallbacks ? { ...document, content: this.#fallbacks } : document, usage));
    }
    if (this.header) update(usageInHeaders(this.header, usage));
    return usage;
  }

  /** The model and tier that a reply names, even if it has no usage. */
  served(): Opening['served'] {
    return this.#readOpening().served;
  }

  /** What a background response says of itself, even before it has any usage. */
  storedResponse(): Opening['stored'] {
    return this.#readOpening().stored;
  }

  /** The documents that may report usage. They include a whole reply, and the last event of a Responses stream. */
  get reports(): readonly string[] {
    return this.#reports;
  }

  /** An estimate of the output so far. The size of audio or an image says nothing of tokens. */
  outputTokens(count: CountTexts = countInAnyEncoding): number {
    if (this.hasDocuments) return this.#output.tokens(count) + this.#strayTokens;
    return this.#isBinary ? 0 : (this.#plainOutput?.tokens(count) ?? Math.ceil(this.#bytes / BYTES_PER_TOKEN));
  }

  /** Text can begin as an event stream or JSON does, and is then known only by having no documents. */
  get #mayBePlainText(): boolean {
    if (this.hasDocuments || this.#isBinary) return false;
    return this.#framing === PLAIN || this.isEventStream || this.#strayTokens > 0;
  }

  /** The tokens of any text outside the documents. */
  get #strayTokens(): number {
    return Math.floor((this.#framing?.strayLength?.() ?? 0) / BYTES_PER_TOKEN);
  }

  #readOpening(): Opening {
    return typeof this.#opening === 'string' ? openingOf(this.#opening) : this.#opening;
  }

  #readFirstEvents(json: string): void {
    this.openingError = errorIn(json, this.isEventStream);
    this.hasOutput = this.openingError === undefined && !isOpening(json);
  }

  #noteHostedTool(json: string): void {
    const [isTool, name, responsesName = name] = HOSTED_TOOL.exec(json.slice(0, EVENT_HEAD_LENGTH)) ?? [];
    if (!isTool) return;
    this.hasHostedTool = true;
    const fee =
      responsesName === 'web_search' ? 'webSearches' : responsesName === 'file_search' ? 'fileSearches' : undefined;
    if (fee) this.fees[fee] = (this.fees[fee] ?? 0) + 1;
  }

  #onDocument(json: string, skippedBytes: number): void {
    const isFirst = !this.hasDocuments;
    this.hasDocuments = true;
    this.#plainOutput = undefined;
    const isKeepAlive = json.length < KEEP_ALIVE_LENGTH && KEEP_ALIVE.test(json);
    if (!isKeepAlive) this.progress++;
    if (!isKeepAlive && !this.hasOutput && this.openingError === undefined) this.#readFirstEvents(json);
    if (json.includes('_tool_use"') || json.includes('_call.in_progress"')) this.#noteHostedTool(json);
    // A whole reply may have its usage under any name, and is parsed only once in any case.
    const mayBeWhole = isFirst && !this.isEventStream;
    if (mayBeWhole) this.#opening = json;
    else if (isFirst) this.#opening = json.length > MAX_USUAL_LENGTH ? openingOf(json) : copyOf(json);
    if (this.answeredAt === undefined && !(this.isEventStream && isBeforeAnswer(json))) this.answeredAt = this.#now();
    if (!isKeepAlive) this.#output.add(json, skippedBytes, mayBeWhole);
    this.#documentsSinceReport++;
    const fallback = mayBeWhole ? undefined : fallbackBlockIn(json);
    if (fallback) this.#fallbacks = [...(this.#fallbacks ?? []), fallback].slice(0, MAX_FALLBACKS);
    if (!mayBeWhole && !mayReportUsage(json)) return;
    this.#documentsSinceReport = 0;
    this.isUsageFromOpening = this.answeredAt === undefined;
    if (this.#reports.push(this.isEventStream ? copyOf(json) : json) > 1 + RECENT_REPORTS) this.#reports.splice(1, 1);
  }
}

function openingOf(json: string): Opening {
  const document = fields(parseJson(json));
  const { model, modelVersion, service_tier } = fields(
    document.type === 'response.created' ? document.response : document,
  );
  const { id, status } = fields(document.response ?? document.interaction ?? document);
  return {
    served: { model: textOf(model ?? modelVersion) || undefined, tier: tierOf(service_tier) },
    stored: { id: textOf(id), status: textOf(status) },
  };
}

/** Passes over nearly every stream event without parsing it. Searching for rare characters is quicker than one pattern. */
function mayReportUsage(json: string): boolean {
  for (let index = json.indexOf('{', 1); index !== -1; index = json.indexOf('{', index + 1)) {
    if (json[index - 1] === '[') continue;
    AFTER_USAGE_NAME.lastIndex = index;
    if (AFTER_USAGE_NAME.test(json)) return true;
  }
  // Ollama's counts, such as `eval_count`, are in no object of their own.
  return json.includes('val_count"');
}

/** A stored response that has failed has an `error` too, but is an answer all the same. So is any that was billed. */
function errorIn(json: string, isEvent: boolean): string | undefined {
  if (!MAY_BE_ERROR.test(json.slice(0, EVENT_HEAD_LENGTH))) return undefined;
  const { type, error, status, usage, response } = fields(parseJson(json));
  if (isEvent && type === 'response.failed') {
    const failed = fields(response);
    return fields(failed.usage).output_tokens ? undefined : JSON.stringify({ error: failed.error ?? {} });
  }
  return (type === 'error' || Boolean(error)) && typeof status !== 'string' && !usage ? json : undefined;
}

/** Some hosts sort an event's fields, which puts its type last. */
function isOpening(json: string): boolean {
  const ends = json.slice(0, EVENT_HEAD_LENGTH) + json.slice(EVENT_HEAD_LENGTH).slice(-EVENT_HEAD_LENGTH);
  return OPENING.some((pattern) => pattern.test(ends));
}

function isBeforeAnswer(json: string): boolean {
  const head = json.slice(0, EVENT_HEAD_LENGTH);
  return BEFORE_ANSWER.some((pattern) => pattern.test(head));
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

import { FORMATS } from '../formats/index.js';
import { isObject, parseJson } from '../json.js';
import { countTokens } from '../text/count.js';
import type { Usage } from '../usage.js';
import { type Chunk, type Framing, framingFor } from './framing.js';
import { BYTES_PER_TOKEN, type CountTexts, OutputSample } from './output-sample.js';

/** Passes over nearly every stream event without parsing it. */
const MAY_REPORT_USAGE = /"usage(?:Metadata)?"\s*:\s*\{|eval_count"/;
/** Running totals make earlier reports redundant. A few are kept, as a candidate may turn out to hold none. */
const RECENT_REPORTS = 3;

/** Reads usage from a response as it goes by, in bounded memory: JSON, server-sent events or NDJSON. */
export class ResponseReader {
  hasDocuments = false;
  #framing: Framing | undefined;
  /** Documents that may report usage: the first, then the latest few. */
  readonly #reports: string[] = [];
  readonly #output = new OutputSample();
  #length = 0;
  #documentsSinceReport = 0;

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

  /** An estimate of the output so far. */
  outputTokens(count: CountTexts = (texts) => countTokens(texts, 'o200k_base')): number {
    return this.hasDocuments ? this.#output.tokens(count) : Math.ceil(this.#length / BYTES_PER_TOKEN);
  }

  #onDocument(json: string, skippedBytes: number): void {
    this.hasDocuments = true;
    this.#output.add(json, skippedBytes);
    this.#documentsSinceReport++;
    if (!MAY_REPORT_USAGE.test(json)) return;
    this.#documentsSinceReport = 0;
    if (this.#reports.push(json) > 1 + RECENT_REPORTS) this.#reports.splice(1, 1);
  }
}

/** The usage in a whole response, JSON or streamed, or `undefined` if it reports none. */
export function readUsage(text: string | Uint8Array): Usage | undefined {
  const reader = new ResponseReader();
  reader.write(typeof text === 'string' ? text : Buffer.from(text.buffer, text.byteOffset, text.byteLength));
  reader.end();
  return reader.usage();
}

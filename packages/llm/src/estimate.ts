import type { Format } from './formats/format.js';
import { detectFormat } from './formats/index.js';
import { fields, textOf } from './json.js';
import { Tally } from './tally.js';
import { countTokens } from './text/count.js';

export interface Estimate {
  /** The model as the request spells it. */
  model: string | undefined;
  inputTokens: number;
  /** The most output the request allows over all its replies, or `undefined` if it states no cap. */
  maxOutputTokens: number | undefined;
}

export interface EstimateOptions {
  /** The request's URL path, which tells formats apart and names the model for Gemini and Azure. */
  path?: string;
}

/** What a request says of itself. Only `countInput` does real work, so callers that need no count can skip it. */
export class LlmRequest {
  readonly format: Format | undefined;
  readonly model: string | undefined;
  readonly maxOutputTokens: number | undefined;
  readonly #body: unknown;

  constructor(body: unknown, _path = '') {
    this.#body = body;
    this.format = detectFormat(body);
    this.model = textOf(fields(body).model);
    this.maxOutputTokens = body === undefined || body === null ? 0 : this.format?.outputCap(fields(body));
  }

  countInput(): number {
    const tally = new Tally();
    if (this.format) this.format.tallyInput(fields(this.#body), tally);
    else tally.strings(this.#body);
    return Math.round(tally.tokens + countTokens(tally.texts, 'o200k_base'));
  }
}

/** Estimates a parsed request body. One in no known format has its strings counted as input. */
export function estimate(body: unknown, { path }: EstimateOptions = {}): Estimate {
  const request = new LlmRequest(body, path);
  return { model: request.model, inputTokens: request.countInput(), maxOutputTokens: request.maxOutputTokens };
}

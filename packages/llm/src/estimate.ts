import { type Endpoint, endpointOf } from './endpoint.js';
import { MIN_STRAY_LENGTH } from './formats/content.js';
import { DEFAULT_OUTPUT_TOKENS, type Format, type OutputCap } from './formats/format.js';
import { detectFormat } from './formats/index.js';
import { tallyUnknown } from './formats/unknown.js';
import type { Hints } from './hints.js';
import { fields, isObject, type JsonObject, textOf } from './json.js';
import { acceptsAnyCap } from './model-limits.js';
import { factsOf, NEWEST, PARTS } from './models.js';
import { Tally } from './tally.js';
import { countTokens } from './text/count.js';

export interface Estimate {
  /** The model as the request spells it. */
  model: string | undefined;
  inputTokens: number;
  /** The most output the request allows over all its replies, or `undefined` if it states no cap. */
  maxOutputTokens: number | undefined;
}

/** Counts the tokens of one text, in place of tiktoken and the model's ratio to it. */
export type TokenCounter = (text: string, model: string | undefined) => number;

export interface EstimateOptions {
  /** The request's URL path, which tells formats apart and names the model for Gemini and Azure. */
  path?: string;
  countTokens?: TokenCounter;
}

const NO_OUTPUT: OutputCap = { tokens: 0, replies: 1 };
const NO_CAP: OutputCap = { tokens: undefined, replies: 1 };

/** The tokens of everything gathered in `tally`. */
function totalOf(tally: Tally, model: string | undefined, counter: TokenCounter | undefined): number {
  const { facts, parts, texts } = tally;
  let total = tally.tokens;
  for (const part of PARTS) if (parts[part] > 0) total += parts[part] * (facts.overhead[part] ?? 0);
  if (!counter) return total + countTokens(texts, facts.encoding) * facts.textRatio;
  for (const text of texts) {
    const tokens = counter(text, model);
    if (!(Number.isFinite(tokens) && tokens >= 0)) {
      throw new TypeError(
        `tokenweir: countTokens must return a number of at least 0, but gave ${typeof tokens === 'number' ? tokens : typeof tokens}`,
      );
    }
    total += tokens;
  }
  return total;
}

/** What a request says of itself. Only `count` does real work, so callers that need no count can skip it. */
export class LlmRequest {
  readonly endpoint: Endpoint;
  readonly format: Format | undefined;
  readonly model: string | undefined;
  readonly #body: unknown;
  readonly #cap: OutputCap;

  constructor(body: unknown, path = '') {
    const endpoint = endpointOf(path);
    this.#body = body;
    this.endpoint = endpoint;
    this.format = detectFormat(body, endpoint.format);
    this.model = endpoint.model ?? textOf(fields(body).model);
    const hasNoReply = body === undefined || body === null || this.isFree;
    this.#cap = hasNoReply ? NO_OUTPUT : (this.format?.outputCap(fields(body)) ?? NO_CAP);
  }

  get replies(): number {
    return this.#cap.replies;
  }

  /** Whether it is in a provider's format, on that provider's own path. The body is then what the provider will get. */
  get isForProvider(): boolean {
    return this.endpoint.isProviders && (this.endpoint.isMedia || this.format === this.endpoint.format);
  }

  /** Whether providers do not bill for it. */
  get isFree(): boolean {
    return this.endpoint.isFree || (this.endpoint.isLookUp && isEmpty(this.#body));
  }

  /** Whether it is answered at once, with no usage, and its work is done later. */
  get isBackground(): boolean {
    return this.format !== undefined && fields(this.#body).background === true;
  }

  get isStreamed(): boolean {
    return fields(this.#body).stream === true || this.endpoint.isStreamed;
  }

  /** Its cap over all its replies, or `undefined` if it states none. */
  get maxOutputTokens(): number | undefined {
    const { tokens, replies } = this.#cap;
    return tokens === undefined ? undefined : Math.min(tokens * replies, Number.MAX_SAFE_INTEGER);
  }

  /** Its input, as `model` would count it. */
  count(model: string | undefined, counter?: TokenCounter): { inputTokens: number; hints: Hints } {
    const tally = this.tally(model);
    const inputTokens = Math.round(totalOf(tally, model, counter));
    const hints: Hints = {
      guessedTokens: Math.ceil(tally.guessedTokens),
      excessTokens: Math.ceil(tally.excessTokens),
      storedId: tally.storedId,
      replies: this.replies,
      cacheWrite: tally.cacheWrite,
      thinks: tally.parts.thinking > 0,
      isFree: this.isFree,
      canWriteCap: this.canWriteCap(model, inputTokens),
      thinkingCap: this.thinkingCap,
      isModelUnconfirmed: false,
    };
    return { inputTokens, hints };
  }

  /** A stated cap can always be lowered. A missing one is added only if the provider is sure to accept it. */
  canWriteCap(model: string | undefined, inputTokens: number): boolean {
    const { format, endpoint } = this;
    if (!format?.withCap || format !== endpoint.format) return false;
    return this.#cap.tokens !== undefined || (!endpoint.isDeployment && acceptsAnyCap(model, inputTokens));
  }

  get thinkingCap(): number {
    return this.format?.thinkingCap?.(fields(this.#body)) ?? 0;
  }

  /** The top-level fields that give each reply a cap of `tokens`. Ask `canWriteCap` first. */
  withCap(tokens: number, model: string | undefined): JsonObject {
    return this.format!.withCap!(fields(this.#body), tokens, model);
  }

  /** Gathers its input, as `model` would see it. */
  tally(model: string | undefined = this.model): Tally {
    const { format } = this;
    const tally = new Tally(factsOf(model) ?? format?.defaultFacts ?? NEWEST.openai);
    if (this.endpoint.isFree) return tally;
    if (!format) {
      tallyUnknown(this.#body, tally, 0, new Set());
      return tally;
    }
    const body = fields(this.#body);
    format.tallyInput(body, tally);
    tally.cacheControl(body.cache_control);
    // An app may take a known format with further input of its own.
    for (const name in body) if (!format.inputFields.has(name)) tally.strings(body[name], 0, MIN_STRAY_LENGTH);
    return tally;
  }
}

function isEmpty(body: unknown): boolean {
  return body === undefined || body === null || (isObject(body) && Object.keys(body).length === 0);
}

/** Estimates a parsed request body. One in no known format has its strings counted as input. */
export function estimate(body: unknown, { path, countTokens }: EstimateOptions = {}): Estimate {
  const request = new LlmRequest(body, path);
  const { model, replies } = request;
  // Several replies with no cap are given the default each, as the result has no other way to show their number.
  const maxOutputTokens = request.maxOutputTokens ?? (replies > 1 ? DEFAULT_OUTPUT_TOKENS * replies : undefined);
  return { model, inputTokens: request.count(model, countTokens).inputTokens, maxOutputTokens };
}

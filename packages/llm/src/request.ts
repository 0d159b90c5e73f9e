import { type Endpoint, endpointOf } from './endpoint.js';
import { MIN_STRAY_LENGTH } from './formats/content.js';
import { type Format, NO_OUTPUT, type OutputCap, type Upload } from './formats/format.js';
import { detectFormat } from './formats/index.js';
import { tallyUnknown } from './formats/unknown.js';
import { type Hints, NO_HINTS } from './hints.js';
import { fields, isObject, type JsonObject, textOf } from './json.js';
import { acceptsAddedCap, hasKnownLimits } from './model-limits.js';
import { factsOf, NEWEST, PARTS } from './models.js';
import { otherModelsIn } from './other-models.js';
import { Tally } from './tally.js';
import { countTokens } from './text/count.js';
import { extraTokens } from './text/vocabulary.js';
import { tierOf } from './usage.js';

/** Counts the tokens of one text, in place of tiktoken and the model's ratio to it. */
export type TokenCounter = (text: string, model: string | undefined) => number;

const NO_HEADERS: JsonObject = {};
const NO_CAP: OutputCap = { tokens: undefined, replies: 1 };
const DEARER_TIERS: readonly (string | undefined)[] = ['priority', 'fast', 'ultrafast'];

/** The tokens of everything gathered in `tally`. */
function totalOf(tally: Tally, model: string | undefined, counter: TokenCounter | undefined): number {
  const { facts, parts, texts } = tally;
  let total = tally.tokens;
  for (const part of PARTS) if (parts[part] > 0) total += parts[part] * (facts.overhead[part] ?? 0);
  if (!counter) return total + countTokens(texts, facts.encoding) * facts.textRatio + extraTokens(texts, facts);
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

/** A provider reads the cap of its path's format, even from a body that looks more like another. */
function capAt(endpoint: Endpoint, format: Format, body: JsonObject, model: string | undefined): OutputCap {
  const own = format.outputCap?.(body, model) ?? NO_OUTPUT;
  const served = endpoint.isProviders && endpoint.format !== format && endpoint.format?.outputCap?.(body, model);
  if (!served) return own;
  const most = Math.max(own.tokens ?? Infinity, served.tokens ?? Infinity);
  return { tokens: most === Infinity ? undefined : most, replies: Math.max(own.replies, served.replies) };
}

/** What a request says of itself. Only `count` does real work, so callers that need no count can skip it. */
export class LlmRequest {
  readonly endpoint: Endpoint;
  readonly format: Format | undefined;
  readonly model: string | undefined;
  readonly isStreamed: boolean;
  readonly #body: unknown;
  readonly #upload: Upload | undefined;
  readonly #cap: OutputCap;

  constructor(given: unknown, path = '', upload: Upload | undefined = undefined, headers: JsonObject = NO_HEADERS) {
    const endpoint = endpointOf(path);
    const body = given ?? (upload && {});
    const format = detectFormat(body, endpoint.format, upload);
    this.#body = body;
    this.#upload = upload;
    this.endpoint = endpoint;
    this.format = format;
    const { modelHeader, streamHeader } = endpoint.format ?? {};
    const inHeader = modelHeader && textOf(headers[modelHeader]);
    this.model = endpoint.model ?? inHeader ?? format?.modelOf?.(fields(body)) ?? textOf(fields(body).model);
    this.isStreamed = streamHeader
      ? headers[streamHeader] === 'true'
      : fields(body).stream === true || endpoint.isStreamed;
    if (body === undefined || this.isFree) this.#cap = NO_OUTPUT;
    else this.#cap = format ? capAt(endpoint, format, fields(body), this.model) : NO_CAP;
  }

  get replies(): number {
    return this.#cap.replies;
  }

  /** Whether it is in a provider's format, on that provider's own path. The body is then what the provider will get. */
  get isForProvider(): boolean {
    return this.endpoint.isProviders && this.format === this.endpoint.format;
  }

  /** Whether providers do not bill for it. */
  get isFree(): boolean {
    return this.endpoint.isFree || (this.endpoint.isLookUp && isEmpty(this.#body));
  }

  /** Whether it is answered at once, with no usage, and its work is done later. */
  get isBackground(): boolean {
    return this.format !== undefined && fields(this.#body).background === true;
  }

  get isBatch(): boolean {
    return this.format?.isBatch === true;
  }

  /** Its cap over all its replies, or `undefined` if it states none. */
  get maxOutputTokens(): number | undefined {
    const { tokens, replies } = this.#cap;
    return tokens === undefined ? undefined : Math.min(tokens * replies, Number.MAX_SAFE_INTEGER);
  }

  get otherModels(): readonly string[] {
    return this.format ? otherModelsIn(fields(this.#body), this.format) : NO_HINTS.otherModels;
  }

  /** What it shows of itself without being counted. Whether a cap can be written depends on who asks, and is left false. */
  hints(model: string | undefined): Hints {
    const { format } = this;
    const body = fields(this.#body);
    const tier = tierOf(body.speed ?? fields(body.serviceTier).type ?? body.serviceTier ?? body.service_tier);
    return {
      ...NO_HINTS,
      replies: this.replies,
      isFree: this.isFree,
      units: format?.units?.(body, model, this.#upload),
      // A cheaper tier counts only once the reply confirms it.
      tier: format?.isBatch ? 'batch' : DEARER_TIERS.includes(tier) ? tier : undefined,
      region: body.inference_geo === 'us' ? 'us' : undefined,
      thinkingCap: format?.thinkingCap?.(body) ?? 0,
      otherModels: this.otherModels,
    };
  }

  /** Its input, as `model` would count it. */
  count(model: string | undefined, counter?: TokenCounter): { inputTokens: number; hints: Hints } {
    const tally = this.tally(model);
    const hints = this.hints(model);
    const isText = this.format && !counter && !tally.hasMedia && tally.guessedTokens === 0 && !hints.units;
    return {
      inputTokens: Math.round(totalOf(tally, model, counter)),
      hints: {
        ...hints,
        guessedTokens: Math.ceil(tally.guessedTokens),
        excessTokens: Math.ceil(tally.excessTokens),
        storedId: tally.storedId,
        cacheWrite: fields(fields(this.#body).prompt_cache_options).ttl === '12h' ? '12h' : tally.cacheWrite,
        thinks: tally.parts.thinking > 0,
        textKind: isText ? (tally.parts.toolPrompt > 0 ? 'tools' : 'plain') : undefined,
      },
    };
  }

  /** A stated cap can always be lowered. A missing one is added only where the provider can be expected to accept it. */
  canWriteCap(model: string | undefined, inputTokens: number): boolean {
    const { format, endpoint } = this;
    if (!format?.withCap || format !== endpoint.format) return false;
    if (this.#cap.tokens !== undefined) return true;
    if (endpoint.isDeployment || !(format.capsAnyModel || hasKnownLimits(model))) return false;
    // A body in which the format finds no place for a cap is left as it is.
    return acceptsAddedCap(model, inputTokens) && !isEmpty(this.withCap(1, model));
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
  return body === undefined || (isObject(body) && Object.keys(body).length === 0);
}

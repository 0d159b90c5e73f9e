import { Stream } from 'node:stream';
import {
  type CallSize,
  type Estimate,
  type Hints,
  isObject,
  LlmRequest,
  NO_HINTS,
  type ResponseReader,
  type TokenCounter,
} from '@tokenweir/llm';
import { NO_BODY } from './body/content.js';
import type { IgnoredCap } from './cap.js';
import type { Body } from './exchange.js';
import { routeLike } from './route.js';

/** A lowered cap makes a body at most this much longer. */
const CAP_FIELDS_BYTES = 64;

const DATA_TYPE = /json|event-?stream/i;

/** A request's body as a proxy is to send it, with what has been worked out from it. */
export interface ForwardedBody {
  readonly bytes: string | Buffer | undefined;
  /** What it parses to, if that is known. */
  readonly json: unknown;
  /** Gives the middleware's estimate. It is `undefined` if the body has grown since that was made. */
  readonly count: ((model: string | undefined) => { inputTokens: number; hints: Hints }) | undefined;
}

/** What one request's body shows. It is worked out once, however many limiters and routes ask. */
export class Inspection {
  readonly bytes: number;
  /** Whether any limit has needed its tokens. */
  countsTokens = false;
  /** Whether the reply is sure to keep to the cap. An app with its own shapes may ignore one that a client has stated. */
  isCapBinding = false;
  readonly isKnownFormat: boolean;
  readonly isBackground: boolean;
  readonly isBatch: boolean;
  /** Whether its path is a provider's, and its body could not be read. */
  readonly isUnreadCall: boolean;
  /** Only a provider's own API is sure to stream because the body says so. */
  readonly asksForStream: boolean;
  readonly #isForProvider: boolean;
  readonly #makesText: boolean;
  readonly #hasNoBody: boolean;
  readonly model: string | undefined;
  /** It is false once the body has been dropped. */
  hasBody = true;
  /** The fields that have been written into the body to lower its cap. */
  #capFields: object | undefined;
  #request: LlmRequest;
  #body: Body;
  readonly #url: string;
  readonly #counter: TokenCounter | undefined;
  #counted: { model: string | undefined; inputTokens: number; hints: Hints } | undefined;

  constructor(body: Body, path: string, counter: TokenCounter | undefined) {
    this.bytes = body.bytes;
    this.#body = body;
    this.#url = path;
    this.#counter = counter;
    const request = new LlmRequest(body.content, path, body.upload);
    this.#request = request;
    this.isKnownFormat = request.format !== undefined;
    this.isBackground = request.isBackground;
    this.isBatch = request.isBatch;
    this.isUnreadCall = request.endpoint.isProviders && !isObject(body.content);
    this.#isForProvider = request.isForProvider;
    this.#makesText = !request.format || request.format.outputCap !== undefined;
    this.asksForStream = request.isForProvider && request.isStreamed;
    this.#hasNoBody = body.bytes === 0 && body.content === undefined;
    this.model = request.model;
  }

  /** Lets go of the body, which a long stream would keep in memory. Only what settlement asks can be answered after this. */
  dropBody(): void {
    this.#request = new LlmRequest(undefined, this.#url);
    this.#body = NO_BODY;
    this.hasBody = false;
    this.#counted = undefined;
  }

  get isReplay(): boolean {
    return this.#request.endpoint.isReplay;
  }

  /** Its hints for a request that is not to be estimated. They have only the other models that it names. */
  get modelHints(): Hints {
    return { ...NO_HINTS, otherModels: this.#request.otherModels };
  }

  /** Names the route by its URL, which is all that is known of it before the router has run. */
  get route(): string {
    return routeLike(this.#url).toLowerCase().replace(/\/$/, '');
  }

  /** Whether the response can be taken for a provider's reply to this request. Any other API may mean something else by "usage". */
  isProvidersReply(reader: ResponseReader): boolean {
    // Text from an app's own route may be the model's words, and a client can have those spell out any usage.
    if (!this.#isForProvider && !DATA_TYPE.test(String(reader.header?.('content-type')))) return false;
    // `EventSource` cannot send a body. A provider's stream is new output, unless it replays a stored response.
    const isEventSource = this.#hasNoBody && reader.isEventStream && !this.isReplay;
    return this.isKnownFormat || isEventSource;
  }

  /** `given` is the app's own estimate, which wins field by field. `modelBehind` resolves the name of a proxy's route. */
  estimate(
    given: Partial<Estimate> | undefined,
    ignoredCap: IgnoredCap | undefined,
    modelBehind: (name: string) => string,
  ): CallSize {
    const request = this.#request;
    const named = request.isForProvider && request.model ? modelBehind(request.model) : request.model;
    const model = given?.model ?? named;
    if (this.#isFree) return { model, inputTokens: 0, maxOutputTokens: 0, hints: { ...NO_HINTS, isFree: true } };
    const counted = this.countsTokens && given?.inputTokens === undefined ? this.#count(model) : undefined;
    const inputTokens = given?.inputTokens ?? counted?.inputTokens ?? 0;
    // With no body there is no output either, unless there turns out to be input after all.
    const hasNoCap =
      ignoredCap === 'stated' || (this.#body.content === undefined && !request.format && inputTokens > 0);
    const maxOutputTokens = given?.maxOutputTokens ?? (hasNoCap ? undefined : request.maxOutputTokens);

    const { isForProvider } = request;
    const isAppsCap = given?.maxOutputTokens !== undefined;
    this.isCapBinding = isForProvider || isAppsCap || !this.#makesText;
    const isForwarded = isForProvider && this.#body.isShared === true && !ignoredCap && !isAppsCap;
    const hints: Hints = {
      ...(counted?.hints ?? request.hints(model)),
      isFree: false,
      canWriteCap: isForwarded && request.canWriteCap(model, inputTokens),
      isModelUnconfirmed: !isForProvider && given?.model === undefined,
    };
    return { model, provider: given?.provider ?? request.endpoint.provider, inputTokens, maxOutputTokens, hints };
  }

  /** A look-up has no body, or an empty `{}`. One that something else has consumed may have been anything. */
  get #isFree(): boolean {
    return (
      this.#request.endpoint.isFree ||
      (this.#request.isFree && this.bytes <= '{}'.length && this.#body.uncountedTokens <= 1)
    );
  }

  /** Lowers the cap in the parsed body. Returns that body. */
  writeCap(tokens: number, model: string | undefined): unknown {
    this.#capFields = this.#request.withCap(tokens, model);
    return Object.assign(this.#body.content as object, this.#capFields);
  }

  /** `parsed` is what a parser has left by now. It gives nothing if the body's bytes are not all to be had. */
  forwardedBody(parsed: unknown): ForwardedBody | undefined {
    const { content, raw, upload } = this.#body;
    const count: ForwardedBody['count'] = (model) => this.#count(model);
    if (this.#hasNoBody && this.#body.uncountedTokens === 0) return { bytes: undefined, json: undefined, count };
    // Middleware between the limiter and the proxy may have changed or replaced a parsed body.
    const isParsed = isObject(parsed) && !Buffer.isBuffer(parsed) && !(parsed instanceof Stream) && !upload;
    if (isParsed && Object.keys(parsed).length > 0) {
      const json = parsed === content ? parsed : { ...parsed, ...this.#capFields };
      const bytes = JSON.stringify(json);
      return { bytes, json, count: bytes.length <= this.bytes + CAP_FIELDS_BYTES ? count : undefined };
    }
    if (this.#capFields) return { bytes: JSON.stringify(content), json: content, count };
    const bytes = typeof parsed === 'string' || Buffer.isBuffer(parsed) ? parsed : raw;
    return bytes === undefined ? undefined : { bytes, json: upload ? undefined : content, count };
  }

  /** The output that went by, or 0 if no limit counts tokens. */
  outputIn(reader: ResponseReader): number {
    const counter = this.#counter;
    if (!this.countsTokens) return 0;
    try {
      return reader.outputTokens(counter && ((texts) => Math.max(counter(texts.join(''), this.model), 0) || 0));
    } catch {
      // There is no request left to fail. With no output seen, the caller falls back on its estimate.
      return 0;
    }
  }

  #count(model: string | undefined): { inputTokens: number; hints: Hints } {
    if (!this.#counted || this.#counted.model !== model) {
      const { inputTokens, hints } = this.#request.count(model, this.#counter);
      const { uncountedTokens } = this.#body;
      const known = uncountedTokens > 0 ? { ...hints, textKind: undefined } : hints;
      this.#counted = { model, inputTokens: inputTokens + uncountedTokens, hints: known };
    }
    return this.#counted;
  }
}

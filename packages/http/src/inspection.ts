import type { CallSize } from '@tokenweir/core/internal';
import {
  type Estimate,
  type Hints,
  LlmRequest,
  NO_HINTS,
  type ResponseReader,
  type TokenCounter,
} from '@tokenweir/llm';
import { NO_BODY } from './body/content.js';
import type { IgnoredCap } from './cap.js';
import type { Body } from './exchange.js';
import { routeLike } from './route.js';

const PROSE_TYPE = /^\s*text\/(plain|html|markdown)/i;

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
  /** Only a provider's own API is sure to stream because the body says so. */
  readonly asksForStream: boolean;
  readonly #isForProvider: boolean;
  readonly #hasNoBody: boolean;
  readonly #model: string | undefined;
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
    this.#isForProvider = request.isForProvider;
    this.asksForStream = request.isForProvider && request.isStreamed;
    this.#hasNoBody = body.bytes === 0 && body.content === undefined;
    this.#model = request.model;
  }

  /** Lets go of the body, which a long stream would keep in memory. Only what settlement asks can be answered after this. */
  dropBody(): void {
    this.#request = new LlmRequest(undefined, this.#url);
    this.#body = NO_BODY;
    this.#counted = undefined;
  }

  get isReplay(): boolean {
    return this.#request.endpoint.isReplay;
  }

  /** Names the route by its URL, which is all that is known of it before the router has run. */
  readonly route = (): string => routeLike(this.#url).toLowerCase().replace(/\/$/, '');

  /** Whether the response can be taken for a provider's reply to this request. Any other API may mean something else by "usage". */
  isProvidersReply(reader: ResponseReader): boolean {
    // Text from an app's own route may be the model's words, and a client can have those spell out any usage.
    if (!this.#isForProvider && PROSE_TYPE.test(String(reader.header?.('content-type')))) return false;
    // `EventSource` cannot send a body. A provider's stream is new output, unless it replays a stored response.
    const isEventSource = this.#hasNoBody && reader.isEventStream && !this.isReplay;
    return this.isKnownFormat || isEventSource;
  }

  /** `given` is the app's own estimate, which wins field by field. */
  estimate(given: Partial<Estimate> | undefined, ignoredCap: IgnoredCap | undefined): CallSize {
    const request = this.#request;
    const model = given?.model ?? request.model;
    if (this.#isFree) return { model, inputTokens: 0, maxOutputTokens: 0, hints: { ...NO_HINTS, isFree: true } };
    const counted = this.countsTokens && given?.inputTokens === undefined ? this.#count(model) : undefined;
    const inputTokens = given?.inputTokens ?? counted?.inputTokens ?? 0;
    // With no body there is no output either, unless there turns out to be input after all.
    const hasNoCap =
      ignoredCap === 'stated' || (this.#body.content === undefined && !request.format && inputTokens > 0);
    const maxOutputTokens = given?.maxOutputTokens ?? (hasNoCap ? undefined : request.maxOutputTokens);

    const { isForProvider } = request;
    const isAppsCap = given?.maxOutputTokens !== undefined;
    this.isCapBinding = isForProvider || isAppsCap || (request.format !== undefined && !request.format.outputCap);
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

  /** Lowers the cap in the parsed body, and returns that body. */
  writeCap(tokens: number, model: string | undefined): unknown {
    return Object.assign(this.#body.content as object, this.#request.withCap(tokens, model));
  }

  /** The output that went by, or 0 if no limit counts tokens. */
  outputIn(reader: ResponseReader): number {
    const counter = this.#counter;
    if (!this.countsTokens) return 0;
    try {
      return reader.outputTokens(counter && ((texts) => Math.max(counter(texts.join(''), this.#model), 0) || 0));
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

import type { MaybePromise } from '@tokenweir/common';
import {
  type CallSize,
  canonicalModel,
  countOf,
  DEFAULT_MODEL,
  endpointOf,
  fields,
  type Hints,
  isObject,
  type JsonObject,
  LlmRequest,
  parseJson,
} from '@tokenweir/llm';
import { type Form, readForm } from './form.js';
import type { RequestMessage } from './message.js';

/** A family of wire formats, which one vendor's client speaks. */
export type Dialect = 'openai' | 'anthropic' | 'google';

const ROUTABLE = new Set<string | undefined>([
  'openai-chat',
  'openai-completions',
  'openai-responses',
  'embeddings',
  'anthropic-messages',
  'gemini',
  'ollama',
]);
const OLLAMA_PATH = /\/api\/(chat|generate)$/;

/** What has to be known of a call while its reply is read. It keeps nothing of the prompt. */
export interface CallKind {
  readonly isPaid: boolean;
  readonly isStreamed: boolean;
  readonly isBackground: boolean;
  readonly isBatch: boolean;
  /** Whether it fetches or cancels a stored response. */
  readonly isReplay: boolean;
  /** Whether its reply may name something that the provider has stored. */
  readonly mayStore: boolean;
}

/** What the middleware has already worked out of a body. */
export interface KnownBody {
  readonly json?: unknown;
  readonly count?: ((model: string | undefined) => { inputTokens: number; hints: Hints }) | undefined;
}

function jsonIn(body: RequestMessage['body']): unknown {
  const mayBeJson = typeof body === 'string' || body?.toString('utf8', 0, 64).trimStart().startsWith('{');
  return mayBeJson ? parseJson(String(body).trimStart()) : undefined;
}

/** One call as a provider's client made it: what it asks for, how large it is, and its body for any model and cap. */
export class ProviderRequest {
  readonly message: RequestMessage;
  readonly url: URL;
  readonly json: JsonObject | undefined;
  readonly formFields: Form['fields'] | undefined;
  readonly kind: CallKind;
  readonly dialect: Dialect;
  /** Whether its body is in one of the formats that tokenweir knows. */
  readonly isKnownFormat: boolean;
  /** Whether it is in one of the formats in which routes choose the model, and targets stand in for one another. */
  readonly isRoutable: boolean;
  readonly #llm: LlmRequest;
  readonly #count: KnownBody['count'];
  #latestSize: CallSize | undefined;

  static from(message: RequestMessage, known: KnownBody = {}): MaybePromise<ProviderRequest> {
    const url = new URL(message.url);
    const { body, headers } = message;
    const type = headers['content-type'] ?? '';
    const isMediaForm = Buffer.isBuffer(body) && /^multipart/i.test(type) && endpointOf(url.pathname).format;
    if (!isMediaForm) return new ProviderRequest(message, url, known, undefined);
    return readForm(body, type).then(
      (form) => new ProviderRequest(message, url, known, form.isWhole ? form : undefined),
    );
  }

  private constructor(message: RequestMessage, url: URL, known: KnownBody, form: Form | undefined) {
    this.message = message;
    this.url = url;
    this.#count = known.count;
    const parsed = known.json ?? jsonIn(message.body);
    this.json = isObject(parsed) ? parsed : undefined;
    this.formFields = form?.fields;
    const body = this.json ?? (form && Object.fromEntries(form.fields));
    const { format, model = body?.model, isFree, isReplay, isManagement } = endpointOf(url.pathname);
    // Any other request that names a model is taken to be paid work.
    const mayBePaid = typeof model === 'string' && !isFree && !isManagement;
    const isPaid = body !== undefined && (format !== undefined || mayBePaid);
    const upload = form && { bytes: message.body!.length, file: form.files[0] };
    const llm = new LlmRequest(isPaid ? body : undefined, url.pathname, upload, message.headers);
    const { isStreamed, isBackground, isBatch } = llm;
    this.#llm = llm;
    this.kind = { isPaid, isStreamed, isBackground, isBatch, isReplay, mayStore: /^post$/i.test(message.method) };
    this.isKnownFormat = isPaid && llm.format !== undefined;
    this.isRoutable = this.isKnownFormat && ROUTABLE.has(format?.name) && llm.model !== undefined;
    this.dialect = dialectOf(format?.name, url, message.headers);
  }

  get model(): string | undefined {
    return this.#llm.model;
  }

  /** Other APIs have paths such as `/messages` too. A call for a model names one, or is to a path that only providers have. */
  get isModelCall(): boolean {
    return this.isKnownFormat && (this.model !== undefined || this.#llm.endpoint.hasDefaultModel);
  }

  /** Whether it begins paid work whose cost cannot be told, such as a batch or a fine-tuning job. */
  get isUnpricedWork(): boolean {
    const { workField } = this.#llm.endpoint;
    return workField !== undefined && this.json?.[workField] !== undefined && !this.isModelCall;
  }

  /** What it runs if it has no `model`: its provider's default, or the model that work such as a batch job names. */
  get impliedModels(): string[] {
    if (this.kind.isPaid) return this.model === undefined ? [DEFAULT_MODEL] : [];
    const named = this.json?.model;
    return typeof named === 'string' && !this.#llm.endpoint.isFree ? [canonicalModel(named)] : [];
  }

  get generates(): boolean {
    return this.#llm.maxOutputTokens !== 0;
  }

  /** AWS's signature covers the body, which therefore cannot be changed. */
  get isSigned(): boolean {
    return this.message.headers.authorization?.startsWith('AWS4-') === true;
  }

  /** Whether it is a stream that will have no usage unless the provider is asked for it. */
  get lacksUsage(): boolean {
    const name = this.isRoutable && this.#llm.format?.name;
    const isOptional = name === 'openai-chat' || name === 'openai-completions';
    return (
      isOptional && this.kind.isStreamed && !this.isSigned && fields(this.json?.stream_options).include_usage !== true
    );
  }

  /** Ollama reads only `options.num_predict`. The middleware takes other names too, since apps have the same paths. */
  get #bindingCap(): number | undefined {
    const isIgnored =
      this.generates && OLLAMA_PATH.test(this.url.pathname) && !countOf(fields(this.json?.options).num_predict);
    return isIgnored ? undefined : this.#llm.maxOutputTokens;
  }

  /** All of its size but its input, which takes time to count. */
  get uncountedSize(): CallSize {
    const { model } = this;
    const provider = this.#llm.endpoint.provider ?? `${this.url.origin}/`;
    return { model, provider, maxOutputTokens: this.#bindingCap, hints: this.#llm.hints(model) };
  }

  /** Its size for a model. `provider` is who hosts that, and `baseURL` is where, in case the path does not tell. */
  sizeFor(model: string | undefined, provider: string | undefined, baseURL: string): CallSize {
    const host = provider ?? this.#llm.endpoint.provider ?? `${baseURL}/`;
    const latest = this.#latestSize;
    if (latest && latest.model === model) return latest.provider === host ? latest : { ...latest, provider: host };
    const isCounted = this.#count && this.kind.isPaid && this.json;
    const { inputTokens, hints: counted } = isCounted ? this.#count(model) : this.#llm.count(model);
    const hints = { ...counted, canWriteCap: !this.isSigned && this.#llm.canWriteCap(model, inputTokens) };
    if (model === undefined) hints.otherModels = [...this.impliedModels, ...hints.otherModels];
    this.#latestSize = { model, provider: host, inputTokens, maxOutputTokens: this.#bindingCap, hints };
    return this.#latestSize;
  }

  /** Its body with a lowered cap, with a request for usage, and with further `changes`. It is unchanged if there are none. */
  bodyWith(
    model: string | undefined,
    cap: number | undefined,
    asksForUsage: boolean,
    changes?: JsonObject,
  ): RequestMessage['body'] {
    if (cap === undefined && !asksForUsage && !changes) return this.message.body;
    return JSON.stringify({
      ...this.json,
      ...(cap !== undefined && this.#llm.withCap(cap, model)),
      ...(asksForUsage && { stream_options: { ...fields(this.json?.stream_options), include_usage: true } }),
      ...changes,
    });
  }
}

/** A path that is in no format, such as `/models`, is told apart by its version and its client's headers. */
function dialectOf(format: string | undefined, { pathname }: URL, headers: RequestMessage['headers']): Dialect {
  if (format)
    return /^(gemini|vertex)/.test(format) ? 'google' : format.startsWith('anthropic') ? 'anthropic' : 'openai';
  return headers['anthropic-version'] ? 'anthropic' : /^\/v1(alpha|beta)/.test(pathname) ? 'google' : 'openai';
}

import type { CallSize } from '@tokenweir/core/internal';
import { CREDENTIAL_HEADERS, LIKELY_SECRET_HEADER, SECRET_HEADER } from '@tokenweir/http';
import { endpointOf, fields, LlmRequest, parseJson } from '@tokenweir/llm';
import { type Form, formOf } from './form.js';
import type { Dialect, Target } from './target.js';

const KEY_HEADERS: Readonly<Record<Dialect, string>> = {
  openai: 'authorization',
  anthropic: 'x-api-key',
  google: 'x-goog-api-key',
};
const DEFAULT_VERSIONS: Readonly<Record<Dialect, string>> = { openai: '', anthropic: '/v1', google: '/v1beta' };
/** They name an account at one provider, and mean nothing or worse to another. */
const ACCOUNT_HEADER = /^(openai-(organization|project)|x-goog-user-project)$/;
const VERSION = /\/v\d\w*(?=\/|$)/;
/** The part of a URL that every provider of the format shares. */
const ENDPOINT =
  /(\/v\d\w*(?=\/(messages|models)))?\/(chat\/completions|completions|embeddings|responses|messages|models\/[^/]+:\w+)(\/\w+)?(\?.*)?$/;

const ROUTABLE = new Set<string | undefined>([
  'openai-chat',
  'openai-completions',
  'openai-responses',
  'embeddings',
  'anthropic-messages',
  'gemini',
  'ollama',
]);
/** Requests to these name a model without running it. Any other that names one is taken to be paid work. */
const MANAGEMENT =
  /\/(fine_tuning|tuningJobs|tunedModels|assistants|threads|agents|evals|batches|batch|vector_stores|cachedContents|realtime|models|detokenize)(\/[^:]*)?$|\/api\/(pull|push|show|create|copy|delete)$/;

/** One call as a provider's client made it, ready to be sent to any target for any model. */
export class ProviderRequest {
  readonly url: string;
  /** The target that the client addressed, if it is one of them. */
  readonly origin: Target | undefined;
  readonly dialect: Dialect;
  /** Whether it is in one of the formats in which routes choose the model, and targets stand in for one another. */
  readonly isModelCall: boolean;
  readonly signal: AbortSignal | undefined;
  readonly #init: RequestInit;
  readonly #json: Readonly<Record<string, unknown>> | undefined;
  readonly #llm: LlmRequest;
  readonly #isPaid: boolean;
  readonly #sizes = new Map<string | undefined, CallSize>();

  /** A body that can be read only once is buffered, since it may have to be sent again. */
  static async from(
    input: string | URL | Request,
    init: RequestInit,
    targets: readonly Target[],
  ): Promise<ProviderRequest> {
    // Hono's server replaces the global `Request`, so `instanceof` would miss Node's own.
    const isUrl = typeof input === 'string' || input instanceof URL;
    if (isUrl && (typeof init.body === 'string' || !init.body)) {
      return new ProviderRequest(new URL(input), init, targets);
    }
    const request = new Request(input, { duplex: 'half', ...init } as RequestInit);
    const { method, headers } = request;
    const bytes = request.body ? Buffer.from(await request.arrayBuffer()) : undefined;
    const body = bytes && /json/i.test(headers.get('content-type') ?? '') ? bytes.toString() : bytes;
    const signal = init.signal ?? (isUrl ? undefined : input.signal);
    const url = new URL(request.url);
    const isMediaForm =
      bytes && endpointOf(url.pathname).format && /^multipart/i.test(headers.get('content-type') ?? '');
    const form = isMediaForm ? await formOf(bytes, headers) : undefined;
    return new ProviderRequest(url, { ...init, method, headers, signal, body }, targets, form);
  }

  private constructor(url: URL, init: RequestInit, targets: readonly Target[], form?: Form) {
    if (url.search !== '') url.searchParams.delete('key');
    this.url = url.href;
    const matches = targets.filter((target) => target.pathOf(this.url) !== undefined);
    this.origin = matches.sort((a, b) => b.baseURL.length - a.baseURL.length)[0];
    this.signal = init.signal ?? undefined;
    this.#init = init;
    const parsed = typeof init.body === 'string' ? parseJson(init.body.trimStart()) : undefined;
    this.#json = parsed === undefined ? undefined : fields(parsed);
    const body = this.#json ?? form?.fields;
    const { format, model = body?.model, isFree } = endpointOf(url.pathname);
    const mayBePaid = typeof model === 'string' && !isFree && !MANAGEMENT.test(url.pathname);
    this.#isPaid = body !== undefined && (format !== undefined || mayBePaid);
    this.#llm = new LlmRequest(this.#isPaid ? body : undefined, url.pathname, form?.upload);
    this.isModelCall = this.#llm.format !== undefined && ROUTABLE.has(format?.name);
    this.dialect = /^(gemini|vertex)/.test(format?.name ?? '')
      ? 'google'
      : format?.name.startsWith('anthropic')
        ? 'anthropic'
        : 'openai';
  }

  get model(): string | undefined {
    return this.#llm.model;
  }

  /** Whether its path means the same at other targets than the one that it was addressed to. */
  get isPortable(): boolean {
    return ENDPOINT.test(this.url);
  }

  get isBatch(): boolean {
    return this.#llm.isBatch;
  }

  get isBackground(): boolean {
    return this.#llm.isBackground;
  }

  /** Whether it fetches or cancels a stored response. */
  get isReplay(): boolean {
    return this.#llm.endpoint.isReplay;
  }

  isBilledBy({ ok }: Response): boolean {
    return ok && this.#isPaid;
  }

  get isStreamed(): boolean {
    return this.#llm.isStreamed;
  }

  get generates(): boolean {
    return this.#llm.maxOutputTokens !== 0;
  }

  /** Whether `target` gets asked for usage that the client did not ask for. */
  borrowsUsage(target: Target): boolean {
    const name = this.isModelCall && this.#llm.format?.name;
    const isOptional = name === 'openai-chat' || name === 'openai-completions';
    return (
      isOptional && this.isStreamed && target.asksForUsage && fields(this.#json?.stream_options).include_usage !== true
    );
  }

  /** Its size for a model at a target. With no model, it is for the one that it names itself. */
  sizeFor(target: Target, model: string | undefined = this.model): CallSize {
    let size = this.#sizes.get(model);
    if (!size) {
      const { inputTokens, hints } = this.#llm.count(model);
      const canWriteCap = !this.#isSigned && this.#llm.canWriteCap(model, inputTokens);
      size = { model, inputTokens, maxOutputTokens: this.#llm.maxOutputTokens, hints: { ...hints, canWriteCap } };
      this.#sizes.set(model, size);
    }
    return { ...size, provider: target.provider ?? this.#llm.endpoint.provider ?? `${target.baseURL}/` };
  }

  /** AWS's signature covers the body, which therefore cannot be changed. */
  get #isSigned(): boolean {
    return (
      this.#llm.endpoint.provider === 'aws' && /^AWS4-/.test(new Headers(this.#init.headers).get('authorization') ?? '')
    );
  }

  /** The arguments of `fetch`. Redirects are not followed, or the key would go with them. */
  to(
    target: Target,
    model: string | undefined,
    cap: number | undefined,
    signal: AbortSignal | undefined,
  ): [string, RequestInit] {
    const init: RequestInit = {
      ...this.#init,
      headers: this.#headersFor(target),
      body: this.#bodyFor(target, model, cap),
      signal,
      redirect: 'manual',
    };
    return [this.#urlFor(target, model), init];
  }

  #urlFor(target: Target, model: string | undefined): string {
    let url = this.url;
    if (target.pathOf(url) === undefined || target.baseURL !== this.origin?.baseURL) {
      const [path = '', version = DEFAULT_VERSIONS[this.dialect]] = ENDPOINT.exec(url) ?? [];
      const hasVersion = VERSION.test(new URL(target.baseURL).pathname);
      url =
        target.baseURL +
        (hasVersion ? '' : version) +
        (path.startsWith(`${version}/`) ? path.slice(version.length) : path);
    }
    if (model === undefined || model === this.model) return url;
    return url.replace(
      /(\/models\/)[^/]+(?=:)|(\/deployments\/)[^/]+/,
      (_all, a, b) => (a ?? b) + encodeURIComponent(model),
    );
  }

  #headersFor(target: Target): Headers {
    const headers = new Headers(this.#init.headers);
    const isOrigin = target === this.origin;
    if (isOrigin && !target.hasKey && this.#isSigned) return headers;
    const keyHeader = (isOrigin && CREDENTIAL_HEADERS.find((name) => headers.has(name))) || KEY_HEADERS[this.dialect];
    const isForeign = (name: string): boolean =>
      [SECRET_HEADER, LIKELY_SECRET_HEADER, ACCOUNT_HEADER].some((pattern) => pattern.test(name));
    for (const name of isOrigin ? CREDENTIAL_HEADERS : [...headers.keys()].filter(isForeign)) headers.delete(name);
    headers.delete('content-length');
    target.sign(headers, keyHeader);
    return headers;
  }

  #bodyFor(target: Target, model: string | undefined, cap: number | undefined): RequestInit['body'] {
    const json = this.#json;
    const changes: Record<string, unknown> =
      cap === undefined ? {} : { ...this.#llm.withCap(cap, model ?? this.model) };
    if (
      json &&
      this.isModelCall &&
      this.dialect !== 'google' &&
      model !== json.model &&
      (model !== this.model || target !== this.origin)
    ) {
      changes.model = model;
    }
    if (this.borrowsUsage(target)) changes.stream_options = { ...fields(json?.stream_options), include_usage: true };
    return Object.keys(changes).length === 0 ? this.#init.body : JSON.stringify({ ...json, ...changes });
  }
}

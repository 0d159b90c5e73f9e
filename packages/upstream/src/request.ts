import type { CallSize } from '@tokenweir/core/internal';
import { CREDENTIAL_HEADERS, LIKELY_SECRET_HEADER, SECRET_HEADER } from '@tokenweir/http';
import { endpointOf, fields, LlmRequest, parseJson, textOf } from '@tokenweir/llm';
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

/** One call as a provider's client made it, ready to be sent to any target for any model. */
export class ProviderRequest {
  readonly url: string;
  /** The target that the client addressed, if it is one of them. */
  readonly origin: Target | undefined;
  readonly dialect: Dialect;
  readonly signal: AbortSignal | undefined;
  readonly #init: RequestInit;
  readonly #json: Readonly<Record<string, unknown>> | undefined;
  readonly #llm: LlmRequest;
  readonly #mediaModel: string | undefined;
  readonly #sizes = new Map<string | undefined, CallSize>();

  /** A body that can be read only once is buffered, since it may have to be sent again. */
  static async from(
    input: string | URL | Request,
    init: RequestInit,
    targets: readonly Target[],
  ): Promise<ProviderRequest> {
    if (!(input instanceof Request) && (typeof init.body === 'string' || !init.body)) {
      return new ProviderRequest(new URL(input), init, targets);
    }
    const request = new Request(input, { duplex: 'half', ...init } as RequestInit);
    const { method, headers } = request;
    const bytes = request.body ? Buffer.from(await request.arrayBuffer()) : undefined;
    const body = bytes && /json/i.test(headers.get('content-type') ?? '') ? bytes.toString() : bytes;
    const signal = init.signal ?? (input instanceof Request ? input.signal : undefined);
    const formModel = init.body instanceof FormData ? textOf(init.body.get('model')) : undefined;
    return new ProviderRequest(new URL(request.url), { ...init, method, headers, signal, body }, targets, formModel);
  }

  private constructor(url: URL, init: RequestInit, targets: readonly Target[], formModel?: string) {
    if (url.search !== '') url.searchParams.delete('key');
    this.url = url.href;
    const matches = targets.filter((target) => target.pathOf(this.url) !== undefined);
    this.origin = matches.sort((a, b) => b.baseURL.length - a.baseURL.length)[0];
    this.signal = init.signal ?? undefined;
    this.#init = init;
    const parsed = typeof init.body === 'string' ? parseJson(init.body.trimStart()) : undefined;
    this.#json = parsed === undefined ? undefined : fields(parsed);
    // Only a known endpoint is a model call. Other bodies, such as a fine-tuning job's, may name a model too.
    const { format, isMedia } = endpointOf(url.pathname);
    this.#mediaModel = isMedia ? (textOf(this.#json?.model) ?? formModel) : undefined;
    this.#llm = new LlmRequest(format ? this.#json : undefined, url.pathname);
    this.dialect =
      format?.name === 'gemini' ? 'google' : format?.name === 'anthropic-messages' ? 'anthropic' : 'openai';
  }

  get model(): string | undefined {
    return this.#llm.model;
  }

  /** Whether it calls a model in a known format, and so can go to other targets. */
  get isModelCall(): boolean {
    return this.#llm.format !== undefined;
  }

  get isBackground(): boolean {
    return this.#llm.isBackground;
  }

  /** Whether it fetches or cancels a stored response. */
  get isReplay(): boolean {
    return this.#llm.endpoint.isReplay;
  }

  /** Whether `response` may report usage that is this call's. Speech is passed on as it comes. */
  isBilledBy({ ok, headers }: Response): boolean {
    return (
      ok &&
      (this.isModelCall || (this.#llm.endpoint.isMedia && /json|event-stream/i.test(`${headers.get('content-type')}`)))
    );
  }

  get isStreamed(): boolean {
    return this.#json?.stream === true || /:stream/i.test(this.url);
  }

  get generates(): boolean {
    return this.#llm.maxOutputTokens !== 0;
  }

  /** Whether `target` gets asked for usage that the client did not ask for. */
  borrowsUsage(target: Target): boolean {
    const isOptional = this.#llm.format?.name === 'openai-chat' || this.#llm.format?.name === 'openai-completions';
    return (
      isOptional && this.isStreamed && target.asksForUsage && fields(this.#json?.stream_options).include_usage !== true
    );
  }

  sizeFor(model: string | undefined): CallSize {
    let size = this.#sizes.get(model);
    if (!size) {
      size = {
        model: model ?? this.#mediaModel,
        maxOutputTokens: this.#llm.maxOutputTokens,
        ...this.#llm.count(model),
      };
      this.#sizes.set(model, size);
    }
    return size;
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
    const changes: Record<string, unknown> = cap === undefined ? {} : { ...this.#llm.withCap(cap, model) };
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

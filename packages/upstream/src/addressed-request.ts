import { andThen, type MaybePromise } from '@tokenweir/common';
import { CREDENTIAL_HEADERS } from '@tokenweir/http';
import { endpointOf, type ResponseReader, type SharedPath } from '@tokenweir/llm';
import type { ProviderRequest, RequestMessage } from '@tokenweir/wire';
import { isForeign } from './headers.js';
import type { Address } from './host.js';
import type { ProxyRoute } from './proxy-rules.js';
import type { Target } from './target.js';

/** The own APIs of Ollama, Bedrock and Cohere. */
const IN_NO_DIALECT = /^\/(api\/|model\/|chat$|embed$)/;
const MODEL_IN_PATH = /(\/models\/)[^/]+(?=:)|(\/deployments\/)[^/]+/;

/** A call and where its client sent it. It can be addressed afresh, to any target and for any model. */
export class AddressedRequest {
  readonly request: ProviderRequest;
  /** The target that the client addressed, if it is one of them. */
  readonly origin: Target | undefined;
  /** Whether it came through the proxy, and so is addressed to no host. */
  readonly isProxied: boolean;
  /** Called when a stream has begun, and when any reply has ended or been cut. */
  onRead: ((reader: ResponseReader) => void) | undefined;
  readonly #shared: SharedPath | undefined;
  /** The Azure deployment in a proxied path. It is what the call is checked and priced as, so it has to be what is served. */
  readonly #deployment: string | undefined;

  /** `proxied` is the path that the proxy has allowed. */
  constructor(request: ProviderRequest, targets: readonly Target[], proxied?: ProxyRoute) {
    const { url } = request;
    if (url.search !== '') url.searchParams.delete('key');
    this.request = request;
    this.isProxied = proxied !== undefined;
    const matches = proxied ? [] : targets.filter((target) => target.pathOf(url.href) !== undefined);
    this.origin = matches.sort((a, b) => b.baseURL.length - a.baseURL.length)[0];
    this.#shared = proxied ?? endpointOf(url.pathname).shared;
    this.#deployment = proxied?.deployment;
  }

  canGoTo(target: Target): boolean {
    const { dialect, formFields } = this.request;
    if (target === this.origin) return true;
    // The model in a form cannot be changed.
    const formsModel = this.#deployment && formFields && (new Map(formFields).get('model') ?? '');
    if (formsModel !== undefined && formsModel !== this.#deployment && !target.host.hasDeployments) return false;
    if (!this.#shared || (target.dialect ?? dialect) !== dialect) return false;
    if (target.dialect !== undefined && IN_NO_DIALECT.test(this.#shared.path)) return false;
    return target.host.accepts(this.#shared) || target.baseURL === this.origin?.baseURL;
  }

  /** Whether `target` gets asked for usage that the client did not ask for. */
  borrowsUsage(target: Target): boolean {
    return target.asksForUsage && this.request.lacksUsage;
  }

  /** The request as `target` is to get it. `routed` is `undefined` for a call that is not routed by its model. */
  to(target: Target, routed: string | undefined, cap: number | undefined): MaybePromise<RequestMessage> {
    const { request } = this;
    const model = routed ?? this.#deployment;
    const address = this.#addressAt(target, model);
    const namesModel = model !== undefined && request.dialect !== 'google' && !/rawPredict$/i.test(address.url);
    const isRenamed =
      namesModel && model !== request.json?.model && (model !== request.model || target !== this.origin);
    const changes = isRenamed ? { model, ...address.changes } : address.changes;
    const body = request.bodyWith(model ?? request.model, cap, this.borrowsUsage(target), request.json && changes);
    const url = address.url + this.#queryFor(address);
    const { method } = request.message;
    return andThen(this.#headersFor(target), (headers) => ({ url, method, headers, body }));
  }

  #addressAt(target: Target, model: string | undefined): Address {
    const { origin, request } = this;
    const { url, dialect, kind } = request;
    const renamed = (path: string): string =>
      model === undefined || model === request.model
        ? path
        : path.replace(MODEL_IN_PATH, (_all, a, b) => (a ?? b) + encodeURIComponent(model));
    const apiVersion = url.search === '' ? undefined : (url.searchParams.get('api-version') ?? undefined);
    const sent = url.origin + url.pathname;
    if (target.baseURL === origin?.baseURL)
      return { url: renamed(sent), apiVersion: apiVersion ?? target.host.apiVersion };
    // Only a call about something that another target has stored gets here without a shared path.
    const { version, path } = this.#shared ?? { version: undefined, path: origin!.pathOf(sent)! };
    const { isStreamed } = kind;
    return target.host.addressOf({
      dialect,
      version,
      path: renamed(path),
      model: model ?? request.model,
      isStreamed,
      apiVersion,
    });
  }

  #queryFor({ apiVersion }: Address): string {
    const { search } = this.request.url;
    if (search === '' && apiVersion === undefined) return '';
    const query = new URLSearchParams(search);
    if (apiVersion === (query.get('api-version') ?? undefined)) return search;
    if (apiVersion === undefined) query.delete('api-version');
    else query.set('api-version', apiVersion);
    return query.size > 0 ? `?${query}` : '';
  }

  #headersFor(target: Target): MaybePromise<Record<string, string>> {
    const { message, dialect, isSigned } = this.request;
    const isOrigin = target === this.origin;
    if (isOrigin && !target.hasKey && isSigned) return { ...message.headers };
    const isDropped = (name: string): boolean =>
      name === 'content-length' || (isOrigin ? CREDENTIAL_HEADERS.includes(name) : isForeign(name, dialect));
    const headers: Record<string, string> = {};
    for (const name in message.headers) if (!isDropped(name)) headers[name] = message.headers[name]!;
    const clientsHeader = isOrigin ? CREDENTIAL_HEADERS.find((name) => name in message.headers) : undefined;
    return andThen(target.sign(headers, dialect, clientsHeader), () => headers);
  }
}

/** How each kind of host spells its URLs and takes its credentials. */

import type { JsonObject, SharedPath } from '@tokenweir/llm';
import type { Dialect } from '@tokenweir/wire';

/** One call, as far as a host needs to know it. */
export interface HostedCall extends SharedPath {
  readonly dialect: Dialect;
  readonly model: string | undefined;
  readonly isStreamed: boolean;
  /** The `api-version` that the client gave, if any. */
  readonly apiVersion: string | undefined;
}

export interface Address {
  /** It has no query. */
  readonly url: string;
  /** Azure's `api-version`, if the URL needs one. */
  readonly apiVersion?: string;
  /** The fields to set in the body. One that is `undefined` is left out. */
  readonly changes?: JsonObject;
}

const VERSION = /\/v\d\w*(?=\/|$)/;
const DEFAULT_VERSIONS: Readonly<Record<Dialect, string>> = { openai: '', anthropic: '/v1', google: '/v1beta' };
const KEY_HEADERS: Readonly<Record<Dialect, string>> = {
  openai: 'authorization',
  anthropic: 'x-api-key',
  google: 'x-goog-api-key',
};

/** A host that follows the vendor of the format. */
export class Host {
  /** It has no slash at its end, and no query. */
  readonly baseURL: string;
  /** The only dialect that it speaks, if that is known. */
  readonly dialect: Dialect | undefined;
  /** The `api-version` in its URL, which is Azure's. */
  readonly apiVersion: string | undefined;
  protected readonly hasVersion: boolean;

  constructor(url: URL, dialect?: Dialect) {
    this.baseURL = (url.origin + url.pathname).replace(/\/+$/, '');
    this.hasVersion = VERSION.test(url.pathname);
    this.dialect = dialect;
    this.apiVersion = url.searchParams.get('api-version') ?? undefined;
  }

  get isGoogles(): boolean {
    return this.baseURL.includes('.googleapis.com');
  }

  /** Whether its paths name the deployment, so that the model in a body does not count. */
  get hasDeployments(): boolean {
    return false;
  }

  /** Whether it can take a call that was addressed to another host. Only Vertex has Anthropic's models in its paths. */
  accepts({ path }: SharedPath): boolean {
    return !/rawPredict$/i.test(path);
  }

  addressOf({ dialect, version = DEFAULT_VERSIONS[dialect], path }: HostedCall): Address {
    // Ollama's own API and Bedrock's begin at the root.
    if (/^\/(api|model)\//.test(path)) return { url: this.baseURL.replace(/(\/openai)?\/v1$|\/api$/, '') + path };
    // Cohere's two versions are different formats.
    if (/^\/(chat|embed)$/.test(path)) return { url: this.baseURL.replace(/\/v[12]$/, '') + version + path };
    return { url: this.baseURL + (this.hasVersion ? '' : version) + path };
  }

  /** The header for a credential. `isToken` says that it is one that expires, and no API key. */
  keyHeader(dialect: Dialect, _isToken: boolean): string {
    return KEY_HEADERS[dialect];
  }
}

/** Its own API is under `/api`, and the vendors' formats are under `/v1`. */
class OllamaHost extends Host {
  override addressOf(call: HostedCall): Address {
    return super.addressOf({ ...call, version: '/v1' });
  }
}

const AZURE_API_VERSION = '2025-04-01-preview';
/** The other endpoints are under no deployment, and take its name from the body. */
const UNDER_DEPLOYMENT = /^\/(chat\/completions|completions|embeddings|audio\/|images\/)/;

/** Its newer API is OpenAI's, under `/openai/v1`. The older has the deployment in the path, and a version in the query. */
class AzureHost extends Host {
  override get hasDeployments(): boolean {
    return !this.hasVersion;
  }

  override addressOf(call: HostedCall): Address {
    const [, root, deployment] = /^(.*?)(?:\/openai)?(?:\/deployments\/([^/]+))?$/.exec(this.baseURL)!;
    // The older API's versions are dates, and the newer one's are names such as `preview`. Neither takes the other's.
    const isDated = /^\d/.test(call.apiVersion ?? '');
    const takesClientsVersion = this.hasVersion ? !isDated : isDated;
    const asked = this.apiVersion ?? (takesClientsVersion ? call.apiVersion : undefined);
    if (this.hasVersion) return { url: this.baseURL + call.path, apiVersion: asked };
    const apiVersion = asked ?? AZURE_API_VERSION;
    const name = deployment ?? encodeURIComponent(call.model ?? '');
    if (name === '' || !UNDER_DEPLOYMENT.test(call.path)) {
      return { url: `${root}/openai${call.path}`, apiVersion, changes: deployment ? { model: deployment } : undefined };
    }
    return { url: `${root}/openai/deployments/${name}${call.path}`, apiVersion };
  }

  override keyHeader(_dialect: Dialect, isToken: boolean): string {
    return isToken ? 'authorization' : 'api-key';
  }
}

/** Azure's host for the APIs of other vendors, such as Anthropic's. */
class FoundryHost extends Host {
  override keyHeader(dialect: Dialect, isToken: boolean): string {
    return isToken ? 'authorization' : KEY_HEADERS[dialect];
  }
}

/** Its models are under their publisher. Anthropic's have the model in the path, and the API's version in the body. */
class VertexHost extends Host {
  override get isGoogles(): boolean {
    return true;
  }

  override accepts(path: SharedPath): boolean {
    return /rawPredict$/i.test(path.path) || (super.accepts(path) && !path.path.endsWith('/count_tokens'));
  }

  override addressOf(call: HostedCall): Address {
    const { dialect, path, model = '', isStreamed } = call;
    if (dialect === 'openai' && this.baseURL.includes('/endpoints/')) return super.addressOf(call);
    const root = this.baseURL.replace(/\/publishers\/\w+$/, '') + (this.hasVersion ? '' : '/v1');
    if (dialect === 'openai') return { url: `${root}/endpoints/openapi${path}` };
    if (path !== '/messages') return { url: `${root}/publishers/${dialect}${path}` };
    const method = isStreamed ? 'streamRawPredict' : 'rawPredict';
    return {
      url: `${root}/publishers/anthropic/models/${encodeURIComponent(model).replace('%40', '@')}:${method}`,
      changes: { model: undefined, anthropic_version: 'vertex-2023-10-16' },
    };
  }

  override keyHeader(dialect: Dialect, isToken: boolean): string {
    return isToken || dialect !== 'google' ? 'authorization' : KEY_HEADERS.google;
  }
}

/** `provider` is the target's option of that name, which tells a host whose URL does not. */
export function hostAt(url: URL, provider: string | undefined): Host {
  const { hostname, pathname, port } = url;
  const named = provider?.trim().toLowerCase();
  const isAzures = named === 'azure' || /\.(openai|cognitiveservices|services\.ai)\.azure\.\w+$/.test(hostname);
  const isAzureOpenAi = isAzures && !/\/(anthropic|models)(\/|$)/.test(pathname);
  if (isAzureOpenAi || pathname.includes('/openai/deployments/') || url.search) return new AzureHost(url, 'openai');
  if (isAzures) return new FoundryHost(url);
  if (hostname.endsWith('aiplatform.googleapis.com') || /\/projects\/[^/]+\/locations\//.test(pathname)) {
    const publisher = /\/publishers\/(google|anthropic)\/?$/.exec(pathname)?.[1] as Dialect | undefined;
    return new VertexHost(url, pathname.includes('/endpoints/') ? 'openai' : (publisher ?? 'google'));
  }
  if (named === 'ollama' || port === '11434' || hostname === 'ollama.com') return new OllamaHost(url);
  if (hostname === 'api.anthropic.com') return new Host(url, 'anthropic');
  if (hostname === 'generativelanguage.googleapis.com') {
    return new Host(url, pathname.includes('/openai') ? 'openai' : 'google');
  }
  return new Host(url, hostname === 'api.openai.com' ? 'openai' : undefined);
}

/** Whether the server at this URL is known to accept `stream_options`, or may be assumed to. */
export function takesStreamOptions({ hostname }: URL): boolean {
  return hostname !== 'api.mistral.ai';
}

import type { IncomingHttpHeaders } from 'node:http';
import { checkFields, invalid } from '@tokenweir/common';
import { endpointOf, MAX_PATH_LENGTH, PATH_PART, type SharedPath } from '@tokenweir/llm';
import { AllowedFiles } from './files.js';
import { isCredential, VENDOR_HEADER } from './headers.js';

export interface ProxyOptions {
  /** Further endpoints to forward, such as `'GET /models'`. A `*` stands for one part of a path. */
  endpoints?: readonly string[];
  /** Further headers of the client's to forward. */
  headers?: readonly string[];
  /** The buckets and folders that clients may name, such as `'gs://bucket/public/'`. By default there are none. */
  files?: readonly string[];
}

/** What is forwarded of a client's URL. */
export interface ProxyRoute extends SharedPath {
  readonly query: string;
  readonly isModelEndpoint: boolean;
  /** The Azure deployment that it names. */
  readonly deployment?: string | undefined;
  /** The stored response that it polls or cancels, if only the caller who made that may do so. */
  readonly ownId?: string | undefined;
}

const VERSION = String.raw`(/v\d\w*)?`;
/** A background response is polled and cancelled at these. As for its POST, only Google's version is kept. */
const OWN_RESPONSE = new RegExp(
  `(?:${VERSION}(?=/interactions))?(/(?:responses|interactions)/(${PATH_PART})(/cancel)?)$`,
);
/** The only parameters that a model endpoint needs. */
const MODEL_QUERY = new Set(['alt', '$alt', 'api-version', 'beta']);

/** Credentials, and Google's system parameters, which can change the method. */
const UNSAFE_QUERY = /^(key|access_token|\$.*)$/;

const REQUEST_HEADERS = ['content-type', 'accept', 'anthropic-version', 'anthropic-beta', 'openai-beta'];
/** Without these, Bedrock would serve the call with no guardrail, or not say what the guardrail did. */
const GUARDRAIL_HEADER = /^x-amzn-bedrock-(guardrail|trace$)/;
const NEVER_FORWARDED =
  /^(host|connection|keep-alive|te|trailer|transfer-encoding|upgrade|expect|proxy-.*|content-(length|encoding)|accept-encoding)$/;

const ENDPOINT = /^\s*(GET|POST|PUT|PATCH|DELETE)\s+(?:\/v\d\w*)?((?:\/[\w*.:-]+)+)\/?\s*$/i;

function listOf(option: string, given: unknown = []): unknown[] {
  if (!Array.isArray(given)) throw invalid(option, 'a list', given);
  return given;
}

/** Says what of a client's request may go to a provider. Whatever is not listed does not. */
export class ProxyRules {
  readonly files: AllowedFiles;
  readonly #endpoints: readonly { readonly method: string; readonly pattern: RegExp }[];
  readonly #headers: ReadonlySet<string>;

  constructor(options: ProxyOptions) {
    checkFields('the options of proxy()', options, ['endpoints', 'headers', 'files']);
    this.files = new AllowedFiles(listOf('files', options.files));
    this.#endpoints = listOf('endpoints', options.endpoints).map((given) => {
      const [, method, path] = (typeof given === 'string' && ENDPOINT.exec(given)) || [];
      if (!method || !path || /\/\.+(\/|$)|\*\*/.test(path)) {
        throw invalid('each of endpoints', "a method and a path, such as 'GET /models' or 'GET /files/*'", given);
      }
      const pattern = new RegExp(`${VERSION}(${path.replaceAll('.', '\\.').replaceAll('*', () => PATH_PART)})$`);
      return { method: method.toUpperCase(), pattern };
    });
    const further = listOf('headers', options.headers).map((given) => {
      const name = typeof given === 'string' ? given.trim().toLowerCase() : '';
      if (/^[\w-]+$/.test(name) && !isCredential(name) && !NEVER_FORWARDED.test(name)) return name;
      throw invalid(
        'each of headers',
        'the name of a header that is about neither credentials nor the connection',
        given,
      );
    });
    this.#headers = new Set([...REQUEST_HEADERS, ...further]);
  }

  /** Only the end of a path counts, so the proxy can be mounted anywhere. It gives nothing for what is not to be forwarded. */
  routeOf(method: string, url: string): ProxyRoute | undefined {
    const [, start = '', search = ''] = /^([^?#]*)(\?[^#]*)?/.exec(url)!;
    const { shared, isForwarded, isDeployment, model } = endpointOf(start);
    if (method === 'POST' && isForwarded) {
      const { version, path } = shared!;
      const query = queryOf(search, (name) => MODEL_QUERY.has(name));
      return { version, path, query, isModelEndpoint: true, deployment: isDeployment ? model : undefined };
    }
    const whole = start.slice(-MAX_PATH_LENGTH).replace(/\/$/, '');
    // `/containers/*/files` ends as `/files` does, so the longest match is the one that was meant.
    const [longest] = this.#endpoints
      .flatMap((endpoint) => {
        const [, version, path] = (endpoint.method === method && endpoint.pattern.exec(whole)) || [];
        return path ? { version, path } : [];
      })
      .sort((a, b) => b.path.length - a.path.length);
    const query = queryOf(search, (name) => !UNSAFE_QUERY.test(name));
    if (longest) return { ...longest, query, isModelEndpoint: false };
    const [, version, path, ownId, cancels] = OWN_RESPONSE.exec(whole) ?? [];
    if (!path || method !== (cancels ? 'POST' : 'GET')) return undefined;
    return { version, path, query, isModelEndpoint: false, ownId };
  }

  headersOf(given: IncomingHttpHeaders): Record<string, string> {
    const headers: Record<string, string> = {};
    // The client may name further headers that are for this hop only.
    const hopByHop = given.connection?.toLowerCase().split(/\s*,\s*/);
    for (const name in given) {
      const isAllowed = this.#headers.has(name) || VENDOR_HEADER.test(name) || GUARDRAIL_HEADER.test(name);
      if (isAllowed && given[name] !== undefined && !hopByHop?.includes(name)) headers[name] = String(given[name]);
    }
    return headers;
  }
}

function queryOf(search: string, isAllowed: (name: string) => boolean): string {
  const allowed = search === '' ? [] : [...new URLSearchParams(search)].filter(([name]) => isAllowed(name));
  return allowed.length > 0 ? `?${new URLSearchParams(allowed)}` : '';
}

import type { IncomingHttpHeaders } from 'node:http';
import { checkFields, invalid } from '@tokenweir/common';
import { LIKELY_SECRET_HEADER, SECRET_HEADER } from '@tokenweir/http';
import { endpointOf, MAX_PATH_LENGTH, PATH_PART, type SharedPath } from '@tokenweir/llm';
import { AllowedFiles } from './files.js';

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
}

const VERSION = String.raw`(/v\d\w*)?`;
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
  readonly #headers: readonly string[];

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
      if (
        /^[\w-]+$/.test(name) &&
        ![SECRET_HEADER, LIKELY_SECRET_HEADER, NEVER_FORWARDED].some((each) => each.test(name))
      )
        return name;
      throw invalid(
        'each of headers',
        'the name of a header that is about neither credentials nor the connection',
        given,
      );
    });
    this.#headers = [...REQUEST_HEADERS, ...further];
  }

  /** Only the end of a path counts, so the proxy can be mounted anywhere. It gives nothing for what is not to be forwarded. */
  routeOf(method: string, url: string): ProxyRoute | undefined {
    const [, start = '', search = ''] = /^([^?#]*)(\?[^#]*)?/.exec(url)!;
    const { shared, isForwarded } = endpointOf(start);
    if (method === 'POST' && isForwarded) {
      const { version, path } = shared!;
      return { version, path, query: queryOf(search, (name) => MODEL_QUERY.has(name)), isModelEndpoint: true };
    }
    const whole = start.slice(-MAX_PATH_LENGTH).replace(/\/$/, '');
    // `/containers/*/files` ends as `/files` does, so the longest match is the one that was meant.
    const [longest] = this.#endpoints
      .flatMap((endpoint) => {
        const [, version, path] = (endpoint.method === method && endpoint.pattern.exec(whole)) || [];
        return path ? { version, path } : [];
      })
      .sort((a, b) => b.path.length - a.path.length);
    return (
      longest && { ...longest, query: queryOf(search, (name) => !UNSAFE_QUERY.test(name)), isModelEndpoint: false }
    );
  }

  headersOf(given: IncomingHttpHeaders): Record<string, string> {
    const headers: Record<string, string> = {};
    // The client may name further headers that are for this hop only.
    const hopByHop = given.connection?.toLowerCase().split(/\s*,\s*/);
    for (const name of this.#headers)
      if (given[name] !== undefined && !hopByHop?.includes(name)) headers[name] = String(given[name]);
    for (const name in given) if (GUARDRAIL_HEADER.test(name)) headers[name] = String(given[name]);
    return headers;
  }
}

function queryOf(search: string, isAllowed: (name: string) => boolean): string {
  const allowed = search === '' ? [] : [...new URLSearchParams(search)].filter(([name]) => isAllowed(name));
  return allowed.length > 0 ? `?${new URLSearchParams(allowed)}` : '';
}

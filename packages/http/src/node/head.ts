import type { OutgoingHttpHeaders, ServerResponse } from 'node:http';
import type { Refusal } from '@tokenweir/core';
import { headerIn } from '../header-in.js';
import { PROVIDER_HEADERS } from '../headers.js';
import { isAnswerTo, retryHeaders } from '../refusal.js';
import type { RawResponse } from './raw.js';
import type { Method } from './tap.js';

/** No shorter header name matters here, so shorter ones need not be put in lower case. */
const SHORTEST_NOTABLE_NAME = 'x-ratelimit-limit-tokens'.length;

type HeadFields = OutgoingHttpHeaders | unknown[];

/** The head of one of Node's responses. It goes out with the limit headers, in place of any that a provider sent. */
export class Head {
  /** That of the handler's latest call, which takes the place of a 5xx status. */
  callRefusal: Refusal | undefined = undefined;
  readonly #response: RawResponse;
  #limitHeaders: Record<string, string> | undefined;
  /** The headers that were given to `writeHead`, where `getHeader` does not see them. */
  #givenHeaders: OutgoingHttpHeaders | undefined;

  constructor(response: RawResponse) {
    this.#response = response;
    const methods = response as unknown as { writeHead: Method };
    const { writeHead } = methods;
    const head = this;
    function tappedWriteHead(this: unknown, status: unknown, second: unknown, third: unknown): unknown {
      if (response.headersSent) return writeHead.call(this, status, second, third);
      const hasReason = typeof second === 'string';
      const headers = head.#edit((hasReason ? third : (second ?? third)) as HeadFields | undefined);
      const refusal = head.callRefusal;
      if (refusal && isAnswerTo(refusal, status as number)) {
        head.#prepareRefusal(refusal, headers);
        return writeHead.call(this, refusal.status);
      }
      return hasReason ? writeHead.call(this, status, second, headers) : writeHead.call(this, status, headers);
    }
    methods.writeHead = tappedWriteHead;
  }

  setLimitHeaders(headers: Record<string, string> | undefined): void {
    const response = this.#response;
    if (response.headersSent) return;
    for (const name in this.#limitHeaders) response.removeHeader(name);
    this.#limitHeaders = headers;
    // HTTP/2 can send its head without `writeHead`.
    if ('stream' in response) for (const name in headers) response.setHeader(name, headers[name]!);
  }

  get(lowerName: string): unknown {
    return headerIn(this.#givenHeaders, lowerName) ?? this.#response.getHeader(lowerName);
  }

  #prepareRefusal(refusal: Refusal, headers: OutgoingHttpHeaders): void {
    const response = this.#response as ServerResponse;
    for (const [name, value] of Object.entries({ ...headers, ...retryHeaders(refusal) }))
      response.setHeader(name, value!);
    // A framework may have set the reason that goes with its own status. HTTP/2 has none.
    if (!('stream' in response)) response.statusMessage = '';
  }

  /** The headers stay in one object, as Node writes those much faster than ones that were set one by one. */
  #edit(fields: HeadFields | undefined): OutgoingHttpHeaders {
    const response = this.#response;
    if (Array.isArray(fields)) setHeaders(response as ServerResponse, fields);
    else this.#givenHeaders = fields;
    const given = this.#givenHeaders;
    const headers: OutgoingHttpHeaders | undefined = this.#limitHeaders;
    if (!headers) return given ?? {};
    for (const name in given) if (!isProviders(name)) headers[name] = given[name];
    for (const name of response.getHeaderNames()) if (isProviders(name)) response.removeHeader(name);
    return headers;
  }
}

function isProviders(name: string): boolean {
  return name.length >= SHORTEST_NOTABLE_NAME && PROVIDER_HEADERS.includes(name.toLowerCase());
}

function setHeaders(response: ServerResponse, given: unknown[]): void {
  // A raw list, flat or in pairs, may repeat a name.
  const list = (Array.isArray(given[0]) ? given.flat() : given) as string[];
  for (let index = 0; index < list.length; index += 2) response.removeHeader(list[index]!);
  for (let index = 0; index < list.length; index += 2) response.appendHeader(list[index]!, list[index + 1]!);
}

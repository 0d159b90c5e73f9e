import type { OutgoingHttpHeaders } from 'node:http';
import type { Engine, NextCall, Reservation, UsageReport } from '@tokenweir/core/internal';
import type { RawRequest, RawResponse, RequestLease } from './adapter.js';
import { type HeaderStyle, limitHeaders, PROVIDER_HEADERS } from './headers.js';
import type { Inspection } from './inspection.js';
import { ResponseWatch } from './response-watch.js';
import { type Ending, settleBy } from './settlement.js';
import { tapHead } from './tap.js';

const ADMISSION = Symbol('tokenweir.admission');

const SHORTEST_NOTABLE_NAME = 'content-encoding'.length;

type Marked = RawRequest & { [ADMISSION]?: Admission };

/** One request's leases, one for each limiter that it has passed. A skipped request has none. */
export class Admission implements RequestLease {
  readonly leases: Reservation[] = [];
  /** The middleware that it has been through, so that none runs twice. */
  readonly passed: unknown[] = [];
  readonly watch: ResponseWatch;
  /** What the body showed, once a limit has needed to know. */
  inspection: Inspection | undefined;
  readonly #response: RawResponse;
  readonly #nameRoute: () => string;
  #headers: Record<string, string> | undefined;
  #isHeadTapped = false;

  static of(request: RawRequest): Admission | undefined {
    return (request as Marked)[ADMISSION];
  }

  constructor(request: RawRequest, response: RawResponse, engine: Engine, nameRoute: () => string) {
    (request as Marked)[ADMISSION] = this;
    this.#response = response;
    this.#nameRoute = nameRoute;
    this.watch = new ResponseWatch(response, engine.clock, (ending) => this.#settleBy(ending));
  }

  get signal(): AbortSignal {
    return this.watch.signal;
  }

  settle(usage?: UsageReport): void {
    for (const lease of this.leases) lease.settle(usage);
  }

  cancel(): void {
    for (const lease of this.leases) lease.cancel();
  }

  add(usage: UsageReport): void {
    for (const lease of this.leases) lease.add(usage);
  }

  async extend(call: NextCall = {}): Promise<void> {
    for (const lease of this.leases) await lease.extend({ signal: this.signal, ...call });
  }

  /** Takes on a lease, in place of an earlier one from the same limiter. */
  hold(lease: Reservation, style: HeaderStyle): void {
    const index = this.leases.findIndex(({ engine }) => engine === lease.engine);
    this.leases[index === -1 ? this.leases.length : index] = lease;
    this.dropHeaders();
    if (style !== false) {
      const claims = this.leases.length === 1 ? lease.claims : this.leases.flatMap((each) => each.claims);
      this.#headers = limitHeaders(claims, style);
      // HTTP/2 can send its head without `writeHead`.
      if ('stream' in this.#response)
        for (const name in this.#headers) this.#response.setHeader(name, this.#headers[name]!);
    }
    if (!this.#isHeadTapped) tapHead(this.#response, (given) => this.#editHead(given));
    this.#isHeadTapped = true;
  }

  /** Lets a refusal speak for itself. */
  dropHeaders(): void {
    if (!this.#response.headersSent) for (const name in this.#headers) this.#response.removeHeader(name);
    this.#headers = undefined;
  }

  /** The headers stay in one object, as Node writes those much faster than ones that were set one by one. */
  #editHead(given: OutgoingHttpHeaders | undefined): OutgoingHttpHeaders | undefined {
    const own = this.#headers;
    const headers: OutgoingHttpHeaders = own ?? {};
    for (const name in given) {
      const lowerName = name.length >= SHORTEST_NOTABLE_NAME ? name.toLowerCase() : name;
      if (lowerName === 'content-encoding') this.watch.encoding = given[name];
      if (!own || !PROVIDER_HEADERS.includes(lowerName)) headers[name] = given[name];
    }
    if (own)
      for (const name of this.#response.getHeaderNames())
        if (PROVIDER_HEADERS.includes(name)) this.#response.removeHeader(name);
    return headers;
  }

  #settleBy(ending: Ending): void {
    for (const lease of this.leases) {
      if (lease.hasEnded || settleBy(ending, this.inspection, lease)) continue;
      const route = this.#nameRoute();
      const message =
        `${route} reported no usage, so an estimate was charged. Report it with the lease's settle(), ` +
        'or ask the provider for it (stream_options.include_usage on OpenAI streams).';
      lease.engine.events.warn({ code: 'usage_not_reported', message }, route);
    }
  }
}

/** The answers that a gate sends in place of the handler's. */

import { LimitError, type Refusal } from '@tokenweir/core';
import type { MeterStatus } from '@tokenweir/core/internal';
import type { Adapter } from './adapter.js';
import type { ClientError } from './client-error.js';
import { showableBy } from './coding-agents.js';
import type { Exchange } from './exchange.js';
import { limitHeaders } from './headers.js';
import type { RequestOptions } from './options.js';
import { errorJson, retryHeaders } from './refusal.js';

export class Answers<Request, Reply> {
  readonly #adapter: Adapter<Request, Reply>;
  readonly #options: RequestOptions<Request, Reply>;

  constructor(adapter: Adapter<Request, Reply>, options: RequestOptions<Request, Reply>) {
    this.#adapter = adapter;
    this.#options = options;
  }

  /** `meters` are those that the request was refused on, if it reached any. */
  async refuse(
    request: Request,
    reply: Reply,
    exchange: Exchange,
    given: Refusal,
    meters: readonly MeterStatus[],
  ): Promise<void> {
    const adapter = this.#adapter;
    const { onRefused } = this.#options;
    const refusal = showableBy(exchange.requestHeader('user-agent'), given);
    // The headers of an earlier lease would contradict the refusal's.
    exchange.setLimitHeaders(undefined);
    // The status that `onRefused` chooses stands.
    exchange.setCallRefusal(undefined);
    adapter.prepare(reply, refusal.status, { ...limitHeaders(meters, this.#options, false), ...retryHeaders(refusal) });
    const hasReplied =
      onRefused && (await adapter.repliesIn(reply, () => onRefused(new LimitError(refusal), request, reply)));
    if (!hasReplied && !exchange.headersSent)
      adapter.sendJson(reply, errorJson(refusal, adapter.view(request).originalUrl));
  }

  reject(request: Request, reply: Reply, mistake: ClientError): void {
    const adapter = this.#adapter;
    const headers = { 'x-should-retry': 'false', ...(mistake.status === 401 && { 'www-authenticate': 'Bearer' }) };
    adapter.prepare(reply, mistake.status, headers);
    adapter.sendJson(reply, errorJson(mistake, adapter.view(request).originalUrl));
  }
}

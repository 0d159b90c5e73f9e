import { sharedSymbol } from '@tokenweir/common';
import type { Clock } from '@tokenweir/core';
import type { Ending } from '../exchange.js';
import { NodeExchange } from '../node/exchange.js';
import type { RawResponse } from '../node/raw.js';
import { SharedTaps } from '../node/shared-taps.js';
import { OWN_TAPS } from '../node/tap.js';
import type { NodeMessages, RequestSource } from './request.js';

/** Marks Node's response once the server's own request has given a `Response`, which is what the server will write. */
const CARRIES_RESPONSE = sharedSymbol('carries response');
type Marked = Record<typeof CARRIES_RESPONSE, true | undefined>;

/**
 * Follows Node's own response, for a handler that may write to that rather than give a `Response`. Which it does is
 * known only later, so an ending is held back until `use`.
 */
export class DirectResponse extends NodeExchange {
  isUsed = false;
  readonly #outgoing: RawResponse & Marked;
  /**
   * It is set unless the request is the server's own. Any other may be a copy of that one, or one step of it, so others
   * may write to the response too. The response then gets no headers from here.
   */
  readonly #sharedTaps: SharedTaps | undefined;
  /** Whether the handler asked for a shared response before anything had been written to it. */
  #isTaken = false;
  #onEnding!: (ending: Ending) => void;
  #latestEnding: Ending | undefined;

  constructor({ incoming, outgoing }: NodeMessages, source: RequestSource) {
    const sharedTaps = source.nodeMessages?.() && !outgoing.headersSent ? undefined : new SharedTaps();
    super(incoming, outgoing, sharedTaps);
    this.#outgoing = outgoing as RawResponse & Marked;
    this.#sharedTaps = sharedTaps;
    if (!sharedTaps) return;
    source.onResponseTaken!(() => {
      this.#isTaken ||= !outgoing.headersSent;
    });
  }

  /** Whether something has begun to answer this very request. */
  get hasBegun(): boolean {
    if (!this.#sharedTaps) return this.headersSent;
    if (!this.#isTaken || this.#outgoing[CARRIES_RESPONSE]) return false;
    // An error may be from an outer app, whose timeouts cannot be seen from here.
    return this.headersSent && this.#outgoing.statusCode < 400;
  }

  /** Whether the response has ended well. For a handler that did not write it, it answered a request that this one may outlive. */
  get hasAnsweredAnother(): boolean {
    return this.#sharedTaps !== undefined && this.#outgoing.writableEnded && this.#outgoing.statusCode < 400;
  }

  override setHeader(name: string, value: string): void {
    if (!this.#sharedTaps) super.setHeader(name, value);
  }

  override setLimitHeaders(headers: Record<string, string> | undefined): void {
    super.setLimitHeaders(this.#sharedTaps ? undefined : headers);
  }

  override watch(clock: Clock, onEnding: (ending: Ending) => void): void {
    this.#onEnding = onEnding;
    super.watch(clock, (ending) => {
      this.#latestEnding = ending;
      if (this.isUsed) onEnding(ending);
    });
  }

  /** No signal aborts if an HTTP/2 client cancels, or if earlier middleware sends another response in place of ours. */
  onClose(listener: () => void): void {
    (this.#sharedTaps ?? OWN_TAPS).close(this.#outgoing, listener);
  }

  /** The handler writes to it, so its ending is that of the request. */
  use(): void {
    if (this.isUsed) return;
    this.isUsed = true;
    if (this.#latestEnding) this.#onEnding(this.#latestEnding);
  }

  /** The handler has given a `Response`, which passes through here untouched. */
  dismiss(): void {
    if (!this.#sharedTaps && !this.headersSent) this.#outgoing[CARRIES_RESPONSE] = true;
    this.ignoreResponse();
    this.setLimitHeaders(undefined);
    this.onHandlerDone();
  }

  /** That `Response` has ended. Node's may stay open for any number of other requests. */
  release(): void {
    this.#sharedTaps?.remove();
  }
}

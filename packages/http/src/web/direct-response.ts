import type { Clock } from '@tokenweir/core';
import type { Ending } from '../exchange.js';
import { NodeExchange } from '../node/exchange.js';
import type { NodeMessages } from './request.js';

/**
 * Follows Node's own response, for a handler that may write to that rather than give a `Response`. Which it does is
 * known only later, so an ending is held back until `use`.
 */
export class DirectResponse extends NodeExchange {
  isUsed = false;
  /** It is false if others may write to the response too. It then gets no headers, and its bytes prove nothing. */
  readonly #isExclusive: boolean;
  #onEnding!: (ending: Ending) => void;
  #latestEnding: Ending | undefined;

  /** `isServersRequest` is false for a request that the app has made itself, perhaps as one step of another. */
  constructor({ incoming, outgoing }: NodeMessages, isServersRequest: boolean) {
    super(incoming, outgoing);
    this.#isExclusive = isServersRequest && !outgoing.headersSent;
  }

  /** Whether something has begun to answer this very request. */
  get hasBegun(): boolean {
    return this.#isExclusive && this.headersSent;
  }

  override setHeader(name: string, value: string): void {
    if (this.#isExclusive) super.setHeader(name, value);
  }

  override setLimitHeaders(headers: Record<string, string> | undefined): void {
    if (this.#isExclusive) super.setLimitHeaders(headers);
  }

  override watch(clock: Clock, onEnding: (ending: Ending) => void): void {
    this.#onEnding = onEnding;
    super.watch(clock, (ending) => {
      this.#latestEnding = ending;
      if (this.isUsed) onEnding(ending);
    });
  }

  /** The handler writes to it, so its ending is that of the request. */
  use(): void {
    if (this.isUsed) return;
    this.isUsed = true;
    if (this.#latestEnding) this.#onEnding(this.#latestEnding);
  }

  /** The handler has given a `Response`, which passes through here untouched. */
  dismiss(): void {
    this.ignoreResponse();
    this.setLimitHeaders(undefined);
    this.onHandlerDone();
  }
}

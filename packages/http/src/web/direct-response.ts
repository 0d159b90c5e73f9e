import type { Clock } from '@tokenweir/core';
import type { Ending } from '../exchange.js';
import { NodeExchange } from '../node/exchange.js';

/**
 * Follows Node's own response, for a handler that may write to that rather than give a `Response`. Which it does is
 * known only later, so an ending is held back until `use`.
 */
export class DirectResponse extends NodeExchange {
  isUsed = false;
  #onEnding!: (ending: Ending) => void;
  #latestEnding: Ending | undefined;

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

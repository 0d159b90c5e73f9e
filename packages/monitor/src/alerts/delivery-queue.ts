import { once } from 'node:events';
import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Limiter } from '@tokenweir/core';
import type { Alert, Channel } from './alert.js';
import { DeliveryError } from './channels.js';

/** The pauses between attempts. */
const RETRY_DELAYS_MS = [1000, 5000, 30_000, 120_000];
const MAX_DELAY_MS = 120_000;
const ATTEMPT_TIMEOUT_MS = 10_000;
const MAX_BACKLOG = 1000;

/** Delivers alerts to one channel, one at a time and in order. */
export class DeliveryQueue {
  readonly #channel: Channel;
  readonly #limiter: Limiter;
  #done: Promise<void> = Promise.resolve();
  #backlog = 0;
  #endPause: (() => void) | undefined;
  #isClosing = false;
  #isGivingUp = false;

  constructor(channel: Channel, limiter: Limiter) {
    this.#channel = channel;
    this.#limiter = limiter;
  }

  send(alert: Alert): void {
    if (this.#backlog >= MAX_BACKLOG) {
      this.#warn(alert, new Error(`${MAX_BACKLOG} alerts are already waiting.`));
      return;
    }
    this.#backlog++;
    this.#done = this.#done.then(() => this.#deliver(alert)).finally(() => this.#backlog--);
  }

  /** Gives what is waiting one more try, without pauses, and stops at the first failure. */
  close(): Promise<void> {
    this.#isClosing = true;
    this.#endPause?.();
    return this.#done;
  }

  async #deliver(alert: Alert): Promise<void> {
    // The request that raised it goes first.
    await nextTurn();
    for (let attempt = 0; ; attempt++) {
      try {
        if (this.#isGivingUp) throw new Error('Alerts were closed.');
        return await this.#attempt(alert);
      } catch (error) {
        const refusal = error instanceof DeliveryError ? error : undefined;
        const delayMs = RETRY_DELAYS_MS[attempt];
        this.#isGivingUp = this.#isClosing;
        if (delayMs === undefined || refusal?.isFinal || this.#isClosing) return this.#warn(alert, error);
        await this.#pause(Math.min(Math.max(delayMs, refusal?.retryAfterMs ?? 0), MAX_DELAY_MS));
      }
    }
  }

  async #attempt(alert: Alert): Promise<void> {
    const timeout = new AbortController();
    const cancel = this.#limiter.clock.setTimer(
      () => timeout.abort(new Error('The attempt timed out.')),
      ATTEMPT_TIMEOUT_MS,
    );
    try {
      await Promise.race([this.#channel(alert, timeout.signal), once(timeout.signal, 'abort')]);
      timeout.signal.throwIfAborted();
    } finally {
      cancel();
    }
  }

  #pause(delayMs: number): Promise<void> {
    return new Promise((resolve) => {
      this.#endPause = resolve;
      this.#limiter.clock.setTimer(resolve, delayMs, { background: true });
    });
  }

  #warn(alert: Alert, cause: unknown): void {
    const name = this.#channel.name || 'a function';
    const message = `An alert was not delivered to ${name}, and will not be sent again. Check that channel. ${(cause as Error)?.message} The alert: ${alert.message}`;
    this.#limiter.warn({ code: 'alert_failed', message, cause }, `${name} ${alert.id}`);
  }
}

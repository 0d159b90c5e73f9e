import type { MaybePromise } from '@tokenweir/common';
import type { Clock } from '../clock.js';

/** A lease or a call that can be ended with what is known of it. */
export interface Closable {
  /** Its place among those on budgets, or -1. Only `Activity` sets it. */
  budgetIndex: number;
  close(): MaybePromise<unknown>;
}

/** What is running on a limiter, for when it closes. */
export class Activity {
  /** The open leases, and the running calls of `upstream` under any lease. */
  leases = 0;
  calls = 0;
  /** Those of them that hold part of a budget. A worst case is far too much to charge, so they are ended on closing. */
  readonly #onBudgets: Closable[] = [];
  #onIdle: (() => void) | undefined;

  /** They are kept in an array, because a `Set` costs each call a third of a microsecond. */
  closeOnExit(each: Closable): void {
    if (each.budgetIndex === -1) each.budgetIndex = this.#onBudgets.push(each) - 1;
  }

  forget(each: Closable): void {
    if (each.budgetIndex === -1) return;
    const last = this.#onBudgets.pop()!;
    last.budgetIndex = each.budgetIndex;
    if (last !== each) this.#onBudgets[each.budgetIndex] = last;
    each.budgetIndex = -1;
  }

  /** Ends what is still running on budgets. */
  close(): MaybePromise<unknown> {
    if (this.#onBudgets.length === 0) return undefined;
    return Promise.all([...this.#onBudgets].map((each) => each.close()));
  }

  /** Resolves once no lease is open and no call is running, or after `maxWaitMs`. */
  drain(clock: Clock, maxWaitMs: number): Promise<void> {
    return new Promise((resolve) => {
      const cancelTimer = clock.setTimer(resolve, maxWaitMs);
      this.#onIdle = () => resolve(cancelTimer());
      this.checkIdle();
    });
  }

  /** It is called once the store and the listeners have heard of an ending. */
  checkIdle(): void {
    if (this.#onIdle && this.leases + this.calls === 0) this.#onIdle();
  }
}

/** Each first attempt earns this many retries. So does each success, as retries pay where most calls get through. */
const RETRIES_PER_CALL = 0.2;
/** A target that has had no trouble lately always has this many, so that a lone call can be retried. */
const RESERVE = 5;
const RESERVE_REFILL_MS = 60_000;
/** A long healthy spell saves up no more than this. */
const MOST_SAVED = 20;

/** Bounds the retries on one target, so that a provider that is failing does not get several times its usual traffic. */
export class RetryBudget {
  #retries = RESERVE;
  #spentAt = -Infinity;

  earn(): void {
    this.#retries = Math.min(this.#retries + RETRIES_PER_CALL, MOST_SAVED);
  }

  /** Takes one retry, if there is one. */
  take(now: number): boolean {
    if (now - this.#spentAt >= RESERVE_REFILL_MS) this.#retries = Math.max(this.#retries, RESERVE);
    if (this.#retries < 1) return false;
    this.#retries--;
    this.#spentAt = now;
    return true;
  }
}

const FAILURES_TO_OPEN = 5;
const FIRST_REST_MS = 5000;
const LONGEST_REST_MS = 30_000;

/** Rests a deployment that keeps failing. After each rest one call probes it, and each failed probe doubles the rest. */
export class CircuitBreaker {
  #failures = 0;
  /** The rests that it has had since its last success. */
  #rests = 0;
  #restsUntil = 0;

  get restsUntil(): number {
    return this.#restsUntil;
  }

  isOpen(now: number): boolean {
    return now < this.#restsUntil;
  }

  /**
   * The first call after a rest is the probe. The rest goes on for the others until that call has succeeded. For the
   * probe, it returns a function that leaves the probing to the next call.
   */
  claimProbe(now: number): (() => void) | undefined {
    const rests = this.#rests;
    this.#restIfFailing(now);
    if (this.#rests === rests) return undefined;
    return () => {
      if (this.#rests !== rests + 1) return;
      this.#rests = rests;
      this.#restsUntil = 0;
    };
  }

  noteSuccess(): void {
    this.#failures = 0;
    this.#rests = 0;
    this.#restsUntil = 0;
  }

  noteFailure(now: number): void {
    this.#failures++;
    this.#restIfFailing(now);
  }

  /** Starts a rest at once, however few failures there have been. */
  trip(now: number): void {
    this.#failures = Math.max(this.#failures, FAILURES_TO_OPEN);
    this.#restIfFailing(now);
  }

  #restIfFailing(now: number): void {
    if (this.#failures < FAILURES_TO_OPEN || this.isOpen(now)) return;
    this.#restsUntil = now + Math.min(FIRST_REST_MS * 2 ** this.#rests, LONGEST_REST_MS);
    this.#rests++;
  }
}

import type { Clock } from '../clock.js';
import type { Account } from '../meters/account.js';
import { msUntilEmpty } from '../meters/upkeep.js';

/** Other work gets a turn after this much real time. A count would not do, as an anchored account can take 20 µs. */
const SLICE_MS = 2;
const ACCOUNTS_PER_CHECK = 100;
const MIN_PAUSE_MS = 1000;
/** A pause of 1 ms per 20 accounts keeps sweeping below 1% of the time. */
const ACCOUNTS_PER_PAUSE_MS = 20;

/** Drops accounts that have drained, on one background timer that runs only while there are accounts. */
export class Sweeper {
  readonly #tables: ReadonlyMap<string, Map<string, Account>>;
  readonly #clock: Clock;
  #cancel: (() => void) | undefined;
  #dueAt = Infinity;
  #pauseMs = MIN_PAUSE_MS;
  #pass: Iterator<void> | undefined;

  constructor(tables: ReadonlyMap<string, Map<string, Account>>, clock: Clock) {
    this.#tables = tables;
    this.#clock = clock;
  }

  /** Makes sure that a sweep is coming, for an account that has just changed. */
  expect(now: number): void {
    if (this.#dueAt > now + this.#pauseMs) this.#schedule(this.#pauseMs);
  }

  stop(): void {
    this.#cancel?.();
    this.#dueAt = -Infinity;
  }

  #schedule(delayMs: number): void {
    this.#cancel?.();
    this.#dueAt = this.#clock.now() + delayMs;
    this.#cancel = this.#clock.setTimer(() => this.#step(), delayMs, { background: true });
  }

  #step(): void {
    this.#pass ??= this.#sweep();
    if (this.#pass.next().done) this.#pass = undefined;
    else this.#schedule(0);
  }

  *#sweep(): Generator<void> {
    let visited = 0;
    let soonestMs = Infinity;
    let now = this.#clock.now();
    let pauseAt = performance.now() + SLICE_MS;
    for (const table of this.#tables.values()) {
      for (const [scope, account] of table) {
        // An account with an open reservation never empties. `expect` is called when that is closed.
        const emptyInMs = msUntilEmpty(account, now);
        if (emptyInMs === 0) table.delete(scope);
        else soonestMs = Math.min(soonestMs, emptyInMs);
        if (++visited % ACCOUNTS_PER_CHECK === 0 && performance.now() >= pauseAt) {
          yield;
          pauseAt = performance.now() + SLICE_MS;
          now = this.#clock.now();
          // An account already passed may have changed meanwhile.
          soonestMs = 0;
        }
      }
    }
    this.#pauseMs = Math.max(MIN_PAUSE_MS, visited / ACCOUNTS_PER_PAUSE_MS);
    this.#dueAt = Infinity;
    if (soonestMs < Infinity) this.#schedule(Math.max(Math.ceil(soonestMs), this.#pauseMs));
  }
}

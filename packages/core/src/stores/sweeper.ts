import type { Clock } from '../clock.js';
import { OPEN } from '../meters/account.js';
import type { Table } from '../meters/table.js';

/** Accounts looked at before other work gets a turn. */
const SLICE = 5000;
const MIN_PAUSE_MS = 1000;
/** A pause of 1 ms per 20 accounts keeps sweeping below 1% of the time. */
const ACCOUNTS_PER_PAUSE_MS = 20;

/** Drops accounts that have drained, on one background timer that runs only while there are accounts. */
export class Sweeper {
  readonly #tables: ReadonlyMap<string, Table>;
  readonly #clock: Clock;
  #cancel: (() => void) | undefined;
  #dueAt = Infinity;
  #pauseMs = MIN_PAUSE_MS;
  #pass: Iterator<void> | undefined;

  constructor(tables: ReadonlyMap<string, Table>, clock: Clock) {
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
    for (const table of this.#tables.values()) {
      for (const [scope, account] of table.accounts) {
        // An open account is left to `expect`, when its reservation ends.
        if (account[OPEN] === 0) {
          table.advance(account, now);
          const emptyInMs = table.msUntilEmpty(account);
          if (emptyInMs === 0) table.accounts.delete(scope);
          else soonestMs = Math.min(soonestMs, emptyInMs);
        }
        if (++visited % SLICE === 0) {
          yield;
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

import type { MaybePromise } from '@tokenweir/common';
import type { Clock } from '../clock.js';
import type { WarningEvent } from '../events.js';
import type { Limit } from '../limits/limit.js';
import type { Crossing, LimitEntry, Reading } from '../meters/entry.js';

/** What a limiter lends its store. */
export interface StoreHost {
  readonly clock: Clock;
  /** How many accounts a store may keep in this process for each limit. */
  readonly maxKeys: number;
  /** Raises `threshold` events. Call it once an operation is complete, as listeners may use the limiter. */
  announce(crossings: readonly Crossing[]): void;
  warn(warning: WarningEvent): void;
}

/**
 * Keeps the meters of one limiter. Each operation is atomic, and operations take effect in the order of the calls.
 * Entries are read-only.
 */
export interface Store<Remote extends boolean = boolean> {
  /** A remote store answers with promises, and other processes may change its meters. */
  readonly isRemote: Remote;
  /** Whether its meters outlast the process, so that limits need names to be found again by. */
  readonly isLasting: boolean;
  /** False while it cannot reach the place where the meters are kept. */
  readonly isHealthy?: boolean;
  /** Called once, before anything else. */
  open(host: StoreHost): void;
  /** Called with limits that are new or changed, before any entry for them. It may throw to refuse them. */
  define?(limits: readonly Limit[]): void;
  /**
   * Applies all the entries if all of them fit, and otherwise none. `awaited` is the limit in whose queue the call is
   * first, which a shared store may use to let processes take turns.
   */
  reserve(entries: readonly LimitEntry[], now: number, awaited?: Limit): MaybePromise<Reading>;
  /** Says how the entries' meters stand, and takes nothing. */
  inspect(entries: readonly LimitEntry[], now: number): MaybePromise<Reading>;
  /** Applies the entries whether or not they fit. Nobody waits for it. */
  apply(entries: readonly LimitEntry[], now: number): MaybePromise<void>;
  close?(): MaybePromise<void>;
}

export const UNAVAILABLE_READING: Reading = { outcome: 'unavailable', meters: [] };

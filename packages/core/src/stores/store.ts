import type { MaybePromise } from '@tokenweir/common';
import type { Clock } from '../clock.js';
import type { WarningEvent } from '../events.js';
import type { Limit } from '../limits/limit.js';
import type { Account } from '../meters/account.js';
import type { Amendment, AmendOutcome } from '../meters/amendment.js';
import type { Crossing, LimitEntry, Reading } from '../meters/entry.js';

/** What a limiter lends its store. */
export interface StoreHost {
  readonly clock: Clock;
  /** How many accounts a store may keep in this process for each limit. */
  readonly maxKeys: number;
  /** Raises `threshold` events. Call it once an operation is complete, as listeners may use the limiter. */
  announce(crossings: readonly Crossing[]): void;
  /** Raises a `warning` event, once for each code and subject. */
  warn(warning: WarningEvent, subject?: string): void;
}

/** Where a waiting call stands in its process's queue. Lengths are in virtual time, as in `FairQueue`. */
export interface Turn {
  /** The limit that it is waiting for. */
  readonly limit: Limit;
  readonly key: string;
  /** Its expected tokens, divided by its key's weight. */
  readonly length: number;
  /** Whether it is the first call of a flow that has just joined the queue. */
  readonly isNew: boolean;
  /** If it is being sent back and forth between the queues of two limits: when it arrived. */
  readonly starvingSince: number | undefined;
  /** The calls of its priority in that queue, from itself to the last, and the number of their flows. */
  readonly waiting: number;
  readonly flows: number;
}

export type ScopedAccount = readonly [scope: string, account: Account];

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
   * Applies all the entries if all of them fit, and otherwise none. A shared store may use the last two arguments to
   * order the calls of several processes. A lower `rank` goes first, and only a waiting call has a `turn`.
   */
  reserve(entries: readonly LimitEntry[], now: number, rank?: number, turn?: Turn): MaybePromise<Reading>;
  /** Says how the entries' meters stand, and takes nothing. */
  inspect(entries: readonly LimitEntry[], now: number): MaybePromise<Reading>;
  /** Applies the entries whether or not they fit. Nobody waits for it. */
  apply(entries: readonly LimitEntry[], now: number): MaybePromise<void>;
  /** Changes the terms of one account: for a grant, a revocation, an override, or an adjustment with an id. */
  amend(amendment: Amendment, now: number): MaybePromise<AmendOutcome>;
  /** For a store that answers before it saves: resolves once all earlier operations would outlast a crash. */
  flush?(): Promise<void>;
  /**
   * Gives each account of a limit once, in any order, in batches of up to a few hundred. It need not be atomic. With a `scope`,
   * only that account is wanted. It throws if it cannot give them all. Their `grantIds` are needed only `withGrantIds`.
   */
  list?(
    limit: Limit,
    scope: string | undefined,
    withGrantIds?: boolean,
  ): AsyncIterable<ScopedAccount[]> | Iterable<ScopedAccount[]>;
  /** Called when this process no longer has any call waiting for the entry's limit and scope. */
  leaveQueue?(entry: LimitEntry): void;
  close?(): MaybePromise<void>;
}

export const UNAVAILABLE_READING: Reading = { outcome: 'unavailable', meters: [] };

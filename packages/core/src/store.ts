import type { MaybePromise } from '@tokenweir/common';
import type { Claim, Draw } from './claim.js';
import type { Clock } from './clock.js';
import type { WarningEvent } from './events.js';
import type { Limit } from './limits/limit.js';

/** `'unavailable'`: the store is down, or has no room for another key. */
export type Outcome = 'taken' | 'short' | 'unavailable';

/** A calendar meter has reached the thresholds above `from`, up to `to`, for the first time in its period. */
export interface Crossing {
  readonly claim: Claim;
  readonly draw: Draw;
  readonly used: number;
  readonly from: number;
  readonly to: number;
}

/** What a limiter lends its store. */
export interface StoreHost {
  readonly clock: Clock;
  readonly maxKeys: number;
  onCrossing(crossing: Crossing): void;
  warn(warning: WarningEvent): void;
}

/**
 * Keeps the meters of one limiter. An in-process store answers at once, and a remote one with a promise that never
 * rejects. Operations take effect in the order of the calls, and read the draws before they return.
 */
export interface Store<Remote extends boolean = boolean> {
  readonly isRemote: Remote;
  /** Whether its meters outlast the process, so that limits need names to be found again by. */
  readonly isLasting: boolean;
  /** False while it cannot reach or write to where the meters are kept. */
  readonly isHealthy: boolean;
  /** Called once, before anything else. */
  open(host: StoreHost): void;
  /** Called before any claim on these limits. */
  define(limits: readonly Limit[]): void;
  /** Applies every claim if all fit, and otherwise none. Fills in the draws' readings either way. */
  reserve(claims: readonly Claim[], now: number): MaybePromise<Outcome>;
  /** Fills in the draws' readings, and changes nothing. Never `'taken'`. */
  inspect(claims: readonly Claim[], now: number): MaybePromise<Outcome>;
  /** Applies the claims whether or not they fit. */
  apply(claims: readonly Claim[], now: number): void;
  close(): MaybePromise<void>;
}

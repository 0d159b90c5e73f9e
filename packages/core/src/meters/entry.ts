import type { Caller } from '../call.js';
import type { Limit } from '../limits/limit.js';
import type { Quota, Terms } from '../limits/quota.js';

/** A change to one meter, or its totals. Money is in picodollars. */
export interface Amount {
  /** Counted as used. It comes back as the limit's window allows. A negative charge is a refund. */
  readonly charge: number;
  /** Set aside for a call that is running. It comes back only when it is released, by a negative hold. */
  readonly hold: number;
}

/** An amount for one meter. A meter counts one unit of one limit for one scope, such as a tenant's tokens. */
export interface LimitEntry extends Amount {
  readonly limit: Limit;
  readonly caller: Caller;
  /** Whose meter it is: the key, model or labels that the limit is shared by, or `''` for everyone. */
  readonly scope: string;
  readonly quota: Quota;
  /** The part of `hold` that is for the worst case only. If the process dies, the rest of the hold counts as spent. */
  readonly margin: number;
  /** The room that the meter must have for the entry to be reserved. `-Infinity` always fits. */
  readonly need: number;
  /** What it would need with its output cap lowered as far as it can be. */
  readonly leastNeed: number;
  /** The output tokens that the amount allows for. */
  readonly outputTokens: number;
  /** 1 opens a reservation and -1 closes one. An account is kept for as long as it has any open. */
  readonly opens: number;
  /** For a change to a reservation: the status that the store gave when it made that reservation. */
  readonly reserved: MeterStatus | undefined;
  /** For a refund: the charge that it takes back. A negative charge without this is an operator's credit. */
  readonly refundOf: EarlierCharge | undefined;
  /** Whether its amount was worked out without a label that it depends on. */
  readonly isGuess?: boolean;
}

export interface EarlierCharge {
  /** How much was charged, and when by the limiter's clock. */
  readonly charge: number;
  readonly at: number;
  /** Whether it came with the reservation. Only such a charge has a mark, which is otherwise 0. */
  readonly isReservation: boolean;
  readonly mark: number;
}

/** A meter as the store saw it for one entry. If the entry was reserved, the figures include it. */
export interface MeterStatus {
  readonly entry: LimitEntry;
  /** The meter's size less what is used and held. It is negative in debt. */
  readonly room: number;
  readonly held: number;
  /** The time until everything used has come back. */
  readonly resetMs: number;
  /** The time until the entry fits if all holds stay. It is `Infinity` if only a release can make room. */
  readonly waitMs: number;
  /** The time until the entry would fit if all holds were released now, and it took only its least need. */
  readonly leastWaitMs: number;
  /**
   * Where a reserved entry's charge ends, in all that its bucket has ever been charged. Say the mark is 900, and 850 have
   * left the bucket by the time of a refund. Then up to 50 can still be refunded. A mark of 0 allows nothing.
   */
  readonly mark: number;
  /** The terms of its account. If they are not those of the entry's quota, the entry does not fit. */
  readonly terms: Terms | undefined;
  /**
   * From a reading that took nothing, of a meter with credit: the use that grants have paid for, and the use that a larger
   * amount has paid for beyond the present one. `room` does not count the second.
   */
  readonly drawn?: number;
  readonly excess?: number;
}

/** A calendar meter has reached the thresholds above `from`, up to `to`, for the first time in its period. */
export interface Crossing {
  readonly entry: LimitEntry;
  readonly used: number;
  readonly from: number;
  readonly to: number;
}

/** A store's answer about some entries. */
export interface Reading {
  /** `'unreserved'` means that nothing was taken, and `'unavailable'` that the store is down or full. */
  readonly outcome: 'reserved' | 'unreserved' | 'unavailable';
  /** One status for each entry, in order. There are none if the store is unavailable. */
  readonly meters: readonly MeterStatus[];
  /** From a store that orders the waiters of several processes, when it has refused one of them. */
  readonly share?: Share;
}

/** How far a key has been served by all processes together. Both figures are virtual times, as in `FairQueue`. */
export interface Share {
  readonly now: number;
  /** When the key's latest turn finishes. */
  readonly finish: number;
}

/** An entry that changes its meter by `charge`, outside any reservation. With a charge of 0 it only names the meter. */
export function entryFor(limit: Limit, caller: Caller, quota: Quota, charge: number): LimitEntry {
  const scope = limit.scopeOf(caller);
  return {
    limit,
    caller,
    scope,
    quota,
    charge,
    hold: 0,
    margin: 0,
    need: 0,
    leastNeed: 0,
    outputTokens: 0,
    opens: 0,
    reserved: undefined,
    refundOf: undefined,
  };
}

/** The use that counts against a meter's size, without its holds. */
export function usedOf({ entry, room, held }: MeterStatus): number {
  return entry.quota.size - room - held;
}

/** Whether an entry was sized by these terms. */
export function isOnTerms({ quota }: LimitEntry, terms: Terms | undefined): boolean {
  return quota.terms === terms || quota.terms?.version === terms?.version;
}

/** The same entry, under the terms that its limit now knows for its scope. */
export function onKnownTerms(entry: LimitEntry): LimitEntry {
  return { ...entry, quota: entry.limit.quotaIn(entry.scope, entry.quota) };
}

/** The same entry, under the limit that has replaced its own. Otherwise it would take an account back to its old period. */
export function underLimit(limit: Limit, entry: LimitEntry): LimitEntry {
  if (limit === entry.limit) return entry;
  const quotas = limit.quotasIfAny(entry.caller);
  const quota = quotas.find(({ unit }) => unit === entry.quota.unit);
  return { ...entry, limit, quota: quota ?? { ...entry.quota, period: (quotas[0] ?? limit).period, base: undefined } };
}

export function isSameMeter(one: LimitEntry, other: LimitEntry): boolean {
  return one.limit.id === other.limit.id && one.quota.unit === other.quota.unit && one.scope === other.scope;
}

/** The entry that gives back everything that a reservation took at the time `at`. */
export function reversalOf(reserved: MeterStatus, at: number): LimitEntry {
  const { entry, mark } = reserved;
  const { charge, hold } = entry;
  return {
    ...entry,
    charge: 0 - charge,
    hold: 0 - hold,
    margin: 0 - entry.margin,
    opens: 0 - entry.opens,
    reserved,
    refundOf: { charge, at, isReservation: true, mark },
  };
}

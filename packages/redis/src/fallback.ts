import { memoryStore } from '@tokenweir/core';
import type { Limit, LimitEntry, MeterStatus, Reading, StoreHost } from '@tokenweir/core/store';

export type OnStoreError = 'fallback' | 'refuse' | 'allow';

/** The spend of this many meters is kept for when Redis is back. */
const MAX_BACKLOG = 100_000;

const UNAVAILABLE: Reading = { outcome: 'unavailable', meters: [] };

/** What one meter has been charged that Redis has yet to be told of. It has drained up to the time `at`. */
interface Total {
  readonly entry: LimitEntry;
  charge: number;
  at: number;
}

const isBudget = ({ limit }: LimitEntry): boolean => limit.period.kind === 'calendar' || limit.units.includes('usd');
const idOf = ({ limit, quota, scope }: LimitEntry): string => `${limit.id} ${quota.unit} ${scope}`;

/** Decides while Redis is down, and keeps a backlog of what was used meanwhile. */
export class Fallback {
  readonly #mode: OnStoreError;
  readonly #host: StoreHost;
  readonly #local = memoryStore();
  readonly #backlog = new Map<string, Total>();
  /** The reservations that were made here, each with the total that its charge went into. */
  readonly #reservations = new WeakMap<MeterStatus, Total | undefined>();

  constructor(mode: OnStoreError, host: StoreHost) {
    this.#mode = mode;
    this.#host = host;
    this.#local.open(host);
  }

  define(limits: readonly Limit[]): void {
    this.#local.define?.(limits);
  }

  reserve(entries: readonly LimitEntry[], now: number): Reading {
    if (!this.#canDecide(entries)) return UNAVAILABLE;
    const reading: Reading =
      this.#mode === 'allow'
        ? { ...this.inspect(entries, now), outcome: 'reserved' }
        : (this.#local.reserve(entries, now) as Reading);
    if (reading.outcome !== 'reserved') return reading;
    for (const status of reading.meters) this.#reservations.set(status, this.addToBacklog(status.entry, now));
    return reading;
  }

  inspect(entries: readonly LimitEntry[], now: number): Reading {
    return this.#canDecide(entries) ? (this.#local.inspect(entries, now) as Reading) : UNAVAILABLE;
  }

  hasReserved({ reserved }: LimitEntry): boolean {
    return reserved !== undefined && this.#reservations.has(reserved);
  }

  /** Applies a change to a reservation that was made here. Returns what is left of it for Redis, if anything. */
  apply(entry: LimitEntry, now: number): LimitEntry | undefined {
    if (this.#mode !== 'allow') this.#local.apply([entry], now);
    const { charge, refundOf } = entry;
    const total = this.#reservations.get(entry.reserved!);
    if (charge === 0) return undefined;
    // Redis never had the hold or the mark. It has had the charge, unless that is still in the backlog.
    if (charge > 0 || (total && total !== this.#backlog.get(idOf(entry)))) {
      return { ...entry, hold: 0, opens: 0, refundOf: refundOf && { ...refundOf, mark: 0 } };
    }
    if (total) this.addToBacklog(entry, now);
    return undefined;
  }

  /** Adds the entry's charge to its meter's total. There is no total if the backlog is full. */
  addToBacklog(entry: LimitEntry, now: number): Total | undefined {
    const id = idOf(entry);
    if (!this.#backlog.has(id) && this.#backlog.size >= MAX_BACKLOG) {
      const message = `Redis has been down so long that the spend of over ${MAX_BACKLOG} meters is waiting. Further meters' is lost.`;
      this.#host.warn({ code: 'store_backlog_full', message });
      return undefined;
    }
    const total = this.#backlog.get(id) ?? { entry, charge: 0, at: now };
    this.#backlog.set(id, total);
    drain(total, now);
    total.charge = Math.max(total.charge + entry.charge, 0);
    return total;
  }

  /** Takes the total for the meter of `entry` out of the backlog, as an entry for Redis. */
  take(entry: LimitEntry, now: number): LimitEntry | undefined {
    const total = this.#backlog.get(idOf(entry));
    if (!total) return undefined;
    this.#backlog.delete(idOf(entry));
    drain(total, now);
    return total.charge > 0
      ? { ...total.entry, charge: total.charge, hold: 0, opens: 0, refundOf: undefined }
      : undefined;
  }

  /** One entry for each meter in the backlog. */
  get meters(): LimitEntry[] {
    return Array.from(this.#backlog.values(), ({ entry }) => entry);
  }

  close(): void {
    this.#local.close?.();
  }

  #canDecide(entries: readonly LimitEntry[]): boolean {
    return this.#mode === 'allow' || (this.#mode === 'fallback' && !entries.some(isBudget));
  }
}

/** What a rate would have given back by now is not owed, or a long outage would end in a long debt. */
function drain(total: Total, now: number): void {
  const { limit, quota } = total.entry;
  const elapsed = limit.period.kind === 'calendar' ? 0 : Math.max(now - total.at, 0);
  // A sliding window gives nothing back early, so only what is past its size can have left it.
  const least = limit.period.kind === 'sliding' ? Math.min(total.charge, quota.size) : 0;
  total.charge = Math.max(total.charge - elapsed * quota.rate, least);
  total.at = now;
}

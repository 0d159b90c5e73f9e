import { memoryStore } from '@tokenweir/core';
import {
  type Account,
  apply,
  createAccount,
  inspect,
  type Limit,
  type LimitEntry,
  type MeterStatus,
  type Reading,
  reserve,
  type StoreHost,
  UNAVAILABLE_READING,
} from '@tokenweir/core/store';
import { LRUCache } from 'lru-cache';
import type { OnStoreError } from './options.js';

/** The spend of this many meters is kept for when the store is back. */
const MAX_BACKLOG = 100_000;

/** This many of the buckets that have refused a call lately are remembered. */
const MAX_SHORTAGES = 1000;

/** Whether the meter counts money or a calendar period, which no process can keep by itself. */
export const needsStore = ({ limit }: LimitEntry): boolean =>
  limit.period.kind === 'calendar' || limit.units.includes('usd');
/** Only the store knows whether the caller of such an entry has paid, and 402 would tell it that it has not. */
const isUnseenBalance = ({ quota }: LimitEntry): boolean =>
  quota.period.kind === 'calendar' && quota.size === 0 && !quota.terms;
const idOf = ({ limit, quota, scope }: LimitEntry): string => `${limit.id} ${quota.unit} ${scope}`;
const withoutTerms = (entry: LimitEntry): LimitEntry => ({ ...entry, quota: { ...entry.quota, terms: undefined } });
const chargeOf = (entry: LimitEntry): LimitEntry => ({ ...entry, hold: 0, margin: 0, opens: 0, need: -Infinity });

/** Asks a local store, whose accounts have no terms. The entries keep the sizes of the terms that the store last showed. */
function askLocally(entries: readonly LimitEntry[], ask: (plain: LimitEntry[]) => unknown): Reading {
  const { outcome, meters } = ask(entries.map(withoutTerms)) as Reading;
  return {
    outcome,
    meters: meters.map((status, index) => ({ ...status, entry: entries[index]!, terms: entries[index]!.quota.terms })),
  };
}

/** What one meter was charged during an outage. It drains as the meter would, so a long outage ends in no long debt. */
class Total {
  readonly entry: LimitEntry;
  readonly #plain: LimitEntry;
  readonly #accounts: [Account];

  constructor(entry: LimitEntry, now: number) {
    this.entry = chargeOf(entry);
    this.#plain = withoutTerms(this.entry);
    this.#accounts = [createAccount(entry.limit, now)];
  }

  level(now: number): number {
    return this.entry.quota.size - inspect([this.#plain], this.#accounts, now).meters[0]!.room;
  }

  /** Adds the entry's charge, and returns the mark that bounds a refund of it. */
  add({ charge }: LimitEntry, now: number): number {
    return reserve([{ ...this.#plain, charge }], this.#accounts, now, []).meters[0]!.mark;
  }

  /** Takes back as much of the entry's refund as has not drained away, and returns that amount. */
  refund({ charge, refundOf }: LimitEntry, mark: number, now: number): number {
    const before = this.level(now);
    apply([{ ...this.#plain, charge, refundOf: { ...refundOf!, mark } }], this.#accounts, now, []);
    return before - this.level(now);
  }
}

/** Decides while the store is down, and keeps a backlog of what was used meanwhile. */
export class Fallback {
  readonly #mode: OnStoreError;
  readonly #host: StoreHost;
  readonly #local = memoryStore();
  /** The totals that the store has yet to be told of, by meter. */
  readonly #backlog = new Map<string, Total>();
  /** The reservations that were made here, each with the total that its charge went into. */
  readonly #reservations = new WeakMap<MeterStatus, { total: Total; mark: number } | undefined>();
  readonly #shortages = new LRUCache<string, { status: MeterStatus; at: number }>({ max: MAX_SHORTAGES });

  constructor(mode: OnStoreError, host: StoreHost) {
    this.#mode = mode;
    this.#host = host;
    this.#local.open(host);
  }

  get hasBacklog(): boolean {
    return this.#backlog.size > 0;
  }

  /** One entry for each meter in the backlog. */
  get meters(): LimitEntry[] {
    return Array.from(this.#backlog.values(), ({ entry }) => entry);
  }

  define(limits: readonly Limit[]): void {
    this.#local.define?.(limits);
  }

  /** Remembers the buckets that the store has found short. */
  noteShortages({ meters }: Reading, at: number): void {
    for (const status of meters) {
      const { entry, waitMs } = status;
      const isRate = entry.limit.period.kind === 'bucket' && entry.quota.unit !== 'concurrency';
      if (isRate && waitMs > 0) this.#shortages.set(idOf(entry), { status, at });
    }
  }

  /** Starts those buckets from their last known levels. Otherwise every process would let a whole burst through. */
  takeOver(now: number): void {
    for (const { status, at } of this.#shortages.values()) {
      const { entry } = status;
      const { room } = (this.#local.inspect([entry], now) as Reading).meters[0]!;
      const charge = room - status.room - (now - at) * entry.quota.rate;
      if (charge > 0) this.#local.apply([{ ...chargeOf(entry), charge }], now);
    }
    this.#shortages.clear();
  }

  reserve(entries: readonly LimitEntry[], now: number): Reading {
    if (!this.#canDecide(entries)) return UNAVAILABLE_READING;
    const reading: Reading =
      this.#mode === 'allow'
        ? { ...this.inspect(entries, now), outcome: 'reserved' }
        : askLocally(entries, (plain) => this.#local.reserve(plain, now));
    if (reading.outcome !== 'reserved') return reading;
    for (const status of reading.meters) this.#reservations.set(status, this.addToBacklog(status.entry, now));
    return reading;
  }

  inspect(entries: readonly LimitEntry[], now: number): Reading {
    return this.#canDecide(entries)
      ? askLocally(entries, (plain) => this.#local.inspect(plain, now))
      : UNAVAILABLE_READING;
  }

  hasReserved({ reserved }: LimitEntry): boolean {
    return reserved !== undefined && this.#reservations.has(reserved);
  }

  /** Applies a change to a reservation that was made here. Returns the charge or refund that the store needs, if any. */
  apply(entry: LimitEntry, now: number): LimitEntry | undefined {
    if (this.#mode !== 'allow') this.#local.apply([entry], now);
    if (entry.charge === 0) return undefined;
    if (!entry.refundOf?.isReservation) return chargeOf(entry);
    const charged = this.#reservations.get(entry.reserved!);
    if (!charged) return undefined;
    const refund = charged.total.refund(entry, charged.mark, now);
    if (refund === 0 || charged.total === this.#backlog.get(idOf(entry))) return undefined;
    // The store has had the total by now. The refund is bounded already, and an endless mark tells the store to make all of it.
    return { ...chargeOf(entry), charge: -refund, refundOf: { ...entry.refundOf!, mark: Infinity } };
  }

  /** Adds the entry's charge to its meter's total. It gives nothing if the backlog is full. */
  addToBacklog(entry: LimitEntry, now: number): { total: Total; mark: number } | undefined {
    const id = idOf(entry);
    if (!this.#backlog.has(id) && this.#backlog.size >= MAX_BACKLOG) {
      const message = `The store has been down so long that the spend of over ${MAX_BACKLOG} meters is waiting, and any other meter's is lost. Bring it back, or set onStoreError to 'refuse'.`;
      this.#host.warn({ code: 'store_backlog_full', message });
      return undefined;
    }
    const total = this.#backlog.get(id) ?? new Total(entry, now);
    this.#backlog.set(id, total);
    return { total, mark: total.add(entry, now) };
  }

  /** Takes the total for the meter of `entry` out of the backlog, as a charge for the store. */
  take(entry: LimitEntry, now: number): LimitEntry | undefined {
    const total = this.#backlog.get(idOf(entry));
    this.#backlog.delete(idOf(entry));
    const charge = total?.level(now) ?? 0;
    return charge > 0 ? { ...total!.entry, charge } : undefined;
  }

  close(): void {
    this.#local.close?.();
  }

  #canDecide(entries: readonly LimitEntry[]): boolean {
    if (this.#mode === 'allow') return !entries.some(isUnseenBalance);
    return this.#mode === 'fallback' && !entries.some(needsStore);
  }
}

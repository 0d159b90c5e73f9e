import type { MaybePromise } from '@tokenweir/common';
import type { Limit } from '../limits/limit.js';
import type { LimitRegistry } from '../limits/registry.js';
import type { LimitEntry, Reading } from '../meters/entry.js';
import { type Store, type StoreHost, UNAVAILABLE_READING } from './store.js';

/** The limiter's way to its store. It sends no empty operation and no replaced limit, and it never rejects. */
export class StoreClient {
  readonly isRemote: boolean;
  readonly backend: Store;
  readonly #registry: LimitRegistry;
  readonly #onFailure: (cause: unknown) => Reading;

  constructor(store: Store, registry: LimitRegistry, host: StoreHost) {
    this.isRemote = store.isRemote;
    this.backend = store;
    this.#registry = registry;
    this.#onFailure = (cause) => {
      host.warn({ code: 'store_unavailable', message: `The store failed. ${cause}`, cause });
      return UNAVAILABLE_READING;
    };
  }

  reserve(entries: readonly LimitEntry[], now: number, awaited?: Limit): MaybePromise<Reading> {
    if (entries.length === 0) return { outcome: 'reserved', meters: [] };
    const reading = this.backend.reserve(entries, now, awaited);
    return reading instanceof Promise ? reading.catch(this.#onFailure) : reading;
  }

  inspect(entries: readonly LimitEntry[], now: number): MaybePromise<Reading> {
    if (entries.length === 0) return { outcome: 'unreserved', meters: [] };
    const reading = this.backend.inspect(entries, now);
    return reading instanceof Promise ? reading.catch(this.#onFailure) : reading;
  }

  /** A lease from before a change of limits must not take an account back to its old period. */
  apply(entries: readonly LimitEntry[], now: number): void {
    if (entries.length === 0) return;
    const registry = this.#registry;
    const isCurrent = entries.every(({ limit }) => limit === registry.latest(limit));
    const current = isCurrent ? entries : entries.map((entry) => under(registry.latest(entry.limit), entry));
    const result = this.backend.apply(current, now);
    if (result instanceof Promise) result.catch(this.#onFailure);
  }
}

function under(limit: Limit, entry: LimitEntry): LimitEntry {
  return { ...entry, limit, quota: limit.fixedQuotas?.find(({ unit }) => unit === entry.quota.unit) ?? entry.quota };
}

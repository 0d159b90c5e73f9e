import { andThen, type MaybePromise } from '@tokenweir/common';
import type { LimitRegistry } from '../limits/registry.js';
import type { Amendment, AmendOutcome } from '../meters/amendment.js';
import { type LimitEntry, onKnownTerms, type Reading, underLimit } from '../meters/entry.js';
import { type Store, type StoreHost, type Turn, UNAVAILABLE_READING } from './store.js';
import { learnsOtherTerms, MAX_QUESTIONS } from './terms.js';

/** The limiter's way to its store. It sends no empty operation, and it turns a failure into a warning. */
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
      const message = `The store failed, so calls get 503 and their spend may be lost. Check the store. ${cause}`;
      host.warn({ code: 'store_unavailable', message, cause });
      return UNAVAILABLE_READING;
    };
  }

  reserve(entries: readonly LimitEntry[], now: number, rank?: number, turn?: Turn): MaybePromise<Reading> {
    if (entries.length === 0) return { outcome: 'reserved', meters: [] };
    try {
      return this.#caught(this.backend.reserve(entries, now, rank, turn));
    } catch (cause) {
      return this.#onFailure(cause);
    }
  }

  inspect(entries: readonly LimitEntry[], now: number): MaybePromise<Reading> {
    if (entries.length === 0) return { outcome: 'unreserved', meters: [] };
    try {
      return this.#caught(this.backend.inspect(entries, now));
    } catch (cause) {
      return this.#onFailure(cause);
    }
  }

  /** Asks about entries whose amounts need no sizing, under whatever terms their accounts turn out to have. */
  askAsGiven(
    action: 'reserve' | 'inspect',
    entries: readonly LimitEntry[],
    now: number,
    questions = 1,
  ): MaybePromise<Reading> {
    return andThen(this[action](entries, now), (reading) => {
      if (!learnsOtherTerms(reading)) return reading;
      if (questions === MAX_QUESTIONS) return UNAVAILABLE_READING;
      return this.askAsGiven(action, entries.map(onKnownTerms), now, questions + 1);
    });
  }

  /** Gives `UNAVAILABLE_READING` if the change was lost. */
  apply(entries: readonly LimitEntry[], now: number): MaybePromise<unknown> {
    if (entries.length === 0) return undefined;
    const registry = this.#registry;
    const isCurrent = entries.every(({ limit }) => limit === registry.latest(limit));
    const current = isCurrent ? entries : entries.map((entry) => underLimit(registry.latest(entry.limit), entry));
    try {
      return this.#caught(this.backend.apply(current, now));
    } catch (cause) {
      return this.#onFailure(cause);
    }
  }

  async amend(amendment: Amendment, now: number): Promise<AmendOutcome> {
    try {
      return await this.backend.amend(amendment, now);
    } catch (cause) {
      this.#onFailure(cause);
      return 'unavailable';
    }
  }

  leaveQueue(entry: LimitEntry): void {
    try {
      this.backend.leaveQueue?.(underLimit(this.#registry.latest(entry.limit), entry));
    } catch (cause) {
      this.#onFailure(cause);
    }
  }

  #caught<Result>(result: MaybePromise<Result>): MaybePromise<Result | Reading> {
    return result instanceof Promise ? result.catch(this.#onFailure) : result;
  }
}

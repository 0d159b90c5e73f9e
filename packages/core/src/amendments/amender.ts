import { randomInt } from 'node:crypto';
import type { Engine } from '../engine.js';
import { DAY_MS } from '../limits/period.js';
import { type Terms, withTerms } from '../limits/quota.js';
import { underLimit } from '../meters/entry.js';
import { CLOSED, LimitError, UNAVAILABLE } from '../refusal.js';
import type { AmendmentRequest } from './requests.js';

/** A grant's id is remembered for this long after its period, so that a late repeat does not top up the next one. */
const GRANT_MEMORY_MS = 90 * DAY_MS;
/** How long a caller waits for the store to confirm a change. This is real time, as a webhook's sender keeps. */
const MAX_WAIT_MS = 5000;

/** Makes grants and overrides. Each reads its account's terms, and has the store replace them if they are still the same. */
export class Amender {
  readonly #engine: Engine;
  /** By account: the latest change to have begun. The next waits for it, as it would otherwise be outdated. */
  readonly #latest = new Map<string, Promise<unknown>>();

  constructor(engine: Engine) {
    this.#engine = engine;
  }

  /** Resolves once the store has the change for good, and to `false` if it had it already. */
  async amend(request: AmendmentRequest): Promise<boolean> {
    if (this.#engine.scheduler.isClosed) throw new LimitError(CLOSED);
    const { limit, scope } = request.entries[0]!;
    const account = `${limit.id} ${scope}`;
    const started = (this.#latest.get(account) ?? Promise.resolve()).then(() => {
      const replaced = this.#replaceTerms(request);
      // A change that lands after its caller has given up is still announced.
      return { replaced, saved: replaced.then((terms) => this.#save(request, terms)) };
    });
    const ended: Promise<unknown> = started
      .then(({ replaced }) => inTime(replaced))
      .catch(() => {})
      .then(() => this.#latest.get(account) === ended && this.#latest.delete(account));
    this.#latest.set(account, ended);
    return inTime((await started).saved);
  }

  /** Gives the new terms, or `undefined` for a repeated grant. */
  async #replaceTerms(request: AmendmentRequest): Promise<Terms | undefined> {
    const { store, clock, registry, scheduler } = this.#engine;
    for (;;) {
      const { outcome, meters } = await store.inspect(request.entries, clock.now());
      if (scheduler.isClosed) throw new LimitError(CLOSED);
      if (outcome === 'unavailable') throw new LimitError(UNAVAILABLE);
      const now = clock.now();
      const present = meters[0]!.terms;
      const terms = termsOf(request.change(present, now));
      const entries = request.entries
        .map((entry) => underLimit(registry.latest(entry.limit), entry))
        .map((entry) => ({ ...entry, quota: withTerms(entry.quota, terms, now) }));

      const result = await store.amend({ entries, terms, replaces: present?.version, grantId: request.grantId }, now);
      if (result === 'unavailable') throw new LimitError(UNAVAILABLE);
      if (result === 'repeated') return undefined;
      if (result === 'outdated') continue;
      entries[0]!.limit.learnTerms(entries[0]!.scope, terms);
      scheduler.wake(entries, clock.now());
      return terms;
    }
  }

  /** A repeat waits too, because the first delivery may not have been saved yet. */
  async #save(request: AmendmentRequest, terms: Terms | undefined): Promise<boolean> {
    await this.#engine.store.backend.flush?.();
    if (terms) request.announce(terms);
    return terms !== undefined;
  }
}

function termsOf({ override, granted }: Pick<Terms, 'override' | 'granted'>): Terms {
  const keepUntil = Math.max(
    override ? (override.until ?? Infinity) : 0,
    granted ? (granted.until ?? Infinity) + GRANT_MEMORY_MS : 0,
  );
  return {
    version: randomInt(1, 2 ** 48),
    keepUntil: keepUntil === Infinity ? undefined : keepUntil,
    override,
    granted,
  };
}

function inTime<Result>(work: Promise<Result>): Promise<Result> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => reject(new LimitError(UNAVAILABLE)), MAX_WAIT_MS);
    work.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}

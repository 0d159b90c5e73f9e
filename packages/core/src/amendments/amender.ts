import { randomInt } from 'node:crypto';
import { deferred, within } from '@tokenweir/common';
import type { Period } from '../limits/period.js';
import { type Terms, withTerms } from '../limits/quota.js';
import type { LimitRegistry } from '../limits/registry.js';
import { type LimitEntry, underLimit } from '../meters/entry.js';
import type { Scheduler } from '../queue/scheduler.js';
import { CLOSED, LimitError, refusal } from '../refusal.js';
import type { AmendmentRequest } from './requests.js';

/** How long a caller waits for the store to confirm a change. It is real time, because a webhook's sender is waiting. */
const MAX_WAIT_MS = 5000;

const UNCONFIRMED = refusal(
  'store_unavailable',
  'The store has not confirmed the change. It is safe to make it again.',
);

/** Makes grants and overrides. Each reads its account's terms, and has the store replace them if they are still the same. */
export class Amender {
  readonly #scheduler: Scheduler;
  readonly #registry: LimitRegistry;
  /** By account: the end of the latest turn. Changes to one account take turns, as each would outdate the others. */
  readonly #turns = new Map<string, Promise<void>>();

  constructor(scheduler: Scheduler, registry: LimitRegistry) {
    this.#scheduler = scheduler;
    this.#registry = registry;
  }

  /** Resolves once the store has the change for good, and to `false` if it had it already. */
  async amend(request: AmendmentRequest): Promise<boolean> {
    if (this.#scheduler.isClosed) throw new LimitError(CLOSED);
    const endTurn = await this.#takeTurn(request.entries[0]!);
    // The turn ends before the save, so that many changes can share one. Both go on after the caller has given up.
    const saved = this.#replaceTerms(request)
      .finally(endTurn)
      .then((isNew) => this.#save(request, isNew));
    return within(MAX_WAIT_MS, saved, giveUp).finally(endTurn);
  }

  /** Waits for the earlier changes to the entry's account. Gives a function that lets the next one begin. */
  async #takeTurn({ limit, scope }: LimitEntry): Promise<() => void> {
    const account = `${limit.id} ${scope}`;
    const earlier = this.#turns.get(account);
    const { promise, resolve } = deferred<void>();
    this.#turns.set(account, promise);
    await earlier;
    return () => {
      if (this.#turns.get(account) === promise) this.#turns.delete(account);
      resolve();
    };
  }

  /** Gives `false` for a repeated grant. */
  async #replaceTerms(request: AmendmentRequest): Promise<boolean> {
    const scheduler = this.#scheduler;
    const { store, clock } = scheduler;
    for (;;) {
      const { outcome, meters } = await store.inspect(request.entries, clock.now());
      if (scheduler.isClosed) throw new LimitError(CLOSED);
      if (outcome === 'unavailable') throw new LimitError(UNCONFIRMED);
      const now = clock.now();
      const present = meters[0]!.terms;
      const terms = termsOf({ ...present, ...request.change(meters, now) }, request.entries[0]!.quota.period, now);
      const entries = request.entries
        .map((entry) => underLimit(this.#registry.latest(entry.limit), entry))
        .map((entry) => ({ ...entry, quota: withTerms(entry.quota, terms, now) }));

      const result = await store.amend({ entries, terms, replaces: present?.version, grantId: request.grantId }, now);
      if (result === 'unavailable') throw new LimitError(UNCONFIRMED);
      if (result === 'repeated') return false;
      if (result === 'outdated') continue;
      entries[0]!.limit.learnTerms(entries[0]!.scope, terms);
      scheduler.wake(entries, clock.now());
      return true;
    }
  }

  /** A repeat waits too, because the first delivery may not have been saved yet. */
  async #save(request: AmendmentRequest, isNew: boolean): Promise<boolean> {
    await this.#scheduler.store.backend.flush?.();
    if (isNew) request.announce(this.#scheduler.clock.now());
    return isNew;
  }
}

function termsOf({ override, topUps, topUpIdsUntil, credits }: Partial<Terms>, period: Period, now: number): Terms {
  // A bucket has to know that it had an override until it has drained.
  const drainMs = period.kind === 'bucket' ? period.ms : 0;
  const keepUntil = Math.max(
    (override ? (override.until ?? Infinity) : now) + drainMs,
    topUpIdsUntil ?? 0,
    credits ? Infinity : 0,
  );
  const version = randomInt(1, 2 ** 48);
  return {
    version,
    keepUntil: keepUntil === Infinity ? undefined : keepUntil,
    override,
    topUps,
    topUpIdsUntil,
    credits,
  };
}

function giveUp(): never {
  throw new LimitError(UNCONFIRMED);
}

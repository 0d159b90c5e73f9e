import { randomInt } from 'node:crypto';
import { deferred, within } from '@tokenweir/common';
import type { Period } from '../limits/period.js';
import { FOR_EVER, idsUntilOf, type MeterAmounts, type Terms, withTerms } from '../limits/quota.js';
import type { LimitRegistry } from '../limits/registry.js';
import { type LimitEntry, underLimit } from '../meters/entry.js';
import type { Scheduler } from '../queue/scheduler.js';
import { CLOSED, LimitError, refusal } from '../refusal.js';
import type { AmendmentRequest } from './request.js';

/** How long a caller waits for the store to confirm a change. It is real time, because a webhook's sender is waiting. */
const MAX_WAIT_MS = 5000;

const UNCONFIRMED = refusal(
  'store_unavailable',
  'The store has not confirmed the change. It is safe to make it again.',
);

export interface Amended {
  /** It is `false` if the store had the change already. */
  readonly isNew: boolean;
  readonly revoked: MeterAmounts;
}

const UNCHANGED: Amended = { isNew: false, revoked: {} };

/** Makes amendments. Each reads its account's terms, and has the store replace them if they are still the same. */
export class Amender {
  readonly #scheduler: Scheduler;
  readonly #registry: LimitRegistry;
  /** By account: the end of the latest turn. Changes to one account take turns, as each would outdate the others. */
  readonly #turns = new Map<string, Promise<void>>();

  constructor(scheduler: Scheduler, registry: LimitRegistry) {
    this.#scheduler = scheduler;
    this.#registry = registry;
  }

  /** Resolves once the store has the change for good. */
  async amend(request: AmendmentRequest): Promise<Amended> {
    if (this.#scheduler.isClosed) throw new LimitError(CLOSED);
    const endTurn = await this.#takeTurn(request.entries[0]!);
    // The turn ends before the save, so that many changes can share one. Both go on after the caller has given up.
    const saved = this.#replaceTerms(request)
      .finally(endTurn)
      .then((amended) => this.#save(request, amended));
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

  async #replaceTerms(request: AmendmentRequest): Promise<Amended> {
    const { grantId, rejection } = request;
    const scheduler = this.#scheduler;
    const { store, clock } = scheduler;
    for (;;) {
      const { outcome, meters } = await store.inspect(request.entries, clock.now());
      if (scheduler.isClosed) throw new LimitError(CLOSED);
      if (outcome === 'unavailable') throw new LimitError(UNCONFIRMED);
      const now = clock.now();
      const present = meters[0]!.terms;
      const change = request.change(meters, now);
      if (!change) return UNCHANGED;
      const terms = termsOf({ ...present, ...change.terms }, request.entries[0]!.quota.period, now);
      const entries = request.entries
        .map((entry) => underLimit(this.#registry.latest(entry.limit), entry))
        .map((entry) => ({ ...entry, quota: withTerms(entry.quota, terms, now) }));

      // No account has the new version yet, so a request that is to be rejected only learns whether it is a repeat.
      const replaces = rejection ? terms.version : present?.version;
      const result = await store.amend({ ...change, entries, terms, replaces, grantId }, now);
      if (result === 'unavailable') throw new LimitError(UNCONFIRMED);
      if (result === 'repeated') return UNCHANGED;
      if (rejection) throw rejection;
      if (result === 'outdated') continue;
      entries[0]!.limit.learnTerms(entries[0]!.scope, terms);
      scheduler.wake(entries, clock.now());
      return { isNew: true, revoked: result === 'amended' ? {} : result.revoked };
    }
  }

  /** A repeat waits too, because the first delivery may not have been saved yet. */
  async #save(request: AmendmentRequest, amended: Amended): Promise<Amended> {
    await this.#scheduler.store.backend.flush?.();
    if (amended.isNew) request.announce(this.#scheduler.clock.now(), amended.revoked);
    return amended;
  }
}

function termsOf(parts: Partial<Terms>, period: Period, now: number): Terms {
  const { override, credits, topUps } = parts;
  const idsUntil = idsUntilOf(parts);
  // A bucket has to know that it had an override until it has drained.
  const drainMs = period.kind === 'bucket' ? period.ms : 0;
  const keepUntil = Math.max((override ? (override.until ?? Infinity) : now) + drainMs, idsUntil ?? 0);
  const version = randomInt(1, 2 ** 48);
  return { version, keepUntil: keepUntil < FOR_EVER ? keepUntil : undefined, override, credits, idsUntil, topUps };
}

function giveUp(): never {
  throw new LimitError(UNCONFIRMED);
}

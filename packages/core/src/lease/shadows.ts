import { andThen } from '@tokenweir/common';
import type { ModelRules } from '../admission/model-rules.js';
import type { Plan } from '../admission/plan.js';
import { Ticket } from '../admission/ticket.js';
import type { CallFacts } from '../call-facts.js';
import type { WarningEvent } from '../events.js';
import type { LimitEntry } from '../meters/entry.js';
import { refuseAsShort, refuseIfTooLarge } from '../refusal.js';
import { Balance } from './balance.js';
import type { LeaseHost } from './host.js';

/** Tries one lease's calls against its shadow limits. A call waits for none of them, and none can make it fail. */
export class Shadows {
  readonly #host: LeaseHost;
  /** The ids of the limits that would have refused the request. It would then have made no calls, so they count none. */
  readonly #refusedBy = new Set<number>();

  constructor(host: LeaseHost) {
    this.#host = host;
  }

  /** The meters that a call counts on. */
  entriesOf(plan: Plan, call: CallFacts): readonly LimitEntry[] {
    return this.#ticketFor(plan, call, true)?.entries ?? [];
  }

  /**
   * Reserves on each limit by itself. The balances are suspended until their limit has admitted the call, and `onAdmitted`
   * is called if that is after this has returned.
   */
  reserve(plan: Plan, call: CallFacts, isUnderLease: boolean, onAdmitted: () => void): Balance[] {
    const ticket = this.#ticketFor(plan, call, isUnderLease);
    if (!ticket) return [];
    if (plan.models) this.#tryModels(plan.models, ticket);
    const { scheduler, announcer } = this.#host;
    const now = ticket.arrivedAt;
    const balances = ticket.entries.map((entry) => new Balance(entry));
    for (const balance of balances) balance.isSuspended = true;

    for (const limit of new Set(ticket.entries.map((entry) => entry.limit))) {
      const own = balances.filter(({ entry }) => entry.limit === limit);
      const entries = own.map(({ entry }) => entry);
      // A remote store too answers at once while it is down.
      const answer = scheduler.store.askAsGiven('reserve', entries, now);
      andThen(answer, ({ outcome, meters }) => {
        if (outcome === 'reserved') {
          for (const [index, balance] of own.entries()) balance.open(meters[index]!, now);
          if (answer instanceof Promise) onAdmitted();
        } else if (outcome === 'unreserved') {
          if (!isUnderLease) this.#refusedBy.add(limit.id);
          const refusal = refuseIfTooLarge(meters.map(({ entry }) => entry)) ?? refuseAsShort(meters);
          announcer.shadowRefusal(ticket.decide(refusal, meters, now));
        }
      });
    }
    return balances;
  }

  /** A limit that would have refused the call for its model does not count it. */
  #tryModels(rules: ModelRules, ticket: Ticket): void {
    const { announcer } = this.#host;
    for (const limit of ticket.plan.limits) {
      try {
        const refusal = this.#refusedBy.has(limit.id) ? undefined : rules.of(limit).refusalOf(ticket.call);
        if (!refusal) continue;
        if (!ticket.isUnderLease) this.#refusedBy.add(limit.id);
        ticket.entries = ticket.entries.filter((entry) => entry.limit !== limit);
        announcer.shadowRefusal(ticket.decide(refusal, [], ticket.arrivedAt));
      } catch (cause) {
        this.#warn(cause);
      }
    }
  }

  #ticketFor(plan: Plan, call: CallFacts, isUnderLease: boolean): Ticket | undefined {
    const { scheduler } = this.#host;
    try {
      const lease = isUnderLease ? { meters: [], goesFirst: true } : undefined;
      const ticket = new Ticket(plan, call, scheduler.clock.now(), 0, undefined, lease);
      ticket.entries = ticket.entries.filter(({ limit }) => !this.#refusedBy.has(limit.id));
      return ticket;
    } catch (cause) {
      this.#warn(cause);
      return undefined;
    }
  }

  #warn(cause: unknown): void {
    this.#host.announcer.events.warn(shadowFailure(cause));
  }
}

export function shadowFailure(cause: unknown): WarningEvent {
  const message = `A shadow limit threw, so its figures miss some calls. Requests are not affected. Check its functions. ${cause}`;
  return { code: 'shadow_failed', message, cause };
}

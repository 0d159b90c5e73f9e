import { isDeepStrictEqual } from 'node:util';
import { andThen, type Duration, invalid, type MaybePromise, processWide } from '@tokenweir/common';
import type { CallSize, Pricing } from '@tokenweir/llm';
import type { Amounts } from './adjustments.js';
import { knowsCaller, uncoveredWarning } from './admission/coverage.js';
import { Plan } from './admission/plan.js';
import { Ticket } from './admission/ticket.js';
import { type Call, type Labels, quantity } from './call.js';
import { sizeOf } from './call-facts.js';
import type { Credentials } from './credentials.js';
import type { Events } from './events.js';
import type { LeaseHost } from './lease/host.js';
import { MeteredLease } from './lease/metered-lease.js';
import type { Limit } from './limits/limit.js';
import type { LimitOptions } from './limits/options.js';
import type { LimitRegistry } from './limits/registry.js';
import { entryFor, type Reading } from './meters/entry.js';
import type { Abortable } from './queue/scheduler.js';
import type { Refusal } from './refusal.js';
import type { Store } from './stores/store.js';

/** By limiter. */
export const doors: WeakMap<object, Door> = processWide('doors', new WeakMap());

export function doorOf(limiter: object): Door {
  const door = doors.get(limiter);
  if (!door) throw invalid('limiter', 'the result of createLimiter()', limiter);
  return door;
}

/** The way into a limiter: it takes a call to its lease or its refusal. The middleware and `upstream` use it directly. */
export class Door {
  readonly events: Events;
  readonly credentials: Credentials;
  /** It is true until the event loop next turns. The middleware warns of a limiter that was made inside a request. */
  isNew = true;
  readonly #host: LeaseHost;
  readonly #registry: LimitRegistry;
  #hasWarnedOfCoverage = false;

  constructor(host: LeaseHost, registry: LimitRegistry, credentials: Credentials) {
    this.events = host.announcer.events;
    this.credentials = credentials;
    this.#host = host;
    this.#registry = registry;
    setImmediate(() => {
      this.isNew = false;
    }).unref();
  }

  get maxQueueBytes(): number {
    return this.#host.scheduler.backlogs.maxBytes;
  }

  get store(): Store {
    return this.#host.scheduler.store.backend;
  }

  /** Those of its routes too. */
  get limits(): readonly Limit[] {
    return this.#registry.all;
  }

  get pricing(): Pricing {
    return this.#host.forecast.pricing;
  }

  /** Checks and prepares limits that only some calls are put under. */
  defineLimits(options: readonly LimitOptions[]): Limit[] {
    return this.#registry.addForRoute(options);
  }

  /** The limiter's own limits, and these. */
  planFor(routeLimits: readonly Limit[]): Plan {
    return Plan.of(this.#registry, routeLimits);
  }

  /** Has every key hashed from now on. The store moves what it has kept under plain ones. */
  hashAllKeys(): void {
    const { announcer, scheduler } = this.#host;
    if (announcer.secrets.coversAllKeys) return;
    announcer.secrets.coversAllKeys = true;
    scheduler.store.backend.define?.(this.#registry.metered);
  }

  maxWaitOf(call: { maxWait?: Duration }): number {
    return this.#host.scheduler.maxWaitOf(call);
  }

  /** Reserves room for a call, or refuses it. Nothing is counted or announced until `open` or `refuse`. */
  admit(plan: Plan, call: Call & CallSize, maxWaitMs: number, abortable: Abortable): MaybePromise<Ticket> {
    const { scheduler, forecast } = this.#host;
    const now = scheduler.clock.now();
    const ticket = new Ticket(plan, forecast.factsOf(call, now), now, maxWaitMs, forecast.holds);
    if (call.bytes !== undefined) ticket.bytes = quantity('bytes', call.bytes) ?? 0;
    return scheduler.admit(ticket, abortable, now);
  }

  /** The lease for a ticket that has no refusal. */
  open(ticket: Ticket): MeteredLease {
    this.#host.announcer.admission(ticket);
    return new MeteredLease(this.#host, ticket);
  }

  /** Warns if a caller has been let in that no limit covers. One of a route counts, as the request may yet come to that. */
  checkCoverage({ plan, meters, first }: MeteredLease): void {
    if (!plan.mayMissCallers || meters.length > 0 || this.#hasWarnedOfCoverage) return;
    const { caller } = first.call;
    if (knowsCaller(this.#registry.all, caller)) return;
    this.#hasWarnedOfCoverage = true;
    this.events.warn(uncoveredWarning(plan.limits, this.#host.announcer.secrets.shown(caller).labels));
  }

  /** Gives back the room of a ticket that is not to become a lease after all. */
  release({ meters, decidedAt }: Ticket): void {
    this.#host.scheduler.release(meters, decidedAt);
  }

  refuse(ticket: Ticket): Refusal {
    return this.#host.announcer.refusal(ticket);
  }

  /** Counts and announces the refusal of a call that never reached the limits. */
  refuseOutright(call: Call & CallSize, refusal: Refusal): Refusal {
    const { scheduler, forecast } = this.#host;
    const now = scheduler.clock.now();
    return this.refuse(
      new Ticket(Plan.none(this.#registry), forecast.factsOf(call, now), now, 0).decide(refusal, [], now),
    );
  }

  /**
   * Puts an admitted request under the further limits of `plan`, and gives nothing if its lease could take them on. If
   * that would mean waiting, or the lease was sized for another estimate, it is withdrawn. The request then queues for
   * all the limits together, under its first deadline.
   */
  widen(
    lease: MeteredLease,
    plan: Plan,
    given: Call & CallSize,
    abortable: Abortable,
  ): MaybePromise<Ticket | undefined> {
    const { scheduler, forecast, announcer } = this.#host;
    const { arrivedAt } = lease.ticket;
    const earlier = lease.first.call;
    const now = scheduler.clock.now();
    const call = forecast.factsOf(given, now);
    // The route's bound also holds for the calls that are made under the lease.
    if (given.maxWait !== undefined)
      lease.maxWaitMs = Math.min(lease.maxWaitMs, now - arrivedAt + this.maxWaitOf(given));
    const mayJoin = !lease.plan.readsSize || isDeepStrictEqual(sizeOf(call), sizeOf(earlier));
    const addition = mayJoin ? scheduler.admit(new Ticket(plan, call, now, 0, forecast.holds), {}, now) : undefined;

    return andThen(addition, (added) => {
      if (added && !added.refusal) return void lease.join(added);
      const both = lease.plan.followedBy(plan, earlier.caller);
      const ticket = new Ticket(both, call, arrivedAt, lease.maxWaitMs, forecast.holds);
      ticket.isRepeat = true;
      lease.withdraw();
      announcer.admitted--;
      return scheduler.admit(ticket, abortable, scheduler.clock.now());
    });
  }

  /** Tries an admitted request against shadow limits, with what is now known of its size. */
  observe(lease: MeteredLease, shadows: Plan | undefined, call: Call & CallSize): void {
    lease.observe(shadows, this.#host.forecast.factsOf(call, lease.clock.now()));
  }

  /** Sets what has been used of a limit in memory, as a provider has reported it. */
  setUsed(limitName: string, labels: Labels, used: Amounts): void {
    const { scheduler } = this.#host;
    const now = scheduler.clock.now();
    const limit = this.#registry.named(limitName);
    const caller = { key: '', model: undefined, labels };
    const entries = limit.quotasFor(caller).map((quota) => entryFor(limit, caller, quota, 0));
    const changes = (scheduler.store.inspect(entries, now) as Reading).meters.flatMap(({ entry, room }) => {
      const wanted = used[entry.quota.unit as keyof Amounts];
      return wanted === undefined
        ? []
        : { ...entry, charge: Math.ceil(wanted) - (Math.floor(entry.quota.size) - room) };
    });
    scheduler.apply(changes, now);
  }
}

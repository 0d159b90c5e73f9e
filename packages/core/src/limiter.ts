import { andThen, checkFields, type Duration, invalid, type MaybePromise, toMilliseconds } from '@tokenweir/common';
import {
  type Amounts,
  adjustedCharges,
  adjustment,
  changeEvent,
  clearance,
  type Target,
  targetOf,
} from './adjustments.js';
import type { Plan } from './admission/plan.js';
import type { Ticket } from './admission/ticket.js';
import { adjustmentRequests } from './amendments/adjustment.js';
import { type Amended, Amender } from './amendments/amender.js';
import {
  GRANT_FIELDS,
  type GrantOptions,
  grantRequest,
  REVOKE_FIELDS,
  type RevokeOptions,
  revokedAmount,
  revokeRequest,
} from './amendments/grant.js';
import { OVERRIDE_FIELDS, type OverrideOptions, overrideRequest } from './amendments/override.js';
import { type AmendmentRequest, checkMeterOwner } from './amendments/request.js';
import { CALL_FIELDS, type Call, callerOf } from './call.js';
import type { Clock } from './clock.js';
import { isInstrumented } from './context.js';
import { Door, doors } from './door.js';
import type { Events, LimiterEvents, WarningEvent } from './events.js';
import type { Lease } from './lease/lease.js';
import type { Limit } from './limits/limit.js';
import type { LimitOptions } from './limits/options.js';
import { type ForRow, isMeterName, listedTarget, type MeterName } from './listed-target.js';
import { type ListedMeter, type ListOptions, listMeters } from './listing.js';
import { entryFor, type LimitEntry, type MeterStatus } from './meters/entry.js';
import type { LimiterOptions } from './options.js';
import { type Parts, partsFor } from './parts.js';
import { CLOSED, LimitError, type Refusal, UNAVAILABLE } from './refusal.js';
import {
  type MeterReport,
  type Remaining,
  remainingOf,
  reportOf,
  type Stats,
  type Status,
  summaryOf,
} from './reports.js';
import { UNAVAILABLE_READING } from './stores/store.js';

export type Attempt = { readonly ok: true; readonly lease: Lease } | Refusal;

export class Limiter<Remote extends boolean = boolean> {
  readonly #parts: Parts;
  readonly #door: Door;
  readonly #amender: Amender;
  #plan: Plan;
  #draining: Promise<void> | undefined;

  constructor(options: LimiterOptions<Remote>) {
    this.#parts = partsFor(options);
    const { registry, credentials, scheduler, forecast, announcer, activity } = this.#parts;
    this.#door = new Door({ scheduler, forecast, announcer, activity }, registry, credentials);
    this.#amender = new Amender(scheduler, registry);
    this.#plan = this.#door.planFor([]);
    doors.set(this, this.#door);
  }

  get clock(): Clock {
    return this.#parts.scheduler.clock;
  }

  /** Reserves capacity, waiting its turn if need be. Rejects with a `LimitError`, or with the reason of an abort. */
  acquire(call: Call = {}): Promise<Lease> {
    // This is not an async function, because each waiter would then keep a suspended frame alive.
    try {
      call.signal?.throwIfAborted();
      const ticket = this.#admit(call, this.#door.maxWaitOf(call));
      return ticket instanceof Promise ? ticket.then(this.#toLease) : Promise.resolve(this.#toLease(ticket));
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Reserves capacity only if there is room now. It is synchronous unless the store is remote. */
  tryAcquire(call?: Call): Remote extends true ? Promise<Attempt> : Attempt;
  tryAcquire(call: Call = {}): Attempt | Promise<Attempt> {
    const ticket = this.#admit(call, 0);
    if (this.#parts.scheduler.store.isRemote) return Promise.resolve(ticket).then(this.#toAttempt);
    return this.#toAttempt(ticket as Ticket);
  }

  /** Acquires a lease, runs `work` with it as the async context, and ends it however `work` ends. */
  async run<Result>(call: Call, work: (lease: Lease) => Result | PromiseLike<Result>): Promise<Result> {
    if (typeof work !== 'function') throw invalid('the work of run()', 'a function', work);
    // Under `instrument()` every call is seen, so a job that states no size needs no guess at one.
    const isUnsized = call?.inputTokens === undefined && call?.maxOutputTokens === undefined;
    const lease = await this.acquire(isInstrumented() && isUnsized ? { ...call, estimate: false } : call);
    try {
      return await lease.bind(work)(lease);
    } finally {
      lease.settle();
    }
  }

  /** Whether the `models` of the limits let that caller use `call.model`. It asks no store, and leaves out the limits of routes. */
  allows(call: Call & { model: string }): boolean {
    checkFields('the call', call, CALL_FIELDS);
    if (typeof call.model !== 'string') throw invalid('model', 'a string', call.model);
    const { credentials, announcer, forecast } = this.#parts;
    const caller = announcer.secrets.original(callerOf(credentials.presume(call)));
    return this.#plan.models?.allows(caller, call.model, forecast.pricing) ?? true;
  }

  /** What is left of the limits that cover `call`, those of routes included. */
  async remaining(call: Call = {}): Promise<Remaining[]> {
    const meters = await this.#forCaller(call, (own) => this.#read(own, this.#parts.registry.general));
    return meters.map((status) => remainingOf(status, this.clock.now()));
  }

  /** Like `remaining`, with more about each meter. It leaves out any limit whose amount function throws for `call`. */
  async meters(call: Call = {}): Promise<MeterReport[]> {
    return (await this.#forCaller(call, (own) => this.#read(own, []))).map((status) =>
      reportOf(status, this.clock.now()),
    );
  }

  /**
   * Gives every meter in the store that has anything used, held or granted, whichever process did that, in no order. It
   * throws a `LimitError` if the store cannot give them all.
   */
  listMeters(options: ListOptions = {}): AsyncIterable<ListedMeter> {
    checkFields('the options of listMeters()', options, ['limit', 'scope']);
    // A scope that is given as `undefined` is a failed look-up, and must not show one caller everyone's meters.
    if ('scope' in options && typeof options.scope !== 'string')
      throw invalid('scope', 'a string', typeof options.scope);
    const { registry, scheduler, credentials } = this.#parts;
    const limits = 'limit' in options ? [registry.named(options.limit)] : registry.metered;
    return listMeters(scheduler.store.backend, credentials, this.clock, limits, options.scope);
  }

  /**
   * Imports spend on every limit that covers `call` and has that unit. A negative amount is a credit, which goes only to
   * the caller's own limits. With `limit`, it touches the limit of that name and no other.
   * With an `id` it is applied once, and resolves to `false` for a repeat.
   */
  adjust(call: Call, amounts: Amounts, options: { limit?: string; id: string | number }): Promise<boolean>;
  adjust(call: Call, amounts: Amounts, options?: { limit?: string }): Promise<void>;
  async adjust(call: Call, amounts: Amounts, options: { limit?: string; id?: unknown } = {}): Promise<unknown> {
    checkFields('the options', options, ['limit', 'id']);
    const { id, ...choice } = options;
    const { events } = this.#door;
    return this.#forCaller(call, async (own) => {
      const target = this.#targetOf(own, choice);
      const entries = adjustment(target, amounts);
      const event = { ...changeEvent(target, amounts, this.clock.now()), charges: adjustedCharges(target, amounts) };
      if ('id' in options) {
        const requests = adjustmentRequests(entries, id, event, events);
        return (await Promise.all(requests.map((request) => this.#amender.amend(request)))).some(({ isNew }) => isNew);
      }
      await this.#change(entries);
      return events.emit('adjust', event);
    });
  }

  /**
   * Clears what the key or labels in `call` have used. With no call, it clears the limits that everyone shares. With
   * `limit`, it touches the limit of that name and no other.
   */
  async reset(...args: [call?: Call | MeterName, options?: { limit?: string }]): Promise<void> {
    // A call that is given as `undefined` is a failed look-up, and must not clear everyone's meters.
    const [subject, options = {}] = args.length === 0 ? [{}] : args;
    checkFields('the options', options, ['limit']);
    await this.#withTarget(subject!, options, async (target) => {
      await this.#change(clearance(target));
      this.#door.events.emit('reset', changeEvent(target, {}, this.clock.now()));
    });
  }

  /**
   * Gives one meter credit, once for each `id`. It resolves when the store has the grant, and to `false` if that is a
   * repeat. If it rejects, it is safe to call again.
   */
  grant(call: Call, options: GrantOptions): Promise<boolean>;
  grant(row: MeterName, options: ForRow<GrantOptions>): Promise<boolean>;
  async grant(call: Call | MeterName, options: ForRow<GrantOptions>): Promise<boolean> {
    checkFields('the grant', options, GRANT_FIELDS);
    return (await this.#amend(call, options, grantRequest)).isNew;
  }

  /** Removes what is left of a grant, and resolves to that amount. It is 0 if the meter has no such grant. */
  revoke(call: Call, options: RevokeOptions): Promise<number>;
  revoke(row: MeterName, options: ForRow<RevokeOptions>): Promise<number>;
  async revoke(call: Call | MeterName, options: ForRow<RevokeOptions>): Promise<number> {
    checkFields('the options of revoke()', options, REVOKE_FIELDS);
    return revokedAmount((await this.#amend(call, options, revokeRequest)).revoked);
  }

  /** Sets one caller's amounts on one limit, for every process. It replaces any earlier override. No amounts removes that. */
  override(call: Call, options: OverrideOptions): Promise<void>;
  override(row: MeterName, options: ForRow<OverrideOptions>): Promise<void>;
  async override(call: Call | MeterName, options: ForRow<OverrideOptions>): Promise<void> {
    checkFields('the override', options, OVERRIDE_FIELDS);
    await this.#amend(call, options, overrideRequest);
  }

  /**
   * Replaces the limits, in this process. One that keeps its name (or, without one, its place) keeps what it has used.
   * Waiters are looked at again.
   */
  setLimits(limits: readonly LimitOptions[]): void {
    const { registry, scheduler } = this.#parts;
    registry.setGeneral(registry.compileGeneral(limits));
    this.#plan = this.#door.planFor([]);
    scheduler.readmitAll();
  }

  stats(): Stats {
    const { announcer, scheduler, activity } = this.#parts;
    const { admitted, refused, waitedMs } = announcer;
    const meanWaitMs = admitted === 0 ? 0 : waitedMs / admitted;
    return { admitted, refused, queued: scheduler.backlogs.size, active: activity.leases, meanWaitMs };
  }

  status(): Status {
    const { scheduler, registry } = this.#parts;
    const { store } = scheduler;
    const [followUps = 0, critical = 0, high = 0, normal = 0, low = 0] = scheduler.backlogs.sizeByRank;
    return {
      queued: { 'follow-up': followUps, critical, high, normal, low },
      store: { isShared: store.isRemote, isUp: store.backend.isHealthy ?? true },
      limits: registry.metered.map(summaryOf),
    };
  }

  /** Returns a function that removes the listener. A listener that throws causes a warning, and nothing else. */
  on<Name extends keyof LimiterEvents>(event: Name, listener: (event: LimiterEvents[Name]) => unknown): () => void {
    return this.#door.events.on(event, listener);
  }

  /** Raises a `warning` event, once for each code and `subject`. It is for code that is built on a limiter. */
  warn(warning: WarningEvent, subject?: string): void {
    this.#door.events.warn(warning, subject);
  }

  /**
   * Refuses the waiters and all later calls, and closes the store. With `drain`, open leases first get that long to end,
   * so that they are charged their real usage. Those that are still open are charged what has been seen of them.
   */
  async close(options: { drain?: Duration } = {}): Promise<void> {
    checkFields('the options of close()', options, ['drain']);
    const drainMs = toMilliseconds('drain', options.drain ?? 0);
    const { scheduler, activity } = this.#parts;
    if (drainMs > 0 && !scheduler.isClosed) {
      scheduler.close('new calls');
      this.#draining ??= activity.drain(this.clock, drainMs);
      await this.#draining;
    }
    scheduler.close();
    const closing = activity.close();
    if (closing) await closing;
    await scheduler.store.backend.close?.();
  }

  #admit(call: Call, maxWaitMs: number): MaybePromise<Ticket> {
    const known = this.#door.credentials.resolveCaller(call);
    if (known instanceof Promise) return known.then((own) => this.#door.admit(this.#plan, own, maxWaitMs, own));
    return this.#door.admit(this.#plan, known, maxWaitMs, known);
  }

  #targetOf(call: Call, options: { limit?: string }): Target {
    return targetOf(call, options, this.#parts.registry, this.#parts.announcer.secrets);
  }

  #amend<Options extends { limit?: string }>(
    subject: Call | MeterName,
    options: Options,
    requestFor: (target: Target, options: Options, events: Events, now: number) => AmendmentRequest,
  ): MaybePromise<Amended> {
    const choice = isMeterName(subject) && !('limit' in options) ? {} : { limit: options.limit };
    return this.#withTarget(subject, choice, (target, call) => {
      if (call) checkMeterOwner(call, target);
      return this.#amender.amend(requestFor(target, options, this.#door.events, this.clock.now()));
    });
  }

  /** Does `work` on the meters that a call or a row of `listMeters` names. It gets the call too, if there is one. */
  #withTarget<Result>(
    subject: Call | MeterName,
    options: { limit?: string },
    work: (target: Target, call?: Call) => Promise<Result>,
  ): MaybePromise<Result> {
    if (!isMeterName(subject)) return this.#forCaller(subject, (own) => work(this.#targetOf(own, options), own));
    const { registry, scheduler } = this.#parts;
    return listedTarget(subject, options, registry, scheduler.store.backend, this.clock.now()).then(work);
  }

  /** Does `work` with the key that the call's meters go by. With an in-process store it begins at once. */
  #forCaller<Result>(call: Call, work: (call: Call) => Promise<Result>): MaybePromise<Result> {
    return andThen(this.#parts.credentials.resolve(call), work);
  }

  readonly #toLease = (ticket: Ticket): Lease => {
    if (ticket.refusal) throw new LimitError(this.#door.refuse(ticket));
    const lease = this.#door.open(ticket);
    lease.expectEnd();
    this.#door.checkCoverage(lease);
    if (ticket.plan.shadows) lease.observe(ticket.plan.shadows);
    return lease;
  };

  readonly #toAttempt = (ticket: Ticket): Attempt =>
    ticket.refusal ? this.#door.refuse(ticket) : { ok: true, lease: this.#toLease(ticket) };

  /** Only the amount functions of the `required` limits may throw. The others may need labels that `call` lacks. */
  async #read(call: Call, required: readonly Limit[]): Promise<readonly MeterStatus[]> {
    checkFields('the call', call, CALL_FIELDS);
    const caller = this.#parts.announcer.secrets.original(callerOf(call));
    const entries = this.#parts.registry.all
      .filter((limit) => limit.covers?.(caller) !== false)
      .flatMap((limit) => {
        const quotas = required.includes(limit) ? limit.quotasFor(caller) : limit.quotasIfAny(caller);
        return quotas.map((quota) => entryFor(limit, caller, quota, 0));
      });
    const { outcome, meters } = await this.#parts.scheduler.store.askAsGiven('inspect', entries, this.clock.now());
    if (outcome === 'unavailable') throw new LimitError(UNAVAILABLE);
    return meters;
  }

  /** It rejects only if the change was lost. The Redis store keeps it through an outage, which must not invite a repeat. */
  async #change(entries: readonly LimitEntry[]): Promise<void> {
    const { scheduler } = this.#parts;
    const { store } = scheduler;
    if (scheduler.isClosed) throw new LimitError(CLOSED);
    const result = store.apply(entries, this.clock.now());
    scheduler.wake(entries, this.clock.now());
    if ((await result) === UNAVAILABLE_READING) throw new LimitError(UNAVAILABLE);
    // Operations take effect in order, so the answer to this one shows that the change has been made.
    await store.inspect(entries, this.clock.now());
  }
}

export function createLimiter<Remote extends boolean = false>(options: LimiterOptions<Remote>): Limiter<Remote> {
  return new Limiter(options);
}

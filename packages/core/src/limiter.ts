import {
  andThen,
  checkFields,
  type Duration,
  invalid,
  type MaybePromise,
  processWide,
  toMilliseconds,
} from '@tokenweir/common';
import { type Amounts, adjustment, changeEvent, clearance, targetOf } from './adjustments.js';
import type { Decision } from './admission-request.js';
import { Amender } from './amendments/amender.js';
import { type GrantOptions, grantRequest, type OverrideOptions, overrideRequest } from './amendments/requests.js';
import { CALL_FIELDS, type Call, callerOf } from './call.js';
import type { Clock } from './clock.js';
import { Engine, type LimiterOptions } from './engine.js';
import type { LimiterEvents, WarningEvent } from './events.js';
import { isInstrumented } from './lease/context.js';
import { type Lease, MeteredLease } from './lease/lease.js';
import type { Limit } from './limits/limit.js';
import type { LimitOptions } from './limits/options.js';
import { type ListedMeter, type ListOptions, listMeters } from './listing.js';
import { entryFor, type LimitEntry, type MeterStatus } from './meters/entry.js';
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

const engines = processWide('engines', new WeakMap<object, Engine>());

/** The parts behind a limiter, for the middleware and `upstream`. */
export function engineOf(limiter: Limiter): Engine {
  const engine = engines.get(limiter);
  if (!engine) throw invalid('limiter', 'the result of createLimiter()', limiter);
  return engine;
}

export class Limiter<Remote extends boolean = boolean> {
  readonly #engine: Engine;
  readonly #amender: Amender;
  #draining: Promise<void> | undefined;

  constructor(options: LimiterOptions<Remote>) {
    this.#engine = new Engine(options);
    this.#amender = new Amender(this.#engine);
    engines.set(this, this.#engine);
  }

  get clock(): Clock {
    return this.#engine.clock;
  }

  /** Reserves capacity, waiting its turn if need be. Rejects with a `LimitError`, or with the reason of an abort. */
  acquire(call: Call = {}): Promise<Lease> {
    // This is not an async function, because each waiter would then keep a suspended frame alive.
    try {
      call.signal?.throwIfAborted();
      const decision = this.#admit(call, this.#engine.maxWaitOf(call));
      return decision instanceof Promise ? decision.then(this.#toLease) : Promise.resolve(this.#toLease(decision));
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Reserves capacity only if there is room now. It is synchronous unless the store is remote. */
  tryAcquire(call?: Call): Remote extends true ? Promise<Attempt> : Attempt;
  tryAcquire(call: Call = {}): Attempt | Promise<Attempt> {
    const decision = this.#admit(call, 0);
    if (this.#engine.store.isRemote) return Promise.resolve(decision).then(this.#toAttempt);
    return this.#toAttempt(decision as Decision);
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

  /** What is left of the limits that cover `call`, those of routes included. */
  async remaining(call: Call = {}): Promise<Remaining[]> {
    return (await this.#forCaller(call, (own) => this.#read(own, this.#engine.registry.general))).map(remainingOf);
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
    const { registry } = this.#engine;
    return listMeters(this.#engine, 'limit' in options ? [registry.named(options.limit)] : registry.all, options.scope);
  }

  /**
   * Imports spend on every limit that covers `call` and has that unit. A negative amount is a credit, which goes only to
   * the caller's own limits. With `limit`, it touches the limit of that name and no other.
   */
  async adjust(call: Call, amounts: Amounts, options: { limit?: string } = {}): Promise<void> {
    await this.#forCaller(call, async (own) => {
      const target = targetOf(own, options, this.#engine);
      const entries = adjustment(target, amounts);
      const event = changeEvent(target, amounts, this.#engine);
      await this.#change(entries);
      this.#engine.events.emit('adjust', event);
    });
  }

  /**
   * Clears what the key or labels in `call` have used. With no call, it clears the limits that everyone shares. With
   * `limit`, it touches the limit of that name and no other.
   */
  async reset(...args: [call?: Call, options?: { limit?: string }]): Promise<void> {
    // A call that is given as `undefined` is a failed look-up, and must not clear everyone's meters.
    const [call, options = {}] = args.length === 0 ? [{}] : args;
    await this.#forCaller(call!, async (own) => {
      const target = targetOf(own, options, this.#engine);
      await this.#change(clearance(target));
      this.#engine.events.emit('reset', changeEvent(target, {}, this.#engine));
    });
  }

  /**
   * Adds capacity to one meter until its period ends, once for each `id`. It resolves when the store has the grant, and
   * to `false` if that is a repeat. If it rejects, it is safe to call again.
   */
  async grant(call: Call, options: GrantOptions): Promise<boolean> {
    return this.#forCaller(call, (own) => this.#amender.amend(grantRequest(own, options, this.#engine)));
  }

  /** Sets one caller's amounts on one limit, for every process. It replaces any earlier override. No amounts removes that. */
  async override(call: Call, options: OverrideOptions): Promise<void> {
    await this.#forCaller(call, (own) => this.#amender.amend(overrideRequest(own, options, this.#engine)));
  }

  /**
   * Replaces the limits, in this process. One that keeps its name (or, without one, its place) keeps what it has used.
   * Waiters are looked at again.
   */
  setLimits(limits: readonly LimitOptions[]): void {
    this.#engine.setLimits(limits);
  }

  stats(): Stats {
    const { admitted, refused, scheduler, active, waitedMs } = this.#engine;
    const meanWaitMs = admitted === 0 ? 0 : waitedMs / admitted;
    return { admitted, refused, queued: scheduler.backlogs.size, active, meanWaitMs };
  }

  status(): Status {
    const { scheduler, store, registry } = this.#engine;
    const [followUps = 0, critical = 0, high = 0, normal = 0, low = 0] = scheduler.backlogs.sizeByRank;
    return {
      queued: { 'follow-up': followUps, critical, high, normal, low },
      store: { isShared: store.isRemote, isUp: store.backend.isHealthy ?? true },
      limits: registry.all.map(summaryOf),
    };
  }

  /** Returns a function that removes the listener. A listener that throws causes a warning, and nothing else. */
  on<Name extends keyof LimiterEvents>(event: Name, listener: (event: LimiterEvents[Name]) => unknown): () => void {
    return this.#engine.events.on(event, listener);
  }

  /** Raises a `warning` event, once for each code and `subject`. It is for code that is built on a limiter. */
  warn(warning: WarningEvent, subject?: string): void {
    this.#engine.events.warn(warning, subject);
  }

  /**
   * Refuses the waiters and all later calls, and closes the store. With `drain`, open leases first get that long to end,
   * so that they are charged their real usage. Those that are still open are charged what has been seen of them.
   */
  async close(options: { drain?: Duration } = {}): Promise<void> {
    checkFields('the options of close()', options, ['drain']);
    const drainMs = toMilliseconds('drain', options.drain ?? 0);
    const { scheduler, store, running } = this.#engine;
    if (drainMs > 0 && !scheduler.isClosed) {
      scheduler.close('new calls');
      this.#draining ??= this.#engine.drain(drainMs);
      await this.#draining;
    }
    scheduler.close();
    if (running.size > 0) await Promise.all(Array.from(running, ({ onClose }) => onClose?.()));
    await store.backend.close?.();
  }

  #admit(call: Call, maxWaitMs: number): MaybePromise<Decision> {
    const engine = this.#engine;
    const known = engine.credentials.resolveCaller(call);
    if (known instanceof Promise)
      return known.then((own) => engine.admit(own, engine.registry.general, maxWaitMs, own));
    return engine.admit(known, engine.registry.general, maxWaitMs, known);
  }

  /** Does `work` with the key that the call's meters go by. With an in-process store it begins at once. */
  #forCaller<Result>(call: Call, work: (call: Call) => Promise<Result>): MaybePromise<Result> {
    return andThen(this.#engine.credentials.resolve(call), work);
  }

  readonly #toLease = (decision: Decision): Lease => {
    const result = this.#engine.conclude(decision);
    if (result instanceof MeteredLease) return result;
    throw new LimitError(result);
  };

  readonly #toAttempt = (decision: Decision): Attempt => {
    const result = this.#engine.conclude(decision);
    return result instanceof MeteredLease ? { ok: true, lease: result } : result;
  };

  /** Only the amount functions of the `required` limits may throw. The others may need labels that `call` lacks. */
  async #read(call: Call, required: readonly Limit[]): Promise<readonly MeterStatus[]> {
    checkFields('the call', call, CALL_FIELDS);
    const caller = this.#engine.secrets.original(callerOf(call));
    const entries = this.#engine.registry.all
      .filter((limit) => limit.covers?.(caller) !== false)
      .flatMap((limit) => {
        const quotas = required.includes(limit) ? limit.quotasFor(caller) : limit.quotasIfAny(caller);
        return quotas.map((quota) => entryFor(limit, caller, quota, 0));
      });
    const { outcome, meters } = await this.#engine.store.askAsGiven('inspect', entries, this.clock.now());
    if (outcome === 'unavailable') throw new LimitError(UNAVAILABLE);
    return meters;
  }

  /** It rejects only if the change was lost. The Redis store keeps it through an outage, which must not invite a repeat. */
  async #change(entries: readonly LimitEntry[]): Promise<void> {
    const { scheduler, store } = this.#engine;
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

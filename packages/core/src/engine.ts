import { isDeepStrictEqual } from 'node:util';
import {
  andThen,
  checkFields,
  checkType,
  type Duration,
  invalid,
  type MaybePromise,
  processWide,
  toMilliseconds,
  wholeNumber,
} from '@tokenweir/common';
import { loadPriceList, NO_HINTS, type Price, Pricing } from '@tokenweir/llm';
import { AdmissionRequest, type CallSize, type Decision } from './admission-request.js';
import { type Call, callerOf } from './call.js';
import { type Clock, systemClock } from './clock.js';
import { Credentials } from './credentials.js';
import { type CallEvent, Events } from './events.js';
import { Calibration } from './lease/calibration.js';
import type { FurtherCalls } from './lease/further-calls.js';
import { HoldEstimator } from './lease/hold-estimator.js';
import { MeteredLease } from './lease/lease.js';
import { UsualReplies } from './lease/usual-replies.js';
import { leastRequest } from './least-request.js';
import type { Limit } from './limits/limit.js';
import type { LimitOptions } from './limits/options.js';
import { isLifetime } from './limits/period.js';
import { LimitRegistry } from './limits/registry.js';
import type { LimitEntry } from './meters/entry.js';
import { Backlogs } from './queue/backlogs.js';
import { Scheduler } from './queue/scheduler.js';
import type { Refusal } from './refusal.js';
import { Secrets } from './secrets.js';
import { StoreClient } from './stores/client.js';
import { memoryStore } from './stores/memory.js';
import type { Store, StoreHost } from './stores/store.js';
import { thresholdEvents } from './thresholds.js';

export interface LimiterOptions<Remote extends boolean = boolean> {
  limits: readonly LimitOptions[];
  /** Where the meters are kept. Default `memoryStore()`. */
  store?: Store<Remote>;
  /** How long a call may wait. Default `'30s'`; 0 refuses instead of queueing. */
  maxWait?: Duration;
  /** How many calls may wait. Default 10,000. */
  maxQueue?: number;
  /** How many bytes of request bodies may be waiting, or being read by the middleware. Default 256 MiB. */
  maxQueueBytes?: number;
  /** How many keys each limit tracks in this process. Further ones are refused. Default 1,000,000. */
  maxKeys?: number;
  /** Treats every key as a secret, so that stores and events get only its hash. Default: only keys that look like one. */
  hashKeys?: boolean;
  /** Prices by model, in place of the price list's. */
  prices?: Readonly<Record<string, Price>>;
  clock?: Clock;
}

export const LIMITER_FIELDS: readonly (keyof LimiterOptions)[] = [
  'limits',
  'store',
  'maxWait',
  'maxQueue',
  'maxQueueBytes',
  'maxKeys',
  'hashKeys',
  'prices',
  'clock',
];

const storesInUse = processWide('storesInUse', new WeakSet<Store>());

/** The parts behind a `Limiter`, and the steps from a call to its lease. The middleware and `upstream` use it directly. */
export class Engine {
  readonly clock: Clock;
  readonly store: StoreClient;
  readonly scheduler: Scheduler;
  readonly registry: LimitRegistry;
  readonly pricing: Pricing;
  readonly secrets: Secrets;
  readonly credentials: Credentials;
  readonly events: Events = new Events();
  readonly holdEstimator: HoldEstimator = new HoldEstimator();
  readonly usualReplies: UsualReplies = new UsualReplies();
  readonly calibration: Calibration = new Calibration();
  /** The further calls of each lease that has one waiting. */
  readonly waitingLeases: Set<FurtherCalls> = new Set();
  /** The open leases and calls that hold part of a budget. A worst case is far too much to charge, so `close` ends them. */
  readonly running: Set<{ readonly onClose: (() => MaybePromise<unknown>) | undefined }> = new Set();
  hasShadows = false;
  hasBudgets = false;
  /** It is true until the event loop next turns. The middleware warns of a limiter that was made inside a request. */
  isNew = true;
  admitted = 0;
  refused = 0;
  active = 0;
  waitedMs = 0;
  /** The calls that `upstream` is making under any lease, open or ended. */
  upstreamCalls = 0;
  /** It is set while the limiter drains, and called after each `reconcile`. */
  onLeaseChange: (() => void) | undefined;
  readonly #maxWaitMs: number;
  readonly #ownModels: readonly string[];

  constructor(options: LimiterOptions) {
    checkFields('options', options, LIMITER_FIELDS);
    const { store = memoryStore(), clock = systemClock(), maxWait = '30s' } = options;
    if (typeof clock?.now !== 'function' || typeof clock.setTimer !== 'function') {
      throw invalid('clock', 'an object with now() and setTimer(), such as fakeClock()', clock);
    }
    if (typeof store?.reserve !== 'function') throw invalid('store', 'a store such as memoryStore()', store);
    if (storesInUse.has(store)) throw invalid('store', 'a store that no other limiter uses', store);
    const host: StoreHost = {
      clock,
      maxKeys: wholeNumber('maxKeys', options.maxKeys ?? 1_000_000, 1),
      warn: (warning, subject) => this.events.warn(warning, subject),
      announce: (crossings) => {
        const events = crossings.flatMap((crossing) => thresholdEvents(crossing, clock.now()));
        for (const event of events) this.events.emit('threshold', { ...event, ...this.secrets.shown(event) });
      },
    };
    const backlogs = new Backlogs(
      wholeNumber('maxQueue', options.maxQueue ?? 10_000, 0),
      wholeNumber('maxQueueBytes', options.maxQueueBytes ?? 256 * 1024 * 1024, 1),
    );
    this.clock = clock;
    this.#maxWaitMs = toMilliseconds('maxWait', maxWait);
    this.pricing = new Pricing(
      options.prices ?? {},
      () => clock.now(),
      (code, message, subject) => this.events.warn({ code, message }, subject),
    );
    this.#ownModels = Object.keys(options.prices ?? {});
    checkType('hashKeys', options.hashKeys, 'boolean');
    this.secrets = new Secrets(options.hashKeys ?? false);
    this.registry = new LimitRegistry(options.store, this.secrets, clock);
    this.store = new StoreClient(store, this.registry, host);
    this.credentials = new Credentials(this.registry, this.store, clock);
    this.scheduler = new Scheduler(this.store, clock, backlogs);
    const limits = this.registry.compileGeneral(options.limits);
    setImmediate(() => {
      this.isNew = false;
    }).unref();

    store.open(host);
    storesInUse.add(store);
    this.#prepare(limits);
    this.registry.setGeneral(limits);
  }

  /** Whether the limiter's own `prices` make any model free. */
  get hasFreeModel(): boolean {
    return this.#ownModels.some(
      (modelId) => this.pricing.tariffOf({ modelId, provider: undefined, hints: NO_HINTS }).isFree,
    );
  }

  setLimits(options: readonly LimitOptions[]): void {
    const limits = this.registry.compileGeneral(options);
    this.#prepare(limits);
    this.registry.setGeneral(limits);
    this.scheduler.readmitAll();
  }

  /** Prepares limits that only some calls are put under. */
  defineLimits(options: readonly LimitOptions[]): Limit[] {
    const limits = this.registry.addForRoute(options);
    this.#prepare(limits);
    return limits;
  }

  /** Has every key hashed from now on. The store moves what it has kept under plain ones. */
  hashAllKeys(): void {
    if (this.secrets.coversAllKeys) return;
    this.secrets.coversAllKeys = true;
    this.store.backend.define?.(this.registry.all);
  }

  /** Resolves once no lease is open and no call is running, or after `maxWaitMs`. */
  drain(maxWaitMs: number): Promise<void> {
    const isIdle = (): boolean => this.active + this.upstreamCalls === 0;
    return new Promise((resolve) => {
      if (isIdle()) return resolve();
      const cancelTimer = this.clock.setTimer(resolve, maxWaitMs);
      this.onLeaseChange = () => isIdle() && resolve(cancelTimer());
    });
  }

  maxWaitOf({ maxWait }: Call): number {
    return maxWait === undefined ? this.#maxWaitMs : toMilliseconds('maxWait', maxWait);
  }

  /** Reserves room for a call under `limits`, or refuses it. Nothing is counted or announced until `conclude`. */
  admit(
    call: Call & CallSize,
    limits: readonly Limit[],
    maxWaitMs: number,
    abortable: { signal?: AbortSignal },
  ): MaybePromise<Decision> {
    const now = this.clock.now();
    const request = new AdmissionRequest(this, call, [{ caller: callerOf(call), limits }], now, maxWaitMs);
    return this.scheduler.admit(request, abortable, now);
  }

  /** The refusal that a call would get whatever its size, or `undefined` if it may yet be served. It takes nothing. */
  refusalOfAnySize(
    call: Call & CallSize,
    limits: readonly Limit[],
    maxWaitMs: number,
  ): MaybePromise<Decision | undefined> {
    const request = leastRequest(this, call, limits, maxWaitMs);
    const ifRefused = (decision: Decision): Decision | undefined => decision.refusal && decision;
    // With its signal aborted, a request that could wait is rejected and never joins a queue.
    const decision = this.scheduler.admit(request, { signal: AbortSignal.abort() }, request.arrivedAt);
    return decision instanceof Promise ? decision.then(ifRefused, () => undefined) : ifRefused(decision);
  }

  /**
   * Puts an admitted call under further limits too, and gives `undefined` if its lease could take them on. If that
   * would mean waiting, or its limits were sized for another estimate, the lease is withdrawn. The call then queues for
   * all the limits together, under its first deadline.
   */
  widen(
    lease: MeteredLease,
    call: Call & CallSize,
    limits: readonly Limit[],
    abortable: { signal?: AbortSignal },
  ): MaybePromise<Decision | undefined> {
    const first = lease.request;
    const now = this.clock.now();
    const addition = new AdmissionRequest(this, call, [{ caller: callerOf(call), limits }], now, 0);
    const isSized = lease.limitSets.some((set) => set.limits.some(({ readsSize, isShadow }) => readsSize && !isShadow));
    const mayJoin = !isSized || isDeepStrictEqual(addition.size, first.size);

    return andThen(mayJoin ? this.scheduler.admit(addition, {}, now) : undefined, (decision) => {
      const ownMaxWaitMs = call.maxWait === undefined ? Infinity : now - first.arrivedAt + this.maxWaitOf(call);
      // The route's bound also holds for the calls that are made under the lease.
      first.maxWaitMs = Math.min(first.maxWaitMs, ownMaxWaitMs);
      if (decision && !decision.refusal) return void lease.join(decision);
      const sets = [...lease.limitSetsFor(call.model), ...addition.limitSets];
      const request = new AdmissionRequest(this, call, sets, first.arrivedAt, first.maxWaitMs);
      request.isRepeat = true;
      lease.withdraw();
      this.admitted--;
      return this.scheduler.admit(request, abortable, this.clock.now());
    });
  }

  /** Puts an admitted call under shadow limits too. Those hold nobody up, so there is nothing to decide. */
  addShadows(lease: MeteredLease, call: Call & CallSize, limits: readonly Limit[]): void {
    const now = this.clock.now();
    lease.join(
      new AdmissionRequest(this, call, [{ caller: callerOf(call), limits }], now, 0).decided(undefined, [], now),
    );
  }

  /** Counts and announces a decision, and gives the lease or the refusal. */
  conclude(decision: Decision): MeteredLease | Refusal {
    if (decision.refusal) return this.refuse(decision);
    this.active++;
    this.announceAdmission(decision);
    return new MeteredLease(this, decision);
  }

  /** Counts and announces a decision that has a refusal. */
  refuse(decision: Decision): Refusal {
    this.refused++;
    this.announceRefusal(decision, false);
    return decision.refusal!;
  }

  /** Counts and announces the refusal of a call that never reached the limits. */
  refuseOutright(call: Call & CallSize, refusal: Refusal): Refusal {
    const request = this.requestOf(call);
    return this.refuse(request.decided(refusal, [], request.arrivedAt));
  }

  /** A checked call that is under no limits. */
  requestOf(call: Call & CallSize): AdmissionRequest {
    return new AdmissionRequest(this, call, [{ caller: callerOf(call), limits: [] }], this.clock.now(), 0);
  }

  announceAdmission(decision: Decision): void {
    this.admitted++;
    this.waitedMs += decision.waitedMs;
    if (this.events.listeners.admit.length > 0) this.events.emit('admit', describe(decision));
  }

  announceRefusal(decision: Decision, shadow: boolean): void {
    if (this.events.listeners.refuse.length === 0) return;
    const { code, status, limit, retryAfterMs } = decision.refusal!;
    this.events.emit('refuse', { ...describe(decision), code, status, limit, retryAfterMs, shadow });
  }

  /** A shadow limit never gets in a call's way, even by throwing. */
  shadowEntriesOf(request: AdmissionRequest): readonly LimitEntry[] {
    try {
      return this.hasShadows ? request.entriesOn('shadow') : [];
    } catch (cause) {
      this.events.warn({ code: 'shadow_failed', message: `A shadow limit could not be tried. ${cause}`, cause });
      return [];
    }
  }

  #prepare(limits: readonly Limit[]): void {
    this.store.backend.define?.(limits);
    this.hasShadows ||= limits.some(({ isShadow }) => isShadow);
    this.hasBudgets ||= limits.some(({ isBudget, period }) => isBudget || isLifetime(period));
    if (limits.some(({ units }) => units.includes('usd'))) loadPriceList();
  }
}

function describe({ request, waitedMs }: Decision): CallEvent {
  const { engine, priority, inputTokens, isRepeat } = request;
  const caller = engine.secrets.shown(request.caller);
  return {
    key: caller.key,
    model: caller.model,
    labels: caller.labels,
    priority,
    inputTokens,
    waitedMs,
    queued: request.hasQueued,
    repeat: isRepeat,
  };
}

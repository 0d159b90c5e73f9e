import { isDeepStrictEqual } from 'node:util';
import {
  checkFields,
  type Duration,
  invalid,
  type MaybePromise,
  then,
  toMilliseconds,
  wholeNumber,
} from '@tokenweir/common';
import { loadPriceList, type Price } from '@tokenweir/llm';
import { type Call, callerOf } from './call.js';
import { Claim, Draw } from './claim.js';
import { type Clock, systemClock } from './clock.js';
import { type CallEvent, Events } from './events.js';
import { Habits } from './habits.js';
import { Reservation } from './lease.js';
import type { Limit } from './limits/limit.js';
import type { LimitOptions } from './limits/options.js';
import { LimitRegistry } from './limits/registry.js';
import { Pricing } from './pricing.js';
import { type Abortable, Queue } from './queue/queue.js';
import type { Conclude } from './queue/waiter.js';
import type { Refusal } from './refusal.js';
import type { Sizing } from './sizing.js';
import type { Store } from './store.js';
import { memoryStore } from './stores/memory.js';
import { thresholdEvents } from './thresholds.js';
import { Ticket } from './ticket.js';

export interface LimiterOptions<Remote extends boolean = boolean> {
  limits: readonly LimitOptions[];
  /** Where the meters are kept. Default `memoryStore()`. */
  store?: Store<Remote>;
  /** How long a call may wait. Default `'30s'`; 0 refuses instead of queueing. */
  maxWait?: Duration;
  /** How many calls may wait. Default 10,000. */
  maxQueue?: number;
  /** How many bytes of request bodies may wait. Default 256 MiB. */
  maxQueueBytes?: number;
  /** How many keys each limit tracks in this process. Further ones are refused. Default 1,000,000. */
  maxKeys?: number;
  /** USD per million tokens, by model, in place of the price list's. */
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
  'prices',
  'clock',
];

export interface Answer {
  readonly ticket: Ticket;
  readonly result: Reservation | Refusal;
}

const storesInUse = new WeakSet<Store>();

/** The workings behind a `Limiter`, which the other packages use directly. */
export class Engine implements Sizing {
  readonly clock: Clock;
  readonly store: Store;
  readonly queue: Queue;
  readonly events: Events = new Events();
  readonly habits: Habits = new Habits();
  readonly pricing: Pricing;
  readonly registry: LimitRegistry;
  /** Whether any limit, a route's included, is in dollars. */
  countsMoney = false;
  hasShadows = false;
  /** Until the event loop next turns. */
  isNewborn = true;
  admitted = 0;
  refused = 0;
  active = 0;
  waitedMs = 0;
  readonly #maxWaitMs: number;

  constructor(options: LimiterOptions) {
    checkFields('options', options, LIMITER_FIELDS);
    const { store = memoryStore(), clock = systemClock, maxWait = '30s' } = options;
    if (typeof clock?.now !== 'function' || typeof clock.setTimer !== 'function') {
      throw invalid('clock', 'an object with now() and setTimer(), such as fakeClock()', clock);
    }
    if (typeof store?.reserve !== 'function') throw invalid('store', 'a store such as memoryStore()', store);
    if (storesInUse.has(store)) throw invalid('store', 'a store that no other limiter uses', store);
    this.clock = clock;
    this.store = store;
    this.#maxWaitMs = toMilliseconds('maxWait', maxWait);
    this.queue = new Queue(store, clock, this, {
      maxQueue: wholeNumber('maxQueue', options.maxQueue ?? 10_000, 0),
      maxQueueBytes: wholeNumber('maxQueueBytes', options.maxQueueBytes ?? 256 * 1024 * 1024, 1),
    });
    const maxKeys = wholeNumber('maxKeys', options.maxKeys ?? 1_000_000, 1);
    this.pricing = new Pricing(options.prices ?? {}, clock, this.events);
    this.registry = new LimitRegistry(options.store);
    this.registry.general = this.registry.compileGeneral(options.limits);
    setImmediate(() => {
      this.isNewborn = false;
    }).unref();

    store.open({
      clock,
      maxKeys,
      warn: (warning) => this.events.warn(warning),
      onCrossing: (crossing) => {
        for (const event of thresholdEvents(crossing, clock.now())) this.events.emit('threshold', event);
      },
    });
    storesInUse.add(store);
    this.#prepare(this.limits);
  }

  /** The limits that apply to every call, as opposed to a route's. */
  get limits(): readonly Limit[] {
    return this.registry.general;
  }

  setLimits(options: readonly LimitOptions[]): void {
    const limits = this.registry.compileGeneral(options);
    this.#prepare(limits);
    this.registry.general = limits;
    this.queue.reconsider((ticket) => ticket.rebase(this.registry.upToDate(ticket.covers), this));
  }

  /** Prepares limits that only some calls are put under. */
  defineLimits(options: readonly LimitOptions[]): Limit[] {
    const limits = this.registry.addForRoute(options);
    this.#prepare(limits);
    return limits;
  }

  patienceOf({ maxWait }: Call): number {
    return maxWait === undefined ? this.#maxWaitMs : toMilliseconds('maxWait', maxWait);
  }

  ticketFor(call: Call, limits: readonly Limit[], patienceMs: number): Ticket {
    const now = this.clock.now();
    return new Ticket(call, [{ caller: callerOf(call), limits }], now, now + patienceMs, this);
  }

  /** Counts and announces a verdict, and gives the lease or the refusal. */
  readonly conclude: Conclude<Reservation | Refusal> = (ticket, verdict, now) => {
    if (verdict) return this.refuse(ticket, verdict);
    this.admitted++;
    this.active++;
    this.waitedMs += now - ticket.arrivedAt;
    if (this.events.listeners.admit.length > 0) this.events.emit('admit', this.#describe(ticket, now));
    return new Reservation(this, ticket, now);
  };

  readonly #answer: Conclude<Answer> = (ticket, verdict, now) => ({
    ticket,
    result: this.conclude(ticket, verdict, now),
  });

  /** Admits or refuses a call under `limits`. Rejects only with the reason of an abort. */
  request(call: Call, limits: readonly Limit[], abortable: Abortable): MaybePromise<Answer> {
    const ticket = this.ticketFor(call, limits, this.patienceOf(call));
    return this.queue.enter(ticket, ticket.arrivedAt, abortable, this.#answer);
  }

  /**
   * Puts an admitted call under further limits too. If that means waiting, or its size has changed, it gives back
   * `lease` and queues for all the limits together, under the first deadline.
   */
  widen(lease: Reservation, call: Call, limits: readonly Limit[], abortable: Abortable): MaybePromise<Answer> {
    const first = lease.ticket;
    const addition = this.ticketFor(call, limits, 0);
    const now = addition.arrivedAt;
    const mayJoin = isDeepStrictEqual(addition.size, first.size);

    return then(mayJoin && this.queue.enter(addition, now, {}, (_ticket, verdict) => !verdict), (hasJoined) => {
      if (hasJoined) {
        lease.join(addition);
        return { ticket: first, result: lease };
      }
      const covers = lease.coversFor(call.model);
      const deadline = Math.min(first.deadline, call.maxWait === undefined ? Infinity : now + this.patienceOf(call));
      const ticket = new Ticket(call, [...covers, ...addition.covers], first.arrivedAt, deadline, this);
      ticket.isRepeat = true;
      lease.withdraw();
      this.admitted--;
      return this.queue.enter(ticket, this.clock.now(), abortable, this.#answer);
    });
  }

  /** Counts and announces a refusal. */
  refuse(ticket: Ticket, refusal: Refusal): Refusal {
    this.refused++;
    this.announceRefusal(ticket, refusal, false);
    return refusal;
  }

  announceRefusal(ticket: Ticket, { code, status, limit, retryAfterMs }: Refusal, shadow: boolean): void {
    if (this.events.listeners.refuse.length === 0) return;
    this.events.emit('refuse', {
      ...this.#describe(ticket, this.clock.now()),
      code,
      status,
      limit,
      retryAfterMs,
      shadow,
    });
  }

  /** The meters of `limits` that cover `call`, shadow ones included, as they stand. `undefined` if the store is down. */
  async read(call: Call, limits: readonly Limit[]): Promise<Claim[] | undefined> {
    const caller = callerOf(call);
    const claims = limits
      .filter((limit) => limit.covers?.(caller) ?? true)
      .map(
        (limit) =>
          new Claim(
            limit,
            caller,
            limit.quotasFor(caller).map((quota) => new Draw(quota, 0, 0, 0)),
          ),
      );
    return (await this.store.inspect(claims, this.clock.now())) === 'unavailable' ? undefined : claims;
  }

  #prepare(limits: readonly Limit[]): void {
    this.store.define(limits);
    this.countsMoney ||= limits.some(({ units }) => units.includes('usd'));
    this.hasShadows ||= limits.some(({ isShadow }) => isShadow);
    if (this.countsMoney) loadPriceList();
  }

  #describe({ caller, priority, inputTokens, arrivedAt, isRepeat }: Ticket, now: number): CallEvent {
    return {
      key: caller.key,
      model: caller.model,
      labels: caller.labels,
      priority,
      inputTokens,
      waitedMs: now - arrivedAt,
      repeat: isRepeat,
    };
  }
}

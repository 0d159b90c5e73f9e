import { andThen, deferred, type MaybePromise } from '@tokenweir/common';
import type { AdmissionRequest, Decision } from '../admission-request.js';
import type { Clock } from '../clock.js';
import { type LimitEntry, type Reading, reversalOf } from '../meters/entry.js';
import {
  CLOSED,
  isOutOfBudget,
  type Refusal,
  refusal,
  refuseAsShort,
  refuseIfTooLarge,
  UNAVAILABLE,
} from '../refusal.js';
import type { StoreClient } from '../stores/client.js';
import type { Turn } from '../stores/store.js';
import { followTerms, showsOtherTerms } from '../stores/terms.js';
import { AbortListeners } from './abort-listeners.js';
import type { Backlogs } from './backlogs.js';
import { askAndFit } from './fitting.js';
import { TimerQueue } from './timer-queue.js';
import { WaitQueue } from './wait-queue.js';
import { bottleneck, WaitQueues } from './wait-queues.js';
import { Waiter } from './waiter.js';

/** The store's answer about a waiter. If it was `blocked` by another queue, its meters were only inspected. */
interface Attempt {
  readonly waiter: Waiter;
  readonly blocked: LimitEntry | undefined;
  readonly reading: Reading;
}

/** Decides when each request reserves its entries. The README in this folder explains how. */
export class Scheduler {
  readonly backlogs: Backlogs;
  readonly #store: StoreClient;
  readonly #clock: Clock;
  readonly #queues = new WaitQueues();
  readonly #timers: TimerQueue<WaitQueue | Waiter>;
  readonly #aborts = new AbortListeners((waiters, reason) => {
    for (const waiter of waiters) this.#remove(waiter).reject(reason);
    this.#serve(this.#clock.now());
  });
  #closedTo: 'new calls' | 'all calls' | undefined;
  #arrivals = 0;
  #isServing = false;

  constructor(store: StoreClient, clock: Clock, backlogs: Backlogs) {
    this.backlogs = backlogs;
    this.#store = store;
    this.#clock = clock;
    this.#timers = new TimerQueue(clock, (timer) => {
      const now = clock.now();
      if (timer instanceof WaitQueue) this.#queues.wake(timer);
      // A waiter that a remote store is deciding on gets that answer, even after its deadline.
      else if (!timer.isBeingTried) this.#turnAway(timer, now);
      this.#serve(now);
    });
  }

  get isClosed(): boolean {
    return this.#closedTo === 'all calls';
  }

  /**
   * Reserves the request's entries, now or by its deadline, or refuses it. Every call is admitted through here. It
   * rejects only with the reason of an abort. `abortable.signal` is read only if the request has to wait.
   */
  admit(request: AdmissionRequest, abortable: { signal?: AbortSignal }, now: number): MaybePromise<Decision> {
    if (this.#isClosedTo(request)) return request.decided(CLOSED, [], now);
    if (refuseIfTooLarge(request.entries)) return this.#admitTooLarge(request, abortable, now);
    const blocked = this.#queues.blocked(request);
    const reading = this.#ask(blocked ? 'inspect' : 'reserve', request, now);
    if (!(reading instanceof Promise)) return this.#decideOrWait(request, abortable, blocked, reading, now);
    return reading.then((known) => this.#decideOrWait(request, abortable, blocked, known, this.#clock.now()));
  }

  /** Applies changes to the store, and lets waiters have what that frees. */
  apply(changes: readonly LimitEntry[], now: number): void {
    this.#store.apply(changes, now);
    this.wake(changes, now);
  }

  /** Tries the first waiters for these meters again. */
  wake(entries: readonly LimitEntry[], now: number): void {
    if (this.#queues.size === 0) return;
    for (const entry of entries) this.#queues.wake(this.#queues.find(entry));
    this.#serve(now);
  }

  /** Undoes a reservation that no lease has taken over. */
  release({ meters, decidedAt }: Decision): void {
    const reversals = meters.map((status) => reversalOf(status, decidedAt));
    this.apply(reversals, this.#clock.now());
  }

  /** Admits new calls that are waiting afresh, under the present limits and their first deadlines. Further calls stay. */
  readmitAll(): void {
    const now = this.#clock.now();
    const waiters = this.backlogs.all();
    for (const { flow } of waiters) this.#queues.wake(flow!.queue);
    const newCalls = waiters.filter(({ request }) => !request.isUnderLease).map((waiter) => this.#remove(waiter));
    this.#serve(now);
    for (const waiter of newCalls) {
      try {
        waiter.request.followLimits();
        waiter.resolve(this.admit(waiter.request, waiter, now));
      } catch (error) {
        waiter.reject(error);
      }
    }
  }

  /** Refuses waiters and later requests. With `'new calls'`, the further calls of open leases carry on. */
  close(to: 'new calls' | 'all calls' = 'all calls'): void {
    const now = this.#clock.now();
    if (!this.isClosed) this.#closedTo = to;
    for (const waiter of this.backlogs.all().filter(({ request }) => this.#isClosedTo(request))) {
      this.#remove(waiter).resolve(waiter.request.decided(CLOSED, [], now));
    }
    this.#serve(now);
  }

  #isClosedTo({ isUnderLease }: AdmissionRequest): boolean {
    return this.#closedTo !== undefined && (this.isClosed || !isUnderLease);
  }

  /** The store may have a grant or an override that makes room. If not, its reading says which cap would fit. */
  #admitTooLarge(request: AdmissionRequest, abortable: { signal?: AbortSignal }, now: number): MaybePromise<Decision> {
    return andThen(this.#ask('inspect', request, now), ({ outcome, meters }) => {
      if (outcome === 'unavailable') return request.decided(UNAVAILABLE, [], now);
      const obstacle = refuseIfTooLarge(request.entries);
      return obstacle ? request.decided(obstacle, meters, now) : this.admit(request, abortable, this.#clock.now());
    });
  }

  /** `waiter` is the request's own if it is being tried, and `turn` is then for a remote store. */
  #ask(
    action: 'reserve' | 'inspect',
    request: AdmissionRequest,
    now: number,
    waiter?: Waiter,
    turn?: Turn,
  ): MaybePromise<Reading> {
    if (request.budgets) return this.#askUntilSized(action, request, now, waiter, turn, undefined);
    const reading = this.#askOnce(action, request, now, waiter, turn);
    if (!(reading instanceof Promise) && !showsOtherTerms(reading)) return reading;
    return this.#askUntilSized(action, request, now, waiter, turn, reading);
  }

  /** Follows what the store shows of budgets and terms. It is apart from `#ask`, so that the usual call makes no closures. */
  #askUntilSized(
    action: 'reserve' | 'inspect',
    request: AdmissionRequest,
    now: number,
    waiter: Waiter | undefined,
    turn: Turn | undefined,
    first: MaybePromise<Reading> | undefined,
  ): MaybePromise<Reading> {
    const askOnce = (): MaybePromise<Reading> => this.#askOnce(action, request, now, waiter, turn);
    const ask = request.budgets ? () => askAndFit(request, askOnce, (changes) => this.apply(changes, now)) : askOnce;
    return andThen(first ?? ask(), (reading) => followTerms(reading, ask, () => request.resize(now)));
  }

  #askOnce(
    action: 'reserve' | 'inspect',
    request: AdmissionRequest,
    now: number,
    waiter?: Waiter,
    turn?: Turn,
  ): MaybePromise<Reading> {
    // A waiter may leave between two questions to a remote store.
    const entries = waiter?.flow?.queue.entriesOf(waiter) ?? request.entries;
    if (action === 'inspect') return this.#store.inspect(entries, now);
    return this.#store.reserve(entries, now, request.rank, turn);
  }

  #decideOrWait(
    request: AdmissionRequest,
    abortable: { signal?: AbortSignal },
    blocked: LimitEntry | undefined,
    reading: Reading,
    now: number,
  ): MaybePromise<Decision> {
    if (reading.outcome === 'reserved') {
      const decision = request.decided(undefined, reading.meters, now);
      if (!this.isClosed) return decision;
      // The limiter closed while a remote store was deciding.
      this.release(decision);
    }
    if (this.#isClosedTo(request) || isHopeless(request, reading, now)) return this.#refuse(request, reading, now);
    const { signal } = abortable;
    if (signal?.aborted) return Promise.reject(signal.reason);

    const { promise, resolve, reject } = deferred<Decision | Promise<Decision>>();
    request.hasQueued = true;
    const waiter = new Waiter(request, this.#arrivals++, resolve, reject);
    this.#queues.join(waiter, this.backlogs.add(waiter), reading.meters, blocked);
    this.#timers.set(waiter, request.deadline);
    if (signal) this.#aborts.watch(waiter, signal);
    // The newcomer may be served at once, and then nobody has to be shed for it.
    this.#serve(now);
    while (this.backlogs.isOverfull) this.#turnAway(this.backlogs.victim(waiter)!, now, asQueueFull);
    this.#serve(now);
    return promise as Promise<Decision>;
  }

  #refuse(request: AdmissionRequest, { outcome, meters }: Reading, now: number): Decision {
    if (this.#isClosedTo(request)) return request.decided(CLOSED, [], now);
    if (outcome === 'unavailable') return request.decided(UNAVAILABLE, [], now);
    // The caller's plan may have shrunk while it waited.
    const why =
      refuseIfTooLarge(request.entries) ??
      refuseAsShort(meters, (status) => {
        const queue = this.#queues.find(status.entry);
        if (!queue?.blocks(status.entry, request) || !queue.isContested(status.entry)) return undefined;
        return queue.waitMsBehind(status, request, now);
      });
    return request.decided(why, meters, now);
  }

  /** Refuses a waiter, with a fresh reading of its meters to say when to try again. */
  #turnAway(waiter: Waiter, now: number, explain = (shortage: Refusal): Refusal => shortage): void {
    const { request } = this.#remove(waiter);
    andThen(this.#ask('inspect', request, now), (reading) => {
      const decision = this.#refuse(request, reading, now);
      waiter.resolve({ ...decision, refusal: explain(decision.refusal!) });
    });
  }

  #remove(waiter: Waiter, wasServed = false): Waiter {
    const flow = waiter.flow!;
    const wasFirst = flow.first === waiter;
    if (flow.queue.first === waiter) this.#queues.wake(flow.queue);
    this.backlogs.remove(waiter, flow);
    this.#queues.leave(waiter, flow, wasFirst, wasServed);
    this.#timers.cancel(waiter);
    this.#aborts.forget(waiter);
    return waiter;
  }

  /** A store may run listeners that come back here. The outer loop then does their work. */
  #serve(now: number): void {
    if (this.#isServing) return;
    this.#isServing = true;
    for (let queue = this.#queues.due.pop(); queue; queue = this.#queues.due.pop()) this.#tryBatch(queue, now);
    this.#isServing = false;
  }

  /** Asks the store about the first waiters of `queue`, all at once. */
  #tryBatch(queue: WaitQueue, now: number): void {
    const { first } = queue;
    if (!first) {
      queue.state = 'idle';
      this.#timers.cancel(queue);
      if (queue.placeholders.length > 0) return;
      this.#queues.close(queue);
      this.#store.leaveQueue(queue.entry);
      return;
    }
    queue.state = 'asking';
    const waiters = queue.fairQueue(first.request.rank).next(queue.polling.batchSize);
    const attempts = waiters.map((waiter, ahead) => this.#try(waiter, ahead, now));
    if (!attempts.some((attempt) => attempt instanceof Promise)) {
      this.#receive(queue, attempts as Attempt[], now);
      return;
    }
    Promise.all(attempts).then((known) => {
      const later = this.#clock.now();
      this.#receive(queue, known, later);
      this.#serve(later);
    });
  }

  /** `ahead` is the number of waiters before this one in its batch. */
  #try(waiter: Waiter, ahead: number, now: number): MaybePromise<Attempt> {
    const { request } = waiter;
    request.resize(now);
    waiter.isBeingTried = true;
    const blocked = this.#queues.blocked(request, waiter);
    const turn = this.#store.isRemote ? waiter.flow?.queue.turnOf(waiter, ahead) : undefined;
    const reading = this.#ask(blocked ? 'inspect' : 'reserve', request, now, waiter, turn);
    return andThen(reading, (known) => ({ waiter, blocked, reading: known }));
  }

  /** Acts on the store's answers in order. Once a waiter has to stay, none of those behind it is admitted. */
  #receive(queue: WaitQueue, attempts: readonly Attempt[], now: number): void {
    const isOutdated = queue.state === 'outdated';
    const unwanted: Decision[] = [];
    let staying: Waiter | undefined;
    let departures = 0;
    for (const attempt of attempts) {
      const { waiter, reading } = attempt;
      const { request, flow } = waiter;
      waiter.isBeingTried = false;
      // It may have left while the store was deciding, or its flow may just have moved to another queue.
      const leadsFlow = flow?.first === waiter && flow.queue === queue;
      if (leadsFlow && reading.share) queue.fairQueue(request.rank).follow(flow, reading.share);
      if (leadsFlow && !staying) {
        if (this.#actOn(attempt, queue, now) === 'stays') staying = waiter;
        else departures++;
        continue;
      }
      if (reading.outcome === 'reserved') unwanted.push(request.decided(undefined, reading.meters, now));
      // Its timer may have fired while it was being tried.
      if (flow) this.#timers.set(waiter, request.deadline);
    }
    if (this.#store.isRemote) queue.polling.noteBatch(attempts.length, departures, now);
    queue.state = 'idle';
    if (!staying || queue.first !== staying || isOutdated) this.#queues.wake(queue);
    for (const decision of unwanted) this.release(decision);
  }

  /** Admits, refuses, moves or keeps the waiter that is next in `queue`. */
  #actOn({ waiter, blocked, reading }: Attempt, queue: WaitQueue, now: number): 'stays' | 'leaves' {
    const { request } = waiter;
    const flow = waiter.flow!;
    if (reading.outcome === 'reserved') {
      const correctShare = queue.fairQueue(request.rank).corrector(flow.backlog.key, waiter);
      this.#remove(waiter, true).resolve(request.decided(undefined, reading.meters, now, correctShare));
    } else if (isHopeless(request, reading, now)) {
      this.#remove(waiter).resolve(this.#refuse(request, reading, now));
    } else {
      this.#keepWaiting(queue, waiter, blocked, reading, now);
    }
    return waiter.flow?.queue === queue ? 'stays' : 'leaves';
  }

  /** The waiter stays while it is short of this limit, unless a less widely shared one is in its way too. */
  #keepWaiting(queue: WaitQueue, waiter: Waiter, blocked: LimitEntry | undefined, reading: Reading, now: number): void {
    const waitMs = queue.noteShortages(reading.meters);
    const entry = bottleneck(reading.meters, blocked);
    if (queue.isFor(entry) || (entry.limit.reach === queue.limit.reach && waitMs > 0)) {
      const pollMs = this.#store.isRemote ? queue.polling.delayMs(queue.limit, this.#queues.size, now) : Infinity;
      this.#timers.set(queue, now + Math.min(waitMs || Infinity, pollMs));
    } else {
      this.#queues.move(waiter, entry, reading.meters);
    }
  }
}

function asQueueFull({ limit, retryAfterMs }: Refusal): Refusal {
  return refusal('queue_full', 'Too many requests are waiting.', limit, retryAfterMs);
}

/** Whether the request cannot be served by its deadline. Nobody waits for a calendar budget to start its next period. */
function isHopeless(request: AdmissionRequest, { outcome, meters }: Reading, now: number): boolean {
  const leftMs = request.deadline - now;
  if (outcome === 'unavailable' || leftMs <= 0) return true;
  const isTooLong = (waitMs: number): boolean => waitMs > leftMs || waitMs === Infinity;
  return meters.some(
    (status) =>
      (isOutOfBudget(status) && status.entry.limit.period.kind === 'calendar') ||
      isTooLong(status.leastWaitMs) ||
      (isTooLong(status.waitMs) && !request.canWaitForHolds(status)),
  );
}

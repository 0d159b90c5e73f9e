import { andThen, type Duration, deferred, type MaybePromise, type Signal, toMilliseconds } from '@tokenweir/common';
import type { Ticket } from '../admission/ticket.js';
import type { Clock } from '../clock.js';
import { type LimitEntry, type MeterStatus, type Reading, reversalOf } from '../meters/entry.js';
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
import { type Turn, UNAVAILABLE_READING } from '../stores/store.js';
import { learnsOtherTerms, MAX_QUESTIONS } from '../stores/terms.js';
import { AbortListeners } from './abort-listeners.js';
import type { Backlogs } from './backlogs.js';
import { TimerQueue } from './timer-queue.js';
import { type Waiter, WaitQueue } from './wait-queue.js';
import { bottleneck, WaitQueues } from './wait-queues.js';
import * as waiting from './waiter.js';

/** Its signal is read only if a call has to wait, so that one need not be made otherwise. */
export interface Abortable {
  readonly signal?: Signal | undefined;
}

type Action = 'reserve' | 'inspect';

/** The store's answer about a waiter. If it was `blocked` by another queue, its meters were only inspected. */
interface Attempt {
  readonly waiter: Waiter;
  readonly blocked: LimitEntry | undefined;
  readonly reading: Reading;
}

/** Decides when each ticket reserves its entries. The README in this folder explains how. */
export class Scheduler {
  readonly backlogs: Backlogs;
  readonly store: StoreClient;
  readonly clock: Clock;
  readonly #maxWaitMs: number;
  readonly #queues = new WaitQueues();
  readonly #timers: TimerQueue<WaitQueue | Waiter>;
  readonly #aborts = new AbortListeners((waiters, reason) => {
    for (const waiter of waiters) this.#remove(waiter).reject(reason);
    this.#serve(this.clock.now());
  });
  #closedTo: 'new calls' | 'all calls' | undefined;
  #arrivals = 0;
  #isServing = false;

  constructor(store: StoreClient, clock: Clock, backlogs: Backlogs, maxWaitMs: number) {
    this.#maxWaitMs = maxWaitMs;
    this.backlogs = backlogs;
    this.store = store;
    this.clock = clock;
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

  maxWaitOf({ maxWait }: { maxWait?: Duration }): number {
    return maxWait === undefined ? this.#maxWaitMs : toMilliseconds('maxWait', maxWait);
  }

  /**
   * Reserves the ticket's entries, now or by its deadline, or refuses it. Every call is admitted through here. It
   * rejects only with the reason of an abort.
   */
  admit(ticket: Ticket, abortable: Abortable, now: number): MaybePromise<Ticket> {
    if (this.#isClosedTo(ticket)) return ticket.decide(CLOSED, [], now);
    if (ticket.prohibition) return ticket.decide(ticket.prohibition, [], now);
    if (refuseIfTooLarge(ticket.entries)) return this.#admitTooLarge(ticket, abortable, now);
    const blocked = this.#queues.blocked(ticket);
    const reading = this.#ask(blocked ? 'inspect' : 'reserve', ticket, now);
    if (!(reading instanceof Promise)) return this.#decideOrWait(ticket, abortable, blocked, reading, now);
    return reading.then((known) => this.#decideOrWait(ticket, abortable, blocked, known, this.clock.now()));
  }

  /** Applies changes to the store, and lets waiters have what that frees. */
  apply(changes: readonly LimitEntry[], now: number): void {
    this.store.apply(changes, now);
    this.wake(changes, now);
  }

  /** Tries the first waiters for these meters again. */
  wake(entries: readonly LimitEntry[], now: number): void {
    if (this.#queues.size === 0) return;
    for (const entry of entries) this.#queues.wake(this.#queues.find(entry));
    this.#serve(now);
  }

  /** Undoes a reservation that was made at the time `at`, and that no lease has taken over. */
  release(meters: readonly MeterStatus[], at: number): void {
    const reversals = meters.map((status) => reversalOf(status, at));
    this.apply(reversals, this.clock.now());
  }

  /** Admits new calls that are waiting afresh, under the present limits and their first deadlines. Further calls stay. */
  readmitAll(): void {
    const now = this.clock.now();
    const waiters = this.backlogs.all();
    for (const { flow } of waiters) this.#queues.wake(flow!.queue);
    const newCalls = waiters.filter(({ ticket }) => !ticket.isUnderLease).map((waiter) => this.#remove(waiter));
    this.#serve(now);
    for (const waiter of newCalls) {
      try {
        waiter.ticket.followLimits();
        waiter.resolve(this.admit(waiter.ticket, waiter, now));
      } catch (error) {
        waiter.reject(error);
      }
    }
  }

  /** Refuses waiters and later requests. With `'new calls'`, the further calls of open leases carry on. */
  close(to: 'new calls' | 'all calls' = 'all calls'): void {
    const now = this.clock.now();
    if (!this.isClosed) this.#closedTo = to;
    for (const waiter of this.backlogs.all().filter(({ ticket }) => this.#isClosedTo(ticket))) {
      this.#remove(waiter).resolve(waiter.ticket.decide(CLOSED, [], now));
    }
    this.#serve(now);
  }

  #isClosedTo({ isUnderLease }: Ticket): boolean {
    return this.#closedTo !== undefined && (this.isClosed || !isUnderLease);
  }

  /** The store may have a grant or an override that makes room. If not, its reading says which cap would fit. */
  #admitTooLarge(ticket: Ticket, abortable: Abortable, now: number): MaybePromise<Ticket> {
    return andThen(this.#ask('inspect', ticket, now), ({ outcome, meters }) => {
      if (outcome === 'unavailable') return ticket.decide(UNAVAILABLE, [], now);
      const obstacle = refuseIfTooLarge(ticket.entries);
      return obstacle ? ticket.decide(obstacle, meters, now) : this.admit(ticket, abortable, this.clock.now());
    });
  }

  /** `waiter` is the ticket's own if it is being tried, and `turn` is then for a remote store. */
  #ask(
    action: Action,
    ticket: Ticket,
    now: number,
    waiter?: Waiter,
    turn?: Turn,
    questions = 1,
  ): MaybePromise<Reading> {
    const asked = ticket.entries;
    // A waiter may leave between two questions to a remote store.
    const entries = waiter?.flow?.queue.entriesOf(waiter) ?? asked;
    const answer =
      action === 'inspect' ? this.store.inspect(entries, now) : this.store.reserve(entries, now, ticket.rank, turn);
    const actOn = (reading: Reading): MaybePromise<Reading> =>
      this.#sizeBy(reading, ticket, asked, now) ??
      (questions < MAX_QUESTIONS ? this.#ask(action, ticket, now, waiter, turn, questions + 1) : UNAVAILABLE_READING);
    return andThen(answer, actOn);
  }

  /**
   * Sizes a ticket by what a reading shows of its terms and its budgets. It gives nothing if the store has to be asked
   * again. A reservation that was larger than it need be is cut down.
   */
  #sizeBy(reading: Reading, ticket: Ticket, asked: readonly LimitEntry[], now: number): Reading | undefined {
    if (learnsOtherTerms(reading)) return void ticket.resize(now);
    // The limits may have changed while a remote store was deciding.
    if (ticket.entries !== asked || !ticket.fitTo(reading)) return reading;
    if (reading.outcome === 'reserved') return this.#cutDown(reading, ticket.entries, now);
    const fitsNow = reading.meters.some(
      ({ entry, room }, index) => entry.need > room && ticket.entries[index]!.need <= room,
    );
    return fitsNow ? undefined : reading;
  }

  /** Gives the reading as it would have been, had `entries` been reserved in the first place. */
  #cutDown(reading: Reading, entries: readonly LimitEntry[], now: number): Reading {
    const changes: LimitEntry[] = [];
    const meters = reading.meters.map((status, index) => {
      const entry = entries[index]!;
      const hold = entry.hold - status.entry.hold;
      if (hold === 0) return status;
      changes.push({
        ...entry,
        charge: 0,
        hold,
        margin: entry.margin - status.entry.margin,
        opens: 0,
        reserved: status,
      });
      return { ...status, entry, room: status.room - hold, held: status.held + hold };
    });
    this.apply(changes, now);
    return { ...reading, meters };
  }

  #decideOrWait(
    ticket: Ticket,
    abortable: Abortable,
    blocked: LimitEntry | undefined,
    reading: Reading,
    now: number,
  ): MaybePromise<Ticket> {
    if (reading.outcome === 'reserved') {
      if (!this.isClosed) return ticket.decide(undefined, reading.meters, now);
      // The limiter closed while a remote store was deciding.
      this.release(reading.meters, now);
    }
    if (this.#isClosedTo(ticket) || isHopeless(ticket, reading, now)) return this.#refuse(ticket, reading, now);
    const { signal } = abortable;
    if (signal?.aborted) return Promise.reject(signal.reason);

    const { promise, resolve, reject } = deferred<Ticket | Promise<Ticket>>();
    ticket.hasQueued = true;
    const waiter = new waiting.Waiter<WaitQueue>(ticket, this.#arrivals++, resolve, reject);
    this.#queues.join(waiter, this.backlogs.add(waiter), reading.meters, blocked);
    this.#timers.set(waiter, ticket.deadline);
    if (signal) this.#aborts.watch(waiter, signal);
    // The newcomer may be served at once, and then nobody has to be shed for it.
    this.#serve(now);
    while (this.backlogs.isOverfull) this.#turnAway(this.backlogs.victim(waiter)!, now, asQueueFull);
    this.#serve(now);
    return promise as Promise<Ticket>;
  }

  #refuse(ticket: Ticket, { outcome, meters }: Reading, now: number): Ticket {
    if (this.#isClosedTo(ticket)) return ticket.decide(CLOSED, [], now);
    if (ticket.prohibition) return ticket.decide(ticket.prohibition, [], now);
    if (outcome === 'unavailable') return ticket.decide(UNAVAILABLE, [], now);
    // The caller's plan may have shrunk while it waited.
    const why =
      refuseIfTooLarge(ticket.entries) ??
      refuseAsShort(meters, (status) => {
        const queue = this.#queues.find(status.entry);
        if (!queue?.blocks(status.entry, ticket) || !queue.isContested(status.entry)) return undefined;
        return queue.waitMsBehind(status, ticket, now);
      });
    return ticket.decide(why, meters, now);
  }

  /** Refuses a waiter, with a fresh reading of its meters to say when to try again. */
  #turnAway(waiter: Waiter, now: number, explain = (shortage: Refusal): Refusal => shortage): void {
    const { ticket } = this.#remove(waiter);
    andThen(this.#ask('inspect', ticket, now), (reading) => {
      ticket.refusal = explain(this.#refuse(ticket, reading, now).refusal!);
      waiter.resolve(ticket);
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
      this.store.leaveQueue(queue.entry);
      return;
    }
    queue.state = 'asking';
    const waiters = queue.fairQueue(first.ticket.rank).next(queue.polling.batchSize);
    const attempts = waiters.map((waiter, ahead) => this.#try(waiter, ahead, now));
    if (!attempts.some((attempt) => attempt instanceof Promise)) {
      this.#receive(queue, attempts as Attempt[], now);
      return;
    }
    Promise.all(attempts).then((known) => {
      const later = this.clock.now();
      this.#receive(queue, known, later);
      this.#serve(later);
    });
  }

  /** `ahead` is the number of waiters before this one in its batch. */
  #try(waiter: Waiter, ahead: number, now: number): MaybePromise<Attempt> {
    const { ticket } = waiter;
    ticket.resize(now);
    ticket.checkModels();
    waiter.isBeingTried = true;
    const blocked = this.#queues.blocked(ticket, waiter);
    const turn = this.store.isRemote ? waiter.flow?.queue.turnOf(waiter, ahead) : undefined;
    const reading = this.#ask(blocked || ticket.prohibition ? 'inspect' : 'reserve', ticket, now, waiter, turn);
    return andThen(reading, (known) => ({ waiter, blocked, reading: known }));
  }

  /** Acts on the store's answers in order. Once a waiter has to stay, none of those behind it is admitted. */
  #receive(queue: WaitQueue, attempts: readonly Attempt[], now: number): void {
    const isOutdated = queue.state === 'outdated';
    const unwanted: (readonly MeterStatus[])[] = [];
    let staying: Waiter | undefined;
    let departures = 0;
    for (const attempt of attempts) {
      const { waiter, reading } = attempt;
      const { ticket, flow } = waiter;
      waiter.isBeingTried = false;
      // It may have left while the store was deciding, or its flow may just have moved to another queue.
      const leadsFlow = flow?.first === waiter && flow.queue === queue;
      if (leadsFlow && reading.share) queue.fairQueue(ticket.rank).follow(flow, reading.share);
      if (leadsFlow && !staying) {
        if (this.#actOn(attempt, queue, now) === 'stays') staying = waiter;
        else departures++;
        continue;
      }
      if (reading.outcome === 'reserved') unwanted.push(reading.meters);
      // Its timer may have fired while it was being tried.
      if (flow) this.#timers.set(waiter, ticket.deadline);
    }
    if (this.store.isRemote) queue.polling.noteBatch(attempts.length, departures, now);
    queue.state = 'idle';
    if (!staying || queue.first !== staying || isOutdated) this.#queues.wake(queue);
    for (const meters of unwanted) this.release(meters, now);
  }

  /** Admits, refuses, moves or keeps the waiter that is next in `queue`. */
  #actOn({ waiter, blocked, reading }: Attempt, queue: WaitQueue, now: number): 'stays' | 'leaves' {
    const { ticket } = waiter;
    const flow = waiter.flow!;
    if (reading.outcome === 'reserved') {
      ticket.correctShare = queue.fairQueue(ticket.rank).corrector(flow.backlog.key, waiter);
      this.#remove(waiter, true).resolve(ticket.decide(undefined, reading.meters, now));
    } else if (isHopeless(ticket, reading, now)) {
      this.#remove(waiter).resolve(this.#refuse(ticket, reading, now));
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
      const pollMs = this.store.isRemote ? queue.polling.delayMs(queue.limit, this.#queues.size, now) : Infinity;
      this.#timers.set(queue, now + Math.min(waitMs || Infinity, pollMs));
    } else {
      this.#queues.move(waiter, entry, reading.meters);
    }
  }
}

function asQueueFull({ limit, retryAfterMs }: Refusal): Refusal {
  return refusal('queue_full', 'Too many requests are waiting.', limit, retryAfterMs);
}

/** Whether the ticket cannot be served by its deadline. Nobody waits for a calendar budget to start its next period. */
function isHopeless(ticket: Ticket, { outcome, meters }: Reading, now: number): boolean {
  const leftMs = ticket.deadline - now;
  if (ticket.prohibition || outcome === 'unavailable' || leftMs <= 0) return true;
  return meters.some(
    (status) =>
      (isOutOfBudget(status) && status.entry.limit.period.kind === 'calendar') ||
      status.leastWaitMs > leftMs ||
      status.leastWaitMs === Infinity,
  );
}

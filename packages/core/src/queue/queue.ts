import { deferred, type MaybePromise, then } from '@tokenweir/common';
import { book, type Claim, closeOut } from '../claim.js';
import type { Clock } from '../clock.js';
import {
  CLOSED,
  isOutOfBudget,
  type Refusal,
  refusal,
  refuseAsShort,
  refuseIfTooLarge,
  UNAVAILABLE,
} from '../refusal.js';
import type { Sizing } from '../sizing.js';
import type { Outcome, Store } from '../store.js';
import type { Ticket } from '../ticket.js';
import { Aborts } from './aborts.js';
import { Agenda } from './agenda.js';
import { Line } from './line.js';
import { bottleneck, Lines } from './lines.js';
import { Parties, type QueueBounds } from './parties.js';
import { type Conclude, Waiter } from './waiter.js';

/** Read only if the call has to wait, since making a signal is costly. */
export interface Abortable {
  readonly signal?: AbortSignal | undefined;
}

const RECHECK_MS = 40;

/**
 * Decides when each ticket takes its claims. A ticket that cannot stands in the line of its bottleneck, and holds up
 * only the calls that need those meters. A line is served when its first waiter should fit, or capacity comes back.
 */
export class Queue {
  isClosed = false;
  readonly #store: Store;
  readonly #clock: Clock;
  readonly #sizing: Sizing;
  readonly #parties: Parties;
  readonly #lines = new Lines();
  readonly #agenda: Agenda<Line | Waiter>;
  readonly #aborts = new Aborts((waiters, reason) => {
    for (const waiter of waiters) this.#remove(waiter, false).reject(reason);
    this.#serve(this.#clock.now());
  });
  #arrivals = 0;
  #isServing = false;

  constructor(store: Store, clock: Clock, sizing: Sizing, bounds: QueueBounds) {
    this.#sizing = sizing;
    this.#store = store;
    this.#clock = clock;
    this.#parties = new Parties(bounds);
    this.#agenda = new Agenda(clock, (item) => {
      const now = clock.now();
      if (item instanceof Line) this.#lines.wake(item);
      else this.#expire(item, now);
      this.#serve(now);
    });
  }

  get size(): number {
    return this.#parties.size;
  }

  /** Follow-ups first, then by priority. */
  get sizeByRank(): readonly number[] {
    return this.#parties.sizeByRank;
  }

  /** Takes the ticket's claims now, or by its deadline, and gives what `conclude` makes of that. An abort rejects. */
  enter<Result>(ticket: Ticket, now: number, abortable: Abortable, conclude: Conclude<Result>): MaybePromise<Result> {
    const obstacle = this.isClosed ? CLOSED : refuseIfTooLarge(ticket.claims);
    if (obstacle) return conclude(ticket, obstacle, now);
    const blocked = this.#lines.blocked(ticket);
    const outcome = this.#ask(ticket, blocked, now);
    if (typeof outcome === 'string') return this.#receive(ticket, blocked, outcome, now, abortable, conclude);
    return outcome.then((known) => this.#receive(ticket, blocked, known, this.#clock.now(), abortable, conclude));
  }

  /** Applies the changes set up on `claims`, and lets waiters have what that frees. */
  apply(claims: readonly Claim[], now: number = this.#clock.now()): void {
    this.#store.apply(claims, now);
    book(claims);
    if (this.#lines.size === 0) return;
    for (const claim of claims) this.#lines.wake(this.#lines.find(claim));
    this.#serve(now);
  }

  /** Undoes a reservation that no lease has taken over. */
  giveBack(claims: readonly Claim[]): void {
    closeOut(claims, () => 0);
    this.apply(claims);
  }

  /** Has the waiters enter again under its first deadline, after `update` has changed its ticket. */
  reconsider(update: (ticket: Ticket) => void): void {
    const now = this.#clock.now();
    const waiters = this.#parties.all().filter(({ ticket }) => !ticket.isFollowUp);
    for (const waiter of waiters) this.#remove(waiter, false);
    this.#serve(now);
    for (const { ticket, signal, conclude, resolve, reject } of waiters) {
      try {
        update(ticket);
        resolve(this.enter(ticket, now, { signal }, conclude) as never);
      } catch (error) {
        reject(error);
      }
    }
  }

  close(): void {
    const now = this.#clock.now();
    this.isClosed = true;
    for (const waiter of this.#parties.all().map((each) => this.#remove(each, false))) waiter.answer(CLOSED, now);
    this.#serve(now);
  }

  #ask({ claims }: Ticket, blocked: Claim | undefined, now: number): MaybePromise<Outcome> {
    return blocked ? this.#store.inspect(claims, now) : this.#store.reserve(claims, now);
  }

  #receive<Result>(
    ticket: Ticket,
    blocked: Claim | undefined,
    outcome: Outcome,
    now: number,
    abortable: Abortable,
    conclude: Conclude<Result>,
  ): MaybePromise<Result> {
    if (outcome === 'taken') {
      book(ticket.claims);
      return conclude(ticket, undefined, now);
    }
    if (this.isClosed || isHopeless(ticket, outcome, now))
      return conclude(ticket, this.#refuse(ticket, outcome, now), now);
    const { promise, resolve, reject } = deferred<Result>();
    this.#wait(new Waiter(ticket, this.#arrivals++, conclude, resolve, reject), blocked, abortable.signal, now);
    return promise;
  }

  #refuse(ticket: Ticket, outcome: Outcome, now: number): Refusal {
    if (this.isClosed) return CLOSED;
    if (outcome === 'unavailable') return UNAVAILABLE;
    // A waiter's plan may have shrunk.
    return (
      refuseIfTooLarge(ticket.claims) ??
      refuseAsShort(ticket.claims, (claim, draw) => {
        const line = this.#lines.find(claim);
        return line?.blocks(claim, ticket) && line.isContested(draw) ? line.waitMsBehind(draw, ticket, now) : undefined;
      })
    );
  }

  #wait(waiter: Waiter, blocked: Claim | undefined, signal: AbortSignal | undefined, now: number): void {
    if (signal?.aborted) {
      waiter.reject(signal.reason);
      return;
    }
    this.#lines.join(waiter, this.#parties.add(waiter), blocked);
    this.#agenda.set(waiter, waiter.ticket.deadline);
    if (signal) this.#aborts.watch(waiter, signal);
    // Served first, as the newcomer may run at once and then needs no place.
    this.#serve(now);
    while (this.#parties.isOverfull) this.#shed(this.#parties.victim(waiter)!, now);
    this.#serve(now);
  }

  #remove(waiter: Waiter, wasServed: boolean): Waiter {
    const flow = waiter.flow!;
    const wasFirst = flow.first === waiter;
    if (flow.line.first === waiter) this.#lines.wake(flow.line);
    this.#parties.remove(waiter, flow);
    this.#lines.leave(waiter, flow, wasFirst, wasServed);
    this.#agenda.cancel(waiter);
    this.#aborts.forget(waiter);
    return waiter;
  }

  #shed(waiter: Waiter, now: number): void {
    this.#turnAway(waiter, now, ({ limit, retryAfterMs }) =>
      refusal('queue_full', 'Too many requests are waiting.', limit, retryAfterMs),
    );
  }

  #expire(waiter: Waiter, now: number): void {
    // The answer that is on its way decides.
    if (!waiter.isBeingTried) this.#turnAway(waiter, now, (shortage) => shortage);
  }

  /** Refuses a waiter by a fresh reading of its meters. */
  #turnAway(waiter: Waiter, now: number, explain: (shortage: Refusal) => Refusal): void {
    const { ticket } = this.#remove(waiter, false);
    const reading = waiter.isBeingTried ? 'short' : this.#store.inspect(ticket.claims, now);
    then(reading, (outcome: Outcome) => waiter.answer(explain(this.#refuse(ticket, outcome, now)), now));
  }

  /** Answering a waiter runs listeners, which may come back here. The outer loop then does their work. */
  #serve(now: number): void {
    if (this.#isServing) return;
    this.#isServing = true;
    for (let line = this.#lines.due.pop(); line; line = this.#lines.due.pop()) this.#tryFirst(line, now);
    this.#isServing = false;
  }

  #tryFirst(line: Line, now: number): void {
    const waiter = line.first;
    line.state = 'idle';
    if (!waiter) {
      this.#agenda.cancel(line);
      if (line.absentees.length === 0) this.#lines.close(line);
      return;
    }
    waiter.ticket.refresh(this.#sizing, now);
    line.keepHeadroom(waiter);
    if (this.#store.isRemote) for (const claim of waiter.ticket.claims) claim.isAwaited = line.isFor(claim);
    const blocked = this.#lines.blocked(waiter.ticket, waiter);
    const outcome = this.#ask(waiter.ticket, blocked, now);
    if (typeof outcome === 'string') this.#decide(line, waiter, blocked, outcome, now);
    else void this.#decideLater(line, waiter, blocked, outcome);
  }

  async #decideLater(line: Line, waiter: Waiter, blocked: Claim | undefined, pending: Promise<Outcome>): Promise<void> {
    line.state = 'asking' as Line['state'];
    waiter.isBeingTried = true;
    const { claims } = waiter.ticket;
    const outcome = await pending;
    const isOutdated = line.state === 'outdated';
    waiter.isBeingTried = false;
    line.state = 'idle';
    const now = this.#clock.now();
    if (waiter.flow) {
      this.#decide(line, waiter, blocked, outcome, now);
    } else if (outcome === 'taken') {
      // It left meanwhile.
      book(claims);
      this.giveBack(claims);
    }
    if (isOutdated || !waiter.flow) this.#lines.wake(line);
    this.#serve(now);
  }

  #decide(line: Line, waiter: Waiter, blocked: Claim | undefined, outcome: Outcome, now: number): void {
    const { ticket } = waiter;
    if (outcome === 'taken') {
      book(ticket.claims);
      this.#remove(waiter, true).answer(undefined, now);
    } else if (isHopeless(ticket, outcome, now)) {
      this.#remove(waiter, false).answer(this.#refuse(ticket, outcome, now), now);
    } else if (this.#keepWaiting(line, waiter, blocked, now) && line.first === waiter) {
      return;
    }
    this.#lines.wake(line);
  }

  /** Says whether the waiter stays in `line`. */
  #keepWaiting(line: Line, waiter: Waiter, blocked: Claim | undefined, now: number): boolean {
    const own = line.claimOf(waiter);
    const claim = bottleneck(waiter.ticket.claims, blocked);
    const staysPut = claim === own || (claim.limit.reach === own.limit.reach && own.waitMs > 0);
    if (!staysPut) {
      this.#lines.move(waiter, claim);
      return false;
    }
    line.noteShortages(own);
    this.#agenda.set(line, now + Math.min(own.waitMs || Infinity, this.#recheckMs()));
    return true;
  }

  /** Nothing tells a process that another has freed capacity, so it asks again: less often, the more lines it has. */
  #recheckMs(): number {
    return this.#store.isRemote
      ? Math.ceil(RECHECK_MS * (0.5 + Math.random()) * Math.ceil(this.#lines.size / 100))
      : Infinity;
  }
}

/** Whether the ticket cannot be served by its deadline, going by the store's last reading. */
function isHopeless({ claims, deadline, isFollowUp }: Ticket, outcome: Outcome, now: number): boolean {
  if (outcome === 'unavailable' || deadline <= now) return true;
  for (const claim of claims) {
    for (const draw of claim.draws) {
      const { waitMs, leastWaitMs } = draw;
      if (leastWaitMs === Infinity || isOutOfBudget(claim, draw)) return true;
      // A follow-up holds capacity itself, so two that waited for each other's holds would never end.
      if (isFollowUp ? waitMs > deadline - now || waitMs === Infinity : leastWaitMs > deadline - now) return true;
    }
  }
  return false;
}

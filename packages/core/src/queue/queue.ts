import { book, type Claim, closeOut } from '../claim.js';
import type { Clock } from '../clock.js';
import type { Habits } from '../habits.js';
import { type MaybePromise, then } from '../maybe-promise.js';
import { type Refusal, refusal, refuseAsShort } from '../refusal.js';
import type { Outcome, Store } from '../store.js';
import type { Ticket } from '../ticket.js';
import { Aborts } from './aborts.js';
import { Agenda } from './agenda.js';
import { lengthOf } from './lane.js';
import { Line } from './line.js';
import { bottleneck, Lines } from './lines.js';
import { Parties, type QueueBounds } from './parties.js';
import { type Verdict, Waiter } from './waiter.js';

/** Read only if the call has to wait, since making a signal is costly. */
export interface Abortable {
  readonly signal?: AbortSignal | undefined;
}

const UNAVAILABLE = refusal('store_unavailable', 'The store of limits is down, or has no room for another key.');
const CLOSED = refusal('store_unavailable', 'The limiter has been closed.');

/**
 * Decides when each ticket takes its claims. A ticket that cannot stands in the line of its bottleneck, and holds up
 * only the calls that need those meters. A line is served when its first waiter should fit, or capacity comes back.
 */
export class Queue {
  readonly #store: Store;
  readonly #clock: Clock;
  readonly #habits: Habits;
  readonly #parties: Parties;
  readonly #lines = new Lines();
  readonly #agenda: Agenda<Line | Waiter>;
  readonly #aborts = new Aborts((waiters, reason) => {
    for (const waiter of waiters) this.#remove(waiter, false).reject(reason);
    this.#serve();
  });
  /** Lines whose first waiter is worth trying. */
  readonly #toServe: Line[] = [];
  #arrivals = 0;
  #isClosed = false;

  constructor(store: Store, clock: Clock, habits: Habits, bounds: QueueBounds) {
    this.#habits = habits;
    this.#store = store;
    this.#clock = clock;
    this.#parties = new Parties(bounds);
    this.#agenda = new Agenda(clock, (item) => {
      if (item instanceof Line) this.#wake(item);
      else this.#expire(item);
      this.#serve();
    });
  }

  get size(): number {
    return this.#parties.size;
  }

  /** Takes the ticket's claims now, or by its deadline. Rejects only with the reason of an abort. */
  enter(ticket: Ticket, now: number, abortable: Abortable): MaybePromise<Verdict> {
    if (this.#isClosed) return CLOSED;
    const blocked = this.#lines.blocked(ticket);
    const outcome = this.#ask(ticket, blocked, now);
    if (outcome === 'taken') return this.#booked(ticket);
    return then(outcome, (known) => {
      if (known === 'taken') return this.#booked(ticket);
      return this.#refuseIfHopeless(ticket, known) ?? this.#wait(ticket, blocked, abortable.signal);
    });
  }

  /** Applies the changes set up on `claims`, and lets waiters have what that frees. */
  apply(claims: readonly Claim[], now = this.#clock.now()): void {
    this.#store.apply(claims, now);
    book(claims);
    if (this.#lines.size === 0) return;
    for (const claim of claims) this.#wake(this.#lines.find(claim));
    this.#serve();
  }

  close(): void {
    this.#isClosed = true;
    for (let waiter = this.#parties.victim(); waiter; waiter = this.#parties.victim()) {
      this.#remove(waiter, false).resolve(CLOSED);
    }
    this.#serve();
  }

  #ask({ claims }: Ticket, blocked: Claim | undefined, now: number): MaybePromise<Outcome> {
    return blocked ? this.#store.inspect(claims, now) : this.#store.reserve(claims, now);
  }

  #booked(ticket: Ticket): undefined {
    book(ticket.claims);
    return undefined;
  }

  #refuseIfHopeless(ticket: Ticket, outcome: Outcome): Verdict {
    if (outcome === 'unavailable') return UNAVAILABLE;
    const patienceMs = ticket.deadline - this.#clock.now();
    // A follow-up holds capacity itself, so two that waited for each other's holds would never end.
    const isHopeless = ticket.claims.some(({ draws }) =>
      draws.some(({ waitMs, leastWaitMs }) =>
        ticket.isFollowUp ? waitMs > patienceMs || waitMs === Infinity : leastWaitMs > patienceMs,
      ),
    );
    return isHopeless || patienceMs <= 0 ? this.#refuse(ticket) : undefined;
  }

  #refuse(ticket: Ticket): Refusal {
    const now = this.#clock.now();
    return refuseAsShort(ticket.claims, (claim, draw) => {
      const line = this.#lines.find(claim);
      return line?.blocks(claim, ticket) && line.isContested(draw) ? line.waitMsBehind(draw, ticket, now) : undefined;
    });
  }

  #wait(ticket: Ticket, blocked: Claim | undefined, signal: AbortSignal | undefined): MaybePromise<Verdict> {
    if (this.#isClosed) return CLOSED;
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      const waiter = new Waiter(ticket, this.#arrivals++, resolve, reject);
      const flow = this.#parties.add(waiter);
      if (flow.size === 1) {
        this.#stand(waiter, bottleneck(ticket.claims, blocked));
      } else {
        const lane = flow.line.lane(ticket.rank);
        lane.size++;
        lane.cost += waiter.cost;
      }
      flow.line.lastDeadline = Math.max(flow.line.lastDeadline, ticket.deadline);
      this.#agenda.set(waiter, ticket.deadline);
      if (signal) this.#aborts.watch(waiter, signal);
      while (this.#parties.isOverfull) this.#shed(this.#parties.victim(waiter)!);
      this.#serve();
    });
  }

  /** Puts the flow that `waiter` leads in the line for `claim`. */
  #stand(waiter: Waiter, claim: Claim): void {
    const flow = waiter.flow!;
    const line = this.#lines.open(claim);
    flow.line = line;
    line.noteShortages(claim);
    line.lastDeadline = Math.max(line.lastDeadline, flow.last!.ticket.deadline);
    line.lane(waiter.ticket.rank).join(flow, waiter.isInsistent && waiter.passed!.includes(line));
    if (line.first === waiter) this.#wake(line);
  }

  #move(waiter: Waiter, claim: Claim): void {
    const from = waiter.flow!.line;
    from.lane(waiter.ticket.rank).leave(waiter.flow!);
    waiter.passed ??= [];
    waiter.isInsistent ||= waiter.passed.some((line) => line.isFor(claim));
    waiter.passed = [...waiter.passed.filter((line) => !line.isFor(claim) || line === this.#lines.find(claim)), from];
    this.#giveUpPlaces(waiter);
    if (waiter.isInsistent) {
      for (const other of waiter.ticket.claims) {
        const keepsPlace = other !== claim && other.limit.reach <= claim.limit.reach;
        if (keepsPlace && waiter.passed.some((line) => line.isFor(other)))
          this.#lines.open(other).absentees.push(waiter);
      }
    }
    this.#stand(waiter, claim);
  }

  #giveUpPlaces(waiter: Waiter): void {
    if (!waiter.isInsistent) return;
    for (const claim of waiter.ticket.claims) {
      const line = this.#lines.find(claim);
      if (!line?.absentees.includes(waiter)) continue;
      line.absentees.splice(line.absentees.indexOf(waiter), 1);
      this.#wake(line);
    }
  }

  #remove(waiter: Waiter, wasServed: boolean): Waiter {
    const flow = waiter.flow!;
    const lane = flow.line.lane(waiter.ticket.rank);
    const wasFirst = flow.first === waiter;
    if (flow.line.first === waiter) this.#wake(flow.line);
    this.#parties.remove(waiter, flow);
    lane.size--;
    lane.cost -= waiter.cost;
    if (wasFirst) lane.advance(flow, waiter, wasServed);
    if (wasServed) waiter.ticket.onUsed = lane.corrector(flow.party.key, waiter);
    if (wasServed && waiter.passed) {
      for (const line of new Set(waiter.passed)) {
        if (line !== flow.line) line.lane(waiter.ticket.rank).charge(flow.party.key, lengthOf(waiter));
      }
    }
    this.#giveUpPlaces(waiter);
    this.#agenda.cancel(waiter);
    this.#aborts.forget(waiter);
    return waiter;
  }

  #shed(waiter: Waiter): void {
    const { limit, retryAfterMs } = this.#refuse(this.#remove(waiter, false).ticket);
    waiter.resolve(refusal('queue_full', 'Too many requests are waiting.', limit, retryAfterMs));
  }

  #expire(waiter: Waiter): void {
    // The answer that is on its way decides.
    if (waiter.isBeingTried) return;
    const { ticket } = this.#remove(waiter, false);
    then(this.#store.inspect(ticket.claims, this.#clock.now()), () => waiter.resolve(this.#refuse(ticket)));
  }

  #wake(line: Line | undefined): void {
    if (!line || line.isBusy) return;
    line.isBusy = true;
    this.#toServe.push(line);
  }

  #serve(): void {
    for (let line = this.#toServe.pop(); line; line = this.#toServe.pop()) this.#tryFirst(line);
  }

  #tryFirst(line: Line): void {
    const waiter = line.first;
    if (!waiter) {
      line.isBusy = false;
      this.#agenda.cancel(line);
      if (line.absentees.length === 0) this.#lines.close(line);
      return;
    }
    const now = this.#clock.now();
    waiter.ticket.relearn(this.#habits, now);
    const blocked = this.#lines.blocked(waiter.ticket, waiter);
    const outcome = this.#ask(waiter.ticket, blocked, now);
    if (typeof outcome === 'string') {
      this.#conclude(line, waiter, blocked, outcome);
      return;
    }
    waiter.isBeingTried = true;
    outcome.then((known) => {
      waiter.isBeingTried = false;
      this.#conclude(line, waiter, blocked, known);
      this.#serve();
    });
  }

  #conclude(line: Line, waiter: Waiter, blocked: Claim | undefined, outcome: Outcome): void {
    const { ticket } = waiter;
    line.isBusy = false;
    if (outcome === 'taken') book(ticket.claims);

    if (!waiter.flow) {
      // It left while a remote store was deciding.
      if (outcome === 'taken') {
        closeOut(ticket.claims, () => 0);
        this.apply(ticket.claims);
      }
    } else if (outcome === 'taken') {
      this.#remove(waiter, true).resolve(undefined);
    } else if (this.#refuseIfHopeless(ticket, outcome)) {
      // Worked out again once it is out of the line, where it would count itself as ahead.
      this.#remove(waiter, false).resolve(this.#refuseIfHopeless(ticket, outcome));
    } else if (this.#keepWaiting(line, waiter, blocked) && line.first === waiter) {
      return;
    }
    this.#wake(line);
  }

  /** Says whether the waiter stays in `line`. */
  #keepWaiting(line: Line, waiter: Waiter, blocked: Claim | undefined): boolean {
    const own = waiter.ticket.claims.find((claim) => line.isFor(claim))!;
    const claim = bottleneck(waiter.ticket.claims, blocked);
    const staysPut = claim === own || (claim.limit.reach === own.limit.reach && own.waitMs > 0);
    if (!staysPut) {
      this.#move(waiter, claim);
      return false;
    }
    line.noteShortages(own);
    this.#agenda.set(line, this.#clock.now() + (own.waitMs || Infinity));
    return true;
  }
}

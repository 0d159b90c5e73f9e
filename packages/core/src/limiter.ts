import type { MaybePromise } from '@tokenweir/common';
import { invalid } from '@tokenweir/common';
import { type Amounts, adjustment, clearance } from './adjustments.js';
import type { Call } from './call.js';
import type { Claim } from './claim.js';
import { Engine, type LimiterOptions } from './engine.js';
import type { LimiterEvents } from './events.js';
import { type Lease, Reservation } from './lease.js';
import { inOwnUnits, type LimitOptions, type Unit } from './limits/options.js';
import type { Conclude } from './queue/waiter.js';
import { CLOSED, LimitError, type Refusal, UNAVAILABLE } from './refusal.js';

export type Attempt = { readonly ok: true; readonly lease: Lease } | Refusal;

/** What is left of one amount of one limit. */
export interface Remaining {
  readonly limit: string;
  readonly unit: Unit;
  readonly capacity: number;
  /** With holds deducted, and never below 0. */
  readonly remaining: number;
  /** Until everything used so far has come back. */
  readonly resetMs: number;
}

/** Counts for this process, since the limiter was created. */
export interface Stats {
  readonly admitted: number;
  readonly refused: number;
  /** Waiting now. */
  readonly queued: number;
  /** Leases open now. */
  readonly active: number;
  /** Over all admitted calls. */
  readonly meanWaitMs: number;
}

/** The workings of a limiter, for the other packages. */
export let engineOf: (limiter: Limiter) => Engine;

export class Limiter<Remote extends boolean = boolean> {
  readonly #engine: Engine;

  static {
    engineOf = (limiter) => {
      if (limiter instanceof Limiter) return limiter.#engine;
      throw invalid('limiter', 'the result of createLimiter()', limiter);
    };
  }

  constructor(options: LimiterOptions<Remote>) {
    this.#engine = new Engine(options);
  }

  /** Reserves capacity, waiting its turn if need be. Rejects with a `LimitError`, or with the reason of an abort. */
  acquire(call: Call = {}): Promise<Lease> {
    // Not an async function, whose suspended frame would double what each waiter weighs.
    try {
      call.signal?.throwIfAborted();
      return Promise.resolve(this.#enter(call, this.#engine.patienceOf(call), this.#toLease));
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Reserves capacity only if there is room now. It is synchronous unless the store is remote. */
  tryAcquire(call?: Call): Remote extends true ? Promise<Attempt> : Attempt;
  tryAcquire(call: Call = {}): Attempt | Promise<Attempt> {
    const attempt = this.#enter(call, 0, this.#toAttempt);
    return this.#engine.store.isRemote ? Promise.resolve(attempt) : attempt;
  }

  /** What is left of the limits that cover `call`. */
  async remaining(call: Call = {}): Promise<Remaining[]> {
    const claims = await this.#engine.read(call, this.#engine.limits);
    if (!claims) throw new LimitError(UNAVAILABLE);
    return claims.flatMap(({ limit, draws }) =>
      draws.map(({ quota, room, resetMs }) => ({
        limit: limit.name,
        unit: quota.unit,
        capacity: inOwnUnits(quota.unit, quota.size),
        remaining: inOwnUnits(quota.unit, Math.max(room, 0)),
        resetMs,
      })),
    );
  }

  /** Imports spend, or credits it with negative amounts, on every limit that covers `call` and has that unit. */
  async adjust(call: Call, amounts: Amounts): Promise<void> {
    await this.#change(adjustment(call, amounts, this.#engine.limits));
  }

  /** Clears what the key or labels in `call` have used. With neither, it clears the limits that everyone shares. */
  async reset(call: Call = {}): Promise<void> {
    await this.#change(clearance(call, this.#engine.registry.all));
  }

  /**
   * Replaces the limits, in this process. One that keeps its name (or, without one, its place) keeps what it has used.
   * Waiters are looked at again.
   */
  setLimits(limits: readonly LimitOptions[]): void {
    this.#engine.setLimits(limits);
  }

  stats(): Stats {
    const { admitted, refused, queue, active, waitedMs } = this.#engine;
    return { admitted, refused, queued: queue.size, active, meanWaitMs: admitted === 0 ? 0 : waitedMs / admitted };
  }

  /** Returns a function that removes the listener. A listener that throws causes a warning, and nothing else. */
  on<Name extends keyof LimiterEvents>(event: Name, listener: (event: LimiterEvents[Name]) => unknown): () => void {
    return this.#engine.events.on(event, listener);
  }

  /** Refuses the waiters and all later calls, and closes the store. */
  async close(): Promise<void> {
    this.#engine.queue.close();
    await this.#engine.store.close();
  }

  /** A remote store that is down keeps the change for later, so that is no failure, and must not invite a repeat. */
  async #change(claims: readonly Claim[]): Promise<void> {
    if (this.#engine.queue.isClosed) throw new LimitError(CLOSED);
    this.#engine.queue.apply(claims);
    await this.#engine.store.inspect(claims, this.#engine.clock.now());
  }

  #enter<Result>(call: Call, patienceMs: number, conclude: Conclude<Result>): MaybePromise<Result> {
    const engine = this.#engine;
    const ticket = engine.ticketFor(call, engine.limits, patienceMs);
    return engine.queue.enter(ticket, ticket.arrivedAt, call, conclude);
  }

  readonly #toLease: Conclude<Lease> = (ticket, verdict, now) => {
    const result = this.#engine.conclude(ticket, verdict, now);
    if (result instanceof Reservation) return result;
    throw new LimitError(result);
  };

  readonly #toAttempt: Conclude<Attempt> = (ticket, verdict, now) => {
    const result = this.#engine.conclude(ticket, verdict, now);
    return result instanceof Reservation ? { ok: true, lease: result } : result;
  };
}

export function createLimiter<Remote extends boolean = false>(options: LimiterOptions<Remote>): Limiter<Remote> {
  return new Limiter(options);
}

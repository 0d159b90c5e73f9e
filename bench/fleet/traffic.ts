import { setMaxListeners } from 'node:events';
import { type Call, type Lease, LimitError, type Limiter, type RefusalCode } from 'tokenweir';
import { seeded } from '../support/random.js';
import { MODEL } from './connection.js';
import { now, pauseUntil } from './time.js';

/** An open-loop stream of calls: they arrive on schedule, however long earlier ones wait. */
export interface Load {
  /** Each call takes one of these at random. */
  readonly keys: readonly string[];
  readonly perSecond: number;
  /** This many more calls arrive at the start. */
  readonly burst?: number;
  readonly call?: Pick<Call, 'priority' | 'inputTokens' | 'maxOutputTokens' | 'maxWait'>;
  readonly outputTokens?: number;
  /** The mean time from admission to settlement. Calls take up to a fifth more or less. */
  readonly callMs?: number;
}

/** The times are those of `now()`. One that has not come is `Infinity`. */
export interface CallRecord {
  readonly key: string;
  readonly tokens: number;
  readonly arrivedAt: number;
  admittedAt: number;
  refusedAt: number;
  settledAt: number;
  refusal?: RefusalCode;
}

/** Offers loads to one limiter, and records what becomes of each call. */
export class Traffic {
  readonly records: CallRecord[] = [];
  readonly #limiter: Limiter;
  readonly #stopping = new AbortController();
  /** Each running call's timer, with the function that settles it. */
  readonly #running = new Map<NodeJS.Timeout, () => void>();

  constructor(limiter: Limiter) {
    this.#limiter = limiter;
    setMaxListeners(0, this.#stopping.signal);
  }

  /** One call arrives at a random moment of each interval, so the rate is exact and the workers are not in step. */
  async offer(load: Load, startAt: number, seed: number): Promise<void> {
    const random = seeded(seed);
    for (let index = 0; index < (load.burst ?? 0); index++) void this.#call(load, random);
    for (let index = 0; ; index++) {
      const dueAt = startAt + ((index + random()) * 1000) / load.perSecond;
      if (dueAt > now()) await pauseUntil(dueAt);
      if (this.#stopping.signal.aborted) return;
      void this.#call(load, random);
    }
  }

  /** Ends the arrivals and withdraws the waiters. Running calls stay open. */
  halt(): void {
    this.#stopping.abort();
    for (const timer of this.#running.keys()) clearTimeout(timer);
  }

  /** Halts, and settles the running calls at once. */
  stop(): void {
    this.halt();
    for (const settle of this.#running.values()) settle();
  }

  async #call({ keys, call, outputTokens = 0, callMs = 0 }: Load, random: () => number): Promise<void> {
    const { signal } = this.#stopping;
    const key = keys[Math.floor(random() * keys.length)]!;
    const durationMs = callMs * (0.8 + 0.4 * random());
    const inputTokens = call?.inputTokens ?? 0;
    const record: CallRecord = {
      key,
      tokens: inputTokens + outputTokens,
      arrivedAt: now(),
      admittedAt: Infinity,
      refusedAt: Infinity,
      settledAt: Infinity,
    };
    this.records.push(record);
    let lease: Lease;
    try {
      lease = await this.#limiter.acquire({ key, model: MODEL, maxOutputTokens: 0, ...call, signal });
    } catch (error) {
      if (error instanceof LimitError) Object.assign(record, { refusedAt: now(), refusal: error.code });
      else if (error !== signal.reason) throw error;
      return;
    }
    record.admittedAt = now();
    const settle = (): void => {
      this.#running.delete(timer);
      record.settledAt = now();
      lease.settle({ inputTokens, outputTokens });
    };
    // An answer that was on its way when the traffic stopped must leave no lease open.
    const timer = setTimeout(settle, signal.aborted ? 0 : durationMs);
    this.#running.set(timer, settle);
  }
}

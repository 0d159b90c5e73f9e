import { within } from '@tokenweir/common';
import { LimitError, type Limiter } from '@tokenweir/core';
import { MeterList } from './meter-list.js';
import { fullnessOf, isListedAsBudget, isNearlySpent, type Meter, meterOf } from './meters.js';

/** A request waits this long for a reading that is under way, and then gets the last one. */
const MAX_WAIT_MS = 100;
/** After a reading, the store is left alone for this many times as long as that took. A quick one is always repeated. */
const REST_FACTOR = 5;
/** A reading that nobody has asked for in this time is dropped, as it may be large. */
const KEEP_MS = 600_000;

export const STORE_DOWN = 'The store is not answering.';

export type BudgetCounts = Record<'all' | 'spent' | 'nearlySpent', number>;

/** All the meters in the store, fullest first. */
export interface Reading {
  /** When it began, by the limiter's clock. */
  readonly at: number;
  readonly budgets: MeterList;
  /** Each account has only its fullest rate here. */
  readonly rates: MeterList;
  /** These two leave out shadow limits. */
  readonly counts: BudgetCounts;
  readonly firstToRunOut: Meter | undefined;
}

export interface RankingState {
  /** The latest reading that was complete, if any. */
  readonly reading: Reading | undefined;
  /** Why the latest attempt failed, if it did. */
  readonly problem: string | undefined;
}

/** Reads all of a limiter's meters when someone is looking. A large store takes seconds, so readings are shared and rationed. */
export class Ranking {
  readonly #limiter: Limiter;
  #state: RankingState = { reading: undefined, problem: undefined };
  #running: Promise<void> | undefined;
  /** These go by real time, because that is what the work takes. */
  #restsUntil = 0;
  #wasSlow = false;
  #dropTimer: NodeJS.Timeout | undefined;
  #isStopped = false;

  constructor(limiter: Limiter) {
    this.#limiter = limiter;
  }

  async current(): Promise<RankingState> {
    if (performance.now() >= this.#restsUntil) this.#running ??= this.#refresh();
    clearTimeout(this.#dropTimer);
    this.#dropTimer = setTimeout(() => this.#drop(), KEEP_MS).unref();
    // If the last reading was slow, this one will not be ready in time either.
    if (this.#running && !this.#wasSlow) await within(MAX_WAIT_MS, this.#running, () => {});
    return this.#state;
  }

  stop(): void {
    this.#isStopped = true;
    clearTimeout(this.#dropTimer);
    this.#drop();
  }

  #drop(): void {
    this.#state = { reading: undefined, problem: undefined };
  }

  async #refresh(): Promise<void> {
    const start = performance.now();
    try {
      this.#state = { reading: await this.#read(), problem: undefined };
      const tookMs = performance.now() - start;
      this.#wasSlow = tookMs >= MAX_WAIT_MS;
      if (this.#wasSlow) this.#restsUntil = performance.now() + tookMs * REST_FACTOR;
    } catch (error) {
      if (this.#isStopped) return;
      this.#state = { reading: this.#state.reading, problem: problemOf(error, this.#limiter) };
    }
    this.#running = undefined;
  }

  async #read(): Promise<Reading> {
    const { clock } = this.#limiter;
    const at = clock.now();
    const [budgets, rates] = [new MeterList(), new MeterList()];
    /** The fullest rate so far of the account that is being listed. Its meters come together. */
    let rate: Meter | undefined;
    const counts = { all: 0, spent: 0, nearlySpent: 0 };
    let firstToRunOut: Meter | undefined;
    for (const limit of this.#limiter.status().limits) {
      for await (const listed of this.#limiter.listMeters({ limit: limit.name })) {
        if (this.#isStopped) throw new Error('The dashboard is closed.');
        const meter = meterOf(listed, limit, clock.now());
        if (!isListedAsBudget(meter)) {
          const isSameAccount = rate?.limit === limit && rate.scope === meter.scope;
          if (rate && !isSameAccount) rates.add(rate);
          if (!isSameAccount || fullnessOf(meter) > fullnessOf(rate!)) rate = meter;
          continue;
        }
        budgets.add(meter);
        if (meter.isShadow) continue;
        counts.all++;
        if (meter.isSpent) counts.spent++;
        else if (isNearlySpent(meter)) counts.nearlySpent++;
        if (!meter.isSpent && (meter.runsOutAt ?? Infinity) < (firstToRunOut?.runsOutAt ?? Infinity))
          firstToRunOut = meter;
      }
    }
    if (rate) rates.add(rate);
    return {
      at,
      budgets: await budgets.sort(),
      rates: await rates.sort(),
      counts,
      firstToRunOut,
    };
  }
}

/** What to tell the page. Another error than the limiter's may have the store's password in it, so that goes to a warning. */
export function problemOf(cause: unknown, limiter: Limiter): string {
  // A retry is advised only if the store is down.
  if (cause instanceof LimitError) return cause.retryAfterMs === undefined ? cause.message : STORE_DOWN;
  const message = `The dashboard could not read the store, so it shows no budgets. Check the store's list(). ${cause}`;
  limiter.warn({ code: 'dashboard_failed', message, cause }, 'store');
  return 'The store could not be read.';
}

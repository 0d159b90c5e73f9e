import { shorten } from '@tokenweir/common';
import type { Caller, Limiter, LimiterEvents, Priority } from '@tokenweir/core';
import { LRUCache } from 'lru-cache';

type SettleEvent = LimiterEvents['settle'];

export const PRIORITIES: readonly Priority[] = ['critical', 'high', 'normal', 'low'];

export const HISTORY_SECONDS = 300;
/** Names beyond these in one second are counted only in the totals. */
const MAX_NAMES_PER_SECOND = 100;
/** Whose meters the dashboard reads from the store. */
const MAX_CALLERS = 100;

export interface Totals {
  tokens: number;
  usd: number;
  served: number;
  refused: number;
  /** The latest refusal's. */
  cause: string;
}

export const noTotals = (): Totals => ({ tokens: 0, usd: 0, served: 0, refused: 0, cause: '' });

/** What happened in one second. Lists are by priority. */
export class Second {
  readonly at: number;
  readonly all: Totals = noTotals();
  readonly keys: Map<string, Totals> = new Map();
  readonly models: Map<string, Totals> = new Map();
  readonly refusals: Map<string, number> = new Map();
  readonly admitted: number[] = PRIORITIES.map(() => 0);
  readonly waitedMs: number[] = PRIORITIES.map(() => 0);
  /** The deepest that was seen. */
  readonly queued: number[] = PRIORITIES.map(() => 0);
  estimatedInput = 0;
  realInput = 0;

  constructor(at: number) {
    this.at = at;
  }

  add({ key, model }: Pick<Caller, 'key' | 'model'>, change: (totals: Totals) => void): void {
    change(this.all);
    changeNamed(this.keys, shorten(key), change);
    changeNamed(this.models, model ?? '', change);
  }

  charge({ key, calls }: SettleEvent, sign: number): void {
    for (const { model, usage, usd } of calls) {
      this.add({ key, model }, (totals) => {
        totals.tokens += sign * (usage.inputTokens + usage.outputTokens);
        totals.usd += sign * usd;
      });
    }
  }
}

function changeNamed(byName: Map<string, Totals>, name: string, change: (totals: Totals) => void): void {
  if (!byName.has(name) && byName.size < MAX_NAMES_PER_SECOND) byName.set(name, noTotals());
  const totals = byName.get(name);
  if (totals) change(totals);
}

/** Keeps the last few minutes of a limiter's events, in bounded memory. */
export class Recorder {
  /** Oldest first, with gaps where nothing happened. */
  readonly seconds: Second[] = [];
  readonly callers: LRUCache<string, Caller> = new LRUCache({ max: MAX_CALLERS });
  readonly #limiter: Limiter;
  readonly #stops: (() => void)[];
  #cancelSample: (() => void) | undefined;

  constructor(limiter: Limiter) {
    this.#limiter = limiter;
    this.#stops = [
      limiter.on('admit', (event) => {
        const second = this.#now(event);
        second.waitedMs[PRIORITIES.indexOf(event.priority)]! += event.waitedMs;
        if (event.repeat) return;
        second.admitted[PRIORITIES.indexOf(event.priority)]!++;
        second.add(event, (totals) => totals.served++);
      }),
      limiter.on('refuse', (event) => {
        const second = this.#now(event);
        const cause = `${event.shadow ? 'shadow' : event.status} ${event.code === 'queue_full' ? event.code : (event.limit ?? event.code)}`;
        second.refusals.set(cause, (second.refusals.get(cause) ?? 0) + 1);
        if (!event.shadow) second.add(event, (totals) => Object.assign(totals, { refused: totals.refused + 1, cause }));
      }),
      limiter.on('settle', (event) => this.#onSettle(event)),
    ];
    this.#sample();
  }

  stop(): void {
    for (const stop of this.#stops) stop();
    this.#cancelSample?.();
  }

  #onSettle(event: SettleEvent): void {
    const second = this.#now();
    const { usage, replaces, source, estimate } = event;
    if (replaces) second.charge(replaces, -1);
    second.charge(event, 1);
    if (source !== 'reported' || estimate.inputTokens === 0 || replaces?.source === 'reported') return;
    second.estimatedInput += estimate.inputTokens;
    second.realInput += usage.inputTokens;
  }

  /** A queue can stand for long with no event to show it. */
  #sample(): void {
    if (this.#limiter.stats().queued > 0) this.#now();
    this.#cancelSample = this.#limiter.clock.setTimer(() => this.#sample(), 1000, { background: true });
  }

  #now(caller?: Caller): Second {
    const limiter = this.#limiter;
    const at = Math.floor(limiter.clock.now() / 1000);
    let second = this.seconds[this.seconds.length - 1];
    if (!second || second.at < at) {
      second = new Second(at);
      // A minute more than is shown, for the first rolling sums.
      if (this.seconds.push(second) > HISTORY_SECONDS + 60) this.seconds.shift();
    }
    if (limiter.stats().queued > 0) {
      const { queued } = limiter.status();
      for (const [index, priority] of PRIORITIES.entries())
        second.queued[index] = Math.max(second.queued[index]!, queued[priority]);
    }
    if (
      caller &&
      second.keys.size < MAX_NAMES_PER_SECOND &&
      !second.keys.has(caller.key) &&
      shorten(caller.key) === caller.key
    ) {
      const { key, model, labels } = caller;
      this.callers.set(`${model} ${key}`, { key, model, labels });
    }
    return second;
  }
}

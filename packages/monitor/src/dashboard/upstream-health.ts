import type { Limiter } from '@tokenweir/core';
import type { Totals } from './activity.js';
import { HeavyHitters } from './heavy-hitters.js';
import type { Meter } from './meters.js';
import { Ranking } from './ranking.js';
import type { FromStore } from './sources.js';

const MAX_ROWS = 10;

interface TargetState<Time> {
  readonly name: string;
  readonly restsUntil: Time | undefined;
  readonly models: readonly {
    readonly model: string;
    readonly restsUntil: Time | undefined;
    readonly pausedUntil: Time | undefined;
    readonly quota: readonly { unit: string; limit: number; remaining: number; perMs: number; at: Time }[];
  }[];
}

/** The result of `createUpstream()` from `tokenweir/upstream`. */
export interface UpstreamLike {
  readonly limiter: Limiter;
  status(): TargetState<Date>[];
}

/** The page gets dates as ISO text. */
export interface TargetHealth<Time = string> extends TargetState<Time> {
  /** Of the last five minutes. An attempt that failed counts as refused, with its status as the cause. */
  readonly attempts: Totals;
  /** The meters of the limits that the target was given. */
  readonly meters: readonly Meter[];
}

export interface UpstreamView<Time = string> extends FromStore {
  readonly targets: TargetHealth<Time>[];
}

/** Follows an upstream's attempts. */
export class UpstreamHealth {
  readonly #upstream: UpstreamLike;
  readonly #attempts = new HeavyHitters();
  readonly #ranking: Ranking;
  readonly #stopListening: () => void;

  constructor(upstream: UpstreamLike) {
    this.#upstream = upstream;
    this.#ranking = new Ranking(upstream.limiter);
    this.#stopListening = upstream.limiter.on('attempt', ({ target, status, failed }) => {
      const activity = this.#attempts.count(target, 1, 0, this.#second());
      if (!failed) return void activity.served++;
      activity.refused++;
      activity.noteCause(
        status === undefined ? 'no answer' : status < 400 ? `error in a ${status}` : String(status),
        1,
      );
    });
  }

  async view(): Promise<UpstreamView<Date>> {
    const { reading, problem } = await this.#ranking.current();
    const meters = reading ? [...reading.budgets.slice(0, 1000), ...reading.rates.slice(0, 1000)] : [];
    const targets = this.#upstream.status().map(({ name, restsUntil, models }) => {
      const isTroubled = (model: (typeof models)[number]): boolean => Boolean(model.restsUntil ?? model.pausedUntil);
      return {
        name,
        restsUntil,
        models: [...models.filter(isTroubled), ...models.filter((model) => !isTroubled(model))].slice(0, MAX_ROWS),
        attempts: this.#attempts.totalsOf(name, this.#second()),
        meters: meters.filter(({ limit }) => limit.name.startsWith(`${name}:`)).slice(0, MAX_ROWS),
      };
    });
    return { asOf: reading?.at, problem, targets };
  }

  stop(): void {
    this.#stopListening();
    this.#ranking.stop();
  }

  #second(): number {
    return Math.floor(this.#upstream.limiter.clock.now() / 1000);
  }
}

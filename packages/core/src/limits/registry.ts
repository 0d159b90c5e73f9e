import { isDeepStrictEqual } from 'node:util';
import { invalid } from '@tokenweir/common';
import type { Clock } from '../clock.js';
import type { Secrets } from '../secrets.js';
import type { Store } from '../stores/store.js';
import { Limit, type LimitHost } from './limit.js';
import type { LimitOptions } from './options.js';
import { DAY_MS } from './period.js';

export const hasMeters = ({ units }: Limit): boolean => units.length > 0;

/** Every limit of one limiter, its routes' included. A name stands for one limit. */
export class LimitRegistry {
  /** The limits that apply to every call, as opposed to a route's. */
  general: readonly Limit[] = [];
  readonly #ofRoutes = new Map<string, Limit>();
  readonly #ids = new Map<string, number>();
  /** By id, the limit with meters that was last defined under that name. */
  readonly #latest: Limit[] = [];
  readonly #store: Store | undefined;
  readonly #host: LimitHost;
  readonly #prepare: (limits: readonly Limit[]) => void;

  /** `store` is the one that the user chose, if any. `prepare` gets limits with meters before they are used, and may throw. */
  constructor(store: Store | undefined, secrets: Secrets, clock: Clock, prepare: (limits: readonly Limit[]) => void) {
    this.#prepare = prepare;
    const idOf = (name: string): number => this.#ids.get(name) ?? this.#ids.set(name, this.#ids.size).size - 1;
    this.#host = { clock, secrets, idOf };
    this.#store = store;
  }

  get all(): Limit[] {
    return [...new Set([...this.general, ...this.#ofRoutes.values()])];
  }

  /** All but those that only list models. */
  get metered(): Limit[] {
    return this.all.filter(hasMeters);
  }

  /** The limit whose meters an operator has asked for. */
  named(name: unknown): Limit {
    const { metered } = this;
    const limit = metered.find((each) => each.name === name);
    if (!limit) throw invalid('limit', `one of ${metered.map((each) => each.name).join(', ')}`, name);
    return limit;
  }

  /** The limit that now has the name of `limit`. An open lease may hold one that has been replaced since. */
  latest(limit: Limit): Limit {
    return this.#latest[limit.id] ?? limit;
  }

  setGeneral(limits: readonly Limit[]): void {
    this.#define(limits);
    this.general = limits;
  }

  /** Checks a list for `setGeneral`. Limits without names are known by their places in it. */
  compileGeneral(list: readonly LimitOptions[]): Limit[] {
    return this.#compile(list, (index) => `limit-${index + 1}`, [...this.#ofRoutes.values()]);
  }

  /** Routes that repeat a named limit share it. */
  addForRoute(list: readonly LimitOptions[]): Limit[] {
    const limits = this.#compile(list, (index) => `route-limit-${this.#ofRoutes.size + index + 1}`, this.all);
    this.#define(limits);
    for (const limit of limits) if (!this.general.includes(limit)) this.#ofRoutes.set(limit.name, limit);
    return limits;
  }

  #define(limits: readonly Limit[]): void {
    const metered = limits.filter(hasMeters);
    this.#prepare(metered);
    for (const limit of metered) this.#latest[limit.id] = limit;
  }

  #compile(list: readonly LimitOptions[], defaultName: (index: number) => string, others: readonly Limit[]): Limit[] {
    if (!Array.isArray(list)) throw invalid('limits', 'a list such as [{ requests: 60, tokens: 40_000 }]', list);
    const limits: Limit[] = [];
    for (const [index, options] of list.entries()) {
      const limit = new Limit(options, `limits[${index}]`, defaultName(index), this.#host);
      if (hasMeters(limit)) this.#checkStore(limit, `limits[${index}]`);
      const known = others.find(({ id }) => id === limit.id);
      if (limits.some(({ id }) => id === limit.id) || (known && !isDeepStrictEqual(known.options, limit.options))) {
        throw invalid(`limits[${index}].name`, 'different from the names of the other limits', limit.name);
      }
      limits.push(known ?? limit);
    }
    return limits;
  }

  #checkStore({ period, options, isBudget }: Limit, path: string): void {
    if ((isBudget || period.kind === 'calendar' || period.ms > DAY_MS) && !this.#store) {
      const choices =
        'fileStore(path), postgresStore(pool), redisStore(client), or memoryStore() if a restart may reset it';
      throw invalid('store', `set for the long period of ${path}: ${choices}`, undefined);
    }
    if (this.#store?.isLasting && options.name === undefined) {
      throw invalid(`${path}.name`, 'given with a file or Redis store, which finds the limit again by it', undefined);
    }
  }
}

import { isDeepStrictEqual } from 'node:util';
import type { Store } from '../store.js';
import { invalid } from '../validate.js';
import { Limit } from './limit.js';
import type { LimitOptions } from './options.js';

/** Every limit of one limiter, its routes' included. A name stands for one limit. */
export class LimitRegistry {
  readonly #byName = new Map<string, Limit>();
  #nextId = 0;

  readonly #store: Store | undefined;

  /** `store` is the one that the user chose, if any. */
  constructor(store: Store | undefined) {
    this.#store = store;
  }

  get all(): Limit[] {
    return [...this.#byName.values()];
  }

  /** Routes that repeat a named limit share it. */
  compile(list: readonly LimitOptions[]): Limit[] {
    if (!Array.isArray(list)) throw invalid('limits', 'a list such as [{ requests: 60, tokens: 40_000 }]', list);
    const limits: Limit[] = [];
    for (const [index, options] of list.entries()) {
      const limit = new Limit(options, `limits[${index}]`, this.#nextId++);
      this.#checkStore(limit, `limits[${index}]`);
      const known = this.#byName.get(limit.name);
      const isTaken = limits.some(({ name }) => name === limit.name);
      if (isTaken || (known && !isDeepStrictEqual(known.options, limit.options))) {
        throw invalid(`limits[${index}].name`, 'different from the names of the other limits', limit.name);
      }
      limits.push(known ?? limit);
    }
    for (const limit of limits) this.#byName.set(limit.name, limit);
    return limits;
  }

  #checkStore({ period, options }: Limit, path: string): void {
    if (period.kind === 'calendar' && !this.#store) {
      const choices = 'fileStore(path), redisStore(client), or memoryStore() if a restart may reset it';
      throw invalid('store', `set for the calendar period of ${path}: ${choices}`, undefined);
    }
    if (this.#store?.isLasting && options.name === undefined) {
      throw invalid(`${path}.name`, 'given with a file or Redis store, which finds the limit again by it', undefined);
    }
  }
}

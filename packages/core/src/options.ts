import {
  checkFields,
  checkType,
  type Duration,
  invalid,
  processWide,
  toMilliseconds,
  wholeNumber,
} from '@tokenweir/common';
import type { Price } from '@tokenweir/llm';
import { type Clock, systemClock } from './clock.js';
import type { LimitOptions } from './limits/options.js';
import { memoryStore } from './stores/memory.js';
import type { Store } from './stores/store.js';

export interface LimiterOptions<Remote extends boolean = boolean> {
  limits: readonly LimitOptions[];
  /** Where the meters are kept. Default `memoryStore()`. */
  store?: Store<Remote>;
  /** How long a call may wait. Default `'30s'`; 0 refuses instead of queueing. */
  maxWait?: Duration;
  /** How many calls may wait. Default 10,000. */
  maxQueue?: number;
  /** How many bytes of request bodies may be in memory at once. Default 256 MiB. */
  maxQueueBytes?: number;
  /** How many keys each limit tracks in this process. Further ones are refused. Default 1,000,000. */
  maxKeys?: number;
  /** Treats every key as a secret, so that stores and events get only its hash. Default: only keys that look like one. */
  hashKeys?: boolean;
  /** Prices by model, in place of the price list's. */
  prices?: Readonly<Record<string, Price>>;
  clock?: Clock;
}

export const LIMITER_FIELDS: readonly (keyof LimiterOptions)[] = [
  'limits',
  'store',
  'maxWait',
  'maxQueue',
  'maxQueueBytes',
  'maxKeys',
  'hashKeys',
  'prices',
  'clock',
];

/** The checked options, with their defaults. Limits and prices are checked by the parts that keep them. */
export type Settings = Required<Omit<LimiterOptions, 'maxWait'>> & { readonly maxWaitMs: number };

export const storesInUse: WeakSet<Store> = processWide('storesInUse', new WeakSet());

export function settingsOf(options: LimiterOptions): Settings {
  checkFields('options', options, LIMITER_FIELDS);
  const { limits, store = memoryStore(), clock = systemClock(), maxWait = '30s' } = options;
  if (typeof clock?.now !== 'function' || typeof clock.setTimer !== 'function') {
    throw invalid('clock', 'an object with now() and setTimer(), such as fakeClock()', clock);
  }
  if (typeof store?.reserve !== 'function') throw invalid('store', 'a store such as memoryStore()', store);
  if (storesInUse.has(store)) throw invalid('store', 'a store that no other limiter uses', store);
  checkType('hashKeys', options.hashKeys, 'boolean');
  return {
    limits,
    store,
    clock,
    maxWaitMs: toMilliseconds('maxWait', maxWait),
    maxQueue: wholeNumber('maxQueue', options.maxQueue ?? 10_000, 0),
    maxQueueBytes: wholeNumber('maxQueueBytes', options.maxQueueBytes ?? 256 * 1024 * 1024, 1),
    maxKeys: wholeNumber('maxKeys', options.maxKeys ?? 1_000_000, 1),
    hashKeys: options.hashKeys ?? false,
    prices: options.prices ?? {},
  };
}

import { checkFields, type Duration, invalid, oneOf, toMilliseconds, wholeNumber } from '@tokenweir/common';
import type { Store } from '@tokenweir/core';
import type { RedisClient } from './client.js';
import type { OnStoreError } from './fallback.js';
import { RedisStore } from './store.js';

export interface RedisStoreOptions {
  /** Starts every key, and is its hash tag. Default `'tokenweir'`. */
  prefix?: string;
  /** `'key'` spreads keys over a cluster's shards. Every limit must then be `by` key. */
  shardBy?: 'key';
  /** With `shardBy`, how many slots the keys are spread over. Changing it starts all meters afresh. Default 64. */
  partitions?: number;
  /** How long a call to Redis may take. Default 250 ms. */
  timeout?: Duration;
  /** How long a silent process keeps its slots and holds. Default `'30s'`. */
  leasePeriod?: Duration;
  /** While Redis is down, `'fallback'` (the default) keeps rate limits in this process and refuses for budgets. */
  onStoreError?: OnStoreError;
  /** `'limiter'` has Redis go by the limiter's clock, for tests with a fake one. Default `'server'`. */
  time?: 'server' | 'limiter';
}

function positive(option: string, value: Duration): number {
  const ms = Math.ceil(toMilliseconds(option, value));
  if (ms === 0 || ms > 2 ** 31) throw invalid(option, 'a duration above 0 and below 24 days', value);
  return ms;
}

/** Keeps the meters in Redis or Valkey, for all processes to share. The client stays yours to connect and to close. */
export function redisStore(client: RedisClient, options: RedisStoreOptions = {}): Store<true> {
  checkFields('the options of redisStore()', options, [
    'prefix',
    'shardBy',
    'partitions',
    'timeout',
    'leasePeriod',
    'onStoreError',
    'time',
  ]);
  const { prefix = 'tokenweir', shardBy, partitions, timeout = 250, leasePeriod = '30s' } = options;
  if (typeof prefix !== 'string' || !/^[^{}]+$/.test(prefix)) throw invalid('prefix', 'text without braces', prefix);
  if (shardBy !== undefined) oneOf('shardBy', shardBy, ['key']);
  else if (partitions !== undefined) throw invalid('partitions', "left out without shardBy: 'key'", partitions);
  return new RedisStore(client, {
    prefix,
    partitions: shardBy ? Math.min(wholeNumber('partitions', partitions ?? 64, 1), 16_384) : 0,
    timeoutMs: positive('timeout', timeout),
    leaseMs: positive('leasePeriod', leasePeriod),
    onStoreError: oneOf('onStoreError', options.onStoreError ?? 'fallback', ['fallback', 'refuse', 'allow']),
    usesServerTime: oneOf('time', options.time ?? 'server', ['server', 'limiter']) === 'server',
  });
}

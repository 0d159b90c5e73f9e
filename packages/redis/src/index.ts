import { checkFields, invalid, oneOf, wholeNumber } from '@tokenweir/common';
import type { Store } from '@tokenweir/core';
import { REMOTE_FIELDS, type RemoteOptions, remoteSettings } from '@tokenweir/remote';
import type { RedisClient } from './client.js';
import { RedisStore } from './store.js';

export interface RedisStoreOptions extends RemoteOptions {
  /** Starts every key, and is its hash tag. Default `'tokenweir'`. */
  prefix?: string;
  /** `'key'` spreads keys over a cluster's shards. Every limit must then be `by` key. */
  shardBy?: 'key';
  /** With `shardBy`, how many slots the keys are spread over. Changing it starts all meters afresh. Default 64. */
  partitions?: number;
}

const DEFAULT_TIMEOUT_MS = 250;

/** Keeps the meters in Redis or Valkey, for all processes to share. The client stays yours to connect and to close. */
export function redisStore(client: RedisClient, options: RedisStoreOptions = {}): Store<true> {
  checkFields('the options of redisStore()', options, ['prefix', 'shardBy', 'partitions', ...REMOTE_FIELDS]);
  const { prefix = 'tokenweir', shardBy, partitions } = options;
  if (typeof prefix !== 'string' || !/^[^{}]+$/.test(prefix)) throw invalid('prefix', 'text without braces', prefix);
  if (shardBy !== undefined) oneOf('shardBy', shardBy, ['key']);
  else if (partitions !== undefined) throw invalid('partitions', "left out without shardBy: 'key'", partitions);
  return new RedisStore(client, {
    prefix,
    partitions: shardBy ? Math.min(wholeNumber('partitions', partitions ?? 64, 1), 16_384) : 0,
    ...remoteSettings(options, DEFAULT_TIMEOUT_MS),
  });
}

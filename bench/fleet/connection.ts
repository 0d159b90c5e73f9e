import { Cluster, Redis } from 'ioredis';
import { createLimiter, type Limiter, type LimitOptions, type Store } from 'tokenweir';
import { type RedisStoreOptions, redisStore } from 'tokenweir/redis';
import { PRIMARY_NAME } from '../support/redis-sentinel.js';
import { HOST } from '../support/redis-server.js';

export const MODEL = 'bench-model';
/** USD per million tokens, which is also microdollars per token. */
export const PRICE = { input: 1, output: 2 } as const;

export type Address = { port: number } | { clusterPort: number } | { sentinelPorts: number[] };

export interface SetUp {
  readonly address: Address;
  readonly limits: LimitOptions[];
  readonly store: RedisStoreOptions;
  /** Whether the store may order waiters across processes. Default `true`. */
  readonly ordering?: boolean;
}

export interface Connection {
  readonly client: Redis | Cluster;
  readonly limiter: Limiter<true>;
  close(): Promise<void>;
}

function clientFor(address: Address): Redis | Cluster {
  if ('port' in address) return new Redis(address.port, HOST);
  if ('clusterPort' in address) return new Cluster([{ host: HOST, port: address.clusterPort }]);
  return new Redis({ name: PRIMARY_NAME, sentinels: address.sentinelPorts.map((port) => ({ host: HOST, port })) });
}

/** The store learns of waiters only from the further arguments of `reserve`, so without them it cannot order any. */
function withoutOrdering(store: Store<true>): Store<true> {
  const reserve: Store['reserve'] = (entries, now) => store.reserve(entries, now);
  return new Proxy(store, {
    get(target, name) {
      if (name === 'reserve') return reserve;
      // The store has private fields, so its getters and methods need the store itself as `this`.
      const value = Reflect.get(target, name);
      return typeof value === 'function' ? value.bind(target) : value;
    },
  });
}

/** Gives a limiter on an ioredis client that has default options and is connected. */
export async function connect({ address, limits, store: options, ordering = true }: SetUp): Promise<Connection> {
  const client = clientFor(address);
  // Faults are made on purpose, and show in the figures.
  client.on('error', () => {});
  await client.ping();
  const store = redisStore(client, options);
  const limiter = createLimiter({
    store: ordering ? store : withoutOrdering(store),
    limits,
    prices: { [MODEL]: PRICE },
    // No call is shed, so that a flood stays a flood.
    maxQueue: 100_000,
    maxWait: '10m',
  });
  return { client, limiter, close: () => limiter.close().finally(() => client.disconnect()) };
}

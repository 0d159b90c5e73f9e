import assert from 'node:assert/strict';
import type { LimitOptions } from 'tokenweir';
import type { RedisStoreOptions } from 'tokenweir/redis';
import { DelayRelay } from '../support/delay-relay.js';
import { RedisServer } from '../support/redis-server.js';
import { admittedIn, type Span, secondsOf, sum } from './figures.js';
import type { Fleet } from './fleet.js';
import { now, pauseUntil } from './time.js';
import type { CallRecord, Load } from './traffic.js';

export interface QueueSettings {
  readonly durationMs: number;
  /** The delay that a relay adds. At 0, the default, there is no relay. */
  readonly roundTripMs?: number;
  /** Whether the store may order waiters across processes. Default `true`. */
  readonly ordering?: boolean;
  readonly store?: RedisStoreOptions;
}

/** A limit that all calls share. A rate is per second, and its bucket holds one second's worth. */
export interface SharedLimit {
  readonly unit: 'requests' | 'tokens' | 'concurrency';
  readonly amount: number;
}

export interface Contention {
  /** It starts just before the bucket is emptied, so all that was admitted in it came from the refill. */
  readonly span: Span;
  readonly records: CallRecord[];
  readonly measuredRoundTripMs: number;
}

/** How much of a rate limit these calls take. */
export function amountOf(records: readonly CallRecord[], unit: SharedLimit['unit']): number {
  return unit === 'tokens' ? sum(records.map(({ tokens }) => tokens)) : records.length;
}

/** The share of a rate limit's refill that was admitted in the span. */
export function shareOfRate(records: readonly CallRecord[], span: Span, { unit, amount }: SharedLimit): number {
  return amountOf(admittedIn(records, span), unit) / (amount * secondsOf(span));
}

/**
 * Has the workers contend for one limit until `meanwhile` ends, which by default is after the duration. It throws if
 * the limit was not enforced by Redis, as every wait would then look short.
 */
export function contend(
  fleet: Fleet,
  { durationMs, roundTripMs = 0, ordering, store = {} }: QueueSettings,
  limit: SharedLimit,
  loads: readonly (readonly Load[])[],
  meanwhile = (startAt: number): Promise<void> => pauseUntil(startAt + durationMs),
): Promise<Contention> {
  return fleet.run(async () => {
    const { unit, amount } = limit;
    const isRate = unit !== 'concurrency';
    const limits: LimitOptions[] = [{ name: 'shared', by: 'all', [unit]: amount, ...(isRate && { per: '1s' }) }];
    const server = await fleet.start(new RedisServer(fleet.redisCommand));
    const { port } = roundTripMs > 0 ? await fleet.start(new DelayRelay(server.port, roundTripMs)) : server;
    const measuredRoundTripMs = await fleet.open({ address: { port }, limits, store, ordering });
    const observer = await fleet.observer({ address: { port: server.port }, limits, store });
    await observer.remaining();

    const from = now();
    if (isRate) await observer.adjust({}, { [unit]: amount });
    await meanwhile(await fleet.offer(loads));
    const span = { from, to: now() };
    const reports = await Promise.all(fleet.workers.map((worker) => worker.ask('stop')));

    const records = reports.flatMap((report) => report.records);
    const isFallback = reports.some(({ warnings }) => warnings.includes('store_unavailable'));
    assert.ok(!isFallback, 'A worker gave up on Redis, and went by its own meters.');
    assert.ok(!records.some(({ refusal }) => refusal), 'A call was refused, though it could have waited.');
    assert.ok(!isRate || shareOfRate(records, span, limit) <= 1.01, 'More was admitted than the limit allows.');
    return { span, records, measuredRoundTripMs };
  });
}

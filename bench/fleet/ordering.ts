/** Scenarios for who goes next when the waiters are in different processes. */

import assert from 'node:assert/strict';
import type { Priority } from 'tokenweir';
import { quantile } from '../support/compare.js';
import { amountOf, contend, type QueueSettings, shareOfRate } from './contention.js';
import { admittedIn, callsOf, isWithin, longestGapMs, msUntilFullRate, sum, waitingAt } from './figures.js';
import { type Fleet, WORKERS } from './fleet.js';
import { now, pauseUntil } from './time.js';
import type { CallRecord, Load } from './traffic.js';

/** The queues get this long to build up before anything is measured. */
const WARM_UP_MS = 500;
/** A flood goes on for this long after the last measured call has arrived, so that its end lets nobody through. */
const TAIL_MS = 1100;

const CALLS_PER_SECOND = 100;
const CALL_TOKENS = 100;
const TOKEN_LIMIT = { unit: 'tokens', amount: CALLS_PER_SECOND * CALL_TOKENS } as const;

/** The first worker gets `load`, and the other three offer twice the limit between them. */
function besideFlood(load: Load, priority: Priority): Load[][] {
  const perSecond = (2 * CALLS_PER_SECOND) / (WORKERS - 1);
  const flood = { keys: ['flood'], perSecond, call: { priority, inputTokens: CALL_TOKENS } };
  return [[load], ...Array.from({ length: WORKERS - 1 }, () => [flood])];
}

function assertBacklog(records: readonly CallRecord[], key: string, ...times: number[]): void {
  for (const time of times) assert.ok(waitingAt(callsOf(records, key), time).length > 0, `'${key}' had no waiters.`);
}

export interface Waits {
  readonly calls: number;
  /** The calls that were still waiting at the end. Their waits count until then, which is over a second. */
  readonly unserved: number;
  readonly medianMs: number;
  readonly p99Ms: number;
  readonly longestMs: number;
}

async function waitsInFlood(fleet: Fleet, settings: QueueSettings, load: Load, priority: Priority): Promise<Waits> {
  const { records, span } = await contend(fleet, settings, TOKEN_LIMIT, besideFlood(load, priority), (startAt) =>
    pauseUntil(startAt + WARM_UP_MS + settings.durationMs + TAIL_MS),
  );
  const measured = { from: span.from + WARM_UP_MS, to: span.to - TAIL_MS };
  assertBacklog(records, 'flood', measured.from, span.to);
  const calls = callsOf(records, load.keys[0]!).filter(({ arrivedAt }) => isWithin(arrivedAt, measured));
  assert.ok(calls.length > 0, 'No call arrived during the flood.');
  const waits = calls.map(({ arrivedAt, admittedAt }) => Math.min(admittedAt, span.to) - arrivedAt);
  return {
    calls: calls.length,
    unserved: waitingAt(calls, span.to).length,
    medianMs: quantile(waits, 0.5),
    p99Ms: quantile(waits, 0.99),
    longestMs: Math.max(...waits),
  };
}

/**
 * Critical calls ask for half the limit, which is more than their process would get by taking turns. They are larger
 * than the flood's, so they cannot win a race for the refill by luck.
 */
export function criticalWaits(fleet: Fleet, settings: QueueSettings): Promise<Waits> {
  const call = { priority: 'critical', inputTokens: 2 * CALL_TOKENS } as const;
  return waitsInFlood(fleet, settings, { keys: ['critical'], perSecond: CALLS_PER_SECOND / 4, call }, 'low');
}

/** A quiet tenant asks for a tenth of the limit. Its calls too are larger than the flood's. */
export function quietWaits(fleet: Fleet, settings: QueueSettings): Promise<Waits> {
  const call = { priority: 'low', inputTokens: 5 * CALL_TOKENS } as const;
  return waitsInFlood(fleet, settings, { keys: ['quiet'], perSecond: CALLS_PER_SECOND / 50, call }, 'low');
}

/** Each tenant's workers, and the size of its calls where sizes differ. */
const TENANTS = [
  { key: 'A', workers: [0, 1, 2, 3], tokens: 50 },
  { key: 'B', workers: [1, 2], tokens: 200 },
  { key: 'C', workers: [3], tokens: 100 },
];

export interface Shares {
  /** The shares of A, B and C, which add up to 1. */
  readonly shares: number[];
  /** How far the furthest is from an equal share, as a fraction of that share. */
  readonly deviation: number;
}

/** Each of three tenants offers the whole limit. With `'tokens'`, their calls differ in size and shares are by tokens. */
export async function fairShares(
  fleet: Fleet,
  settings: QueueSettings & { readonly unit: 'requests' | 'tokens' },
): Promise<Shares> {
  const { unit, durationMs } = settings;
  const limit = unit === 'tokens' ? TOKEN_LIMIT : { unit, amount: CALLS_PER_SECOND };
  const loads = Array.from({ length: WORKERS }, (_, worker) =>
    TENANTS.filter(({ workers }) => workers.includes(worker)).map(({ key, workers, tokens }): Load => {
      const load = { keys: [key], perSecond: limit.amount / workers.length };
      return unit === 'tokens' ? { ...load, perSecond: load.perSecond / tokens, call: { inputTokens: tokens } } : load;
    }),
  );
  const { records, span } = await contend(fleet, settings, limit, loads, (startAt) =>
    pauseUntil(startAt + WARM_UP_MS + durationMs),
  );
  const admitted = admittedIn(records, { ...span, from: span.from + WARM_UP_MS });
  assert.ok(admitted.length > 0, 'Nothing was admitted.');
  for (const { key } of TENANTS) assertBacklog(records, key, span.to);
  const amounts = TENANTS.map(({ key }) => amountOf(callsOf(admitted, key), unit));
  const shares = amounts.map((amount) => amount / sum(amounts));
  return { shares, deviation: Math.max(...shares.map((share) => Math.abs(share * TENANTS.length - 1))) };
}

export interface HoldUp {
  /** The time until the others have the limit's full rate, or their longest time without an admission if that is more. */
  readonly heldUpMs: number;
  /** The share of admissions that the worker had just before it froze. */
  readonly shareBefore: number;
  /** The share of the limit that the others used while it was frozen. */
  readonly shareDuring: number;
}

/** A worker with a backlog of critical calls is frozen for the duration, while the others have low-priority waiters. */
export async function frozenWorker(fleet: Fleet, settings: QueueSettings): Promise<HoldUp> {
  const call = { priority: 'critical', inputTokens: CALL_TOKENS } as const;
  const loads = besideFlood({ keys: ['critical'], perSecond: 2 * CALLS_PER_SECOND, call }, 'low');
  const frozen = { from: 0, to: 0 };
  const { records, span } = await contend(fleet, settings, TOKEN_LIMIT, loads, async (startAt) => {
    const worker = fleet.workers[0]!;
    await pauseUntil(startAt + WARM_UP_MS);
    worker.signal('SIGSTOP');
    frozen.from = now();
    await pauseUntil(frozen.from + settings.durationMs);
    frozen.to = now();
    worker.signal('SIGCONT');
  });
  assertBacklog(records, 'critical', frozen.from);
  assertBacklog(records, 'flood', frozen.from, frozen.to);
  const flood = callsOf(records, 'flood');
  const before = admittedIn(records, { from: span.from, to: frozen.from });
  return {
    heldUpMs: Math.max(msUntilFullRate(flood, frozen, CALLS_PER_SECOND), longestGapMs(flood, frozen)),
    shareBefore: callsOf(before, 'critical').length / before.length,
    shareDuring: shareOfRate(flood, frozen, TOKEN_LIMIT),
  };
}

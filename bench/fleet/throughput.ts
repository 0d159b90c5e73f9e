/** Scenarios for how much of a limit a queue can use. */

import assert from 'node:assert/strict';
import { contend, type QueueSettings, type SharedLimit, shareOfRate } from './contention.js';
import { type Span, sum, waitingAt } from './figures.js';
import { type Fleet, WORKERS } from './fleet.js';
import { pauseUntil } from './time.js';
import type { CallRecord } from './traffic.js';

const CALLS_PER_SECOND = 200;
const CALL_TOKENS = 100;
const CALL_MS = 500;
const SLOTS = 50;

/** Each limit, with the calls a second that it has room for. */
const LIMITS = {
  requests: { amount: CALLS_PER_SECOND, perSecond: CALLS_PER_SECOND, callMs: 0 },
  tokens: { amount: CALLS_PER_SECOND * CALL_TOKENS, perSecond: CALLS_PER_SECOND, callMs: 0 },
  concurrency: { amount: SLOTS, perSecond: (SLOTS * 1000) / CALL_MS, callMs: CALL_MS },
};

export interface Utilization {
  /** The share of the limit that was used, from 0 to 1. */
  readonly share: number;
  readonly measuredRoundTripMs: number;
}

/** A slot is in use from the moment that its caller has the lease until the caller settles. */
function shareOfSlots(records: readonly CallRecord[], { from, to }: Span): number {
  const heldMs = records.map(({ admittedAt, settledAt }) => Math.min(settledAt, to) - Math.max(admittedAt, from));
  const share = sum(heldMs.filter((ms) => ms > 0)) / (SLOTS * (to - from));
  assert.ok(share <= 1, 'More calls ran at once than the limit allows.');
  return share;
}

/** Every worker has a tenant of its own, and together they offer twice what the limit has room for. */
export async function utilization(
  fleet: Fleet,
  settings: QueueSettings & { readonly unit: SharedLimit['unit'] },
): Promise<Utilization> {
  const { unit } = settings;
  const { amount, perSecond, callMs } = LIMITS[unit];
  const load = { perSecond: (2 * perSecond) / WORKERS, callMs, call: { inputTokens: CALL_TOKENS } };
  const loads = Array.from({ length: WORKERS }, (_, index) => [{ ...load, keys: [`tenant-${index}`] }]);
  const { records, span, measuredRoundTripMs } = await contend(fleet, settings, { unit, amount }, loads);
  // The first calls find free slots without queueing, so the count starts when they have ended.
  const share =
    unit === 'concurrency'
      ? shareOfSlots(records, { ...span, from: span.from + 2 * CALL_MS })
      : shareOfRate(records, span, { unit, amount });
  return { share, measuredRoundTripMs };
}

export interface Drain extends Utilization {
  /** The calls that had waited over 250 ms, a second after the queue should have been empty. */
  readonly leftWaiting: number;
}

/** One worker offers half the limit's rate, and a burst that takes the whole duration to drain at the full rate. */
export async function drain(fleet: Fleet, settings: QueueSettings): Promise<Drain> {
  const { durationMs } = settings;
  const limit = { unit: 'requests', amount: CALLS_PER_SECOND } as const;
  const perSecond = CALLS_PER_SECOND / 2;
  const load = { keys: ['tenant'], perSecond, burst: Math.ceil((perSecond * durationMs) / 1000) };
  const { records, span, measuredRoundTripMs } = await contend(fleet, settings, limit, [[load]], (startAt) =>
    pauseUntil(startAt + durationMs + 1000),
  );
  return {
    share: shareOfRate(records, { ...span, to: span.from + durationMs }, limit),
    leftWaiting: waitingAt(records, span.to).filter(({ arrivedAt }) => arrivedAt < span.to - 250).length,
    measuredRoundTripMs,
  };
}

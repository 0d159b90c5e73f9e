import type { Usage } from '@tokenweir/llm';
import { countsTokens } from '../limits/options.js';
import type { MeterStatus } from '../meters/entry.js';
import type { MeteredLease } from './lease.js';

/** Holds are learned only once a limit has less than this share of its size left. Until then their size does not matter. */
const PRESSURE_ROOM = 0.95;

export function isWellUsed({ entry: { quota }, room }: MeterStatus): boolean {
  return room < quota.size * PRESSURE_ROOM && countsTokens(quota.unit);
}

/** Tells the hold estimator what a lease really used. */
export function learnFrom({ engine, request, waitedMs }: MeteredLease, usage: Usage, now: number): void {
  // A call that failed says nothing of how long replies are.
  if (usage.outputTokens === 0 && request.maxOutputTokens !== 0) return;
  const durationMs = now - request.arrivedAt - waitedMs;
  const observation = { estimatedInput: request.inputTokens, usage, durationMs, endedAt: now };
  engine.holdEstimator.learn(request.caller, request.maxOutputTokens, observation);
}

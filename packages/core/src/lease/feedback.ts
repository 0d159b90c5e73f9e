import type { Usage } from '@tokenweir/llm';
import type { AdmissionRequest } from '../admission-request.js';
import { countsTokens, countsUsage } from '../limits/options.js';
import type { MeterStatus } from '../meters/entry.js';
import type { MeteredLease } from './lease.js';
import { noteResponseSize, noteStoredSize, storedSizeOf } from './stored-responses.js';

/** Holds are learned only once a limit has less than this share of its size left. Until then their size does not matter. */
const PRESSURE_ROOM = 0.95;

export function isWellUsed({ entry: { quota }, room }: MeterStatus): boolean {
  return room < quota.size * PRESSURE_ROOM && countsTokens(quota.unit);
}

/** Tells the hold estimator what a lease really used. */
export function learnFromLease({ engine, request, waitedMs }: MeteredLease, usage: Usage, now: number): void {
  // A call that failed says nothing of how long replies are.
  if (usage.outputTokens === 0 && request.maxOutputTokens !== 0) return;
  const durationMs = now - request.arrivedAt - waitedMs;
  const observation = { estimatedInput: request.inputTokens, usage, durationMs, endedAt: now };
  engine.holdEstimator.learn(request.caller, request.maxOutputTokens, observation);
}

/** Notes the reported usage of one call, for the later calls whose use is unknown. A `durationMs` of 0 is not known. */
export function learnFromCall(call: AdmissionRequest, usage: Usage, durationMs: number): void {
  const { engine, hints } = call;
  // With no limit on usage, usage is read only if something listens, and a listener must change no charge.
  if (!call.entries.some(({ quota }) => countsUsage(quota.unit))) return;
  noteResponseSize(usage);
  if (hints.storedId !== undefined && storedSizeOf(hints.storedId) === undefined) {
    noteStoredSize(hints.storedId, Math.max(usage.inputTokens - call.inputTokens + hints.guessedTokens, 0));
  }
  if (hints.textKind && usage.inputTokens > 0) engine.calibration.learn(call, usage.inputTokens);
  if (usage.outputTokens === 0) return;
  const outputTokens = usage.outputTokens / hints.replies;
  const wasCapped = usage.outputTokens >= call.sentCap;
  engine.usualReplies.forModel(call).learn(outputTokens, wasCapped, durationMs);
  // A look-up by key takes time, which is worth it only where a wrong guess costs money.
  if (call.budgets) engine.usualReplies.forKey(call).learn(outputTokens, wasCapped, durationMs);
}

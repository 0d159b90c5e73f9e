/** The one place that decides what a call is charged. Use that was not reported is charged as it was probably billed. */

import { limitsOf, type Outcome, type ReportedUsage, type Usage } from '@tokenweir/llm';
import { expectedUsage } from '../admission/hold-size.js';
import { type CallFacts, likelyInput, usualOutput } from '../call-facts.js';
import { CallRecord } from './call-record.js';
import type { Reservation } from './reservation.js';
import { NO_USAGE, usageOf } from './usage.js';

/** How fast a model reasons before its answer begins. Most models are within a factor of two of this. */
const SILENT_TOKENS_PER_MS = 75 / 1000;

/** The record to charge for the call that `reservation` was made for. */
export function recordOf(outcome: Outcome, seenBy: CallRecord['seenBy'], reservation: Reservation): CallRecord {
  const { call, entries } = reservation;
  switch (outcome.kind) {
    case 'reported':
      return new CallRecord(seenBy, completed(outcome.usage, call), 'report', reservation);
    case 'failed':
      return new CallRecord(seenBy, NO_USAGE, 'estimate', reservation);
    case 'unseen':
      return usualReply(seenBy, reservation, reservation.outputTokens);
    case 'background': {
      const held = Math.max(0, ...entries.map(({ limit, outputTokens }) => (limit.isShadow ? 0 : outputTokens)));
      const usage = { ...expectedUsage(likelyInput(call), held, call.hints), id: outcome.id };
      return new CallRecord(seenBy, usage, 'hold', reservation);
    }
    case 'unreported': {
      const soFar = outcome.soFar && completed(outcome.soFar, call);
      const outputTokens = outcome.outputTokens + silentOutput(reservation, outcome.outputTokens, outcome.silentMs);
      // The provider's figure stands unless the stream clearly went on after it.
      if (soFar && !outcome.fees && outputTokens <= soFar.outputTokens * 2)
        return new CallRecord(seenBy, soFar, 'report', reservation);
      const known = soFar ?? { ...NO_USAGE, ...call.hints.units, ...outcome.served, inputTokens: likelyInput(call) };
      return new CallRecord(
        seenBy,
        { ...outcome.fees, ...known, outputTokens: Math.max(outputTokens, known.outputTokens) },
        'estimate',
        reservation,
      );
    }
  }
}

/** The record to charge for a call that was only watched. It held no output, and nothing waits for a poll of it. */
export function recordOfWatched(outcome: Outcome, reservation: Reservation): CallRecord {
  const isUnseen = outcome.kind === 'unseen' || outcome.kind === 'background';
  return isUnseen ? usualReply('upstream', reservation, Infinity) : recordOf(outcome, 'upstream', reservation);
}

function usualReply(seenBy: CallRecord['seenBy'], reservation: Reservation, heldTokens: number): CallRecord {
  const { call, sentCap } = reservation;
  const usage = expectedUsage(likelyInput(call), usualOutput(call, sentCap, heldTokens), call.hints);
  return new CallRecord(seenBy, usage, 'estimate', reservation);
}

/** What a reply leaves out of its usage is taken from its request. */
function completed(usage: ReportedUsage, call: CallFacts): Usage {
  const { units } = call.hints;
  return usageOf(units ? { ...units, ...usage } : usage, likelyInput(call));
}

/** Whether a later outcome of a call, with its record, says more than the `earlier` record did. */
export function replaces(outcome: Outcome, record: CallRecord, earlier: CallRecord): boolean {
  if (earlier.basis === 'hold') return record.basis !== 'hold';
  const hasSeenMore = outcome.kind === 'unreported' && record.tokens > earlier.tokens;
  return earlier.isEstimate && (!record.isEstimate || hasSeenMore);
}

/** The reasoning that a model did before its answer began, within what its cap leaves beside the output that was seen. */
function silentOutput({ call: { caller, hints }, sentCap }: Reservation, seenTokens: number, silentMs: number): number {
  const { reasonsUnseen, reasonsPastCap, maxOutputTokens } = limitsOf(caller.model);
  if (!reasonsUnseen && !hints.thinks) return 0;
  const most = Math.min(
    reasonsPastCap || hints.isModelUnconfirmed ? Infinity : sentCap,
    maxOutputTokens * hints.replies,
  );
  return Math.max(Math.floor(Math.min(silentMs * SILENT_TOKENS_PER_MS * hints.replies, most - seenTokens)), 0);
}

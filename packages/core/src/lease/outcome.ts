/** The one place that decides what a call is charged. Use that was not reported is charged as it was probably billed. */

import { DEFAULT_OUTPUT_TOKENS, limitsOf, type ReportedUsage, type Usage } from '@tokenweir/llm';
import type { AdmissionRequest } from '../admission-request.js';
import type { LimitEntry } from '../meters/entry.js';
import { CallRecord } from './call-record.js';
import type { FurtherCall } from './further-call.js';
import { expectedUsage, reservedOutput } from './hold-size.js';
import { storedSizeOf } from './stored-responses.js';
import { NO_USAGE, usageOf } from './usage.js';

/** What is known of how a call ended. */
export type Outcome =
  /** The provider reported its usage. */
  | { readonly kind: 'reported'; readonly usage: ReportedUsage; readonly durationMs: number }
  /** It got an error before any output, which providers do not bill. */
  | { readonly kind: 'failed' }
  /** Its reply went by, whole or in part, with no final usage. `silentMs` is the time before its answer began. */
  | {
      readonly kind: 'unreported';
      readonly outputTokens: number;
      readonly silentMs: number;
      readonly wasCut: boolean;
      readonly soFar?: ReportedUsage;
      readonly served?: Pick<Usage, 'model' | 'tier'>;
    }
  /** It carries on at the provider, which will give its usage to a poll of `id`. */
  | { readonly kind: 'background'; readonly id: string | undefined }
  /** Nobody saw its reply. */
  | { readonly kind: 'unseen' };

export const FAILED: Outcome = { kind: 'failed' };
export const UNSEEN: Outcome = { kind: 'unseen' };

/** The speed of a model whose replies have not been timed yet. Most models are within a factor of two of it. */
const DEFAULT_TOKENS_PER_MS = 75 / 1000;

/** The record to charge for `call`, which was admitted with `entries`. */
export function recordOf(
  outcome: Outcome,
  seenBy: CallRecord['seenBy'],
  call: AdmissionRequest,
  entries: readonly LimitEntry[],
): CallRecord {
  const record = (usage: Usage, basis: CallRecord['basis']): CallRecord =>
    new CallRecord(seenBy, usage, basis, call, entries);
  // What a reply leaves out of its usage is taken from its request.
  const { units } = call.hints;
  const reported = (usage: ReportedUsage): Usage => usageOf(units ? { ...units, ...usage } : usage, likelyInput(call));
  switch (outcome.kind) {
    case 'reported':
      return record(reported(outcome.usage), 'report');
    case 'failed':
      return record(NO_USAGE, 'estimate');
    case 'unseen':
      return record(expectedUsage(likelyInput(call), usualOutput(call, entries), call.hints), 'estimate');
    case 'background': {
      const held = Math.max(0, ...entries.map(({ limit, outputTokens }) => (limit.isShadow ? 0 : outputTokens)));
      return record({ ...expectedUsage(likelyInput(call), held, call.hints), id: outcome.id }, 'hold');
    }
    case 'unreported': {
      const soFar = outcome.soFar && reported(outcome.soFar);
      const outputTokens = outcome.outputTokens + silentOutput(call, outcome.outputTokens, outcome.silentMs);
      // The provider's figure stands unless the stream clearly went on after it.
      if (soFar && outputTokens <= soFar.outputTokens * 2) return record(soFar, 'report');
      return record(
        { ...(soFar ?? { ...NO_USAGE, ...units, ...outcome.served, inputTokens: likelyInput(call) }), outputTokens },
        'estimate',
      );
    }
  }
}

/** Whether the call failed, or its reply did not come whole. */
export function isUnanswered(outcome: Outcome): boolean {
  return outcome.kind === 'unreported' ? outcome.wasCut : outcome.kind === 'failed' || outcome.kind === 'unseen';
}

/** Whether a later outcome of a call, with its record, says more than the `earlier` record did. */
export function replaces(outcome: Outcome, record: CallRecord, earlier: CallRecord): boolean {
  if (earlier.basis === 'hold') return record.basis !== 'hold';
  const hasSeenMore = outcome.kind === 'unreported' && record.tokens > earlier.tokens;
  return earlier.isEstimate && (!record.isEstimate || hasSeenMore);
}

/** A lease's calls as replies that nobody saw: one for each extension, and one for what they have left of its own. */
export function unseenRecords(
  request: AdmissionRequest,
  entries: readonly LimitEntry[],
  extensions: Iterable<FurtherCall> | undefined,
): CallRecord[] {
  const own = recordOf(UNSEEN, 'handler', request, entries);
  const records = extensions
    ? Array.from(extensions, (call) => recordOf(UNSEEN, 'handler', call, call.wholeEntries))
    : [];
  if (records.length === 0) return [own];
  const tokensLeft = records.reduce((left, { tokens }) => left - tokens, own.tokens);
  if (tokensLeft <= 0) return records;
  const inputLeft = records.reduce((left, { usage }) => left - usage.inputTokens, own.usage.inputTokens);
  const input = Math.min(Math.max(inputLeft, 0), tokensLeft);
  const rest = expectedUsage(input, tokensLeft - input, request.hints);
  return [new CallRecord('handler', rest, 'estimate', request, entries), ...records];
}

/** The estimate, with the real size of any stored input in place of its allowance. */
export function likelyInput({ inputTokens, hints }: AdmissionRequest): number {
  const stored = storedSizeOf(hints.storedId);
  return stored === undefined ? inputTokens : Math.max(inputTokens - hints.guessedTokens, 0) + stored;
}

/** What like calls have produced, within the call's cap. Before any has been seen, it is no more than was held. */
export function usualOutput(call: AdmissionRequest, entries: readonly LimitEntry[] | undefined): number {
  const { replies, isUnestimated } = call.hints;
  if (isUnestimated) return 0;
  const output = call.usualReplyTokens
    ? Math.round(call.usualReplyTokens * replies)
    : Math.min(DEFAULT_OUTPUT_TOKENS * replies, entries ? reservedOutput(entries) : Infinity);
  return Math.min(output, call.sentCap);
}

/** The reasoning that a model did before its answer began, within what its cap leaves beside the output that was seen. */
function silentOutput(call: AdmissionRequest, seenTokens: number, silentMs: number): number {
  const { reasonsUnseen, reasonsPastCap, maxOutputTokens } = limitsOf(call.caller.model);
  if (!reasonsUnseen && !call.hints.thinks) return 0;
  const tokensPerMs = call.engine.usualReplies.of(call)?.tokensPerMs ?? DEFAULT_TOKENS_PER_MS;
  const most = Math.min(
    reasonsPastCap || call.hints.isModelUnconfirmed ? Infinity : call.sentCap,
    maxOutputTokens * call.hints.replies,
  );
  return Math.max(Math.floor(Math.min(silentMs * tokensPerMs * call.hints.replies, most - seenTokens)), 0);
}

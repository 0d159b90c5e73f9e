import {
  type CallSize,
  DEFAULT_OUTPUT_TOKENS,
  type Hints,
  type PricedCall,
  type Pricing,
  storedSizeOf,
} from '@tokenweir/llm';
import type { Caller, Priority } from './call.js';

/**
 * A checked call. It says who is calling and how large the call is, and never changes.
 *
 * `maxOutputTokens` is the cap that the call states, as a total over its replies.
 */
export interface CallFacts extends PricedCall {
  readonly caller: Caller;
  readonly priority: Priority;
  readonly weight: number;
  /** The input as it was given or counted, and as it is expected to be after what has been learned of such counts. */
  readonly countedTokens: number;
  readonly inputTokens: number;
  /** How much of the input the provider is expected to read from its cache. */
  readonly cachedTokens: number;
  readonly maxOutputTokens: number | undefined;
  readonly hints: Hints;
  /** The usual length of like replies, or 0. It is fixed on arrival, so that the order of later reports cannot matter. */
  readonly usualReplyTokens: number;
  readonly pricing: Pricing;
}

/** The estimate, with the real size of any stored input in place of its allowance. */
export function likelyInput({ inputTokens, hints }: CallFacts): number {
  const stored = storedSizeOf(hints.storedId);
  return stored === undefined ? inputTokens : Math.max(inputTokens - hints.guessedTokens, 0) + stored;
}

/** What like calls have produced, within `cap`. Before any has been seen, it is no more than `heldTokens`. */
export function usualOutput({ usualReplyTokens, hints }: CallFacts, cap: number, heldTokens: number): number {
  if (hints.isUnestimated) return 0;
  const output = usualReplyTokens
    ? Math.round(usualReplyTokens * hints.replies)
    : Math.min(DEFAULT_OUTPUT_TOKENS * hints.replies, heldTokens);
  return Math.min(output, cap);
}

/** The size that the call was given with. */
export function sizeOf({ modelId, provider, countedTokens, maxOutputTokens, hints }: CallFacts): CallSize {
  // A prompt that is all text has no guess in it, but for what has been learned.
  const given = hints.textKind ? { ...hints, guessedTokens: 0 } : hints;
  return { model: modelId, provider, inputTokens: countedTokens, maxOutputTokens, hints: given };
}

import { costOf, DEFAULT_OUTPUT_TOKENS, dearestOutputOf, limitsOf, storedSizeOf, type Tariff } from '@tokenweir/llm';
import { type CallFacts, likelyInput, usualOutput } from '../call-facts.js';
import type { Unit } from '../limits/options.js';
import { expectedUsage, tariffFor } from './hold-size.js';

/** A reply with a smaller cap than this is not worth asking for. */
const LEAST_USEFUL_CAP = 256;
/** The longest reply that is provided for at the fallback price, if the call can be given a cap. */
const UNPRICED_REPLY = 32_768;

/** What a call can come to on one meter, in picodollars or in tokens. A cap is the most output of each of its replies. */
export interface WorstCase {
  /** The price of the input whose size is known. */
  readonly input: number;
  /** The most that can be spent unseen: on the rest of its input, and on reasoning that its cap does not bind. */
  readonly unseen: number;
  /** The price of one token of cap. */
  readonly perToken: number;
  /** Its stated cap, or the most that the model can produce if that is less. */
  readonly cap: number;
  /** Whether that cap is left alone for as long as the budget can pay for it, and not lowered to make room for others. */
  readonly keepsCap: boolean;
  /** The largest cap that may be written into it in place of that one. */
  readonly mostLoweredCap: number;
  /** The smallest cap that it can be served with. */
  readonly leastCap: number;
  /** What it will probably cost. */
  readonly usual: number;
}

const NOTHING: WorstCase = {
  input: 0,
  unseen: 0,
  perToken: 0,
  cap: 0,
  keepsCap: true,
  mostLoweredCap: 0,
  leastCap: 0,
  usual: 0,
};

/** What a meter counts: the prices of a call, or some of its tokens. */
type Scale = Tariff | 'tokens' | 'outputTokens';

function amountOf(scale: Scale, { hints }: CallFacts, input: number, output: number): number {
  if (typeof scale === 'object') return costOf(expectedUsage(input, output, hints), scale);
  return scale === 'tokens' ? input + output : output;
}

/** It is `undefined` for a call that is free in that unit. */
export function worstCaseOf(call: CallFacts, unit: Unit): WorstCase | undefined {
  const { inputTokens, maxOutputTokens, hints } = call;
  const scale = unit === 'usd' ? tariffFor(call) : (unit as 'tokens' | 'outputTokens');
  if (scale === 'free' || hints.isFree) return undefined;
  if (scale === 'empty') return NOTHING;
  const tariff = typeof scale === 'object' ? scale : undefined;
  const limits = limitsOf(call.caller.model);

  const storedTokens = hints.storedId === undefined ? 0 : storedSizeOf(hints.storedId);
  const knownTokens = Math.max(inputTokens - hints.guessedTokens, 0) + (storedTokens ?? 0);
  const unseenTokens = storedTokens === undefined ? Infinity : hints.guessedTokens + hints.excessTokens;
  const mostTokens = Math.max(Math.min(knownTokens + unseenTokens, limits.contextTokens), knownTokens);
  const input = amountOf(scale, call, knownTokens, 0);
  const unseenInput = mostTokens === knownTokens ? 0 : amountOf(scale, call, mostTokens, 0) - input;

  // The fallback price is so high that a shorter reply at that price covers a long one at a real price.
  const isGuess = maxOutputTokens === undefined && tariff?.source === 'fallback';
  const guess = hints.canWriteCap ? UNPRICED_REPLY : DEFAULT_OUTPUT_TOKENS;
  const stated = (maxOutputTokens ?? Infinity) / hints.replies;
  const cap = Math.min(stated, limits.maxOutputTokens, isGuess ? guess : Infinity);
  const mostLoweredCap = maxOutputTokens === undefined && hints.canWriteCap ? limits.addedCap : cap;
  const mustKeepCap = maxOutputTokens !== undefined && !hints.canWriteCap;
  const contextTokens = hints.tier === 'batch' ? mostTokens / hints.replies : mostTokens;
  const perToken = (tariff ? dearestOutputOf(tariff, contextTokens) : 1) * hints.replies;
  return {
    input,
    unseen: unseenInput + (limits.reasonsPastCap ? (limits.maxOutputTokens - cap) * perToken : 0),
    perToken,
    cap,
    // A cap that may be far below what the model can produce is a last resort.
    keepsCap: maxOutputTokens !== undefined || (mostLoweredCap < cap && !isGuess),
    mostLoweredCap,
    leastCap: mustKeepCap ? cap : Math.min(cap, Math.max(LEAST_USEFUL_CAP, hints.thinkingCap)),
    usual: amountOf(scale, call, likelyInput(call), usualOutput(call, maxOutputTokens ?? Infinity, Infinity)),
  };
}

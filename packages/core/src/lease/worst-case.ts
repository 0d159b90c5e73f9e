import { costOf, DEFAULT_OUTPUT_TOKENS, dearestOutputOf, limitsOf } from '@tokenweir/llm';
import type { AdmissionRequest } from '../admission-request.js';
import type { Unit } from '../limits/options.js';
import { expectedUsage, tariffFor } from './hold-size.js';
import { likelyInput, usualOutput } from './outcome.js';
import { storedSizeOf } from './stored-responses.js';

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

/** What a meter charges for a call's tokens. */
interface Scale {
  priceOf(input: number, output?: number): number;
  /** The most that a token of output can come to, after that much input. */
  dearestOutput(input: number): number;
  /** Whether its prices are so high that a shorter reply covers a long one at a real price. */
  readonly isFallback: boolean;
}

function scaleOf(call: AdmissionRequest, unit: Unit): Scale | undefined {
  const { hints } = call;
  if (hints.isFree) return undefined;
  if (unit !== 'usd') {
    const priceOf = (input: number, output = 0): number => (unit === 'tokens' ? input + output : output);
    return { priceOf, dearestOutput: () => 1, isFallback: false };
  }
  const tariff = tariffFor(call);
  if (tariff === 'empty' || tariff === 'free') return undefined;
  return {
    priceOf: (input, output = 0) => costOf(expectedUsage(input, output, hints), tariff),
    dearestOutput: (input) => dearestOutputOf(tariff, input),
    isFallback: tariff.source === 'fallback',
  };
}

/** It is `undefined` for a call that comes to nothing in that unit. */
export function worstCaseOf(call: AdmissionRequest, unit: Unit): WorstCase | undefined {
  const scale = scaleOf(call, unit);
  if (!scale) return undefined;
  const { priceOf } = scale;
  const { inputTokens, maxOutputTokens, hints } = call;
  const limits = limitsOf(call.caller.model);

  const storedTokens = hints.storedId === undefined ? 0 : storedSizeOf(hints.storedId);
  const knownTokens = Math.max(inputTokens - hints.guessedTokens, 0) + (storedTokens ?? 0);
  const unseenTokens = storedTokens === undefined ? Infinity : hints.guessedTokens + hints.excessTokens;
  const mostTokens = Math.max(Math.min(knownTokens + unseenTokens, limits.contextTokens), knownTokens);

  const isGuess = maxOutputTokens === undefined && scale.isFallback;
  const stated = (maxOutputTokens ?? Infinity) / hints.replies;
  const guess = hints.canWriteCap ? UNPRICED_REPLY : DEFAULT_OUTPUT_TOKENS;
  const cap = Math.min(stated, limits.maxOutputTokens, isGuess ? guess : Infinity);
  const mostLoweredCap = maxOutputTokens === undefined && hints.canWriteCap ? limits.addedCap : cap;
  const mustKeepCap = maxOutputTokens !== undefined && !hints.canWriteCap;
  const perToken =
    scale.dearestOutput(hints.tier === 'batch' ? mostTokens / hints.replies : mostTokens) * hints.replies;
  return {
    input: priceOf(knownTokens),
    unseen:
      priceOf(mostTokens) -
      priceOf(knownTokens) +
      (limits.reasonsPastCap ? (limits.maxOutputTokens - cap) * perToken : 0),
    perToken,
    cap,
    // A cap that may be far below what the model can produce is a last resort.
    keepsCap: maxOutputTokens !== undefined || (mostLoweredCap < cap && !isGuess),
    mostLoweredCap,
    leastCap: mustKeepCap ? cap : Math.min(cap, Math.max(LEAST_USEFUL_CAP, hints.thinkingCap)),
    usual: priceOf(likelyInput(call), usualOutput(call, undefined)),
  };
}

import { invalid } from '@tokenweir/common';
import {
  type CallSize,
  type Hints,
  NO_HINTS,
  noteResponseSize,
  noteStoredSize,
  type Pricing,
  storedSizeOf,
  type Usage,
} from '@tokenweir/llm';
import { type Call, callerOf, priorityOf, providerOf, quantity, weightOf } from '../call.js';
import type { CallFacts } from '../call-facts.js';
import type { LimitEntry } from '../meters/entry.js';
import { ByKey, Lesson } from './by-key.js';
import { Calibration } from './calibration.js';
import { HoldEstimator } from './hold-estimator.js';
import { UsualReplies } from './usual-replies.js';

const UNESTIMATED: Hints = { ...NO_HINTS, isUnestimated: true, isFree: true, isModelUnconfirmed: true };

/** A call with no estimate still has to be allowed the models that it names. */
function unestimated({ otherModels }: Hints = NO_HINTS): Hints {
  return otherModels.length === 0 ? UNESTIMATED : { ...UNESTIMATED, otherModels };
}

/** A call as it was sent: the meters that it counts on, and the cap that its provider got. */
interface SentCall {
  readonly call: CallFacts;
  readonly entries: readonly LimitEntry[];
  readonly sentCap: number;
}

class CachedPrompt extends Lesson {
  tokens = 0;
}

/** Says what a call will probably use, from what earlier calls have reported. */
export class Forecast {
  readonly pricing: Pricing;
  readonly holds: HoldEstimator = new HoldEstimator();
  readonly #usualReplies = new UsualReplies();
  readonly #calibration = new Calibration();
  /** The input of each key's latest call that used a cache. It is kept only under a limit that leaves cache reads out. */
  #caches: ByKey<CachedPrompt> | undefined;

  constructor(pricing: Pricing) {
    this.pricing = pricing;
  }

  /** Checks a call, and adds what has been learned of its like. */
  factsOf(call: Call & CallSize, now: number): CallFacts {
    const caller = callerOf(call);
    const countedTokens = quantity('inputTokens', call.inputTokens) ?? 0;
    const maxOutputTokens = quantity('maxOutputTokens', call.maxOutputTokens);
    if (call.estimate) throw invalid('estimate', 'false, or left out', call.estimate);
    const hints = call.estimate === false ? unestimated(call.hints) : (call.hints ?? NO_HINTS);
    const inputTokens = hints.textKind ? this.#calibration.correct(caller, hints, countedTokens) : countedTokens;
    const cached = this.#caches?.find(caller.key, caller.model, undefined)?.tokens ?? 0;
    return {
      at: now,
      caller,
      priority: priorityOf(call.priority),
      weight: weightOf(call.weight),
      modelId: call.model,
      provider: providerOf(call.provider),
      countedTokens,
      inputTokens,
      // A conversation only grows, so a shorter prompt is another one.
      cachedTokens: cached <= inputTokens ? cached : 0,
      maxOutputTokens,
      // What was added is a guess, which must not make the call too large.
      hints: inputTokens > countedTokens ? { ...hints, guessedTokens: inputTokens - countedTokens } : hints,
      usualReplyTokens: this.#usualReplies.tokensFor(caller, maxOutputTokens),
      pricing: this.pricing,
    };
  }

  /** Notes the usage that was reported for one call. */
  learn({ call, entries, sentCap }: SentCall, usage: Usage): void {
    const { caller, hints, maxOutputTokens } = call;
    noteResponseSize(usage);
    if (hints.storedId !== undefined && storedSizeOf(hints.storedId) === undefined) {
      noteStoredSize(hints.storedId, Math.max(usage.inputTokens - call.inputTokens + hints.guessedTokens, 0));
    }
    if (hints.textKind && usage.inputTokens > 0)
      this.#calibration.learn(caller, hints, call.countedTokens, usage.inputTokens);
    if (usage.cacheReadTokens + usage.cacheWriteTokens > 0 && entries.some(({ limit }) => !limit.countCached)) {
      this.#caches ??= new ByKey(() => new CachedPrompt());
      this.#caches.use(caller.key, caller.model, undefined).tokens = usage.inputTokens;
    }
    if (usage.outputTokens === 0) return;
    const outputTokens = usage.outputTokens / hints.replies;
    const wasCapped = usage.outputTokens >= sentCap;
    this.#usualReplies.forModel(caller, maxOutputTokens).learn(outputTokens, wasCapped);
    // A look-up by key takes time, which is worth it only where a wrong guess costs money.
    if (entries.some(isOnHardStop)) this.#usualReplies.forKey(caller, maxOutputTokens).learn(outputTokens, wasCapped);
  }
}

const isOnHardStop = ({ limit }: LimitEntry): boolean => limit.isHardStop;

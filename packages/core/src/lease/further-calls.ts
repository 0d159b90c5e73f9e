import { type CallSize, NO_HINTS, type Usage } from '@tokenweir/llm';
import { type Call, modelOf, type Priority } from '../call.js';
import type { CallFacts } from '../call-facts.js';
import type { Abortable } from '../queue/scheduler.js';
import type { Reservation } from './reservation.js';

/** The calls of one lease that have been admitted since it was, and have not ended. */
export class FurtherCalls {
  /** Those that came from `extend`, oldest first. They may never be reported. */
  readonly extensions: Set<Reservation> = new Set();
  /** Those of `upstream`, which are sure to end. */
  readonly running: Set<Reservation> = new Set();
  latestExtension: Reservation | undefined;
  /** Whether `upstream` has ever had a paid call admitted. */
  hasSeenCall = false;
  /** Aborts the calls of `extend` that have been made so far, if they are waiting. */
  #cancellation: AbortController | undefined;

  /** The extension that a call to `model` was most likely made under. */
  extensionFor(model: string | undefined): Reservation | undefined {
    if (model !== undefined) for (const each of this.extensions) if (each.call.caller.model === model) return each;
    return this.extensions.values().next().value;
  }

  /** The extension that has taken the place of the `first` reservation, if any has. */
  inPlaceOf(first: Reservation): Reservation | undefined {
    for (const each of this.extensions) if (first.isFor(each.call.caller.model)) return each;
    return undefined;
  }

  /** The signals are joined only when they are read, which is when the call has to wait. */
  cancellable(own: AbortSignal | undefined): Abortable {
    this.#cancellation ??= new AbortController();
    const cancellation = this.#cancellation;
    return {
      get signal() {
        return own ? AbortSignal.any([own, cancellation.signal]) : cancellation.signal;
      },
    };
  }

  /** Takes the waiting calls of `extend` out of the queue. Those of `upstream` are real calls, and go on. */
  abortExtensions(): void {
    const cancellation = this.#cancellation;
    this.#cancellation = undefined;
    cancellation?.abort(new DOMException('The lease was cancelled.', 'AbortError'));
  }
}

/** A further call, with what it takes from the request's own. */
export function callUnder(request: CallFacts, given: CallSize, priority: Priority | undefined): Call & CallSize {
  const { model, inputTokens, maxOutputTokens } = given;
  const isModelUnconfirmed = model === undefined && request.hints.isModelUnconfirmed;
  return {
    key: request.caller.key,
    labels: request.caller.labels,
    priority: priority ?? request.priority,
    weight: request.weight,
    model: model ?? request.modelId,
    provider: given.provider ?? request.provider,
    inputTokens,
    maxOutputTokens,
    hints: isModelUnconfirmed ? { ...(given.hints ?? NO_HINTS), isModelUnconfirmed } : given.hints,
  };
}

/** What a call that is given to `add` has in common with the call that room was made for. */
export function sizeOfAdded(
  { model }: Usage,
  { caller, modelId, provider, maxOutputTokens, hints }: CallFacts,
): CallSize {
  if (model !== undefined && modelOf(model) !== caller.model) return { model, provider, maxOutputTokens };
  const { tier, region, isModelUnconfirmed } = hints;
  return {
    model: modelId ?? model,
    provider,
    maxOutputTokens,
    hints: { ...NO_HINTS, tier, region, isModelUnconfirmed },
  };
}

import { AdmissionRequest, type CallSize } from './admission-request.js';
import { type Call, type Caller, callerOf } from './call.js';
import type { Engine } from './engine.js';
import type { Limit } from './limits/limit.js';
import { entryFor, onKnownTerms } from './meters/entry.js';

class LeastRequest extends AdmissionRequest {
  override resize(): void {
    this.entries = this.entries.map(onKnownTerms);
  }
}

/**
 * A request that takes nothing, and needs only the least that `call` could need once its size is known. If this one is
 * refused, so will the call be. A call without a model may turn out to name any.
 */
export function leastRequest(
  engine: Engine,
  call: Call & CallSize,
  limits: readonly Limit[],
  maxWaitMs: number,
): AdmissionRequest {
  const caller = callerOf(call);
  const isModelKnown = caller.model !== undefined;
  const sets = [{ caller, limits: isModelKnown ? limits : limits.filter((limit) => !readsModel(limit, caller)) }];
  const empty = { ...call, inputTokens: 0, maxOutputTokens: 0 };
  const request = new LeastRequest(engine, empty, sets, engine.clock.now(), maxWaitMs);
  const mayBeFree = (): boolean => !isModelKnown && !request.hints.isModelUnconfirmed && engine.hasFreeModel;
  request.entries = request.entries
    .filter(({ need, quota }) => need > 0 && !(quota.unit === 'usd' && mayBeFree()))
    .map(({ limit, quota }) => ({ ...entryFor(limit, caller, quota, 0), need: 1, leastNeed: 1 }));
  request.budgets = undefined;
  return request;
}

/** Whether the model decides if a limit covers this caller, or its meter or amounts. Only trying shows that of a function. */
function readsModel(limit: Limit, { key, labels }: Caller): boolean {
  let isRead = false;
  const caller: Caller = {
    key,
    labels,
    get model() {
      isRead = true;
      return undefined;
    },
  };
  if (limit.covers?.(caller) === false) return isRead;
  limit.scopeOf(caller);
  limit.quotasIfAny(caller);
  return isRead;
}

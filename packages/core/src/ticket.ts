import { DEFAULT_OUTPUT_TOKENS } from '../../llm/dist/index.js';
import { type Call, type Caller, PRIORITIES, type Priority, priorityOf, quantity, weightOf } from './call.js';
import { Claim, Draw } from './claim.js';
import { Reach } from './limits/by.js';
import type { Limit, Quota } from './limits/limit.js';

/** Limits, and the caller that they apply to. A route's limits may know the caller by another key than the app's. */
export interface Cover {
  readonly caller: Caller;
  readonly limits: readonly Limit[];
}

/** A call's size, with what an estimate can know beyond the public fields. */
export interface Size extends Pick<Call, 'model' | 'inputTokens' | 'maxOutputTokens'> {
  /** The part of `inputTokens` that is an allowance for unseen input. It never makes a call too large. */
  guessedTokens?: number;
  /** How many replies share `maxOutputTokens`. */
  replies?: number;
}

/** Follow-ups, then the four priorities. */
export const RANKS = PRIORITIES.length + 1;

/** A token hold takes at most this share of a limit that everyone uses, so that one call cannot stall the rest. */
const SHARED_HOLD_SHARE = 1 / 4;

/** A checked call and what it claims, from its arrival until it is admitted or refused. */
export class Ticket {
  /** The last is the caller's latest identity. */
  readonly covers: readonly Cover[];
  readonly caller: Caller;
  readonly inputTokens: number;
  readonly maxOutputTokens: number | undefined;
  readonly guessedTokens: number;
  readonly replies: number;
  readonly priority: Priority;
  readonly weight: number;
  readonly bytes: number;
  readonly arrivedAt: number;
  readonly deadline: number;
  /** A further call under a lease. It takes no request or slot, and goes ahead of other waiters. */
  readonly isFollowUp: boolean;
  claims: Claim[] = [];

  constructor(call: Call & Size, covers: readonly Cover[], arrivedAt: number, deadline: number, isFollowUp = false) {
    this.covers = covers;
    this.caller = covers[covers.length - 1]!.caller;
    this.inputTokens = quantity('inputTokens', call.inputTokens) ?? 0;
    this.maxOutputTokens = quantity('maxOutputTokens', call.maxOutputTokens);
    this.guessedTokens = call.guessedTokens ?? 0;
    this.replies = call.replies ?? 1;
    this.priority = priorityOf(call.priority);
    this.weight = weightOf(call.weight);
    this.bytes = quantity('bytes', call.bytes) ?? 0;
    this.arrivedAt = arrivedAt;
    this.deadline = deadline;
    this.isFollowUp = isFollowUp;
    for (const { caller, limits } of covers) {
      for (const limit of limits) if (limit.covers?.(caller) ?? true) this.#claim(limit, caller);
    }
  }

  get size(): Size {
    const { inputTokens, maxOutputTokens, guessedTokens, replies } = this;
    return { model: this.caller.model, inputTokens, maxOutputTokens, guessedTokens, replies };
  }

  /** Lower goes first. */
  get rank(): number {
    return this.isFollowUp ? 0 : PRIORITIES.indexOf(this.priority) + 1;
  }

  /** The output that is reserved, after trimming. */
  get outputTokens(): number {
    let output = 0;
    for (const claim of this.claims) for (const draw of claim.draws) output = Math.max(output, draw.output);
    return output;
  }

  #claim(limit: Limit, caller: Caller): void {
    let quotas = limit.quotasFor(caller);
    if (this.isFollowUp) quotas = quotas.filter(({ unit }) => unit !== 'requests' && unit !== 'concurrency');
    if (quotas.length === 0) return;
    const draws = quotas.map((quota) => this.#draw(limit, quota));
    this.claims.push(new Claim(limit, limit.scopeOf(caller), draws));
  }

  #draw(limit: Limit, quota: Quota): Draw {
    const { unit, size } = quota;
    if (unit === 'requests') return new Draw(quota, 1, 0, 0);
    if (unit === 'concurrency') return new Draw(quota, 0, 1, 0);

    const seenInput = this.inputTokens - this.guessedTokens;
    const input = unit === 'outputTokens' ? 0 : Math.min(this.inputTokens, Math.max(seenInput, Math.floor(size)));
    if (unit === 'inputTokens') return new Draw(quota, input, 0, 0);

    const cap = Math.min(this.maxOutputTokens ?? DEFAULT_OUTPUT_TOKENS, Math.max(Math.floor(size - input), 0));
    if (limit.chargeCap) return new Draw(quota, input + cap, 0, cap);
    const hold = limit.reach === Reach.everyone ? Math.min(cap, Math.ceil(size * SHARED_HOLD_SHARE)) : cap;
    return new Draw(quota, input, hold, hold);
  }
}

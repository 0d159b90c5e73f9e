import { DEFAULT_OUTPUT_TOKENS } from '../../llm/dist/index.js';
import { type Call, type Caller, type Priority, priorityOf, quantity, weightOf } from './call.js';
import { Claim, Draw } from './claim.js';
import type { Habit, Habits } from './habits.js';
import { Reach } from './limits/by.js';
import type { Limit, Quota } from './limits/limit.js';
import { countsTokens } from './limits/options.js';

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
export const RANKS = 5;
const RANK_OF: Readonly<Record<Priority, number>> = { critical: 1, high: 2, normal: 3, low: 4 };

/** A token hold takes at most this share of a limit that everyone uses, so that one call cannot stall the rest. */
const SHARED_HOLD_SHARE = 1 / 4;

/** Holds are learned only once a limit has less than this share of its size left. Until then it would be wasted work. */
const PRESSURE_ROOM = 0.95;

const isUsage = ({ unit }: Quota): boolean => unit !== 'requests' && unit !== 'concurrency';

/** A checked call and what it claims, from its arrival until it is admitted or refused. */
export class Ticket {
  /** The last is the caller's latest identity. */
  readonly covers: readonly Cover[];
  readonly caller: Caller;
  readonly inputTokens: number;
  readonly maxOutputTokens: number | undefined;
  readonly guessedTokens: number;
  readonly replies: number;
  /** Lower goes first. */
  readonly rank: number;
  readonly priority: Priority;
  readonly weight: number;
  readonly bytes: number;
  readonly arrivedAt: number;
  readonly deadline: number;
  /** A further call under a lease. It takes no request or slot, and goes ahead of other waiters. */
  readonly isFollowUp: boolean;
  claims: Claim[];
  /** Set if it had to wait: corrects its key's share of the line by the tokens that it really used. */
  onUsed: ((tokens: number) => void) | undefined = undefined;
  #habit: Habit | undefined;

  constructor(
    call: Call & Size,
    covers: readonly Cover[],
    arrivedAt: number,
    deadline: number,
    habits: Habits,
    isFollowUp = false,
  ) {
    this.covers = covers;
    this.caller = covers[covers.length - 1]!.caller;
    this.inputTokens = quantity('inputTokens', call.inputTokens) ?? 0;
    this.maxOutputTokens = quantity('maxOutputTokens', call.maxOutputTokens);
    this.guessedTokens = call.guessedTokens ?? 0;
    this.replies = call.replies ?? 1;
    this.priority = priorityOf(call.priority);
    this.rank = isFollowUp ? 0 : RANK_OF[this.priority];
    this.weight = weightOf(call.weight);
    this.bytes = quantity('bytes', call.bytes) ?? 0;
    this.arrivedAt = arrivedAt;
    this.deadline = deadline;
    this.isFollowUp = isFollowUp;
    this.#habit = isFollowUp ? undefined : habits.of(this.caller, this.maxOutputTokens, arrivedAt);
    this.claims = covers.length === 1 ? this.#claimsOn(covers[0]!) : covers.flatMap((each) => this.#claimsOn(each));
  }

  get size(): Size {
    const { inputTokens, maxOutputTokens, guessedTokens, replies } = this;
    return { model: this.caller.model, inputTokens, maxOutputTokens, guessedTokens, replies };
  }

  /** The output that is reserved, after trimming. */
  get outputTokens(): number {
    let output = 0;
    for (const claim of this.claims) for (const draw of claim.draws) output = Math.max(output, draw.output);
    return output;
  }

  /** The best guess at what it will use, which a hold is not. */
  get expectedTokens(): number {
    const output = Math.round(this.#habit?.outputTokens ?? DEFAULT_OUTPUT_TOKENS);
    return this.inputTokens + Math.min(output, this.maxOutputTokens ?? Infinity);
  }

  /** Whether it found a token limit so well used that the size of holds matters. */
  get isUnderPressure(): boolean {
    for (const { draws } of this.claims) {
      for (const { room, quota } of draws)
        if (room < quota.size * PRESSURE_ROOM && countsTokens(quota.unit)) return true;
    }
    return false;
  }

  /** Sizes its holds again, as a waiter's may have been set before there was anything to learn from. */
  relearn(habits: Habits, now: number): void {
    this.#habit = this.isFollowUp ? undefined : habits.of(this.caller, this.maxOutputTokens, now);
    if (!this.#habit) return;
    for (const { limit, draws } of this.claims) {
      for (const draw of draws) {
        if (!countsTokens(draw.quota.unit)) continue;
        ({ hold: draw.hold, output: draw.output } = this.#draw(limit, draw.quota));
      }
    }
  }

  // Every call passes here, so the arrays are made at their size: one that grows takes room for 17 items.
  #claimsOn({ caller, limits }: Cover): Claim[] {
    const claims = new Array<Claim>(limits.length);
    let count = 0;
    for (let index = 0; index < limits.length; index++) {
      const limit = limits[index]!;
      if (limit.covers?.(caller) === false) continue;
      const quotas = this.isFollowUp ? limit.quotasFor(caller).filter(isUsage) : limit.quotasFor(caller);
      const draws = new Array<Draw>(quotas.length);
      for (let at = 0; at < quotas.length; at++) draws[at] = this.#draw(limit, quotas[at]!);
      if (draws.length > 0) claims[count++] = new Claim(limit, limit.scopeOf(caller), draws);
    }
    return count === claims.length ? claims : claims.slice(0, count);
  }

  #draw(limit: Limit, quota: Quota): Draw {
    const { unit, size } = quota;
    if (unit === 'requests') return new Draw(quota, 1, 0, 0);
    if (unit === 'concurrency') return new Draw(quota, 0, 1, 0);

    const seenInput = this.inputTokens - this.guessedTokens;
    const input = unit === 'outputTokens' ? 0 : Math.min(this.inputTokens, Math.max(seenInput, Math.floor(size)));
    const fit = Math.max(Math.floor(size - input), 0);
    const isShared = limit.reach === Reach.everyone;
    // A shared limit stands for a provider's quota, which an underestimate would pass.
    const margin = isShared ? (this.#habit?.marginFor(input) ?? 0) : 0;
    const most = isShared ? Math.min(fit, Math.ceil(size * SHARED_HOLD_SHARE)) : fit;
    if (unit === 'inputTokens') return new Draw(quota, input, Math.min(margin, most), 0);
    if (limit.chargeCap) {
      const cap = Math.min(this.maxOutputTokens ?? DEFAULT_OUTPUT_TOKENS, fit);
      return new Draw(quota, input + cap, Math.min(margin, most, fit - cap), cap);
    }
    const output = Math.min(this.#outputHold(limit), most);
    return new Draw(quota, input, Math.min(output + margin, most), output);
  }

  #outputHold(limit: Limit): number {
    const habit = this.#habit;
    if (!habit) return this.maxOutputTokens ?? DEFAULT_OUTPUT_TOKENS;
    // With no cap stated, the default is no ceiling on calls that are known to use more.
    const cap = this.maxOutputTokens ?? Math.max(DEFAULT_OUTPUT_TOKENS, Math.ceil(2 * habit.outputTokens));
    return Math.min(habit.holdFor(limit.period), cap);
  }
}

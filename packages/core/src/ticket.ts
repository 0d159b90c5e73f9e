import { DEFAULT_OUTPUT_TOKENS, type Hints, NO_HINTS } from '@tokenweir/llm';
import { type Call, type Caller, type Priority, priorityOf, quantity, weightOf } from './call.js';
import { Claim, type Draw } from './claim.js';
import type { Habit } from './habits.js';
import type { Limit, Quota } from './limits/limit.js';
import { countsTokens } from './limits/options.js';
import { drawFor, type Sizing, tokenDraw } from './sizing.js';

/** Limits, and the caller that they apply to. A route's limits may know the caller by another key than the app's. */
export interface Cover {
  readonly caller: Caller;
  readonly limits: readonly Limit[];
}

export interface Size extends Pick<Call, 'model' | 'inputTokens' | 'maxOutputTokens'> {
  hints?: Hints;
}

/** Follow-ups, then the four priorities. */
export const RANKS = 5;
const RANK_OF: Readonly<Record<Priority, number>> = { critical: 1, high: 2, normal: 3, low: 4 };

/** Holds are learned only once a limit has less than this share of its size left. Until then it would be wasted work. */
const PRESSURE_ROOM = 0.95;

const isWellUsed = ({ room, quota }: Draw): boolean => room < quota.size * PRESSURE_ROOM && countsTokens(quota.unit);
const isUsage = ({ unit }: Quota): boolean => unit !== 'requests' && unit !== 'concurrency';

/** A shadow ticket claims only shadow limits, and the others only real ones. */
type TicketKind = 'call' | 'follow-up' | 'shadow';

/** A checked call and what it claims, from its arrival until it is admitted or refused. */
export class Ticket {
  /** The last is the caller's latest identity. */
  covers: readonly Cover[];
  readonly caller: Caller;
  readonly inputTokens: number;
  readonly maxOutputTokens: number | undefined;
  readonly hints: Hints;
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
  habit: Habit | undefined;
  /** Its request was admitted before, and a route has had it queue again. */
  isRepeat = false;
  readonly #isShadow: boolean;

  constructor(
    call: Call & Size,
    covers: readonly Cover[],
    arrivedAt: number,
    deadline: number,
    sizing: Sizing,
    kind: TicketKind = 'call',
  ) {
    const isFollowUp = kind === 'follow-up';
    this.#isShadow = kind === 'shadow';
    this.covers = covers;
    this.caller = covers[covers.length - 1]!.caller;
    this.inputTokens = quantity('inputTokens', call.inputTokens) ?? 0;
    this.maxOutputTokens = quantity('maxOutputTokens', call.maxOutputTokens);
    this.hints = call.hints ?? NO_HINTS;
    this.priority = priorityOf(call.priority);
    this.rank = isFollowUp ? 0 : RANK_OF[this.priority];
    this.weight = weightOf(call.weight);
    this.bytes = quantity('bytes', call.bytes) ?? 0;
    this.arrivedAt = arrivedAt;
    this.deadline = deadline;
    this.isFollowUp = isFollowUp;
    this.habit = isFollowUp ? undefined : sizing.habits.of(this.caller, this.maxOutputTokens, arrivedAt);
    this.claims =
      covers.length === 1 ? this.#claimsOn(covers[0]!, sizing) : covers.flatMap((each) => this.#claimsOn(each, sizing));
  }

  get size(): Size {
    const { inputTokens, maxOutputTokens, hints } = this;
    return { model: this.caller.model, inputTokens, maxOutputTokens, hints };
  }

  /** The output that is reserved, after trimming. */
  get outputTokens(): number {
    let output = 0;
    for (const claim of this.claims) for (const draw of claim.draws) output = Math.max(output, draw.output);
    return output;
  }

  /** The best guess at what it will use, which a hold is not. */
  get expectedTokens(): number {
    const output = Math.round(this.habit?.outputTokens ?? DEFAULT_OUTPUT_TOKENS);
    return this.inputTokens + Math.min(output, this.maxOutputTokens ?? Infinity);
  }

  /** Whether it found a token limit so well used that the size of holds matters. */
  get isUnderPressure(): boolean {
    return this.claims.some(({ draws }) => draws.some(isWellUsed));
  }

  /** Brings a waiter's claims up to date with the caller's amounts, and with what has been learned since it came. */
  refresh(sizing: Sizing, now: number): void {
    this.habit = this.isFollowUp ? undefined : sizing.habits.of(this.caller, this.maxOutputTokens, now);
    for (const { limit, caller, draws } of this.claims) {
      if (limit.fixedQuotas && !this.habit) continue;
      const quotas = limit.quotasIfAny(caller);
      for (const draw of draws) {
        draw.quota = quotas.find(({ unit }) => unit === draw.quota.unit) ?? draw.quota;
        if (!this.isFollowUp && countsTokens(draw.quota.unit))
          ({ charge: draw.charge, hold: draw.hold, output: draw.output } = tokenDraw(this, limit, draw.quota));
      }
    }
  }

  /** Works out its claims again, after the limits have changed. */
  rebase(covers: readonly Cover[], sizing: Sizing): void {
    this.covers = covers;
    this.claims = this.covers.flatMap((cover) => this.#claimsOn(cover, sizing));
  }

  // Every call passes here, so the arrays are made at their size: one that grows takes room for 17 items.
  #claimsOn({ caller, limits }: Cover, sizing: Sizing): Claim[] {
    const claims = new Array<Claim>(limits.length);
    let count = 0;
    for (let index = 0; index < limits.length; index++) {
      const limit = limits[index]!;
      if (limit.isShadow !== this.#isShadow || limit.covers?.(caller) === false) continue;
      const quotas = this.isFollowUp ? limit.quotasFor(caller).filter(isUsage) : limit.quotasFor(caller);
      const draws = new Array<Draw>(quotas.length);
      for (let at = 0; at < quotas.length; at++) draws[at] = drawFor(this, limit, quotas[at]!, sizing);
      if (draws.length > 0) claims[count++] = new Claim(limit, caller, draws);
    }
    return count === claims.length ? claims : claims.slice(0, count);
  }
}

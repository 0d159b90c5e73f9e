import { costOf, DEFAULT_OUTPUT_TOKENS, type Hints, maxOutputOf } from '@tokenweir/llm';
import { Draw } from './claim.js';
import type { Habit, Habits } from './habits.js';
import { Reach } from './limits/by.js';
import type { Limit, Quota } from './limits/limit.js';
import type { Pricing } from './pricing.js';

/** How much a call takes from each meter at admission. */

/** What a limiter knows that bears on it. */
export interface Sizing {
  readonly habits: Habits;
  readonly pricing: Pricing;
}

export interface SizedCall {
  readonly caller: { readonly model: string | undefined };
  readonly inputTokens: number;
  readonly maxOutputTokens: number | undefined;
  readonly hints: Hints;
  readonly habit: Habit | undefined;
}

/** A hold takes at most this share of a limit that everyone uses, and a guess at most this share of a budget. */
const MODEST_SHARE = 1 / 4;

export function drawFor(call: SizedCall, limit: Limit, quota: Quota, sizing: Sizing): Draw {
  if (quota.unit === 'requests') return new Draw(quota, 1, 0, 0);
  if (quota.unit === 'concurrency') return new Draw(quota, 0, 1, 0);
  return quota.unit === 'usd' ? moneyDraw(call, quota, sizing.pricing) : tokenDraw(call, limit, quota);
}

export function tokenDraw(call: SizedCall, limit: Limit, quota: Quota): Draw {
  const size = Math.floor(quota.size);
  const seenInput = call.inputTokens - call.hints.guessedTokens;
  const input = quota.unit === 'outputTokens' ? 0 : Math.min(call.inputTokens, Math.max(seenInput, size));
  const fit = Math.max(size - input, 0);
  const isShared = limit.reach === Reach.everyone;
  // A shared limit stands for a provider's quota, which an underestimate would pass.
  const margin = isShared && call.habit ? call.habit.marginFor(input) : 0;
  const most = isShared ? Math.min(fit, Math.ceil(size * MODEST_SHARE)) : fit;
  if (quota.unit === 'inputTokens') return new Draw(quota, input, Math.min(margin, most), 0);
  if (limit.chargeCap) {
    const cap = Math.min(call.maxOutputTokens ?? DEFAULT_OUTPUT_TOKENS, fit);
    return new Draw(quota, input + cap, Math.min(margin, most, fit - cap), cap);
  }
  const output = Math.min(outputHold(call, limit), most);
  return new Draw(quota, input, Math.min(output + margin, most), output);
}

function outputHold({ habit, maxOutputTokens }: SizedCall, { period }: Limit): number {
  if (!habit || period.kind === 'calendar') return maxOutputTokens ?? DEFAULT_OUTPUT_TOKENS;
  // With no cap stated, the default is no ceiling on calls that are known to use more.
  const cap = maxOutputTokens ?? Math.max(DEFAULT_OUTPUT_TOKENS, Math.ceil(2 * habit.outputTokens));
  return Math.min(habit.holdFor(period.kind, period.ms), cap);
}

/** Money is all held, input too, so that a budget's meter shows only what has been settled. */
function moneyDraw(call: SizedCall, quota: Quota, pricing: Pricing): Draw {
  const { caller, inputTokens, maxOutputTokens } = call;
  const { guessedTokens, replies, cacheWrite } = call.hints;
  // A call that is empty needs no price, and no warning for lacking one.
  if (inputTokens === 0 && maxOutputTokens === 0 && caller.model === undefined) return new Draw(quota, 0, 0, 0);
  const tariff = pricing.tariffOf(caller.model);
  const priceOf = (input: number, output: number): number =>
    costOf(
      {
        inputTokens: input,
        outputTokens: output,
        cacheReadTokens: 0,
        cacheWriteTokens: cacheWrite ? input : 0,
        cacheWrite1hTokens: cacheWrite === '1h' ? input : 0,
      },
      tariff,
    );

  const output = Math.min(maxOutputTokens ?? DEFAULT_OUTPUT_TOKENS, maxOutputOf(caller.model) * replies);
  const whole = priceOf(inputTokens, output);
  const stated = priceOf(inputTokens - guessedTokens, maxOutputTokens === undefined ? 0 : output);
  const guess = Math.min(
    whole - stated,
    Math.floor(Math.min(quota.size * MODEST_SHARE, Math.max(quota.size - stated, 0))),
  );
  const draw = new Draw(quota, 0, stated + guess, output);
  if (whole === 0 && priceOf(1, 1) === 0) draw.spare = -Infinity;
  return draw;
}

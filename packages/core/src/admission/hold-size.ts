/** How much a call takes from each meter when it is admitted. */

import { costOf, DEFAULT_OUTPUT_TOKENS, type Hints, limitsOf, NO_HINTS, type Tariff, type Usage } from '@tokenweir/llm';
import type { Caller } from '../call.js';
import type { CallFacts } from '../call-facts.js';
import type { RecentUsage } from '../learning/hold-estimator.js';
import { Reach } from '../limits/by.js';
import type { Limit } from '../limits/limit.js';
import { countsUsage } from '../limits/options.js';
import { isLifetime } from '../limits/period.js';
import type { Quota } from '../limits/quota.js';
import type { Amount, LimitEntry } from '../meters/entry.js';

interface SizedAmount extends Amount {
  readonly outputTokens: number;
}

/** A hold takes at most this share of a limit that everyone uses, and a guess at most this share of a rate in money. */
const MODEST_SHARE = 1 / 4;

const UNPRICED: Hints = { ...NO_HINTS, isUnpriced: true };

const NOTHING: SizedAmount = { charge: 0, hold: 0, outputTokens: 0 };
/** A call that costs nothing passes a limit, however spent that is. */
const FREE: SizedAmount = { ...NOTHING };
const ONE_REQUEST: SizedAmount = { charge: 1, hold: 0, outputTokens: 0 };
const ONE_SLOT: SizedAmount = { charge: 0, hold: 1, outputTokens: 0 };

/** The entry that reserves room for `call` on one meter. */
export function sizeEntry(
  call: CallFacts,
  recent: RecentUsage | undefined,
  limit: Limit,
  caller: Caller,
  scope: string,
  quota: Quota,
): LimitEntry {
  const amount = amountFor(call, recent, limit, quota);
  const { charge, hold, outputTokens } = amount;
  // A spent limit refuses even a call that is estimated at nothing.
  const need = amount === FREE ? -Infinity : Math.max(charge + hold, 1);
  return {
    limit,
    caller,
    scope,
    quota,
    charge,
    hold,
    margin: 0,
    need,
    leastNeed: need,
    outputTokens,
    // A request is final once it is charged, so it needs no entry to close it.
    opens: quota.unit === 'requests' ? 0 : 1,
    reserved: undefined,
    refundOf: undefined,
  };
}

function amountFor(call: CallFacts, recent: RecentUsage | undefined, limit: Limit, quota: Quota): SizedAmount {
  if (quota.unit === 'requests') return ONE_REQUEST;
  if (quota.unit === 'concurrency') return ONE_SLOT;
  if (quota.unit === 'usd') return moneyFor(call, limit, quota);
  return call.hints.isFree ? FREE : tokensFor(call, recent, limit, quota);
}

/** The input is charged and the output is held. Guesses are trimmed, so that only input that was seen can be too large. */
function tokensFor(call: CallFacts, recent: RecentUsage | undefined, limit: Limit, quota: Quota): SizedAmount {
  const size = Math.floor(quota.size);
  // Where cache reads do not count, any of the input may turn out to be one.
  const counted = limit.countCached ? call.inputTokens : call.inputTokens - call.cachedTokens;
  const seen = limit.countCached ? call.inputTokens - call.hints.guessedTokens : 0;
  const input = quota.unit === 'outputTokens' ? 0 : Math.min(counted, Math.max(seen, size));
  const fit = Math.max(size - input, 0);
  const isShared = limit.reach === Reach.everyone;
  // A shared limit stands for a provider's quota, which an underestimate would pass.
  const margin = isShared && recent ? recent.marginFor(input) : 0;
  const most = isShared ? Math.min(fit, Math.ceil(size * MODEST_SHARE)) : fit;
  if (quota.unit === 'inputTokens') return { charge: input, hold: Math.min(margin, most), outputTokens: 0 };
  if (limit.chargeCap) {
    // A balance never refills, so it has to take a stated cap in full.
    const cap = (isLifetime(quota.period) && call.maxOutputTokens) || Math.min(outputOrDefault(call), fit);
    return { charge: input + cap, hold: Math.max(Math.min(margin, most, fit - cap), 0), outputTokens: cap };
  }
  const outputTokens = Math.min(outputHold(call, recent, limit), most);
  return { charge: input, hold: Math.min(outputTokens + margin, most), outputTokens };
}

function outputOrDefault({ maxOutputTokens, hints }: CallFacts): number {
  return maxOutputTokens ?? DEFAULT_OUTPUT_TOKENS * hints.replies;
}

function outputHold(call: CallFacts, recentUsage: RecentUsage | undefined, { period }: Limit): number {
  const { maxOutputTokens } = call;
  if (!recentUsage || period.kind === 'calendar') return outputOrDefault(call);
  // With no cap stated, the default is no ceiling on calls that are known to use more.
  const cap = maxOutputTokens ?? Math.max(outputOrDefault(call), Math.ceil(2 * recentUsage.outputTokens));
  return Math.min(recentUsage.holdFor(period.kind, period.ms), cap);
}

/** The prices of a call. One that is `'empty'` has nothing to price, and so raises no warning for lacking a price. */
export function tariffFor(call: CallFacts): Tariff | 'empty' | 'free' {
  const { pricing, caller, inputTokens, maxOutputTokens, hints } = call;
  if (hints.isFree) return 'free';
  if (inputTokens === 0 && maxOutputTokens === 0 && caller.model === undefined && !hints.units) return 'empty';
  // The calls of its handler may yet name a model, so the fallback price warns only if it is charged.
  const isUnnamed = caller.model === undefined && call.provider === undefined && hints.isModelUnconfirmed;
  const tariff = pricing.tariffOf(isUnnamed ? { ...call, hints: UNPRICED } : call);
  return tariff.isFree ? 'free' : tariff;
}

/** Money is all held, input too, so that its meter shows only what has been settled. */
function moneyFor(call: CallFacts, limit: Limit, quota: Quota): SizedAmount {
  // `BudgetHolds` sizes the holds on budgets afterwards.
  if (limit.isBudget) return FREE;
  const tariff = tariffFor(call);
  if (tariff === 'free') return FREE;
  if (tariff === 'empty') return NOTHING;
  const { caller, inputTokens, maxOutputTokens, hints } = call;
  const priceOf = (input: number, output: number): number =>
    limit.priceOf(costOf(expectedUsage(input, output, hints), tariff));

  const output = Math.min(outputOrDefault(call), limitsOf(caller.model).maxOutputTokens * hints.replies);
  const stated = priceOf(inputTokens - hints.guessedTokens, maxOutputTokens === undefined ? 0 : output);
  const wholeGuess = priceOf(inputTokens, output) - stated;
  const guess = Math.min(wholeGuess, Math.floor(Math.min(quota.size * MODEST_SHARE, Math.max(quota.size - stated, 0))));
  const isTrimmed = maxOutputTokens === undefined && guess < wholeGuess;
  return {
    charge: 0,
    hold: stated + guess,
    outputTokens: isTrimmed ? Math.floor((output * guess) / wholeGuess) : output,
  };
}

/** The usage of a call of this size. Input that is marked for caching is taken to be written to the cache. */
export function expectedUsage(inputTokens: number, outputTokens: number, hints: Hints): Usage {
  const { cacheWrite, units, tier, replies } = hints;
  const usage: Usage = {
    inputTokens,
    outputTokens,
    cacheReadTokens: 0,
    cacheWriteTokens: cacheWrite ? inputTokens : 0,
  };
  if (cacheWrite === '1h') usage.cacheWrite1hTokens = inputTokens;
  if (cacheWrite === '12h') usage.cacheWrite12hTokens = inputTokens;
  if (tier === 'batch') usage.requests = replies;
  return units ? { ...usage, ...units } : usage;
}

/** The output that every one of these entries has made room for, or 0 if none of them counts output. */
export function reservedOutput(entries: readonly LimitEntry[]): number {
  let least: number | undefined;
  for (const { limit, quota, outputTokens } of entries) {
    if (limit.isShadow || !countsUsage(quota.unit) || quota.unit === 'inputTokens') continue;
    least = Math.min(least ?? outputTokens, outputTokens);
  }
  return least ?? 0;
}

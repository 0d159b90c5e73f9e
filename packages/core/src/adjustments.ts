import { checkFields, invalid } from '@tokenweir/common';
import { CALL_FIELDS, type Call, type Caller, callerOf } from './call.js';
import type { Limit } from './limits/limit.js';
import { inMeterUnits, UNITS, type Unit } from './limits/options.js';
import { entryFor, type LimitEntry } from './meters/entry.js';

/** What to add to the meters. A negative amount is a credit, which stops at nothing used. */
export type Amounts = { [Name in Exclude<Unit, 'concurrency'>]?: number };

const ADJUSTABLE = UNITS.filter((unit) => unit !== 'concurrency');

/** A key that is misspelt or missing would change someone else's meters, or everyone's, so that is an error. */
function targetOf(call: Call): Caller {
  checkFields('the call', call, CALL_FIELDS);
  if ('key' in call && call.key === undefined) throw invalid('key', 'a string or a number, or left out', undefined);
  return callerOf(call);
}

/** The limits that `options` lets an operator touch. */
export function chosenLimits(options: { limit?: string }, limits: readonly Limit[]): readonly Limit[] {
  checkFields('the options', options, ['limit']);
  if (!('limit' in options)) return limits;
  const named = limits.filter(({ name }) => name === options.limit);
  if (named.length === 0) throw invalid('limit', `one of ${limits.map(({ name }) => name).join(', ')}`, options.limit);
  return named;
}

function names(field: string, call: Call, { labels }: Caller): boolean {
  return ((field === 'key' ? call.key : labels[field]) ?? null) !== null;
}

function namesNobody(call: Call, caller: Caller): boolean {
  return !['key', ...Object.keys(caller.labels)].some((field) => names(field, call, caller));
}

/** A call with a key is credited on that key's limits alone. Its labels may be there only to choose its plan. */
function isOwnLimit({ by }: Limit, call: Call, caller: Caller): boolean {
  if (call.key !== undefined) return by.includes('key');
  return namesNobody(call, caller) || by.some((field) => names(field, call, caller));
}

/** The entries for `limiter.adjust`. A credit goes only to the call's own limits, unless the limit `isChosen`. */
export function adjustment(call: Call, amounts: Amounts, limits: readonly Limit[], isChosen: boolean): LimitEntry[] {
  checkFields('amounts', amounts, ADJUSTABLE);
  for (const [unit, amount] of Object.entries(amounts)) {
    const isValid = amount === undefined || (Number.isFinite(amount) && amount <= Number.MAX_SAFE_INTEGER);
    if (!isValid) throw invalid(`amounts.${unit}`, 'a finite number up to 2^53', amount);
  }
  const caller = targetOf(call);
  const isCredited = (limit: Limit): boolean => isChosen || isOwnLimit(limit, call, caller);
  const changeOf = (unit: Unit): number => (unit === 'concurrency' ? 0 : inMeterUnits(unit, amounts[unit] ?? 0));
  return limits
    .filter((limit) => limit.units.some(changeOf) && limit.covers?.(caller) !== false)
    .flatMap((limit) => limit.quotasFor(caller).map((quota) => entryFor(limit, caller, quota, changeOf(quota.unit))))
    .filter(({ limit, charge }) => charge > 0 || (charge < 0 && isCredited(limit)));
}

/**
 * The entries for `limiter.reset`. Clearing one tenant must not clear what it shares with others, so a wider meter has
 * to be asked for by itself. The call need not have the labels that a plan depends on, so no amount function is called.
 */
export function clearance(call: Call, limits: readonly Limit[], isChosen: boolean): LimitEntry[] {
  const caller = targetOf(call);
  const isForEveryone = namesNobody(call, caller);
  if (isForEveryone && ('labels' in call || (Object.keys(call).length > 0 && caller.model === undefined))) {
    throw invalid('the call of reset()', "one with a key, a label or a model, or left out for everyone's meters", call);
  }
  return limits.flatMap((limit) => {
    const isForOtherModel = caller.model !== undefined && limit.covers?.(caller) === false;
    const isCleared = isChosen || isForEveryone || limit.by.some((field) => names(field, call, caller));
    if (isForOtherModel || !isCleared) return [];
    return limit.units
      .filter((unit) => unit !== 'concurrency')
      .map((unit) => entryFor(limit, caller, { unit, index: 0, amount: 0, size: 1, rate: 0 }, -Number.MAX_VALUE));
  });
}

import { checkFields, invalid } from '@tokenweir/common';
import { type Call, type Caller, callerOf } from './call.js';
import { Claim, Draw } from './claim.js';
import type { Limit, Quota } from './limits/limit.js';
import { inMeterUnits, UNITS, type Unit } from './limits/options.js';

/** What to add to the meters. A negative amount is a credit, which stops at nothing used. */
export type Amounts = { [Name in Exclude<Unit, 'concurrency'>]?: number };

const ADJUSTABLE = UNITS.filter((unit) => unit !== 'concurrency');

function changeTo(limit: Limit, caller: Caller, draws: Draw[]): Claim[] {
  return draws.length > 0 ? [Object.assign(new Claim(limit, caller, draws), { opens: 0, isAdjustment: true })] : [];
}

export function adjustment(call: Call, amounts: Amounts, limits: readonly Limit[]): Claim[] {
  checkFields('amounts', amounts, ADJUSTABLE);
  for (const [unit, amount] of Object.entries(amounts)) {
    if (amount !== undefined && !Number.isFinite(amount)) throw invalid(`amounts.${unit}`, 'a finite number', amount);
  }
  const caller = callerOf(call);
  const changeOf = ({ unit }: Quota): number => (unit === 'concurrency' ? 0 : inMeterUnits(unit, amounts[unit] ?? 0));
  return limits.flatMap((limit) => {
    const quotas = limit.covers?.(caller) === false ? [] : limit.quotasFor(caller);
    const draws = quotas.map((quota) => new Draw(quota, changeOf(quota), 0, 0));
    return changeTo(
      limit,
      caller,
      draws.filter(({ charge }) => charge !== 0),
    );
  });
}

/**
 * Clearing one tenant must not clear what it shares with others, so a wider meter has to be asked for by itself. The
 * call need not have the labels that choose a limit or its amounts, so the amounts are not asked for.
 */
export function clearance(call: Call, limits: readonly Limit[]): Claim[] {
  const caller = callerOf(call);
  const isForEveryone = call.key === undefined && Object.keys(caller.labels).length === 0;
  const isNamed = (field: string): boolean => (field === 'key' ? call.key : caller.labels[field]) !== undefined;
  return limits.flatMap((limit) => {
    const isForOtherModel = caller.model !== undefined && limit.covers?.(caller) === false;
    if (isForOtherModel || !(isForEveryone || limit.by.some(isNamed))) return [];
    const draws = limit.units.flatMap((unit, index) =>
      unit === 'concurrency' ? [] : new Draw({ unit, index, amount: 0, size: 1, rate: 0 }, -Number.MAX_VALUE, 0, 0),
    );
    return changeTo(limit, caller, draws);
  });
}

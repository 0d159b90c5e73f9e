import { type Call, callerOf } from './call.js';
import { Claim, Draw } from './claim.js';
import type { Limit, Quota } from './limits/limit.js';
import { inMeterUnits, UNITS, type Unit } from './limits/options.js';
import { checkFields, invalid } from './validate.js';

/** What to add to the meters. A negative amount is a credit, which stops at nothing used. */
export type Amounts = { [Name in Exclude<Unit, 'concurrency'>]?: number };

const ADJUSTABLE = UNITS.filter((unit) => unit !== 'concurrency');

function claimsFor(call: Call, limits: readonly Limit[], changeOf: (quota: Quota) => number): Claim[] {
  const caller = callerOf(call);
  return limits.flatMap((limit) => {
    const quotas = limit.covers?.(caller) === false ? [] : limit.quotasFor(caller);
    const draws = quotas.map((quota) => new Draw(quota, changeOf(quota), 0, 0)).filter(({ charge }) => charge !== 0);
    const claim = new Claim(limit, caller, draws);
    claim.opens = 0;
    claim.isAdjustment = true;
    return draws.length > 0 ? [claim] : [];
  });
}

export function adjustment(call: Call, amounts: Amounts, limits: readonly Limit[]): Claim[] {
  checkFields('amounts', amounts, ADJUSTABLE);
  for (const [unit, amount] of Object.entries(amounts)) {
    if (amount !== undefined && !Number.isFinite(amount)) throw invalid(`amounts.${unit}`, 'a finite number', amount);
  }
  return claimsFor(call, limits, ({ unit }) => (unit === 'concurrency' ? 0 : inMeterUnits(unit, amounts[unit] ?? 0)));
}

/** Clearing one tenant must not clear what it shares with others, so a wider meter has to be asked for by itself. */
export function clearance(call: Call, limits: readonly Limit[]): Claim[] {
  const { key, labels = {} } = call;
  const isForEveryone = key === undefined && Object.keys(labels).length === 0;
  const isNamed = (field: string): boolean => (field === 'key' ? key : labels[field]) !== undefined;
  const own = limits.filter(({ by }) => isForEveryone || by.some(isNamed));
  return claimsFor(call, own, ({ unit }) => (unit === 'concurrency' ? 0 : -Number.MAX_VALUE));
}

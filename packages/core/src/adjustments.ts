import { randomUUID } from 'node:crypto';
import { checkFields, invalid } from '@tokenweir/common';
import { CALL_FIELDS, type Call, type Caller, callerOf } from './call.js';
import type { ChangeEvent, LimitCharges } from './events.js';
import { markIfGuessed } from './guessed-plan.js';
import type { Limit } from './limits/limit.js';
import { inMeterUnits, inOwnUnits, UNITS, type Unit } from './limits/options.js';
import { isLifetime } from './limits/period.js';
import { quotaOf } from './limits/quota.js';
import type { LimitRegistry } from './limits/registry.js';
import { entryFor, type LimitEntry } from './meters/entry.js';
import type { Secrets } from './secrets.js';

/** What to add to the meters. A negative amount is a credit, which stops at nothing used. */
export type Amounts = { [Name in Exclude<Unit, 'concurrency'>]?: number };

const ADJUSTABLE = UNITS.filter((unit) => unit !== 'concurrency');

/** Whose meters an operator means, and on which limits. */
export interface Target {
  readonly caller: Caller;
  /** The caller as events show it. */
  readonly shown: Caller;
  /** The key and the labels that the call gives a value, by field name. With none, it means everyone's meters. */
  readonly named: readonly string[];
  readonly limits: readonly Limit[];
  /** Whether `limits` is the one limit that the operator asked for by name. */
  readonly isChosen: boolean;
  /** For a row of `listMeters`: an entry for each meter of its account, as the store has that. */
  readonly stored?: readonly LimitEntry[];
}

/** A key or label that is misspelt or missing would change someone else's meters, or everyone's, so that is an error. */
export function targetOf(call: Call, options: { limit?: string }, registry: LimitRegistry, secrets: Secrets): Target {
  checkFields('the options', options, ['limit']);
  checkFields('the call', call, CALL_FIELDS);
  if ('key' in call && call.key === undefined) throw invalid('key', 'a string or a number, or left out', undefined);
  const caller = secrets.original(callerOf(call));
  const shown = secrets.shown(caller);
  const named = Object.entries({ ...caller.labels, key: call.key })
    .filter(([, value]) => value !== undefined && value !== null)
    .map(([field]) => field);
  if (named.length === 0 && ('labels' in call || (Object.keys(call).length > 0 && caller.model === undefined))) {
    throw invalid('the call', "one with a key, a label or a model, or {} for everyone's meters", call);
  }
  if (!('limit' in options)) return { caller, shown, named, limits: registry.all, isChosen: false };

  const limit = registry.named(options.limit);
  const missing = limit.by.find((field) => field !== 'all' && field !== 'model' && !named.includes(field));
  if (missing && named.length > 0) throw invalid('the call', `one with a ${missing}, for "${limit.name}"`, call);
  return { caller, shown, named, limits: [limit], isChosen: true };
}

export function changeEvent(
  { shown, limits, isChosen }: Target,
  amounts: ChangeEvent['amounts'],
  now: number,
): ChangeEvent {
  return {
    id: randomUUID(),
    at: new Date(now),
    ...shown,
    limit: isChosen ? limits[0]!.name : undefined,
    amounts: Object.fromEntries(Object.entries(amounts).filter(([, amount]) => amount !== undefined)),
  };
}

/** Whether the limit keeps a meter for one of these fields. With no fields, every limit counts. */
function isKeptBy({ by }: Limit, fields: readonly string[]): boolean {
  return fields.length === 0 || by.some((field) => fields.includes(field));
}

/** Whose meters a credit goes to. Beside a key, labels may be there only to choose its plan. */
function ownerAmong(named: readonly string[]): readonly string[] {
  return named.includes('key') ? ['key'] : named;
}

/** What an adjustment's dollars come to on each limit. That includes a limit which leaves its caller unlimited. */
export function adjustedCharges({ caller, named, limits, isChosen }: Target, { usd }: Amounts): LimitCharges {
  if (!usd) return {};
  const applies = (limit: Limit): boolean =>
    isChosen || (limit.covers?.(caller) !== false && (usd > 0 || isKeptBy(limit, ownerAmong(named))));
  const priceOn = (limit: Limit): number =>
    isChosen ? usd : inOwnUnits('usd', limit.priceOf(inMeterUnits('usd', usd)));
  const charged = limits.filter((limit) => limit.units.includes('usd') && applies(limit));
  return Object.fromEntries(charged.map((limit) => [limit.name, priceOn(limit)]));
}

/** The entries for `limiter.adjust`. Spend goes to every limit that covers the call, and a credit only to its own. */
export function adjustment({ caller, named, limits, isChosen }: Target, amounts: Amounts): LimitEntry[] {
  checkFields('amounts', amounts, ADJUSTABLE);
  for (const [unit, amount] of Object.entries(amounts)) {
    const isValid = amount === undefined || (Number.isFinite(amount) && amount <= Number.MAX_SAFE_INTEGER);
    if (!isValid) throw invalid(`amounts.${unit}`, 'a finite number up to 2^53', amount);
  }
  const changeOf = (unit: Unit): number => (unit === 'concurrency' ? 0 : inMeterUnits(unit, amounts[unit] ?? 0));
  if (isChosen && Object.values(amounts).some(Boolean) && !limits[0]!.units.some(changeOf)) {
    throw invalid('amounts', `in a unit that "${limits[0]!.name}" counts`, amounts);
  }
  // Spend is given at cost. An amount for one named limit is what its meter is to show.
  const chargeOn = (limit: Limit, unit: Unit): number =>
    unit === 'usd' && !isChosen ? limit.priceOf(changeOf(unit)) : changeOf(unit);
  const changes = limits
    .filter((limit) => limit.units.some(changeOf) && (isChosen || limit.covers?.(caller) !== false))
    .flatMap((limit) =>
      limit
        .quotasFor(caller)
        .map((quota) => markIfGuessed(entryFor(limit, caller, quota, chargeOn(limit, quota.unit)))),
    );

  const owner = ownerAmong(named);
  const credits = changes.filter(({ charge }) => charge < 0);
  const ownCredits = credits.filter(({ limit }) => isChosen || isKeptBy(limit, owner));
  if (credits.length > 0 && ownCredits.length === 0) {
    throw invalid('limit', `named, as in { limit: '${credits[0]!.limit.name}' }, to credit a shared limit`, undefined);
  }
  return [...changes.filter(({ charge }) => charge > 0), ...ownCredits];
}

/**
 * The entries for `limiter.reset`. Clearing one tenant must not clear what it shares with others, so a wider meter has
 * to be asked for by itself. So has a lifetime balance, which would get back all the credits that were ever spent.
 * The call need not have the labels that a plan depends on, so no amount or anchor function is called.
 */
export function clearance({ caller, named, limits, isChosen, stored }: Target): LimitEntry[] {
  if (stored) {
    const used = stored.filter(({ quota }) => quota.unit !== 'concurrency');
    return used.map((entry) => ({ ...entry, charge: -Number.MAX_VALUE }));
  }
  return limits.flatMap((limit) => {
    const isForOtherModel = caller.model !== undefined && limit.covers?.(caller) === false;
    if (isForOtherModel || !(isChosen || (isKeptBy(limit, named) && !isLifetime(limit.period)))) return [];
    return limit.units
      .filter((unit) => unit !== 'concurrency')
      .map((unit) => entryFor(limit, caller, quotaOf(unit, 0, 0, 1, limit.period), -Number.MAX_VALUE));
  });
}

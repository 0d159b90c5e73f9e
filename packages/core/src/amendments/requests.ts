/** Checks what `grant` and `override` are given, and says what each does to an account's terms. */

import { asDigest, checkFields, digestOf, invalid } from '@tokenweir/common';
import { changeEvent, type Target } from '../adjustments.js';
import type { Call } from '../call.js';
import type { ChangeEvent, Events } from '../events.js';
import { Reach } from '../limits/by.js';
import type { CalendarPeriod } from '../limits/calendar.js';
import { spanAt, timeOf } from '../limits/calendar.js';
import { type DateOption, inMeterUnits, UNITS, type Unit } from '../limits/options.js';
import { DAY_MS, isLifetime } from '../limits/period.js';
import { grantedIn, type MeterAmounts, quotaOf, type Terms } from '../limits/quota.js';
import { entryFor, type LimitEntry, type MeterStatus, usedOf } from '../meters/entry.js';
import { resetsAt } from '../thresholds.js';

export type GrantOptions = {
  /** The name of a calendar or lifetime limit. */
  limit: string;
  /** What tells this grant from others to the same meter, such as a payment's id. */
  id: string | number;
} & { [Name in Exclude<Unit, 'concurrency'>]?: number };

export type OverrideOptions = {
  limit: string;
  /** When it ends. By default it stays until it is replaced or removed. */
  until?: DateOption | null;
} & { [Name in Unit]?: number };

/** A checked grant or override. */
export interface AmendmentRequest {
  /** One for each meter of the account. */
  readonly entries: readonly LimitEntry[];
  readonly grantId: string | undefined;
  /** Gives the part of the terms that it changes, from a reading of its entries. */
  change(meters: readonly MeterStatus[], now: number): Partial<Terms>;
  /** Raises its event, once the store has the change. */
  announce(at: number): void;
}

/** Finds whose meter is meant, on the limit of that name. */
type TargetOn = (limit: string) => Target;

/** A top-up's id is remembered for this long after its period, so that a late repeat does not top up the next one. */
const ID_MEMORY_MS = 90 * DAY_MS;

export function grantRequest(call: Call, options: GrantOptions, targetOn: TargetOn, events: Events): AmendmentRequest {
  checkFields('the grant', options, ['limit', 'id', ...UNITS.filter((unit) => unit !== 'concurrency')]);
  const { limit: name, id, ...given } = options;
  const target = meterOwnerOf(call, name, targetOn(name));
  if (target.limits[0]!.period.kind !== 'calendar') {
    const expected = "one whose per is 'day', 'week', 'month' or 'lifetime' (override() can raise others for a time)";
    throw invalid('limit', expected, name);
  }
  if (!Number.isFinite(id) && (typeof id !== 'string' || id.trim() === '')) {
    throw invalid('id', "a non-empty string that tells this grant from others, such as a payment's id", id);
  }
  const amounts = amountsOf(given, target);
  if (Object.keys(amounts).length === 0) throw invalid('the grant', 'one with an amount, such as { usd: 10 }', options);

  const entries = entriesOf(target);
  const { limit, scope, quota } = entries[0]!;
  const period = quota.period as CalendarPeriod;
  const grantId = digestOf(JSON.stringify([limit.name, asDigest(scope), String(id).trim()]));
  return {
    entries,
    grantId,
    change(meters, now) {
      const sums = { ...grantedIn(period, meters[0]!.terms) };
      for (const unit of limit.units) if (unit in amounts) sums[unit] = (sums[unit] ?? 0) + amounts[unit]!;
      if (!isLifetime(period)) return { topUps: sums, topUpIdsUntil: spanAt(period, now).end + ID_MEMORY_MS };
      const used = meters.map((status) => [status.entry.quota.unit, usedOf(status)]);
      return { credits: { amounts: sums, usedBefore: Object.fromEntries(used) } };
    },
    announce(at) {
      const event = { ...changeEvent(target, given, at), id: grantId, limit: name };
      events.emit('grant', {
        ...event,
        grantId: String(id).trim(),
        until: resetsAt(spanAt(period, at)),
      });
    },
  };
}

export function overrideRequest(
  call: Call,
  options: OverrideOptions,
  targetOn: TargetOn,
  events: Events,
  now: number,
): AmendmentRequest {
  checkFields('the override', options, ['limit', 'until', ...UNITS]);
  const { limit: name, until: end, ...given } = options;
  const target = meterOwnerOf(call, name, targetOn(name));
  const { caller, limits } = target;
  const limit = limits[0]!;
  const amounts = amountsOf(given, target);
  const unlimited = limit.units.find((unit) => unit in amounts && limit.isUnlimited(unit, caller));
  if (unlimited)
    throw invalid(unlimited, `left out, because "${name}" keeps no meter of it for this caller`, given[unlimited]);
  const timeZone = limit.period.kind === 'calendar' ? limit.period.timeZone : 'UTC';
  const until = end === undefined || end === null ? undefined : timeOf('until', end, timeZone);
  if (until !== undefined && until <= now) throw invalid('until', 'a date in the future', end);

  const override = Object.keys(amounts).length > 0 ? { amounts, until } : undefined;
  return {
    entries: entriesOf(target),
    grantId: undefined,
    change: () => ({ override }),
    announce(at) {
      events.emit('override', {
        ...changeEvent(target, given, at),
        limit: name,
        until: override?.until === undefined ? undefined : new Date(override.until),
      });
    },
  };
}

/** A call that does not name the limit's meter exactly would give to someone else, or to everyone. */
function meterOwnerOf(call: Call, name: string, target: Target): Target {
  const { caller, named, limits } = target;
  const { by, reach } = limits[0]!;
  if (call.key === '') throw invalid('key', 'a non-empty string or a number', call.key);
  if (reach === Reach.everyone && named.length > 0) {
    throw invalid('the call', `one with no key or label, because everyone shares "${name}"`, named);
  }
  if (by.includes('model') && caller.model === undefined)
    throw invalid('the call', `one with a model, for "${name}"`, named);
  if (reach !== Reach.everyone && named.length === 0 && caller.model !== undefined) {
    throw invalid('the call', `one with a ${by.find((field) => field !== 'model')}, for "${name}"`, call);
  }
  return target;
}

/** An amount that is there as `undefined` is a failed look-up, and must not pass for one that was left out. */
function amountsOf(given: ChangeEvent['amounts'], { limits }: Target): MeterAmounts {
  const { name, units } = limits[0]!;
  const pairs = (Object.entries(given) as [Unit, number][]).map(([unit, amount]) => {
    if (!units.includes(unit))
      throw invalid(unit, `left out, because "${name}" counts only ${units.join(', ')}`, amount);
    if (Number.isFinite(amount) && amount >= 0 && amount <= Number.MAX_SAFE_INTEGER)
      return [unit, inMeterUnits(unit, amount)];
    throw invalid(unit, 'a finite number of at least 0', amount);
  });
  return Object.fromEntries(pairs);
}

/** The call need not have the labels that its plan's amounts depend on. Those amounts then count as 0. */
function entriesOf({ caller, limits }: Target): LimitEntry[] {
  const limit = limits[0]!;
  const period = limit.periodFor(caller);
  const quotas = limit.quotasIfAny(caller);
  return limit.units.map((unit, index) => {
    const quota = quotas.find((each) => each.unit === unit) ?? quotaOf(unit, index, 0, 0, period);
    return entryFor(limit, caller, quota, 0);
  });
}

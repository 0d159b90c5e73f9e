/** What the requests in this folder share. Each checks what it is given, and says what that does to an account. */

import { asDigest, digestOf, invalid } from '@tokenweir/common';
import type { Target } from '../adjustments.js';
import type { Call } from '../call.js';
import type { ChangeEvent } from '../events.js';
import { markIfGuessed } from '../guessed-plan.js';
import { Reach } from '../limits/by.js';
import { spanAt, timeOf } from '../limits/calendar.js';
import type { Limit } from '../limits/limit.js';
import { inMeterUnits, type Unit } from '../limits/options.js';
import { DAY_MS, type Period } from '../limits/period.js';
import { FOR_EVER, idsUntilOf, type MeterAmounts, quotaOf, type Terms } from '../limits/quota.js';
import type { Amendment } from '../meters/amendment.js';
import { entryFor, type LimitEntry, type MeterStatus } from '../meters/entry.js';

/** A checked change to one account. */
export interface AmendmentRequest {
  /** One for each meter that it touches. */
  readonly entries: readonly LimitEntry[];
  readonly grantId?: string;
  /** It is refused with this, unless it is a repeat. */
  readonly rejection?: Error;
  /** Says what it changes, from a reading of its entries. It gives nothing if there is nothing to change. */
  change(meters: readonly MeterStatus[], now: number): Change | undefined;
  /** Raises its event, once the store has the change. */
  announce(at: number, revoked: MeterAmounts): void;
}

export interface Change extends Pick<Amendment, 'grant' | 'revokes'> {
  readonly terms: Partial<Terms>;
}

/** An id is remembered for this long after its grant or period has ended, so that a late repeat changes nothing. */
const ID_MEMORY_MS = 90 * DAY_MS;

export function idOf(id: unknown): string {
  if (Number.isFinite(id) || (typeof id === 'string' && id.trim() !== '')) return String(id).trim();
  throw invalid('id', "a non-empty string that tells this change from others, such as a payment's id", id);
}

/** What an account remembers an id by. It is the same whether or not the account's key has been hashed. */
export function digestIn({ limit, scope }: LimitEntry, ...id: string[]): string {
  return digestOf(JSON.stringify([limit.name, asDigest(scope), ...id]));
}

export function endOfPeriod(period: Period, now: number): number {
  return period.kind === 'calendar' ? spanAt(period, now).end : now + period.ms;
}

/** Until when an account has to remember its ids, now that one of them matters up to `end`. */
export function idsUntil(terms: Terms | undefined, end: number): number {
  return Math.min(Math.max(idsUntilOf(terms) ?? 0, end + ID_MEMORY_MS), FOR_EVER);
}

/** Text without an offset is a time on the clocks of the limit's time zone. */
export function untilOf(date: unknown, { period }: Limit, otherForms?: string): number {
  return timeOf('until', date, period.kind === 'calendar' ? period.timeZone : 'UTC', otherForms);
}

/** A call that does not name the limit's meter exactly would give to someone else, or to everyone. */
export function checkMeterOwner(call: Call, { caller, named, limits }: Target): void {
  const { name, by, reach } = limits[0]!;
  if (call.key === '') throw invalid('key', 'a non-empty string or a number', call.key);
  if (reach === Reach.everyone && named.length > 0) {
    throw invalid('the call', `one with no key or label, because everyone shares "${name}"`, named);
  }
  if (by.includes('model') && caller.model === undefined)
    throw invalid('the call', `one with a model, for "${name}"`, named);
  if (reach !== Reach.everyone && named.length === 0 && caller.model !== undefined) {
    throw invalid('the call', `one with a ${by.find((field) => field !== 'model')}, for "${name}"`, call);
  }
}

/** An amount that is there as `undefined` is a failed look-up, and must not pass for one that was left out. */
export function amountsOf(given: ChangeEvent['amounts'], { limits }: Target): MeterAmounts {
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
export function entriesOf({ caller, limits, stored }: Target): readonly LimitEntry[] {
  if (stored) return stored;
  const limit = limits[0]!;
  const period = limit.periodFor(caller);
  const quotas = limit.quotasIfAny(caller);
  return limit.units.map((unit, index) => {
    const quota = quotas.find((each) => each.unit === unit);
    if (!quota) return entryFor(limit, caller, quotaOf(unit, index, 0, 0, period), 0);
    return markIfGuessed(entryFor(limit, caller, quota, 0));
  });
}

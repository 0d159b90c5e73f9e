import { digestOf, invalid } from '@tokenweir/common';
import { changeEvent, type Target } from '../adjustments.js';
import type { Events } from '../events.js';
import type { Limit } from '../limits/limit.js';
import { type DateOption, inOwnUnits, UNITS, type Unit } from '../limits/options.js';
import { type MeterAmounts, sumsOf } from '../limits/quota.js';
import type { ForRow } from '../listed-target.js';
import { usedOf } from '../meters/entry.js';
import {
  type AmendmentRequest,
  amountsOf,
  digestIn,
  endOfPeriod,
  entriesOf,
  idOf,
  idsUntil,
  untilOf,
} from './request.js';

export interface RevokeOptions {
  /** The name of a calendar or lifetime limit. */
  limit: string;
  /** What tells this grant from others to the same meter, such as a payment's id. */
  id: string | number;
}

export type GrantOptions = RevokeOptions & {
  /** When what is left of it is lost. By default that is when the caller's present period ends. */
  until?: DateOption | 'never';
} & { [Name in Exclude<Unit, 'concurrency'>]?: number };

export const REVOKE_FIELDS: readonly string[] = ['limit', 'id'];
export const GRANT_FIELDS: readonly string[] = [
  ...REVOKE_FIELDS,
  'until',
  ...UNITS.filter((unit) => unit !== 'concurrency'),
];

export function grantRequest(
  target: Target,
  options: ForRow<GrantOptions>,
  events: Events,
  madeAt: number,
): AmendmentRequest {
  const { limit: _name, id: givenId, until: _until, ...given } = options;
  const limit = limitWithCredit(target);
  const { name } = limit;
  const id = idOf(givenId);
  const amounts = amountsOf(given, target);
  if (Object.keys(amounts).length === 0) throw invalid('the grant', 'one with an amount, such as { usd: 10 }', options);
  const ownEnd = ownEndOf(options, limit);

  const entries = entriesOf(target);
  const grantId = digestIn(entries[0]!, id);
  const endAt = (now: number): number => ownEnd ?? endOfPeriod(entries[0]!.quota.period, now);
  return {
    entries,
    grantId,
    rejection: endAt(madeAt) <= madeAt ? invalid('until', 'a date in the future', options.until) : undefined,
    change(meters, now) {
      const { terms } = meters[0]!;
      const sums = { ...sumsOf(terms) };
      for (const unit of limit.units) if (unit in amounts) sums[unit] = (sums[unit] ?? 0) + amounts[unit]!;
      const used = limit.isLifetime ? meters.map((status) => [status.entry.quota.unit, usedOf(status)]) : [];
      const end = endAt(now);
      return {
        terms: {
          credits: { amounts: sums, usedBefore: Object.fromEntries(used) },
          topUps: undefined,
          idsUntil: idsUntil(terms, limit.isLifetime ? Infinity : end),
        },
        grant: {
          id: storedIdOf(id),
          until: end < Infinity ? end : undefined,
          isTopUp: (ownEnd === undefined && !limit.isLifetime) || undefined,
          amounts,
        },
      };
    },
    announce(at) {
      const until = endAt(at) < Infinity ? new Date(endAt(at)) : undefined;
      events.emit('grant', { ...changeEvent(target, given, at), id: grantId, limit: name, grantId: id, until });
    },
  };
}

export function revokeRequest(target: Target, options: ForRow<RevokeOptions>, events: Events): AmendmentRequest {
  const { name } = limitWithCredit(target);
  const id = idOf(options.id);
  return {
    entries: entriesOf(target),
    change: ([status]) => (status!.terms?.credits ? { terms: {}, revokes: storedIdOf(id) } : undefined),
    announce(at, revoked) {
      if (Object.keys(revoked).length === 0) return;
      events.emit('revoke', { ...changeEvent(target, inOwnAmounts(revoked), at), limit: name, grantId: id });
    },
  };
}

/** One figure for what was removed: its dollars, or else the first of its units. */
export function revokedAmount(revoked: MeterAmounts): number {
  const amounts = inOwnAmounts(revoked);
  return amounts.usd ?? UNITS.map((unit) => amounts[unit]).find(Boolean) ?? 0;
}

function inOwnAmounts(amounts: MeterAmounts): MeterAmounts {
  const pairs = Object.entries(amounts) as [Unit, number][];
  return Object.fromEntries(pairs.map(([unit, amount]) => [unit, inOwnUnits(unit, amount)]));
}

function limitWithCredit({ limits }: Target): Limit {
  const limit = limits[0]!;
  if (limit.period.kind === 'calendar') return limit;
  const expected = "one whose per is 'day', 'week', 'month' or 'lifetime' (override() can raise others for a time)";
  throw invalid('limit', expected, limit.name);
}

/** It is `undefined` for a grant that ends with its period. */
function ownEndOf({ until }: ForRow<GrantOptions>, limit: Limit): number | undefined {
  if (until === undefined) return undefined;
  const isNever = typeof until === 'string' && until.trim().toLowerCase() === 'never';
  return isNever ? Infinity : untilOf(until, limit, "'never', ");
}

/** Every call reads and writes the ids of an account's unspent grants, so they have to be short and plain. */
function storedIdOf(id: string): string {
  return /^[ -~]{1,100}$/.test(id) ? id : digestOf(id);
}

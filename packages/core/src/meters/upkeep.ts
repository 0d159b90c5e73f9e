/** Keeps an account in step with the time and with its limit. */

import type { Limit } from '../limits/limit.js';
import { anchorOf, isLifetime, type Period } from '../limits/period.js';
import {
  type Account,
  ALERTED,
  createAccount,
  HELD,
  marginUnitOf,
  meterOf,
  OPEN,
  OUTFLOW,
  RATE,
  TOLERANCE,
  UPDATED_AT,
  USED,
} from './account.js';
import { followAnchor } from './anchors.js';
import { bucket } from './bucket.js';
import { calendar } from './calendar.js';
import { copyOf } from './credit.js';
import { closePeriod, followMeters, takeGrants, upgradeSums } from './grants.js';
import { loggedCharges, sliding } from './sliding.js';
import type { Window } from './window.js';

export function windowOf({ period: { kind } }: Account): Window {
  return kind === 'bucket' ? bucket : kind === 'sliding' ? sliding : calendar;
}

export function advance(account: Account, now: number): void {
  if (now <= account.cells[UPDATED_AT]!) return;
  windowOf(account).advance(account, now);
  account.cells[UPDATED_AT] = now;
}

/** Brings an account up to date with the time, and with any change to its limit. */
export function update(account: Account, limit: Limit, period: Period, now: number): void {
  if (account.terms) upgradeSums(account);
  // No two limits share a period object, so this tells whether the account was last used with this limit.
  if (account.period !== period) {
    reshape(account, limit, limit.hasAnchorFunction ? followAnchor(account, period, now) : period);
  }
  advance(account, now);
}

/**
 * The account to bring up to date for a reading. An anchored one is copied, so that a reading can neither give it another
 * anchor nor start its next period under the old one.
 */
export function forReading(account: Account): Account {
  if (anchorOf(account.period) === undefined) return account;
  const credits = account.credit && Object.entries(account.credit).map(([unit, credit]) => [unit, copyOf(credit)]);
  return { ...account, cells: [...account.cells], credit: credits && Object.fromEntries(credits) };
}

/** Units that the limit no longer has are kept, for open leases and for a change back. */
function reshape(account: Account, limit: Limit, period: Period): void {
  if (account.credit && period.kind !== 'calendar') closePeriod(account);
  const old = { ...account };
  const dropped = old.units.filter((unit) => !limit.units.includes(unit));
  account.units = dropped.length === 0 ? limit.units : [...limit.units, ...dropped];
  account.period = period;
  const isSameWindow = old.period.kind === period.kind;
  if (isSameWindow && account.units.every((unit, index) => unit === old.units[index])) return;

  const updatedAt = old.cells[UPDATED_AT]!;
  const { cells } = createAccount(account, updatedAt);
  account.cells = cells;
  const charges = [];
  for (const unit of old.units) {
    const [from, to] = [meterOf(old, unit), meterOf(account, unit)];
    cells[to + HELD] = old.cells[from + HELD]!;
    cells[to + RATE] = old.cells[from + RATE]!;
    if (isSameWindow) cells[to + OUTFLOW] = old.cells[from + OUTFLOW]!;
    // Only a sliding window knows when each part was charged.
    const parts =
      old.period.kind === 'sliding' ? loggedCharges(old, from) : [{ at: updatedAt, amount: old.cells[from + USED]! }];
    for (const { at, amount } of parts) if (amount > 0) charges.push({ at, amount, to });
  }
  for (const { at, amount, to } of charges.sort((a, b) => a.at - b.at)) {
    cells[UPDATED_AT] = at;
    windowOf(account).charge(account, to, amount);
  }
  // A calendar keeps the total if its last charge fell in the present period. Only a sliding window knows when that was.
  cells[UPDATED_AT] = period.kind === 'calendar' ? (charges.at(-1)?.at ?? updatedAt) : updatedAt;
  cells[OPEN] = old.cells[OPEN]!;
}

/**
 * The time from `now` until the account is as good as new, unless it is used again. A store may drop it then. It is
 * `Infinity` while a reservation is open, and for spend on a lifetime limit, or a grant or override with no end.
 */
export function msUntilEmpty(stored: Account, now: number): number {
  if (stored.cells[OPEN]! > 0 || stored.holders) return Infinity;
  if ((stored.terms?.keepUntil ?? Infinity) <= now) stored.terms = stored.grantIds = stored.credit = undefined;
  const account = forReading(stored);
  advance(account, now);
  const { cells, units, period, terms } = account;
  let longest = terms ? (terms.keepUntil ?? Infinity) - now : 0;
  for (const unit of units) {
    const meter = meterOf(account, unit);
    const used = cells[meter + USED]! - TOLERANCE;
    // A threshold is announced once in its period, even if the spend is refunded. That is no reason to keep a key for ever.
    const hasAlerted = period.kind === 'calendar' && !isLifetime(period) && cells[meter + ALERTED]! > 0;
    if (used <= 0 && !hasAlerted) continue;
    longest = Math.max(longest, windowOf(account).msToDrain(account, meter, used, cells[meter + RATE]!));
  }
  return longest;
}

/** Frees the slots of an account whose process has ended, and counts its other holds as spent, less their margin. */
export function forfeitHolds(account: Account): void {
  const { cells, units } = account;
  cells[OPEN] = 0;
  for (const unit of units) {
    const meter = meterOf(account, unit);
    const held = cells[meter + HELD]! - (unit === marginUnitOf(units) ? (account.margin ?? 0) : 0);
    if (unit !== 'concurrency' && held > 0) windowOf(account).charge(account, meter, held);
    cells[meter + HELD] = 0;
  }
  account.margin &&= 0;
  account.holders &&= undefined;
  followMeters(account);
}

/** Moves all that `from` has used into `to`. Both have to be up to date with the same limit. */
export function mergeInto(to: Account, from: Account): void {
  takeGrants(to, from);
  for (const unit of from.units) {
    const [source, target] = [meterOf(from, unit), meterOf(to, unit)];
    const used = from.cells[source + USED]!;
    if (target !== -1 && used > 0) windowOf(to).charge(to, target, used);
  }
  followMeters(to);
}

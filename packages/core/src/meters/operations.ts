/**
 * The arithmetic behind a store's operations. `accounts` has the account of each entry, in the same order, and
 * entries of the same limit and scope share one. The functions change those accounts, and nothing else.
 */

import { shareOf } from '../limits/quota.js';
import { type Account, ALERTED, HELD, meterOf, NEARLY_SPENT, OPEN, OUTFLOW, RATE, TOLERANCE, USED } from './account.js';
import { forgiveOverride } from './bucket.js';
import { type Crossing, isOnTerms, type LimitEntry, type MeterStatus, type Reading } from './entry.js';
import { creditOf, excessFor, followChange, hasBetterPlan } from './grants.js';
import { forReading, update, windowOf } from './upkeep.js';

/** Applies all the entries if all of them fit, and otherwise none. Thresholds that are reached go into `crossings`. */
export function reserve(
  entries: readonly LimitEntry[],
  accounts: readonly Account[],
  now: number,
  crossings: Crossing[],
): Reading {
  for (let index = 0; index < entries.length; index++) {
    if (!fits(entries[index]!, accounts[index]!, now)) return refuse(entries, accounts, now, crossings);
  }
  const meters = new Array<MeterStatus>(entries.length);
  for (let index = 0; index < entries.length; index++)
    meters[index] = take(entries[index]!, accounts[index]!, crossings);
  return { outcome: 'reserved', meters };
}

function refuse(
  entries: readonly LimitEntry[],
  accounts: readonly Account[],
  now: number,
  crossings: Crossing[],
): Reading {
  const meters = entries.map((entry, index) => read(entry, accounts[index]!, now));
  for (const [index, status] of meters.entries()) noteRefusal(status, accounts[index]!, crossings);
  return { outcome: 'unreserved', meters };
}

/** Says how each meter stands, and how long its entry would have to wait. It takes nothing. */
export function inspect(entries: readonly LimitEntry[], accounts: readonly Account[], now: number): Reading {
  const meters = entries.map((entry, index) => read(entry, forReading(accounts[index]!), now));
  return { outcome: 'unreserved', meters };
}

function read(entry: LimitEntry, account: Account, now: number): MeterStatus {
  const { limit, quota, need, leastNeed } = entry;
  update(account, limit, quota.period, now);
  if (account.terms && isOnTerms(entry, account.terms)) forgiveOverride(account, quota);
  const meter = meterOf(account, quota.unit);
  const waitMs = msUntilRoom(need + account.cells[meter + HELD]!, entry, account, meter);
  const status = statusOf(entry, account, meter, waitMs, msUntilRoom(leastNeed, entry, account, meter));
  const credit = creditOf(account, quota.unit);
  return credit ? { ...status, drawn: credit.drawn, excess: excessFor(entry, account) } : status;
}

/** Applies the entries whether or not they fit. Thresholds that are reached go into `crossings`. */
export function apply(
  entries: readonly LimitEntry[],
  accounts: readonly Account[],
  now: number,
  crossings: Crossing[],
): void {
  for (let index = 0; index < entries.length; index++) {
    const entry = entries[index]!;
    const account = accounts[index]!;
    update(account, entry.limit, entry.quota.period, now);
    change(entry, account, meterOf(account, entry.quota.unit, entry.quota.index), crossings);
  }
}

function fits(entry: LimitEntry, account: Account, now: number): boolean {
  const { limit, quota, need } = entry;
  update(account, limit, quota.period, now);
  if (!isOnTerms(entry, account.terms)) return false;
  if (account.terms) forgiveOverride(account, quota);
  const meter = meterOf(account, quota.unit, quota.index);
  return countedUse(entry, account, meter) + account.cells[meter + HELD]! + need <= quota.size + TOLERANCE;
}

/** The use that counts against the meter's size. */
function countedUse(entry: LimitEntry, account: Account, meter: number): number {
  const used = account.cells[meter + USED]!;
  return account.credit ? used - excessFor(entry, account) : used;
}

function take(entry: LimitEntry, account: Account, crossings: Crossing[]): MeterStatus {
  const meter = meterOf(account, entry.quota.unit, entry.quota.index);
  change(entry, account, meter, crossings);
  return statusOf(entry, account, meter, 0, 0);
}

function change(entry: LimitEntry, account: Account, meter: number, crossings: Crossing[]): void {
  const { quota, charge, hold, margin, opens } = entry;
  const { cells } = account;
  cells[OPEN]! += opens;
  // A late correction may be for a unit that the limit has lost since.
  if (meter === -1) return;
  const isCurrent = !hasBetterPlan(entry, account) && isOnTerms(entry, account.terms);
  // A closing reservation may have the rate of an earlier plan, and the entries of `reset` have a rate of 0.
  const hasPresentRate = opens > 0 || (opens === 0 && quota.rate > 0);
  if ((hasPresentRate && isCurrent) || cells[meter + RATE] === 0) cells[meter + RATE] = quota.rate;
  // With nothing open nothing is held, whatever rounding has left.
  cells[meter + HELD] = cells[OPEN] === 0 ? 0 : cells[meter + HELD]! + hold;
  if (margin !== 0) account.margin = cells[OPEN] === 0 ? 0 : (account.margin ?? 0) + margin;
  if (charge === 0) return;
  if (charge > 0) windowOf(account).charge(account, meter, charge);
  else windowOf(account).refund(account, meter, -charge, entry.refundOf);
  if (account.credit || !isCurrent || cells[meter + USED]! > quota.size) followChange(entry, account, meter);
  // If the size is out of date, the next charge announces what this one has reached.
  if (charge > 0 && entry.limit.alertAt.length > 0 && isCurrent) {
    noteShare(shareOf(quota, countedUse(entry, account, meter)), entry, account, crossings);
  }
}

function noteRefusal({ entry, leastWaitMs }: MeterStatus, account: Account, crossings: Crossing[]): void {
  if (!isOnTerms(entry, account.terms)) return;
  const { rate, size, unit } = entry.quota;
  const meter = meterOf(account, unit);
  // The wait was worked out at the caller's present rate, so the meter has to drain at that rate too.
  account.cells[meter + RATE] = rate;
  // A budget stops short of its amount, so it counts as used up once it is nearly spent and refuses a call.
  const isNearlySpent = size > 0 && shareOf(entry.quota, countedUse(entry, account, meter)) >= NEARLY_SPENT;
  if (leastWaitMs > 0 && isNearlySpent) noteShare(1, entry, account, crossings);
}

/** Adds a crossing if `share` reaches a threshold that has not been announced in this period. */
function noteShare(share: number, entry: LimitEntry, account: Account, crossings: Crossing[]): void {
  const { cells } = account;
  const meter = meterOf(account, entry.quota.unit);
  const reached = entry.limit.alertAt.findLast((threshold) => threshold <= share);
  if (reached === undefined || reached <= cells[meter + ALERTED]!) return;
  crossings.push({ entry, used: countedUse(entry, account, meter), from: cells[meter + ALERTED]!, to: reached });
  cells[meter + ALERTED] = reached;
}

function statusOf(
  entry: LimitEntry,
  account: Account,
  meter: number,
  waitMs: number,
  leastWaitMs: number,
): MeterStatus {
  const { cells } = account;
  const used = cells[meter + USED]!;
  const held = cells[meter + HELD]!;
  return {
    entry,
    room: Math.floor(entry.quota.size - countedUse(entry, account, meter) - held + TOLERANCE),
    held: Math.round(held),
    resetMs: msToDrain(used, entry, account, meter),
    waitMs,
    leastWaitMs,
    mark: Math.floor(cells[meter + OUTFLOW]! + used),
    terms: account.terms,
  };
}

/** The time until the meter has this much room, apart from its holds. Grants do not come back with the next period. */
function msUntilRoom(room: number, entry: LimitEntry, account: Account, meter: number): number {
  const { size, unit } = entry.quota;
  const lacking = countedUse(entry, account, meter) - (size - room);
  const isEverEnough = room <= size - (creditOf(account, unit)?.drawn ?? 0);
  return lacking > TOLERANCE && !isEverEnough ? Infinity : msToDrain(lacking, entry, account, meter);
}

/** The whole milliseconds until `amount` has left the meter. */
function msToDrain(amount: number, { quota }: LimitEntry, account: Account, meter: number): number {
  if (amount <= TOLERANCE) return 0;
  return Math.max(Math.ceil(windowOf(account).msToDrain(account, meter, amount, quota.rate) - TOLERANCE), 1);
}

/**
 * Keeps the credit of an account's meters, by the arithmetic in credit.ts. Processes size their entries by the account's
 * terms, so whatever changes the sum of a meter's grants changes the terms too.
 */

import type { Unit } from '../limits/options.js';
import { isLifetime } from '../limits/period.js';
import { FOR_EVER, type MeterAmounts, overrideAt, sumsOf, withGranted } from '../limits/quota.js';
import { type Account, meterOf, RATE, UPDATED_AT, USED } from './account.js';
import {
  addGrant,
  type Credit,
  createCredit,
  endPeriod,
  excessOf,
  type Grant,
  type GrantLabel,
  hasAnyEnded,
  hasEnded,
  reconcile,
  refundLate,
  removeGrants,
} from './credit.js';
import { isOnTerms, type LimitEntry } from './entry.js';

/** A grant as it is made, in all of its units. */
export interface NewGrant extends GrantLabel {
  readonly amounts: MeterAmounts;
}

/** A limit that has been changed to one over a duration keeps its credit for a change back, and does not use it. */
export function creditOf({ credit, period }: Account, unit: Unit): Credit | undefined {
  return credit && period.kind === 'calendar' ? credit[unit] : undefined;
}

function creditsOf(account: Account): [Unit, Credit][] {
  return account.period.kind === 'calendar' ? (Object.entries(account.credit ?? {}) as [Unit, Credit][]) : [];
}

function usedIn(account: Account, unit: Unit): number {
  return account.cells[meterOf(account, unit) + USED]!;
}

/** The allowance of a plan with this rate. By default that is the plan of the meter's latest call. */
function allowanceAt(account: Account, unit: Unit, rate = account.cells[meterOf(account, unit) + RATE]!): number {
  return overrideAt(account.cells[UPDATED_AT]!, account.terms)[unit] ?? Math.round(rate * account.period.ms);
}

/** Whether the entry has guessed its plan, and the meter knows another from its latest call. */
export function hasBetterPlan({ isGuess, quota }: LimitEntry, account: Account): boolean {
  if (!isGuess) return false;
  const rate = account.cells[meterOf(account, quota.unit) + RATE]!;
  return rate > 0 && rate !== quota.rate;
}

function allowanceOf(entry: LimitEntry, account: Account, credit: Credit | undefined): number {
  const { unit, size, rate } = entry.quota;
  if (hasBetterPlan(entry, account)) return allowanceAt(account, unit);
  return isOnTerms(entry, account.terms) ? size - (credit?.granted ?? 0) : allowanceAt(account, unit, rate);
}

/** The use of the entry's meter that does not count against its size. */
export function excessFor(entry: LimitEntry, account: Account): number {
  const credit = creditOf(account, entry.quota.unit);
  return credit ? excessOf(credit, allowanceOf(entry, account, credit)) : 0;
}

function publish(account: Account, unit: Unit, { granted }: Credit): void {
  const { terms } = account;
  if (terms && granted !== (sumsOf(terms)[unit] ?? 0)) account.terms = withGranted(terms, unit, granted);
}

function openCredit(account: Account, unit: Unit, covered: number): Credit {
  account.credit ??= {};
  account.credit[unit] ??= createCredit(covered);
  return account.credit[unit];
}

/** Follows the entry's charge or refund, which has been made. */
export function followChange(entry: LimitEntry, account: Account, meter: number): void {
  const { unit } = entry.quota;
  const used = account.cells[meter + USED]!;
  let credit = creditOf(account, unit);
  const allowance = allowanceOf(entry, account, credit);
  if (!credit) {
    // A first grant has to pay for what was overspent, and not for what a larger plan had covered.
    const { period } = account;
    if (used <= allowance || entry.charge < 0 || period.kind !== 'calendar' || isLifetime(period)) return;
    credit = openCredit(account, unit, used - entry.charge);
  }
  const { granted } = credit;
  reconcile(credit, used, allowance);
  if (credit.granted !== granted) publish(account, unit, credit);
}

/** Follows changes that came with no entry. */
export function followMeters(account: Account): void {
  for (const [unit, credit] of creditsOf(account)) {
    reconcile(credit, usedIn(account, unit), allowanceAt(account, unit));
    publish(account, unit, credit);
  }
}

export function refundLastPeriod(account: Account, unit: Unit, refund: number): void {
  const credit = creditOf(account, unit);
  if (!credit) return;
  refundLate(credit, refund);
  publish(account, unit, credit);
}

/** `coveredIn` gives the use that a meter's amount has paid for, should the meter have no credit yet. */
function addInEachUnit(account: Account, { amounts, ...label }: NewGrant, coveredIn: (unit: Unit) => number): void {
  for (const [unit, amount] of Object.entries(amounts) as [Unit, number][]) {
    addGrant(openCredit(account, unit, coveredIn(unit)), label, amount);
  }
}

export function grant(account: Account, newGrant: NewGrant): void {
  // A balance notes no debt before its first grant. All that it has used beyond its amount is debt.
  addInEachUnit(account, newGrant, (unit) => (isLifetime(account.period) ? 0 : usedIn(account, unit)));
  followMeters(account);
}

/** Returns what was left of the grant. */
export function revoke(account: Account, id: string): MeterAmounts {
  return remove(account, (each) => each.id === id);
}

export function removeEnded(account: Account, now: number): void {
  const { credit } = account;
  for (const unit in credit)
    if (hasAnyEnded(credit[unit as Unit]!, now)) remove(account, (each) => hasEnded(each, now));
}

function remove(account: Account, isRemoved: (grant: Grant) => boolean): MeterAmounts {
  followMeters(account);
  const removed: { [Name in Unit]?: number } = {};
  for (const [unit, credit] of creditsOf(account)) {
    const left = removeGrants(credit, isRemoved);
    if (left > 0) removed[unit] = left;
    publish(account, unit, credit);
  }
  return removed;
}

/** Call it before the meters are emptied. */
export function closePeriod(account: Account): void {
  followMeters(account);
  for (const [unit, credit] of creditsOf(account)) {
    endPeriod(credit, usedIn(account, unit));
    publish(account, unit, credit);
  }
  if (!account.terms) account.credit = undefined;
}

/** Gives `to` the terms and grants of `from`, whose use is about to be added to it. Its own override wins. */
export function takeGrants(to: Account, from: Account): void {
  if (!from.terms) return;
  const ids = new Set([...(to.grantIds ?? []), ...(from.grantIds ?? [])]);
  const hasRepeats = ids.size < (to.grantIds?.length ?? 0) + (from.grantIds?.length ?? 0);
  to.grantIds = [...ids];
  if (!to.terms) {
    Object.assign(to, { terms: from.terms, credit: from.credit });
    return;
  }
  to.terms = { ...to.terms, keepUntil: undefined, idsUntil: FOR_EVER };
  for (const [unit, { grants }] of creditsOf(from)) {
    const credit = openCredit(to, unit, 0);
    const isRepeat = ({ id }: Grant): boolean => hasRepeats && (!id || credit.grants.some((own) => own.id === id));
    for (const each of grants) if (!isRepeat(each)) addGrant(credit, each, each.left + each.drawn);
  }
}

/** Format 2 kept only the sums of an account's grants, in its terms. Each sum becomes one grant, with no id. */
export function upgradeSums(account: Account): void {
  const { terms, period } = account;
  if (account.credit || period.kind !== 'calendar' || !(terms?.credits || terms?.topUps)) return;
  account.credit = {};
  const sums: NewGrant[] = [
    { amounts: terms.topUps ?? {}, until: account.cells[UPDATED_AT], isTopUp: true },
    { amounts: terms.credits?.amounts ?? {} },
  ];
  for (const sum of sums) addInEachUnit(account, sum, () => 0);
  followMeters(account);
}

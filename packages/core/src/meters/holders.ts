/**
 * An account that several processes share knows what each of them holds, so that one which dies forfeits only its own. A
 * process that was only cut off may come back, so a forfeit can be undone for a while.
 */

import type { Unit } from '../limits/options.js';
import { type Account, HELD, type Holder, marginUnitOf, meterOf, OPEN, UPDATED_AT, USED } from './account.js';
import { followMeters } from './grants.js';
import { windowOf } from './upkeep.js';

/** A process that comes back later than this has its calls charged twice. */
const FORFEIT_UNDOABLE_MS = 3_600_000;

/**
 * Frees the slots of processes that have died, and charges what their running calls probably cost. It undoes that for any
 * that has come back. Call it on each account that you load. It returns whether it has changed the account.
 */
export function recoverHolds(account: Account, isAlive: (process: string) => boolean, now: number): boolean {
  const { holders } = account;
  let isChanged = false;
  for (const process in holders) {
    const holder = holders[process]!;
    if (isAlive(process)) {
      if (!holder.forfeit) continue;
      undoForfeit(account, holder);
    } else if (!holder.forfeit) {
      forfeit(account, holder, now);
    } else if (now - holder.forfeit.at > FORFEIT_UNDOABLE_MS) {
      delete holders[process];
    } else {
      continue;
    }
    isChanged = true;
  }
  if (!isChanged) return false;
  sumHolds(account);
  followMeters(account);
  return true;
}

/** Notes that all which the account holds for no other process is held for this one. Call it before you save the account. */
export function noteHolds(account: Account, process: string): void {
  const { cells, units, margin = 0 } = account;
  const others = Object.entries(account.holders ?? {}).filter(([name]) => name !== process);
  const sum = sumOf(others.map(([, holder]) => holder));
  account.holders = Object.fromEntries(others);
  for (const [, { forfeit }] of others) if (forfeit) capCharges(account, forfeit.charges);
  const open = cells[OPEN]! - sum.open;
  if (open > 0) {
    const held: Holder['held'] = {};
    for (const unit of units) held[unit] = Math.max(cells[meterOf(account, unit) + HELD]! - (sum.held[unit] ?? 0), 0);
    account.holders[process] = { open, held, margin: Math.max(margin - sum.margin, 0) };
  }
  // This drops what rounding has left, and any release of a hold that the store had lost.
  sumHolds(account);
}

function sumOf(holders: readonly Holder[]): Holder {
  const sum: Holder = { open: 0, held: {}, margin: 0 };
  for (const { open, held, margin, forfeit } of holders) {
    if (forfeit) continue;
    sum.open += open;
    sum.margin += margin;
    for (const unit of Object.keys(held) as Unit[]) sum.held[unit] = (sum.held[unit] ?? 0) + held[unit]!;
  }
  return sum;
}

function sumHolds(account: Account): void {
  const holders = Object.values(account.holders!);
  const { open, held, margin } = sumOf(holders);
  account.cells[OPEN] = open;
  for (const unit of account.units) account.cells[meterOf(account, unit) + HELD] = held[unit] ?? 0;
  account.margin = margin || undefined;
  if (holders.length === 0) account.holders = undefined;
}

/** The charge in one unit, if the holder's calls cost what such calls usually do. */
function likelyCharge({ units }: Account, { held, margin }: Holder, unit: Unit): number {
  return (held[unit] ?? 0) - (unit === marginUnitOf(units) ? margin : 0);
}

function forfeit(account: Account, holder: Holder, now: number): void {
  const { units, cells } = account;
  const charges: Holder['held'] = {};
  for (const unit of units) {
    const charge = likelyCharge(account, holder, unit);
    if (unit === 'concurrency' || charge <= 0) continue;
    windowOf(account).charge(account, meterOf(account, unit), charge);
    charges[unit] = charge;
  }
  holder.forfeit = { at: now, chargedAt: cells[UPDATED_AT]!, charges };
}

/** What has left a meter, as in a reset, is not there to be taken back. Later spend must not be refunded in its place. */
function capCharges(account: Account, charges: Holder['held']): void {
  for (const unit of Object.keys(charges) as Unit[]) {
    charges[unit] = Math.min(charges[unit]!, account.cells[meterOf(account, unit) + USED]!);
  }
}

function undoForfeit(account: Account, holder: Holder): void {
  const { chargedAt: at, charges } = holder.forfeit!;
  for (const unit of Object.keys(charges) as Unit[]) {
    const meter = meterOf(account, unit);
    const charge = likelyCharge(account, holder, unit);
    windowOf(account).refund(account, meter, charges[unit]!, { charge, at, isReservation: false, mark: 0 });
  }
  holder.forfeit = undefined;
}

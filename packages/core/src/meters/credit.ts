/**
 * Says what has paid for a calendar meter's use: first the period's amount, and then the grants.
 *
 *     used = covered + drawn + debt
 *
 * Debt is what neither could pay for. An `allowance` is the period's amount, with any override and without the grants.
 */

export interface GrantLabel {
  /** Old grants that have been merged have none. */
  id?: string;
  /** When it ends. Without it, it never does. */
  readonly until?: number;
  /** A top-up ends with its period, which a new anchor can move. Its `until` only gives its place among the grants. */
  readonly isTopUp?: boolean;
}

/** One grant, in one unit. */
export interface Grant extends GrantLabel {
  left: number;
  /** What it has paid for in this period and in the one before, which a refund can give back. */
  drawn: number;
  drawnBefore: number;
}

/** The credit of one meter. It is plain data. */
export interface Credit {
  /** What grants add to the meter's size: `drawn`, and what is left of them. A charge does not change it. */
  granted: number;
  /** The use that the period's amount has paid for. It stays if that amount is lowered. */
  covered: number;
  /** The use that grants have paid for in this period, those that have ended included. */
  drawn: number;
  /** The debt with which the last period ended. */
  debtBefore: number;
  /** The soonest to end come first. Those that have ended are gone. */
  grants: Grant[];
}

/** Spent grants are kept for refunds. Beyond this many they are merged, so that they add nothing to the cost of a call. */
const MAX_SPENT_GRANTS = 4;

export function createCredit(covered: number): Credit {
  return { granted: 0, covered, drawn: 0, debtBefore: 0, grants: [] };
}

export function copyOf(credit: Credit): Credit {
  return { ...credit, grants: credit.grants.map((grant) => ({ ...grant })) };
}

/** Use that a larger amount has paid for, beyond the present one. It does not count against the grants. */
export function excessOf({ granted, covered }: Credit, allowance: number): number {
  return granted > 0 && covered > allowance ? covered - allowance : 0;
}

/** Follows the meter, which has been charged or refunded. */
export function reconcile(credit: Credit, used: number, allowance: number): void {
  const debt = used - credit.covered - credit.drawn;
  if (debt > 0) pay(credit, debt, allowance);
  else if (debt < 0) giveBack(credit, -debt, allowance);
}

function pay(credit: Credit, debt: number, allowance: number): void {
  const covered = Math.min(Math.max(allowance - credit.covered, 0), debt);
  credit.covered += covered;
  let rest = debt - covered;
  let hasSpentOne = false;
  for (const grant of credit.grants) {
    if (rest === 0) break;
    const part = Math.min(grant.left, rest);
    grant.left -= part;
    grant.drawn += part;
    credit.drawn += part;
    rest -= part;
    hasSpentOne ||= part > 0 && grant.left === 0;
  }
  if (hasSpentOne) mergeSpent(credit);
}

function mergeSpent(credit: Credit): void {
  const [last, ...earlier] = credit.grants
    .filter(({ left }) => left === 0)
    .reverse()
    .slice(MAX_SPENT_GRANTS - 1);
  if (!last || earlier.length === 0) return;
  last.id = undefined;
  for (const { drawn, drawnBefore } of earlier) {
    last.drawn += drawn;
    last.drawnBefore += drawnBefore;
  }
  const merged = new Set(earlier);
  credit.grants = credit.grants.filter((grant) => !merged.has(grant));
}

function giveBack(credit: Credit, refund: number, allowance: number): void {
  const rest = refund - refill(credit.grants, 'drawn', refund);
  credit.drawn -= refund - rest;
  // What grants that have ended paid for is lost with them. While the amount has room, it is the amount that has paid.
  const lost = credit.covered >= allowance ? Math.min(rest, credit.drawn) : Math.max(rest - credit.covered, 0);
  credit.drawn -= lost;
  credit.granted -= lost;
  credit.covered -= rest - lost;
}

/** Gives up to `amount` back to the grants that paid, in the reverse of the order of spending. Returns how much. */
function refill(grants: readonly Grant[], paid: 'drawn' | 'drawnBefore', amount: number): number {
  let rest = amount;
  for (let index = grants.length - 1; index >= 0 && rest > 0; index--) {
    const grant = grants[index]!;
    const part = Math.min(grant[paid], rest);
    grant[paid] -= part;
    grant.left += part;
    rest -= part;
  }
  return amount - rest;
}

/** Takes back a charge of the last period. Only what grants paid for is still of any use. */
export function refundLate(credit: Credit, refund: number): void {
  const unpaid = Math.min(credit.debtBefore, refund);
  credit.debtBefore -= unpaid;
  credit.granted += refill(credit.grants, 'drawnBefore', refund - unpaid);
}

/** Of grants that end together, the first to be made is spent first. */
export function addGrant(credit: Credit, { id, until, isTopUp }: GrantLabel, amount: number): void {
  const before = credit.grants.findLastIndex((grant) => (grant.until ?? Infinity) <= (until ?? Infinity));
  credit.grants.splice(before + 1, 0, { id, until, isTopUp, left: amount, drawn: 0, drawnBefore: 0 });
  credit.granted += amount;
}

/** Returns what was left of them. */
export function removeGrants(credit: Credit, isRemoved: (grant: Grant) => boolean): number {
  const left = sumLeft(credit.grants.filter(isRemoved));
  credit.grants = credit.grants.filter((grant) => !isRemoved(grant));
  credit.granted -= left;
  return left;
}

export function hasEnded({ until = Infinity, isTopUp }: Grant, now: number): boolean {
  return until <= now && !isTopUp;
}

export function hasAnyEnded({ grants }: Credit, now: number): boolean {
  for (const grant of grants) {
    if (hasEnded(grant, now)) return true;
    if (!grant.isTopUp) break;
  }
  return false;
}

/** Keeps only what is left of the grants that outlast the period. Debt ends with its period too. */
export function endPeriod(credit: Credit, used: number): void {
  credit.debtBefore = Math.max(used - credit.covered - credit.drawn, 0);
  credit.grants = credit.grants
    .filter(({ isTopUp, left, drawn }) => !isTopUp && left + drawn > 0)
    .map((grant) => ({ ...grant, drawn: 0, drawnBefore: grant.drawn }));
  credit.covered = 0;
  credit.drawn = 0;
  credit.granted = sumLeft(credit.grants);
}

function sumLeft(grants: readonly Grant[]): number {
  return grants.reduce((sum, { left }) => sum + left, 0);
}

import { type MeterAmounts, shareOf, type Terms } from '../limits/quota.js';
import { type Account, ALERTED, meterOf, RATE, USED } from './account.js';
import { forgiveOverride } from './bucket.js';
import type { Crossing, LimitEntry } from './entry.js';
import { excessFor, grant, hasBetterPlan, type NewGrant, revoke } from './grants.js';
import { apply } from './operations.js';
import { update } from './upkeep.js';

/** New terms for one account, and the change that comes with them. */
export interface Amendment {
  /** One for each of its meters, under the new terms. Those of an adjustment have charges. */
  readonly entries: readonly LimitEntry[];
  readonly terms: Terms;
  /** The version of the terms that the new ones were made from, if there were any. */
  readonly replaces: number | undefined;
  /** For a grant or an adjustment: a digest of its id. An account takes each id once. */
  readonly grantId: string | undefined;
  readonly grant?: NewGrant;
  /** The id of a grant to remove. */
  readonly revokes?: string;
}

/**
 * It is `'repeated'` for an id that the account has had, and `'outdated'` if the terms have changed meanwhile. A revocation
 * gives what it has removed.
 */
export type AmendOutcome = 'amended' | 'repeated' | 'outdated' | 'unavailable' | { readonly revoked: MeterAmounts };

/**
 * Makes an amendment, unless it is a repeat or was made from older terms than the account has. Thresholds that an
 * adjustment reaches go into `crossings`.
 */
export function amend(amendment: Amendment, account: Account, now: number, crossings: Crossing[] = []): AmendOutcome {
  const { entries, terms, replaces, grantId, revokes } = amendment;
  update(account, entries[0]!.limit, entries[0]!.quota.period, now);
  if (grantId !== undefined && account.grantIds?.includes(grantId)) return 'repeated';
  if (account.terms?.version !== replaces) return 'outdated';
  account.terms = terms;
  if (grantId !== undefined) account.grantIds = [...(account.grantIds ?? []), grantId];

  if (revokes !== undefined) return { revoked: revoke(account, revokes) };
  if (entries.some(({ charge }) => charge !== 0)) {
    apply(entries, new Array<Account>(entries.length).fill(account), now, crossings);
    return 'amended';
  }
  for (const entry of entries) {
    const { quota } = entry;
    forgiveOverride(account, quota);
    if (quota.rate > 0 && !hasBetterPlan(entry, account))
      account.cells[meterOf(account, quota.unit) + RATE] = quota.rate;
  }
  if (amendment.grant) grant(account, amendment.grant);
  for (const entry of entries) rearmAlerts(entry, account);
  return 'amended';
}

/** The thresholds that a grant has brought the meter below can be reached again. */
function rearmAlerts(entry: LimitEntry, account: Account): void {
  const { cells } = account;
  const { quota } = entry;
  if (quota.period.kind !== 'calendar' || quota.size === 0) return;
  const meter = meterOf(account, quota.unit);
  const share = shareOf(quota, cells[meter + USED]! - excessFor(entry, account));
  cells[meter + ALERTED] = Math.max(Math.min(cells[meter + ALERTED]!, share), 0);
}

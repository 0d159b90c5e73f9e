import { type Quota, shareOf, type Terms } from '../limits/quota.js';
import { type Account, ALERTED, meterOf, OUTFLOW, RATE, USED } from './account.js';
import type { LimitEntry } from './entry.js';
import { update } from './upkeep.js';

/** New terms for one account. */
export interface Amendment {
  /** One for each of its meters, under the new terms. */
  readonly entries: readonly LimitEntry[];
  readonly terms: Terms;
  /** The version of the terms that the new ones were made from, if there were any. */
  readonly replaces: number | undefined;
  /** For a grant: a digest of its id. An account takes each id once. */
  readonly grantId: string | undefined;
}

/** It is `'repeated'` for a grant that the account has had, and `'outdated'` if the terms have changed meanwhile. */
export type AmendOutcome = 'amended' | 'repeated' | 'outdated' | 'unavailable';

/** Gives an account new terms, unless they are for a repeated grant or were made from older ones than it has. */
export function amend({ entries, terms, replaces, grantId }: Amendment, account: Account, now: number): AmendOutcome {
  update(account, entries[0]!.limit, entries[0]!.quota.period, now);
  if (grantId !== undefined && account.grantIds?.includes(grantId)) return 'repeated';
  if (account.terms?.version !== replaces) return 'outdated';
  account.terms = terms;
  if (grantId !== undefined) account.grantIds = [...(account.grantIds ?? []), grantId];
  for (const { quota } of entries) {
    const { cells } = account;
    const meter = meterOf(account, quota.unit);
    forgiveOverride(account, quota);
    if (quota.rate > 0) cells[meter + RATE] = quota.rate;
    // The thresholds that a top-up has brought the meter below can be reached again.
    if (quota.period.kind === 'calendar' && quota.size > 0) {
      cells[meter + ALERTED] = Math.max(Math.min(cells[meter + ALERTED]!, shareOf(quota, cells[meter + USED]!)), 0);
    }
  }
  return 'amended';
}

/** When an override of a bucket ends, the bucket is left full at most. At the lower rate, a debt could take months to drain. */
export function forgiveOverride(account: Account, { unit, size, rate, period }: Quota): void {
  const { cells } = account;
  const meter = meterOf(account, unit);
  const excess = cells[meter + USED]! - size;
  if (period.kind !== 'bucket' || rate === 0 || rate >= cells[meter + RATE]! || excess <= 0) return;
  cells[meter + USED] = size;
  cells[meter + OUTFLOW]! += excess;
}

import type { Terms } from '../limits/quota.js';
import { type Account, ALERTED, meterOf, RATE, USED } from './account.js';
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
  if (grantId !== undefined && account.grantIds?.includes(grantId)) return 'repeated';
  if (account.terms?.version !== replaces) return 'outdated';
  account.terms = terms;
  if (grantId !== undefined) account.grantIds = [...(account.grantIds ?? []), grantId];
  for (const { limit, quota } of entries) {
    update(account, limit, quota.period, now);
    const { cells } = account;
    const meter = meterOf(account, quota.unit);
    if (quota.rate > 0) cells[meter + RATE] = quota.rate;
    // The thresholds that a top-up has brought the meter below can be reached again.
    if (quota.period.kind === 'calendar' && quota.size > 0) {
      cells[meter + ALERTED] = Math.min(cells[meter + ALERTED]!, cells[meter + USED]! / quota.size);
    }
  }
  return 'amended';
}

import type { Terms } from '../directory/records.js';
import type { Owner } from '../limits.js';
import { budgetName } from '../limits.js';
import type { Parts } from '../parts.js';
import { startOfPeriod } from '../periods.js';

/**
 * A key or a team with no budget has no meter. So a new budget is first charged what the ledger has for its period.
 * `id` is a key's id or a team's name, and `before` has its terms before the change.
 */
export async function catchUpBudget(
  { limiter, book }: Pick<Parts, 'limiter' | 'book'>,
  owner: Owner,
  id: string,
  before: Terms | undefined,
  { usd, per = 'month' }: Terms,
): Promise<void> {
  const hadThisBudget = before?.usd !== undefined && (before.per ?? 'month') === per;
  if (!before || usd === undefined || hadThisBudget) return;
  const limit = budgetName(owner, per);
  const call = owner === 'key' ? { key: id } : { labels: { team: id } };
  const [spent] = await book.query({ from: startOfPeriod(per), where: call });
  const meter = (await limiter.remaining(call)).find((row) => row.limit === limit);
  const missing = (spent?.usd ?? 0) - (meter?.used ?? 0);
  if (missing > 0) await limiter.adjust(call, { usd: missing }, { limit });
}

import type { Terms } from './directory/records.js';

/** When the present period began, in UTC. A week begins on Monday. */
export function startOfPeriod(per: NonNullable<Terms['per']>): Date {
  const now = new Date();
  const daysBack = { day: 0, week: (now.getUTCDay() + 6) % 7, month: now.getUTCDate() - 1 }[per];
  return new Date(Date.UTC(now.getUTCFullYear(), now.getUTCMonth(), now.getUTCDate() - daysBack));
}

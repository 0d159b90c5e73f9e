/** Compares what the budgets were charged with the workers' own totals. All money is in whole microdollars. */

import { PRICE } from './connection.js';
import { isWithin, type Span, sum } from './figures.js';
import type { CallRecord } from './traffic.js';

export const CALL = { inputTokens: 100, maxOutputTokens: 200 } as const;
export const OUTPUT_TOKENS = 50;

const INPUT_COST = CALL.inputTokens * PRICE.input;
const COST = INPUT_COST + OUTPUT_TOKENS * PRICE.output;
const HOLD = INPUT_COST + CALL.maxOutputTokens * PRICE.output;

export interface TenantSpend {
  readonly used: number;
  readonly records: readonly CallRecord[];
  /** The records among them that come from a killed worker. */
  readonly killed: readonly CallRecord[];
  /** If Redis lost data: what it had saved or replicated, and the span in which writes may have been lost. */
  readonly loss?: { readonly saved: number; readonly span: Span };
}

export interface Spend {
  readonly used: number;
  /** This is the cost of the calls that the workers settled. */
  readonly settled: number;
  /** These are summed over tenants, so that one's error cannot hide another's. */
  readonly missing: number;
  readonly excess: number;
}

export function toMicrodollars(usd: number): number {
  return Math.round(usd * 1e6);
}

/** The least and the most that a tenant may rightly have been charged. They are equal if nothing was lost or killed. */
function boundsOf({ records, killed, loss }: TenantSpend, settled: number): [least: number, most: number] {
  if (loss) {
    const later = records.filter(({ settledAt }) => isWithin(settledAt, { from: loss.span.to, to: Infinity }));
    // A call whose settlement was lost may be charged anything up to its hold.
    const lost = records.filter(({ settledAt }) => isWithin(settledAt, loss.span));
    return [loss.saved + later.length * COST, settled + lost.length * (HOLD - COST)];
  }
  // A killed worker's open calls cost from their input to their hold, and Redis may have admitted its waiters too.
  const unfinished = killed.filter(({ settledAt, refusal }) => settledAt === Infinity && !refusal);
  const open = unfinished.filter(({ admittedAt }) => admittedAt < Infinity);
  return [settled + open.length * INPUT_COST, settled + unfinished.length * HOLD];
}

export function compareSpend(tenants: readonly TenantSpend[]): Spend {
  const each = tenants.map((tenant): Spend => {
    const { used, records } = tenant;
    const settled = records.filter(({ settledAt }) => settledAt < Infinity).length * COST;
    const [least, most] = boundsOf(tenant, settled);
    return { used, settled, missing: Math.max(least - used, 0), excess: Math.max(used - most, 0) };
  });
  const total = (field: keyof Spend): number => sum(each.map((spend) => spend[field]));
  return { used: total('used'), settled: total('settled'), missing: total('missing'), excess: total('excess') };
}

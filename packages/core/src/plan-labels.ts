/**
 * Spend that a plan's amount cannot pay for comes off the caller's credit, for good. An adjustment that lacks the label of
 * the plan gets the wrong amount, often 0. So it is refused if there is credit to lose.
 */

import { invalid, type MaybePromise } from '@tokenweir/common';
import { isLifetime } from './limits/period.js';
import { grantedIn } from './limits/quota.js';
import type { LimitEntry, Reading } from './meters/entry.js';

/** Whether the entry adds spend to a period, at an amount that was worked out without one of its labels. */
export function isForUnknownPlan(entry: LimitEntry): boolean {
  const { period } = entry.quota;
  return entry.charge > 0 && period.kind === 'calendar' && !isLifetime(period) && missingLabelOf(entry) !== undefined;
}

/** Rejects if any meter in a reading of such entries has grants. */
export async function checkNoCredit(reading: MaybePromise<Reading>): Promise<void> {
  for (const { entry, terms } of (await reading).meters) {
    const { limit, caller, quota } = entry;
    if (grantedIn(quota.period, quota.unit, terms) === 0) continue;
    const expected = `ones with ${missingLabelOf(entry)}, so that "${limit.name}" spends this caller's amount before its credit`;
    throw invalid('labels', expected, Object.keys(caller.labels));
  }
}

/** The first label that the entry's amount function reads and its call leaves out. */
function missingLabelOf({ limit, caller, quota }: LimitEntry): string | undefined {
  const amount = limit.options[quota.unit];
  if (typeof amount !== 'function') return undefined;
  let missing: string | undefined;
  const labels = new Proxy(caller.labels, {
    get(given, name) {
      if (typeof name === 'string' && !(name in given)) missing ??= name;
      return Reflect.get(given, name);
    },
  });
  amount({ ...caller, labels });
  return missing;
}

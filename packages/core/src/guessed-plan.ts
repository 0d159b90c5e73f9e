import type { LimitEntry } from './meters/entry.js';

/**
 * An operator's call may lack the label that chooses the caller's plan. An amount function then gives some default, and
 * spend beyond that would come off the caller's credit. So such an entry is marked, and the store goes by the latest plan.
 */
export function markIfGuessed(entry: LimitEntry): LimitEntry {
  const { limit, caller, quota } = entry;
  const amount = limit.options[quota.unit];
  if (quota.period.kind !== 'calendar' || typeof amount !== 'function') return entry;
  let isGuess = false;
  const labels = new Proxy(caller.labels, {
    get(given, name) {
      isGuess ||= typeof name === 'string' && !(name in given);
      return Reflect.get(given, name);
    },
  });
  amount({ ...caller, labels });
  return isGuess ? { ...entry, isGuess } : entry;
}

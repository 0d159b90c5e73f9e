import type { Caller } from '../call.js';
import type { Limit } from './limit.js';
import { type Quota, UNKNOWN_RATE } from './quota.js';

/**
 * An operator's call may lack the label that chooses the caller's plan. An amount function then gives some default, and
 * spend beyond that would come off the caller's credit. So such a quota is marked, and the store goes by the latest plan.
 */
export function markIfGuessed(quota: Quota, limit: Limit, caller: Caller): Quota {
  if (quota.period.kind !== 'calendar' || !readsMissingLabel(limit.options[quota.unit], caller)) return quota;
  return { ...quota, rate: UNKNOWN_RATE, base: quota.base && { ...quota.base, rate: UNKNOWN_RATE } };
}

function readsMissingLabel(amount: unknown, caller: Caller): boolean {
  let isMissing = false;
  const labels = new Proxy(caller.labels, {
    get(given, name) {
      isMissing ||= typeof name === 'string' && !(name in given);
      return Reflect.get(given, name);
    },
  });
  if (typeof amount === 'function') amount({ ...caller, labels });
  return isMissing;
}

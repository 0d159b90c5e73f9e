/** Notices a caller who is on none of the plans that limits are chosen by, and so is unlimited. */

import { nameOf } from '@tokenweir/common';
import { UNREADABLE_MODEL } from '@tokenweir/llm';
import type { Caller } from '../call.js';
import type { WarningEvent } from '../events.js';
import { fieldNamed } from '../limits/by.js';
import type { Limit } from '../limits/limit.js';
import { hasMeters } from '../limits/registry.js';

function fieldsOfWhen({ options }: Limit): string[] {
  return Object.keys(options.when ?? {}).map(fieldNamed);
}

/** Whether a key or a label decides if it covers a call. To leave some models unlimited is no mistake. */
function isChosenByCaller(limit: Limit): boolean {
  return fieldsOfWhen(limit).some((field) => field !== 'model');
}

/** Whether some callers could pass all of these limits by. */
export function mayMissCallers(limits: readonly Limit[]): boolean {
  const metered = limits.filter(hasMeters);
  return metered.some(isChosenByCaller) && metered.every(({ covers }) => covers !== undefined);
}

/** Whether any of these limits counts the call, or has been chosen for its caller. */
export function knowsCaller(limits: readonly Limit[], caller: Caller): boolean {
  return limits.some((limit) => {
    if (limit.isShadow) return false;
    if (hasMeters(limit) && limit.covers?.(caller) !== false) return true;
    // An unreadable model matches every `when`, so only the other fields count here.
    return isChosenByCaller(limit) && limit.covers!({ ...caller, model: UNREADABLE_MODEL });
  });
}

/** `labels` are the caller's, with any secret hashed. */
export function uncoveredWarning(limits: readonly Limit[], labels: Caller['labels']): WarningEvent {
  const names = [...new Set(limits.flatMap(fieldsOfWhen))].filter((field) => field !== 'key' && field !== 'model');
  const show = (value: unknown): string => (typeof value === 'string' ? JSON.stringify(nameOf(value)) : String(value));
  const given = names.map((name) => `${name}: ${show(labels[name])}`).join(', ');
  const message =
    `No limit covers a call${given && ` with ${given}`}, so it is unlimited. Use one limit for all callers, with an amount ` +
    'function that gives 0 for an unknown plan. If this is meant, add a limit with requests: Infinity. Further such calls raise no warning.';
  return { code: 'call_not_covered', message };
}

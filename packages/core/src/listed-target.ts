/** Lets a row of `listMeters` stand in for a call, so that an operator need not know a caller's labels. */

import { invalid } from '@tokenweir/common';
import type { Target } from './adjustments.js';
import { type Call, type Caller, callerOf } from './call.js';
import type { Limit } from './limits/limit.js';
import type { LimitRegistry } from './limits/registry.js';
import { type ListedMeter, storedEntries } from './listing.js';
import type { Store } from './stores/store.js';

/** These two fields of a row name its account. Its figures are read afresh. */
export type MeterName = Pick<ListedMeter, 'limit' | 'scope'>;

/** A row names its limit, so the options need not. */
export type ForRow<Options> = Omit<Options, 'limit'> & { limit?: string };

export function isMeterName(subject: Call | MeterName): subject is MeterName {
  return typeof (subject as MeterName | undefined)?.scope === 'string';
}

export async function listedTarget(
  row: MeterName,
  options: { limit?: string },
  registry: LimitRegistry,
  store: Store,
  now: number,
): Promise<Target> {
  const limit = registry.named(row.limit);
  if ('limit' in options && registry.named(options.limit) !== limit) {
    throw invalid('limit', `left out, or "${limit.name}" as in the row`, options.limit);
  }
  const scope = limit.currentScope(row.scope);
  if (limit.by.length === 0 && scope !== '') throw invalid('scope', `'', as everyone shares "${limit.name}"`, scope);
  const caller = ownerOf(limit, scope);
  const entries = (await storedEntries(store, limit, scope, now)).map((entry) => ({ ...entry, caller }));
  return { caller, shown: caller, named: limit.by, limits: [limit], isChosen: true, stored: entries };
}

/** The caller for events. The scope of several fields says nothing of them if it is a hash. */
function ownerOf({ by }: Limit, scope: string): Caller {
  const values: string[] = by.length === 1 ? [scope] : scope.startsWith('[') ? JSON.parse(scope) : [];
  const { key, model, ...labels } = Object.fromEntries(values.map((value, index) => [by[index]!, value]));
  return { ...callerOf({ labels }), ...(key !== undefined && { key }), model };
}

import { digestOf, keyOfCredential } from '@tokenweir/common';
import type { Owner } from './callers.js';
import { type Meter, ownersOf } from './meters.js';
import { visitEach } from './slices.js';
import { type FromStore, type Provenance, provenanceOf, type Sources } from './sources.js';

const MAX_RESULTS = 20;

export interface SearchResults extends Provenance, FromStore {
  /** Whole matches come first. */
  readonly owners: Owner[];
  readonly hasMore: boolean;
}

/**
 * Finds the keys and label values that have `text` in them, in any letter case, among this process's callers and the
 * store's meters. A secret or a long key is known only by its hash, so the whole of it has to be given.
 */
export async function search(sources: Sources, text: string): Promise<SearchResults> {
  const { callers } = sources.recorder;
  const wanted = text.trim();
  const hashes = [digestOf(wanted), keyOfCredential(wanted)];
  const pattern = new RegExp(wanted.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&'), 'i');
  const [whole, partial] = [new Map<string, Owner>(), new Map<string, Owner>()];

  function consider(field: string, value: string): void {
    if (!hashes.includes(value) && !pattern.test(value)) return;
    const found = hashes.includes(value) || value.length === wanted.length ? whole : partial;
    if (found.size <= MAX_RESULTS) found.set(`${field} ${value}`, { field, value });
  }

  const mayMatch = ({ by }: Meter['limit'], scope: string): boolean =>
    by.length > 1 || hashes.includes(scope) || pattern.test(scope);

  function considerMeter(meter: Meter): void {
    for (const { field, value } of ownersOf(meter)) if (field !== 'model') consider(field, value);
  }

  async function searchCallers(): Promise<void> {
    for (const [field, { parts }] of callers.byField) {
      for (const records of parts) {
        await visitEach(records, ([value, { labels }]) => {
          consider(field, value);
          for (const name in labels) if (labels[name] !== undefined) consider(name, String(labels[name]));
        });
      }
    }
  }

  const [{ reading, problem }] = await Promise.all([sources.ranking.current(), searchCallers()]);
  for (const meters of reading ? [reading.budgets, reading.rates] : []) await meters.visit(mayMatch, considerMeter);
  const owners = [...whole.values(), ...partial.values()];
  return {
    ...provenanceOf(sources),
    asOf: reading?.at,
    problem,
    owners: owners.slice(0, MAX_RESULTS),
    hasMore: owners.length > MAX_RESULTS,
  };
}

import { digestOf, looksSecret, shorten } from '@tokenweir/common';
import type { Labels } from '@tokenweir/core';
import { type Totals, totalsOf } from './activity.js';
import { type CallerMeters, metersOf } from './caller-meters.js';
import type { Callers, Owner } from './callers.js';
import { visitEach } from './slices.js';
import { type Provenance, provenanceOf, type Sources } from './sources.js';

const MAX_KEYS = 50;

export interface CallerView extends Provenance {
  readonly owner: Owner;
  readonly meters: CallerMeters;
  /** It is `undefined` if this process has no record of the caller. Of labels, only those that limits are shared by have any. */
  readonly activity: (Totals & { readonly firstSeenAt: number; readonly lastSeenAt: number }) | undefined;
  /** For a key: the labels of its latest request. */
  readonly labels: Labels;
  /** For a label: some of the keys that last came with it, and how many there are in all. */
  readonly keys: { readonly some: string[]; readonly count: number };
}

export async function callerViewOf(sources: Sources, owner: Owner): Promise<CallerView> {
  const { callers } = sources.recorder;
  const record = callers.find(owner);
  const [meters, keys] = await Promise.all([metersOf(sources, owner, record), keysWith(callers, owner)]);
  return {
    ...provenanceOf(sources),
    owner,
    meters,
    activity: record && { ...totalsOf([record]), firstSeenAt: record.firstSeenAt, lastSeenAt: record.lastSeenAt },
    labels: (owner.field === 'key' && record?.labels) || {},
    keys: { some: keys.slice(0, MAX_KEYS), count: keys.length },
  };
}

/** The name by which events know it. With `hashKeys`, that is a hash even if it does not look like a secret. */
export function shownOwner({ field, value }: Owner, callers: Callers): Owner {
  const hashed = { field, value: digestOf(value) };
  return looksSecret(value) || callers.find(hashed) ? hashed : { field, value: shorten(value) };
}

async function keysWith(callers: Callers, { field, value }: Owner): Promise<string[]> {
  const keys: string[] = [];
  for (const records of field === 'key' ? [] : callers.keys.parts) {
    await visitEach(records, ([key, { labels }]) => {
      if (labels[field] !== undefined && String(labels[field]) === value) keys.push(key);
    });
  }
  return keys;
}

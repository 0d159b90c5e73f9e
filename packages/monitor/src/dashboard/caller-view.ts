import { digestOf, looksSecret, shorten } from '@tokenweir/common';
import type { Call, Labels, Limiter } from '@tokenweir/core';
import { Activity, type Totals, totalsOf } from './activity.js';
import type { CallerRecord, Owner } from './callers.js';
import { isBudget, type Meter, type MeterRow, meterOf, ownersOf, rowOf } from './meters.js';
import { problemOf } from './ranking.js';
import { visitEach } from './slices.js';
import { type FromStore, type Provenance, provenanceOf, type Sources } from './sources.js';

const MAX_ROWS = 50;

export interface CallerView extends Provenance {
  readonly owner: Owner;
  readonly meters: FromStore & { readonly rows: MeterRow[]; readonly hasMore: boolean };
  /** It is `undefined` if this process has not seen the caller, or has forgotten it. */
  readonly activity: (Totals & { readonly firstSeenAt: number; readonly lastSeenAt: number }) | undefined;
  /** For a key: the labels of its latest request. */
  readonly labels: Labels;
  /** For a label: some of the keys that last came with it, and how many there are in all. */
  readonly keys: { readonly some: string[]; readonly count: number };
}

export async function callerViewOf(sources: Sources, given: Owner): Promise<CallerView> {
  const owner = shownOwner(given);
  const own = sources.recorder.callers.find(owner);
  const [meters, keys] = await Promise.all([metersOf(sources, owner, own), keysWith(sources, owner)]);
  // Only a label that a limit is shared by has a record of its own.
  const activity = await activityOf(own ? [own] : keys.map(([, record]) => record));
  return {
    ...provenanceOf(sources),
    owner,
    meters,
    activity,
    labels: (owner.field === 'key' && own?.labels) || {},
    keys: { some: keys.slice(0, MAX_ROWS).map(([key]) => key), count: keys.length },
  };
}

/** The name by which events know it. */
export function shownOwner({ field, value }: Owner): Owner {
  return { field, value: looksSecret(value) ? digestOf(value) : shorten(value) };
}

async function keysWith({ recorder }: Sources, { field, value }: Owner): Promise<[string, CallerRecord][]> {
  const found: [string, CallerRecord][] = [];
  for (const records of field === 'key' ? [] : recorder.callers.keys.parts) {
    await visitEach(records, (entry) => {
      const label = entry[1].labels[field];
      if (label !== undefined && String(label) === value) found.push(entry);
    });
  }
  return found;
}

async function activityOf(records: readonly CallerRecord[]): Promise<CallerView['activity']> {
  if (records.length === 0) return undefined;
  const sum = new Activity();
  let [firstSeenAt, lastSeenAt] = [Infinity, 0];
  await visitEach(records, (record) => {
    sum.add(record);
    firstSeenAt = Math.min(firstSeenAt, record.firstSeenAt);
    lastSeenAt = Math.max(lastSeenAt, record.lastSeenAt);
  });
  return { ...totalsOf([sum]), firstSeenAt, lastSeenAt };
}

async function metersOf(
  sources: Sources,
  owner: Owner,
  record: CallerRecord | undefined,
): Promise<CallerView['meters']> {
  const { limiter, recorder } = sources;
  const now = limiter.clock.now();
  try {
    const [stored, shared, unused] = await Promise.all([
      storedMeters(limiter, owner),
      metersBySeveralFields(sources, owner),
      metersAsCaller(limiter, owner, record),
    ]);
    // While Redis is down, the limiter answers from this process's memory.
    if (limiter.status().store.isShared && !limiter.status().store.isUp) throw new Error('The store is down.');
    // Where two of these have the same meter, the later one is the better source.
    const all = [...shared.meters, ...unused, ...stored];
    const distinct = [
      ...new Map(all.map((meter) => [JSON.stringify([meter.limit.name, meter.scope, meter.unit]), meter])).values(),
    ];
    const rows = [...distinct.filter(isBudget), ...distinct.filter((meter) => !isBudget(meter))];
    return {
      asOf: shared.meters.length > 0 ? shared.asOf : now,
      problem: shared.problem,
      rows: rows.slice(0, MAX_ROWS).map((meter) => rowOf(meter, recorder, now)),
      hasMore: rows.length > MAX_ROWS,
    };
  } catch (error) {
    return { asOf: undefined, problem: problemOf(error), rows: [], hasMore: false };
  }
}

/** The meters that are the owner's alone, fresh from the store. */
async function storedMeters(limiter: Limiter, { field, value }: Owner): Promise<Meter[]> {
  const meters: Meter[] = [];
  for (const limit of limiter.status().limits.filter(({ by }) => by.length === 1 && by[0] === field)) {
    for await (const listed of limiter.listMeters({ limit: limit.name, scope: value })) {
      meters.push(meterOf(listed, limit, limiter.clock.now()));
    }
  }
  return meters;
}

/** Such as a key's meter for each model. Only a reading of the whole store shows which of those there are. */
async function metersBySeveralFields(
  { limiter, ranking }: Sources,
  { field, value }: Owner,
): Promise<FromStore & { meters: Meter[] }> {
  const isOurs = ({ by }: Meter['limit']): boolean => by.length > 1 && by.includes(field);
  if (!limiter.status().limits.some(isOurs)) return { meters: [], asOf: undefined, problem: undefined };
  const { reading, problem } = await ranking.current();
  const meters: Meter[] = [];
  const text = JSON.stringify(value);
  for (const all of reading ? [reading.budgets, reading.rates] : []) {
    await all.visit(
      (limit, scope) => meters.length <= MAX_ROWS && isOurs(limit) && scope.includes(text),
      (meter) => {
        if (ownersOf(meter).some((each) => each.field === field && each.value === value)) meters.push(meter);
      },
    );
  }
  return { meters, asOf: reading?.at, problem: problem ?? (reading ? undefined : 'Some meters are still being read.') };
}

/** The limits that its next call would come under. That adds those of which nothing is used, and those that it shares. */
async function metersAsCaller(
  limiter: Limiter,
  { field, value }: Owner,
  record: CallerRecord | undefined,
): Promise<Meter[]> {
  const isKey = field === 'key';
  const call: Call = isKey
    ? { key: value, model: record?.model, labels: record?.labels }
    : { labels: { ...record?.labels, [field]: value } };
  const { limits } = limiter.status();
  return (await limiter.meters(call)).flatMap((report) => {
    const limit = limits.find(({ name }) => name === report.limit)!;
    const isKnown = (each: string): boolean => each === field || (isKey && record !== undefined);
    // Without its labels, an amount function might give another plan's amount.
    const hasRightAmount = record !== undefined || report.unit in limit.amounts;
    const applies = isKey ? limit.by.every(isKnown) : limit.by.length === 1 && isKnown(limit.by[0]!);
    return applies && hasRightAmount ? meterOf(report, limit, limiter.clock.now()) : [];
  });
}

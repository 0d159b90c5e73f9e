/** The meters of one key or label. Those in the store are the facts. Its latest call, if known, says which others apply. */

import { isDigest } from '@tokenweir/common';
import type { Call, Limiter } from '@tokenweir/core';
import type { CallerRecord, Owner } from './callers.js';
import { isListedAsBudget, type Meter, type MeterRow, meterOf, ownersOf, rowOf } from './meters.js';
import { problemOf, STORE_DOWN } from './ranking.js';
import type { FromStore, Sources } from './sources.js';

const MAX_ROWS = 50;

export interface CallerMeters extends FromStore {
  readonly rows: MeterRow[];
  /** What may be missing from the rows, and why. */
  readonly gaps: string[];
}

const idOf = ({ limit, scope, unit }: Meter): string => JSON.stringify([limit.name, scope, unit]);
const unknown = (problem: string): CallerMeters => ({ asOf: undefined, problem, rows: [], gaps: [] });

export async function metersOf(
  sources: Sources,
  owner: Owner,
  record: CallerRecord | undefined,
): Promise<CallerMeters> {
  const { limiter, recorder } = sources;
  const now = limiter.clock.now();
  try {
    const [own, joint, ofLatestCall] = await Promise.all([
      ownMeters(limiter, owner),
      jointMeters(sources, owner),
      record ? metersOfLatestCall(limiter, owner, record) : [],
    ]);
    // While Redis is down, the limiter answers from this process's memory.
    const { store } = limiter.status();
    if (store.isShared && !store.isUp) return unknown(STORE_DOWN);

    // Where two of these have the same meter, the later one is the better source.
    const meters = [
      ...new Map([...joint.meters, ...ofLatestCall, ...own].map((meter) => [idOf(meter), meter])).values(),
    ];
    const applied = new Set(ofLatestCall.map(({ limit }) => limit.name));
    const rows = meters.map((meter): MeterRow => {
      const row = rowOf(meter, recorder, now);
      return record && owner.field === 'key' && !applied.has(meter.limit.name) ? { ...row, state: 'notApplied' } : row;
    });
    const gaps = [
      ...joint.gaps,
      !record &&
        'This process has not seen its calls. So limits of which it has used nothing, and those that it shares, are not shown.',
      rows.length > MAX_ROWS && `Only the first ${MAX_ROWS} are shown.`,
    ];
    return {
      asOf: joint.meters.length > 0 ? joint.asOf : now,
      problem: undefined,
      rows: [...rows.filter(isListedAsBudget), ...rows.filter((row) => !isListedAsBudget(row))].slice(0, MAX_ROWS),
      gaps: gaps.filter((gap) => typeof gap === 'string'),
    };
  } catch (error) {
    return unknown(problemOf(error, limiter));
  }
}

/** The meters that are the owner's alone, fresh from the store. */
async function ownMeters(limiter: Limiter, { field, value }: Owner): Promise<Meter[]> {
  const meters: Meter[] = [];
  for (const limit of limiter.status().limits.filter(({ by }) => by.length === 1 && by[0] === field)) {
    for await (const listed of limiter.listMeters({ limit: limit.name, scope: value })) {
      meters.push(meterOf(listed, limit, limiter.clock.now()));
    }
  }
  return meters;
}

/** Those of limits by several fields, such as a key's meter for each model. Only a reading of the whole store shows them. */
async function jointMeters(
  { limiter, ranking }: Sources,
  { field, value }: Owner,
): Promise<{ meters: Meter[]; asOf?: number; gaps: string[] }> {
  const isJoint = ({ by }: Meter['limit']): boolean => by.length > 1 && by.includes(field);
  if (!limiter.status().limits.some(isJoint)) return { meters: [], gaps: [] };
  const { reading } = await ranking.current();
  if (!reading) return { meters: [], gaps: ['Limits that are shared by several fields have not been read yet.'] };

  const meters: Meter[] = [];
  const hashedLimits = new Set<string>();
  const text = JSON.stringify(value);
  const mayBeOwners = (limit: Meter['limit'], scope: string): boolean => {
    if (isJoint(limit) && isDigest(scope)) hashedLimits.add(limit.name);
    return meters.length <= MAX_ROWS && isJoint(limit) && scope.includes(text);
  };
  for (const list of [reading.budgets, reading.rates]) {
    await list.visit(mayBeOwners, (meter) => {
      if (ownersOf(meter).some((each) => each.field === field && each.value === value)) meters.push(meter);
    });
  }
  const gaps = [...hashedLimits].map(
    (name) => `Some meters of the limit ${name} are kept under a hash, and may be this caller's too.`,
  );
  return { meters, asOf: reading.at, gaps };
}

/** A key gets all that its latest call came under. A label gets only its own, since its calls have many keys. */
async function metersOfLatestCall(
  limiter: Limiter,
  { field, value }: Owner,
  { model, labels }: CallerRecord,
): Promise<Meter[]> {
  const call: Call = field === 'key' ? { key: value, model, labels } : { model, labels };
  const { limits } = limiter.status();
  return (await limiter.meters(call))
    .filter(({ by }) => field === 'key' || (by.length === 1 && by[0] === field))
    .map((report) => meterOf(report, limits.find(({ name }) => name === report.limit)!, limiter.clock.now()));
}

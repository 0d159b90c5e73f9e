/** The scenario that puts a busy fleet through a fault. */

import assert from 'node:assert/strict';
import { setTimeout as pause } from 'node:timers/promises';
import type { Limiter, LimitOptions } from 'tokenweir';
import type { RedisStoreOptions } from 'tokenweir/redis';
import { MODEL } from './connection.js';
import { FAULTS, type FaultName, PREFIX } from './faults.js';
import { admittedIn, callsOf, msUntilFullRate, refusalMs, sum } from './figures.js';
import { type Fleet, WORKERS } from './fleet.js';
import { CALL, compareSpend, OUTPUT_TOKENS, type Spend, toMicrodollars } from './spend.js';
import { now, pauseUntil } from './time.js';
import type { Load } from './traffic.js';

const TENANTS = Array.from({ length: 30 }, (_, index) => `tenant-${index}`);
const LIMITS: LimitOptions[] = [
  { name: 'slots', concurrency: 5 },
  { name: 'rate', by: 'all', requests: 200, per: '1s' },
  { name: 'spend', usd: 1000, per: 'month' },
];
const CALLS = { keys: TENANTS, call: { ...CALL, maxWait: '2s' }, outputTokens: OUTPUT_TOKENS };
/** Each worker offers these. They fit the limits, so the full rate is the rate offered. */
const LOADS: Load[] = [
  { ...CALLS, perSecond: 36, callMs: 100 },
  { ...CALLS, perSecond: 1.5, callMs: 4000 },
];

const LEAD_IN_MS = 800;
/** The writes of this long are lost, in a fault that loses any. */
const LOSS_MS = 400;
/** A settlement may take this long to reach Redis, so one made just before a checkpoint can be lost too. */
const IN_FLIGHT_MS = 100;

export interface RecoverySettings {
  readonly fault: FaultName;
  /** How long the load goes on once Redis is back. The full rate has to be seen for a second of it. */
  readonly durationMs: number;
  readonly leasePeriodMs: number;
  readonly store?: RedisStoreOptions;
}

export interface LongLeases {
  readonly open: number;
  /** This many of them have exactly their one slot taken in Redis. */
  readonly counted: number;
}

export interface Recovery {
  /** The time from the start of the fault until Redis was back. */
  readonly faultMs: number;
  /** The time from Redis being back until the full rate. */
  readonly recoveryMs: number;
  /** The admissions in the last second of the load, as a share of the full rate. */
  readonly finalShare: number;
  readonly refusalMs: number;
  /** The slots that no live worker has, but that are taken a lease period after the load has stopped. */
  readonly strandedSlots: number;
  readonly longLeases: LongLeases;
  /** These are further long leases, whose reservations were among the writes that Redis lost. */
  readonly lostLeases: LongLeases;
  readonly spend: Spend;
}

interface Meters {
  readonly slots: number;
  /** It is in microdollars. */
  readonly used: number;
}

function metersOf(observer: Limiter, keys: readonly string[]): Promise<Meters[]> {
  return Promise.all(
    keys.map(async (key) => {
      const meters = await observer.meters({ key, model: MODEL });
      const named = (name: string) => meters.find(({ limit }) => limit === name)!;
      return { slots: named('slots').taken, used: toMicrodollars(named('spend').used) };
    }),
  );
}

/** Has each worker take a long lease on a key of its own, and gives the keys. */
function holdLongLeases(fleet: Fleet, name: string): Promise<string[]> {
  return Promise.all(
    fleet.workers.map(async (worker, index) => {
      await worker.ask('hold', `${name}-${index}`);
      return `${name}-${index}`;
    }),
  );
}

async function countLongLeases(observer: Limiter, keys: readonly string[]): Promise<LongLeases> {
  return { open: keys.length, counted: (await metersOf(observer, keys)).filter(({ slots }) => slots === 1).length };
}

export function recovery(fleet: Fleet, settings: RecoverySettings): Promise<Recovery> {
  const { durationMs, leasePeriodMs } = settings;
  return fleet.run(async () => {
    const fault = await FAULTS[settings.fault](fleet);
    const store = { prefix: PREFIX, leasePeriod: leasePeriodMs, ...settings.store };
    const setUp = { address: fault.address, limits: LIMITS, store };
    const { workers } = fleet;
    await fleet.open(setUp);
    const longKeys = await holdLongLeases(fleet, 'long');
    const earlyObserver = await fleet.observer(setUp);
    await pauseUntil((await fleet.offer(Array.from({ length: WORKERS }, () => LOADS))) + LEAD_IN_MS);

    const lossFrom = now() - IN_FLIGHT_MS;
    const saved = await metersOf(earlyObserver, TENANTS);
    await earlyObserver.close();
    let lostKeys: string[] = [];
    if (fault.checkpoint) {
      await fault.checkpoint();
      lostKeys = await holdLongLeases(fleet, 'lost');
      await pause(LOSS_MS);
    }
    const faultAt = now();
    const killed = (await fault.inject()) ?? [];
    const backAt = now();
    await pauseUntil(backAt + durationMs);

    const stoppedAt = now();
    const reports = await Promise.all(fleet.workers.map((worker) => worker.ask('stop')));
    // This one has not been through the fault, so its readings do not depend on its own recovery.
    const observer = await fleet.observer(setUp);
    await pauseUntil(stoppedAt + leasePeriodMs);
    const final = await metersOf(observer, TENANTS);
    const liveKeys = longKeys.filter((_, index) => workers[index]!.isAlive);
    const deadKeys = longKeys.filter((key) => !liveKeys.includes(key));

    const records = [...killed, ...reports.flatMap((report) => report.records)];
    const loss = fault.checkpoint && { from: lossFrom, to: faultAt + IN_FLIGHT_MS };
    const isSpanned = records.some(({ admittedAt, settledAt }) => admittedAt < faultAt && settledAt > backAt);
    assert.ok(isSpanned, 'No call spanned the fault.');
    assert.ok(sum(saved.map(({ used }) => used)) > 0, 'Nothing was spent before the fault.');
    assert.equal(deadKeys.length, killed.length > 0 ? 1 : 0, 'A worker died by itself.');
    const perSecond = liveKeys.length * sum(LOADS.map((load) => load.perSecond));
    return {
      faultMs: backAt - faultAt,
      recoveryMs: msUntilFullRate(records, { from: backAt, to: stoppedAt }, perSecond),
      finalShare: admittedIn(records, { from: stoppedAt - 1000, to: stoppedAt }).length / perSecond,
      refusalMs: refusalMs(records),
      strandedSlots: sum([...final, ...(await metersOf(observer, deadKeys))].map(({ slots }) => slots)),
      longLeases: await countLongLeases(observer, liveKeys),
      lostLeases: await countLongLeases(observer, lostKeys),
      spend: compareSpend(
        TENANTS.map((key, index) => ({
          used: final[index]!.used,
          records: callsOf(records, key),
          killed: callsOf(killed, key),
          loss: loss && { saved: saved[index]!.used, span: loss },
        })),
      ),
    };
  });
}

import { afterAll, describe, expect, test } from 'vitest';
import { Fleet } from '../../bench/fleet/fleet.js';
import { criticalWaits, fairShares, frozenWorker, quietWaits } from '../../bench/fleet/ordering.js';
import { recovery } from '../../bench/fleet/recovery.js';
import { drain, utilization } from '../../bench/fleet/throughput.js';
import { hasRedis, shared } from '../support/redis.js';
import { isSoak } from '../support/soak.js';

// These are quick forms of `npm run bench:fleet`, with margins for a busy machine.
// The suites run side by side, and the tests of each take turns on its fleet.
const inTurn = { concurrent: false };
// These are controls, or test what other files do on a small scale.
const inSoak = { ...inTurn, skip: !isSoak };

// A busy machine must not pass for an outage.
const quick = { durationMs: 1500, store: { timeout: '10s' } };
const control = { ...quick, durationMs: 1000, ordering: false };

function ownFleet() {
  const fleet = new Fleet(shared?.command);
  afterAll(() => fleet.close());
  return fleet;
}

describe.runIf(hasRedis).concurrent('four processes that wait for one limit', () => {
  const fleet = ownFleet();

  test.each(['requests', 'concurrency'])('use most of its %s at a round trip of 20 ms', inTurn, async (unit) => {
    const { share } = await utilization(fleet, { ...quick, roundTripMs: 20, unit });
    expect(share).toBeGreaterThan(0.75);
  });

  test('drain a burst faster than one call for each round trip', inTurn, async () => {
    expect((await drain(fleet, { ...quick, roundTripMs: 21 })).share).toBeGreaterThan(0.6);
  });
});

describe.runIf(hasRedis).concurrent('four processes that take turns', () => {
  const fleet = ownFleet();

  test("serve one process's critical calls ahead of the others' flood", inSoak, async () => {
    const { unserved, medianMs } = await criticalWaits(fleet, quick);
    expect(unserved).toBe(0);
    expect(medianMs).toBeLessThan(200);
  });

  test('control: without ordering, critical calls wait', inSoak, async () => {
    expect((await criticalWaits(fleet, control)).medianMs).toBeGreaterThan(200);
  });

  test('serve a quiet tenant during a flood', inSoak, async () => {
    expect((await quietWaits(fleet, quick)).unserved).toBe(0);
  });

  test('control: without ordering, a quiet tenant waits', inSoak, async () => {
    expect((await quietWaits(fleet, control)).longestMs).toBeGreaterThan(1000);
  });

  describe.each(['requests', 'tokens'])('with three tenants spread unevenly, by %s', inTurn, (unit) => {
    test('give them equal shares', unit === 'tokens' ? inTurn : inSoak, async () => {
      expect((await fairShares(fleet, { ...quick, durationMs: 2000, unit })).deviation).toBeLessThan(0.3);
    });

    test('control: without ordering, the shares are unequal', inSoak, async () => {
      expect((await fairShares(fleet, { ...control, unit })).deviation).toBeGreaterThan(0.3);
    });
  });

  test('carry on when the one with the best waiters freezes', inTurn, async () => {
    expect((await frozenWorker(fleet, quick)).shareDuring).toBeGreaterThan(0.4);
  });
});

describe.runIf(hasRedis).concurrent('four busy processes', () => {
  const fleet = ownFleet();

  test.each([
    ['worker kill', 1000],
    ['Redis pause', 1500],
    ['Sentinel failover', 3500],
    ['restart from a snapshot', 2000],
    ['SCRIPT FLUSH', 1000],
    ['slot migration', 1500],
  ])('keep their slots and spend right after a fault: %s', inSoak, async (fault, durationMs) => {
    const figures = await recovery(fleet, { fault, durationMs, leasePeriodMs: 1500 });
    expect(figures).toMatchObject({
      strandedSlots: 0,
      longLeases: { counted: figures.longLeases.open },
      spend: { missing: 0, excess: 0 },
    });
    expect(figures.finalShare).toBeGreaterThan(0.5);
  });
});

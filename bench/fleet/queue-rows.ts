/** The settings and targets of the queue scenarios. */

import type { QueueSettings } from './contention.js';
import type { Fleet } from './fleet.js';
import { criticalWaits, fairShares, frozenWorker, quietWaits, type Waits } from './ordering.js';
import { milliseconds, percent, type Row, type Scenario, timeRow } from './table.js';
import { drain, type Utilization, utilization } from './throughput.js';

const durationMs = 6000;

function shareRow({ share, measuredRoundTripMs }: Utilization): Row {
  const figure = `${percent(share)} (ping ${measuredRoundTripMs.toFixed(1)} ms)`;
  return { figure, target: '95% or more', isMet: share >= 0.95 };
}

function waitRow(ms: number, { calls, unserved }: Waits, targetMs: number): Row {
  return timeRow(ms, targetMs, `${calls} calls${unserved > 0 ? `, ${unserved} never served` : ''}`);
}

const throughput: Scenario[] = [
  ...(['requests', 'tokens', 'concurrency'] as const).flatMap((unit) =>
    [0, 5, 20].map((roundTripMs) => ({
      name: `Utilization of a ${unit} limit, ${roundTripMs} ms`,
      run: async (fleet: Fleet) => [shareRow(await utilization(fleet, { durationMs, roundTripMs, unit }))],
    })),
  ),
  {
    name: 'Drain of a burst, 21 ms',
    async run(fleet) {
      const figures = await drain(fleet, { durationMs, roundTripMs: 21 });
      const { leftWaiting } = figures;
      return [
        { ...shareRow(figures), measure: 'share of the rate' },
        { measure: 'calls left waiting', figure: `${leftWaiting}`, target: '0', isMet: leftWaiting === 0 },
      ];
    },
  },
];

type Measure = (fleet: Fleet, settings: QueueSettings) => Promise<Row>;

function sharesBy(unit: 'requests' | 'tokens'): Measure {
  return async (fleet, settings) => {
    const { shares, deviation } = await fairShares(fleet, { ...settings, unit });
    const figure = `${shares.map(percent).join(', ')} (${percent(deviation)} off)`;
    return { figure, target: 'within 10% of equal', isMet: deviation <= 0.1 };
  };
}

const ORDERING: Record<string, Measure> = {
  async 'p99 wait of critical calls'(fleet, settings) {
    const waits = await criticalWaits(fleet, settings);
    return waitRow(waits.p99Ms, waits, 200);
  },
  async 'Longest wait of a quiet tenant'(fleet, settings) {
    const waits = await quietWaits(fleet, settings);
    return waitRow(waits.longestMs, waits, 1000);
  },
  'Shares by requests': sharesBy('requests'),
  'Shares by tokens': sharesBy('tokens'),
};

/** Without ordering, a measure is a control: it is met only if the usual target is missed. */
function orderingScenarios(ordering: boolean): Scenario[] {
  return Object.entries(ORDERING).flatMap(([name, measure]) =>
    [0, 20].map((roundTripMs) => ({
      name: `${ordering ? '' : 'Control: '}${name}, ${roundTripMs} ms`,
      async run(fleet: Fleet) {
        const row = await measure(fleet, { durationMs, roundTripMs, ordering });
        return [ordering ? row : { ...row, target: `not ${row.target}`, isMet: !row.isMet }];
      },
    })),
  );
}

const frozen: Scenario = {
  name: 'Hold-up by a frozen worker',
  async run(fleet) {
    const { heldUpMs, shareBefore } = await frozenWorker(fleet, { durationMs });
    const figure = `${milliseconds(heldUpMs)} (it had ${percent(shareBefore)} of admissions)`;
    return [{ figure, target: 'at most 1,000 ms', isMet: heldUpMs <= 1000 }];
  },
};

export const QUEUE_SCENARIOS: Scenario[] = [
  ...throughput,
  ...orderingScenarios(true),
  frozen,
  ...orderingScenarios(false),
];

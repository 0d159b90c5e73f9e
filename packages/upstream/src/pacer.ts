import {
  type Amounts,
  adjustment,
  type Call,
  type Clock,
  Engine,
  type Labels,
  type LimitOptions,
  type Size,
} from '@tokenweir/core/internal';
import { canonicalModel } from '@tokenweir/llm';
import { LRUCache } from 'lru-cache';
import { type Dispatch, LEAST_SCALE } from './gauge.js';
import { Lane } from './lane.js';
import { GAUGE_UNITS, type GaugeUnit, reportsIn } from './provider-headers.js';
import type { Target } from './target.js';

/** Stands for no limit, where a waiter needs a meter all the same in case one is learned. */
const AMPLE = 1e12;
/** After a pause, calls go at this many a second, and the rate doubles every second. */
const FIRST_RATE = 10;

/** A call's part in each of its lane's gauges. */
export interface Dispatches {
  readonly byUnit: Readonly<Record<GaugeUnit, Dispatch>>;
  /** Its tokens with the whole cap, as a multiple of those expected. */
  readonly capScale: number;
}

/** Keeps calls within what providers have said of their limits, and pauses a lane on a 429. It is per process. */
export class Pacer {
  readonly engine: Engine;
  readonly #lanes = new LRUCache<string, Lane>({ max: 1000 });

  constructor(clock: Clock, bounds: { maxQueue: number | undefined }) {
    const laneOf = ({ labels }: { labels: Labels }): Lane | undefined => this.#lanes.peek(labels.lane as string);
    const learned = (read: (lane: Lane, unit: GaugeUnit) => number): Pick<LimitOptions, GaugeUnit> =>
      Object.fromEntries(
        GAUGE_UNITS.map((unit) => [
          unit,
          (call: { labels: Labels }): number => {
            const lane = laneOf(call);
            return lane?.gauges[unit].isKnown ? read(lane, unit) : AMPLE;
          },
        ]),
      );
    const rate = (call: { labels: Labels }): number =>
      Math.min(FIRST_RATE * 2 ** (Math.max(clock.now() - (laneOf(call)?.resumesAt ?? -Infinity), 0) / 1000), AMPLE);

    this.engine = new Engine({
      clock,
      ...bounds,
      limits: [
        {
          name: 'provider quota',
          by: 'lane',
          chargeCap: true,
          ...learned((lane, unit) => lane.gauges[unit].perMinute),
          burst: learned((lane, unit) => Math.max(lane.gauges[unit].size, unit === 'requests' ? 1 : lane.largestCall)),
        },
        {
          name: 'provider pause',
          by: 'lane',
          per: '1s',
          requests: rate,
          burst: { requests: (call) => rate(call) / FIRST_RATE },
        },
      ],
    });
  }

  laneFor(target: Target, model: string | undefined): Lane {
    const id = `${target.name} ${canonicalModel(model ?? '')}`;
    const lane = this.#lanes.get(id) ?? new Lane(id, target);
    this.#lanes.set(id, lane);
    return lane;
  }

  /** The call to put to `engine`, at its expected size. */
  callFor(lane: Lane, size: Size, { key, priority, weight }: Call): Call {
    const { inputTokens = 0 } = size;
    const maxOutputTokens = lane.expectedOutput(size);
    lane.largestCall = Math.max(lane.largestCall * 0.999, inputTokens + maxOutputTokens + 1);
    return { key, priority, weight, labels: { lane: lane.id }, inputTokens, maxOutputTokens };
  }

  dispatch({ gauges }: Lane, { inputTokens = 0, maxOutputTokens = 0 }: Call, cap: number | undefined): Dispatches {
    const at = this.engine.clock.now();
    const send = (unit: GaugeUnit, cost: number): Dispatch => {
      gauges[unit].sent += Math.max(cost, 1);
      return { at, sent: gauges[unit].sent };
    };
    const byUnit = {
      requests: send('requests', 1),
      tokens: send('tokens', inputTokens + maxOutputTokens),
      inputTokens: send('inputTokens', inputTokens),
      outputTokens: send('outputTokens', maxOutputTokens),
    };
    return { byUnit, capScale: (inputTokens + (cap ?? maxOutputTokens) + 1) / (inputTokens + maxOutputTokens + 1) };
  }

  learn(lane: Lane, { byUnit, capScale }: Dispatches, headers: Headers): void {
    const now = this.engine.clock.now();
    const used: Amounts = {};
    for (const [unit, report] of reportsIn(headers, now)) {
      used[unit] = lane.gauges[unit].learn(report, byUnit[unit], unit === 'requests' ? 1 : capScale, now);
    }
    // The two ways of counting are far apart only when the cap is far above the usual output.
    const { tokens } = lane.gauges;
    if (!lane.chargesCap && capScale > 8 && tokens.scale > capScale / 2) {
      lane.chargesCap = true;
      used.tokens = tokens.startOver();
    } else if (tokens.scale <= LEAST_SCALE) {
      lane.chargesCap = false;
    }
    if (Object.keys(used).length > 0) this.#setUsed(lane, 0, used);
  }

  /** With some jitter, so that processes which were refused together do not return together. */
  pause(lane: Lane, waitMs: number): void {
    const now = this.engine.clock.now();
    if (now + waitMs <= lane.resumesAt) return;
    lane.resumesAt = now + waitMs * (1 + Math.random() / 10);
    this.#setUsed(lane, 1, { requests: ((lane.resumesAt - now) / 1000) * FIRST_RATE });
  }

  #setUsed(lane: Lane, limitIndex: number, used: Amounts): void {
    const { engine } = this;
    const call = { labels: { lane: lane.id }, maxOutputTokens: 0 };
    const limits = [engine.limits[limitIndex]!];
    const { claims, arrivedAt } = engine.ticketFor(call, limits, 0);
    engine.store.inspect(claims, arrivedAt);
    const changes: Amounts = {};
    for (const { quota, room } of claims[0]!.draws) {
      const unit = quota.unit as GaugeUnit;
      if (used[unit] !== undefined) changes[unit] = Math.ceil(used[unit]) - (Math.floor(quota.size) - room);
    }
    engine.queue.apply(adjustment(call, changes, limits));
  }
}

import type { IncomingHttpHeaders } from 'node:http';
import type { Signal } from '@tokenweir/common';
import {
  type Amounts,
  type Call,
  type Clock,
  createLimiter,
  type Labels,
  type Limiter,
  type LimitOptions,
  type Refusal,
} from '@tokenweir/core';
import { type Door, doorOf, type Plan } from '@tokenweir/core/internal';
import { type CallSize, canonicalModel } from '@tokenweir/llm';
import { LRUCache } from 'lru-cache';
import { Deployment } from '../deployment.js';
import type { Target } from '../target.js';
import { QUOTA_UNITS, type QuotaUnit, reportsIn } from './provider-headers.js';
import { type Dispatch, LEAST_SCALE } from './quota-estimator.js';

/** The names of its two limits. */
const QUOTA = 'provider quota';
const PAUSE = 'provider pause';
/** Stands for no limit, where a waiter needs a meter all the same in case one is learned. */
const AMPLE = 1e12;
/** After a pause, calls go at this many a second, and the rate doubles every second. */
const FIRST_RATE = 10;
/** By then that rate holds nothing back. */
const RAMP_MS = 15_000;

/** A call's part in each of its deployment's estimators. */
export interface Dispatches {
  readonly byUnit: Readonly<Record<QuotaUnit, Dispatch>>;
  /** Its tokens with the whole cap, as a multiple of those expected. */
  readonly capScale: number;
}

/** Keeps calls within what providers have said of their limits, and pauses a deployment on a 429. It is per process. */
export class AdaptiveLimiter {
  readonly limiter: Limiter;
  readonly #door: Door;
  readonly #plan: Plan;
  readonly #deployments = new LRUCache<string, Deployment>({ max: 1000 });

  constructor(clock: Clock, bounds: { maxQueue: number | undefined }) {
    const deploymentOf = ({ labels }: { labels: Labels }): Deployment | undefined =>
      this.#deployments.peek(labels.deployment as string);
    const learned = (read: (deployment: Deployment, unit: QuotaUnit) => number): Pick<LimitOptions, QuotaUnit> =>
      Object.fromEntries(
        QUOTA_UNITS.map((unit) => [
          unit,
          (call: { labels: Labels }): number => {
            const deployment = deploymentOf(call);
            return deployment?.estimators[unit].isKnown ? read(deployment, unit) : AMPLE;
          },
        ]),
      );
    const rate = (call: { labels: Labels }): number =>
      Math.min(
        FIRST_RATE * 2 ** (Math.max(clock.now() - (deploymentOf(call)?.resumesAt ?? -Infinity), 0) / 1000),
        AMPLE,
      );

    const limiter = createLimiter({
      clock,
      ...bounds,
      limits: [
        {
          name: QUOTA,
          by: 'deployment',
          chargeCap: true,
          ...learned((deployment, unit) => deployment.estimators[unit].perMinute),
          burst: learned((deployment, unit) =>
            Math.max(deployment.estimators[unit].size, unit === 'requests' ? 1 : deployment.largestCall),
          ),
        },
        {
          name: PAUSE,
          by: 'deployment',
          per: '1s',
          requests: rate,
          burst: { requests: (call) => rate(call) / FIRST_RATE },
        },
      ],
    });
    this.limiter = limiter;
    this.#door = doorOf(limiter);
    this.#plan = this.#door.planFor([]);
  }

  /** The deployments that have had a call lately, the latest first. */
  get deployments(): Deployment[] {
    return [...this.#deployments.values()];
  }

  deploymentFor(target: Target, model: string | undefined): Deployment {
    const name = canonicalModel(model ?? '');
    const id = `${target.name} ${name}`;
    const known = this.#deployments.get(id);
    if (known) return known;
    const deployment = new Deployment(id, target, name);
    this.#deployments.set(id, deployment);
    return deployment;
  }

  /** The call at its expected size. `usualReplyTokens` is 0 if no like call has been seen. */
  callFor(deployment: Deployment, call: Call & CallSize, usualReplyTokens: number): Call {
    const { key, priority, weight, inputTokens = 0 } = call;
    const maxOutputTokens = deployment.expectedOutput(call, usualReplyTokens);
    deployment.largestCall = Math.max(deployment.largestCall * 0.999, inputTokens + maxOutputTokens + 1);
    return { key, priority, weight, labels: { deployment: deployment.id }, inputTokens, maxOutputTokens };
  }

  /** Whether its calls have to take turns: after a pause, and while under half of a quota is left. Others are only counted. */
  mustPace(deployment: Deployment, now: number): boolean {
    const { estimators } = deployment;
    const wasPaced = deployment.isPaced;
    deployment.isPaced =
      now < deployment.resumesAt + RAMP_MS ||
      QUOTA_UNITS.some((unit) => estimators[unit].isShort(now)) ||
      (wasPaced && this.limiter.stats().queued > 0);
    if (deployment.isPaced && !wasPaced) this.#syncQuota(deployment, now);
    return deployment.isPaced;
  }

  /** Waits for the call's turn, or says why it has none in time. */
  async pace(
    call: Call,
    maxWaitMs: number,
    abortable: { readonly signal: Signal | undefined },
  ): Promise<Refusal | undefined> {
    const ticket = await this.#door.admit(this.#plan, call, maxWaitMs, abortable);
    if (!ticket.refusal) this.#door.open(ticket).settle();
    return ticket.refusal;
  }

  dispatch(
    { estimators }: Deployment,
    { inputTokens = 0, maxOutputTokens = 0 }: Call,
    cap: number | undefined,
  ): Dispatches {
    const at = this.limiter.clock.now();
    const send = (unit: QuotaUnit, cost: number): Dispatch => estimators[unit].send(Math.max(cost, 1), at);
    const byUnit = {
      requests: send('requests', 1),
      tokens: send('tokens', inputTokens + maxOutputTokens),
      inputTokens: send('inputTokens', inputTokens),
      outputTokens: send('outputTokens', maxOutputTokens),
    };
    return { byUnit, capScale: (inputTokens + (cap ?? maxOutputTokens) + 1) / (inputTokens + maxOutputTokens + 1) };
  }

  learn(deployment: Deployment, { byUnit, capScale }: Dispatches, headers: IncomingHttpHeaders): void {
    const now = this.limiter.clock.now();
    const reports = reportsIn(headers, now);
    for (const [unit, report] of reports) {
      if (report.limit) deployment.noteRoom(report.remaining / report.limit, now);
      deployment.estimators[unit].learn(report, byUnit[unit], unit === 'requests' ? 1 : capScale);
    }
    // A provider counts either the real output or the whole cap. Only a cap far above the usual output shows which.
    const { tokens } = deployment.estimators;
    if (!deployment.chargesCap && capScale > 8 && tokens.scale > capScale / 2) {
      deployment.chargesCap = true;
      tokens.startOver(now);
    } else if (tokens.scale <= LEAST_SCALE) {
      deployment.chargesCap = false;
    }
    if (deployment.isPaced && reports.size > 0) this.#syncQuota(deployment, now);
  }

  /** The pause has some jitter, so that processes which were refused together do not return together. */
  pause(deployment: Deployment, waitMs: number): void {
    const now = this.limiter.clock.now();
    if (now + waitMs <= deployment.resumesAt) return;
    deployment.resumesAt = now + waitMs * (1 + Math.random() / 10);
    this.#setUsed(deployment, PAUSE, { requests: ((deployment.resumesAt - now) / 1000) * FIRST_RATE });
  }

  #syncQuota(deployment: Deployment, now: number): void {
    const known = QUOTA_UNITS.filter((unit) => deployment.estimators[unit].isKnown);
    const used = Object.fromEntries(known.map((unit) => [unit, deployment.estimators[unit].usedAt(now)]));
    this.#setUsed(deployment, QUOTA, used);
  }

  #setUsed(deployment: Deployment, limitName: string, used: Amounts): void {
    this.#door.setUsed(limitName, { deployment: deployment.id }, used);
  }
}

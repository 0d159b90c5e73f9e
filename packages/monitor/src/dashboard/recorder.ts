import type { Caller, Limiter, LimiterEvents } from '@tokenweir/core';
import { type Activity, causeOf } from './activity.js';
import { CallerRecord, Callers } from './callers.js';
import { HeavyHitters } from './heavy-hitters.js';
import { PRIORITIES, type Second, Timeline } from './timeline.js';

type SettleEvent = LimiterEvents['settle'];

const CHANGES = ['adjust', 'reset', 'grant', 'override'] as const;

/** Keeps what a limiter's events say, in bounded memory. */
export class Recorder {
  readonly startedAt: number;
  readonly timeline: Timeline = new Timeline();
  readonly keys: HeavyHitters = new HeavyHitters();
  readonly models: HeavyHitters = new HeavyHitters();
  readonly callers: Callers = new Callers();
  /** It says only whether a limit that everyone shares is refusing. */
  readonly everyone: CallerRecord;
  readonly #limiter: Limiter;
  readonly #stops: (() => void)[];
  #cancelSample: (() => void) | undefined;
  /** The labels that limits are shared by, and the second in which that was looked up. */
  #labels: readonly string[] = [];
  #labelsSeenIn: Second | undefined;

  constructor(limiter: Limiter) {
    this.#limiter = limiter;
    this.startedAt = limiter.clock.now();
    this.everyone = new CallerRecord(this.startedAt);
    this.#stops = [
      limiter.on('admit', (event) => this.#onAdmit(event)),
      limiter.on('refuse', (event) => this.#onRefuse(event)),
      limiter.on('settle', (event) => this.#onSettle(event)),
      ...CHANGES.map((name) => limiter.on(name, (event) => this.#onChange(event))),
    ];
    this.#sampleEachSecond();
  }

  stop(): void {
    for (const stop of this.#stops) stop();
    this.#cancelSample?.();
  }

  #onAdmit(event: LimiterEvents['admit']): void {
    const now = this.#limiter.clock.now();
    const second = this.#secondAt(now);
    for (const activity of this.#count(event, event.repeat ? 0 : 1, second)) activity.noteAdmission(event);
    for (const record of this.#recordsOf(event, now)) {
      record.noteAdmission(event);
      record.noteCaller(event, now);
      record.noteOutcome(undefined);
    }
    this.everyone.noteOutcome(undefined);
    const rank = PRIORITIES.indexOf(event.priority);
    second.admittedWaitMs[rank]! += event.waitedMs;
    if (!event.repeat) second.admitted[rank]!++;
  }

  #onRefuse(event: LimiterEvents['refuse']): void {
    const { limit, code, shadow, repeat } = event;
    const now = this.#limiter.clock.now();
    const cause = causeOf(event);
    const activities = this.#count(event, repeat || shadow ? 0 : 1, this.#secondAt(now));
    const records = this.#recordsOf(event, now);
    for (const activity of [...activities, ...records]) activity.noteRefusal(event, cause);
    for (const record of records) record.noteCaller(event, now);
    if (shadow || limit === undefined) return;
    const refusal = { limit, at: now, isForMoney: code === 'insufficient_quota' };
    for (const record of [this.everyone, ...records]) record.noteOutcome(refusal);
  }

  /** Weighs a request for its key and its model, and gives the activities of the last five minutes that it belongs to. */
  #count(
    { key, model = '', inputTokens, queued }: LimiterEvents['admit'],
    requests: number,
    second: Second,
  ): Activity[] {
    if (queued && !second.queued) this.#sample(second);
    const tokens = requests * inputTokens;
    return [
      second,
      this.keys.count(key, requests, tokens, second.at),
      this.models.count(model, requests, tokens, second.at),
    ];
  }

  #onSettle(event: SettleEvent): void {
    const { at, usage, replaces, source, estimate } = event;
    const second = this.#secondAt(at.getTime());
    if (replaces) this.#charge(replaces, -1, second);
    this.#charge(event, 1, second);
    if (source !== 'reported' || estimate.inputTokens === 0 || replaces?.source === 'reported') return;
    second.estimatedInput += estimate.inputTokens;
    second.realInput += usage.inputTokens;
  }

  #charge(event: SettleEvent, sign: number, second: Second): void {
    const tokens = sign * (event.usage.inputTokens + event.usage.outputTokens);
    const usd = sign * event.usd;
    // The estimated input has been weighed with the request.
    const weight = Math.max(tokens - event.estimate.inputTokens, 0);
    second.noteCharge(tokens, usd);
    this.keys.count(event.key, 0, weight, second.at).noteCharge(tokens, usd);
    for (const record of this.#recordsOf(event, second.at * 1000)) record.noteCharge(tokens, usd);
    for (const { model = '', usage, usd: cost } of event.calls) {
      const own = sign * (usage.inputTokens + usage.outputTokens);
      this.models.count(model, 0, Math.max(own, 0), second.at).noteCharge(own, sign * cost);
    }
  }

  /** A limit that has refused may have room again. */
  #onChange({ key, labels }: Caller): void {
    const owners = Object.entries({ ...labels, key }).map(([field, value]) => ({
      field,
      value: String(value),
    }));
    for (const record of [this.everyone, ...owners.map((owner) => this.callers.find(owner))]) {
      if (record) record.refusal = undefined;
    }
  }

  #recordsOf({ key, labels }: Caller, now: number): CallerRecord[] {
    const create = (): CallerRecord => new CallerRecord(now);
    const records = [this.callers.keys.use(key, create)];
    for (const name of this.#labels) {
      const value = labels[name];
      if (value !== undefined && value !== null) records.push(this.callers.under(name).use(String(value), create));
    }
    return records;
  }

  #secondAt(now: number): Second {
    const second = this.timeline.at(Math.floor(now / 1000));
    if (second === this.#labelsSeenIn) return second;
    // Routes and `setLimits` can bring new limits at any time.
    const fields = this.#limiter.status().limits.flatMap(({ by }) => by);
    this.#labels = [...new Set(fields)].filter((field) => field !== 'key' && field !== 'model');
    this.#labelsSeenIn = second;
    return second;
  }

  /** A queue can stand for long with no event to show it. */
  #sampleEachSecond(): void {
    const { clock } = this.#limiter;
    if (this.#limiter.stats().queued > 0) this.#sample(this.#secondAt(clock.now()));
    this.#cancelSample = clock.setTimer(() => this.#sampleEachSecond(), 1000, { background: true });
  }

  #sample(second: Second): void {
    const { queued } = this.#limiter.status();
    second.queued = PRIORITIES.map((priority, rank) => Math.max(second.queued?.[rank] ?? 0, queued[priority]));
  }
}

import type { Usage } from '@tokenweir/llm';
import type { Plan } from '../admission/plan.js';
import type { Caller } from '../call.js';
import type { ChargeEvent, LimitCharges } from '../events.js';
import type { Limit } from '../limits/limit.js';
import { inOwnUnits } from '../limits/options.js';
import type { CallRecord, Trip } from './call-record.js';
import { chargeOf, nextId } from './settle-events.js';

/** Makes one lease's `charge` events: one for each call as it ends, and one for each that is taken back. */
export class ChargeEvents {
  readonly #caller: Caller;
  /** The id that the lease's next `settle` event will have, and how many of these events have come before it. */
  #settleId: string | undefined;
  #lines = 0;

  constructor({ key, model, labels }: Caller) {
    // The app may reuse its labels object, and a correction must name the same caller as the event that it corrects.
    this.#caller = { key, model, labels: { ...labels } };
  }

  /** Gives the id for a `settle` event, if any of these events has named it. */
  takeSettleId(): string | undefined {
    const id = this.#settleId;
    this.#settleId = undefined;
    this.#lines = 0;
    return id;
  }

  /** The events for records that have been charged or taken back. `trip` is for a call that has none of its own. */
  forChanges(changed: readonly CallRecord[], plan: Plan, now: number, trip: Trip | undefined): ChargeEvent[] {
    const outdated: ChargeEvent[] = [];
    for (const record of changed) {
      if (record.isCharged || !record.event) continue;
      outdated.push(record.event);
      record.event = undefined;
    }
    // A record may give way to one that says the same, as when a watched stream has shown its usage before its end.
    for (const record of changed) {
      if (outdated.length === 0 || !isUnannounced(record)) continue;
      const index = outdated.findIndex((event) => saysTheSame(event, record));
      if (index !== -1) record.event = outdated.splice(index, 1)[0];
    }

    const events = outdated.map((event) => this.#reversalOf(event, now));
    const replaced = outdated[0];
    for (const record of changed) {
      if (!isUnannounced(record)) continue;
      record.event = this.#eventFor(record, plan, now, record.trip ?? replaced ?? trip, replaced);
      events.push(record.event);
    }
    return events;
  }

  /** The event for a call that was sent and failed. Its record has no usage. */
  forFailure(record: CallRecord, plan: Plan, now: number): ChargeEvent {
    return { ...this.#eventFor(record, plan, now, record.trip, undefined), calls: 0, source: 'reported' };
  }

  #eventFor(
    record: CallRecord,
    plan: Plan,
    now: number,
    trip: Trip | undefined,
    corrects: ChargeEvent | undefined,
  ): ChargeEvent {
    const { model, usage, usd, priceSource, provider, source } = chargeOf(record);
    this.#settleId ??= nextId();
    return {
      settleId: this.#settleId,
      line: this.#lines++,
      at: corrects?.at ?? new Date(now),
      key: this.#caller.key,
      labels: this.#caller.labels,
      model,
      requestedModel: trip?.requestedModel ?? record.reservation.call.modelId,
      target: trip?.target,
      status: trip?.status,
      durationMs: trip?.durationMs,
      calls: usage.requests ?? 1,
      usage,
      usd,
      charges: chargesOf(record, plan),
      priceSource,
      provider,
      source,
      corrects,
      correctedAt: corrects && new Date(now),
    };
  }

  #reversalOf(event: ChargeEvent, now: number): ChargeEvent {
    this.#settleId ??= nextId();
    return {
      ...event,
      settleId: this.#settleId,
      line: this.#lines++,
      calls: -event.calls,
      usage: negativeUsage(event.usage),
      usd: 0 - event.usd,
      charges: negative(event.charges),
      corrects: event,
      correctedAt: new Date(now),
    };
  }
}

function isUnannounced(record: CallRecord): boolean {
  return record.isCharged && !record.event && record.isCall;
}

function saysTheSame(event: ChargeEvent, record: CallRecord): boolean {
  const { model, usage, usd, source } = chargeOf(record);
  const isSameCharge = model === event.model && usd === event.usd && source === event.source;
  return isSameCharge && record.trip?.target === event.target && JSON.stringify(usage) === JSON.stringify(event.usage);
}

/** A caller whose amount is `Infinity` has no meter, but still pays the limit's price. */
function chargesOf({ reservation: { entries, call }, cost }: CallRecord, plan: Plan): LimitCharges {
  const charges: Record<string, number> = {};
  const add = (limit: Limit): void => {
    charges[limit.name] = inOwnUnits('usd', limit.priceOf(cost.picodollars));
  };
  for (const { limit, quota } of entries) if (quota.unit === 'usd') add(limit);
  for (const limit of plan.shadows ? [...plan.limits, ...plan.shadows.limits] : plan.limits) {
    if (limit.options.usd === undefined || Object.hasOwn(charges, limit.name)) continue;
    if (limit.covers?.(call.caller) !== false && limit.isUnlimited('usd', call.caller)) add(limit);
  }
  return charges;
}

function negativeUsage(usage: Usage): Usage {
  return usage.billedAs ? { ...negative(usage), billedAs: usage.billedAs.map(negativeUsage) } : negative(usage);
}

function negative<Fields extends object>(fields: Fields): Fields {
  const entries = Object.entries(fields).map(([name, value]) => [name, typeof value === 'number' ? 0 - value : value]);
  return Object.fromEntries(entries);
}

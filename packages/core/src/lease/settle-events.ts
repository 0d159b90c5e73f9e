import { randomBytes } from 'node:crypto';
import type { Caller } from '../call.js';
import type { CallCharge, SettleEvent } from '../events.js';
import { inOwnUnits } from '../limits/options.js';
import { type CallRecord, totalOf } from './call-record.js';
import type { Reservation } from './reservation.js';

let idStart: string | undefined;
let count = 0;

/** It is short, as a ledger stores and indexes it for every call. */
export function nextId(): string {
  // Cloudflare's runtime gives no random values while a module is loading.
  idStart ??= `${randomBytes(12).toString('base64url')}-`;
  return idStart + ++count;
}

/** The event for a lease that has just ended with these calls. `first` is what the door reserved. */
export function firstEvent(
  caller: Caller,
  now: number,
  first: Reservation,
  records: readonly CallRecord[],
  id: string | undefined,
): SettleEvent {
  const estimate = { inputTokens: first.call.inputTokens, outputTokens: first.outputTokens };
  return eventFor(caller, now, records, estimate, undefined, id);
}

/**
 * The events for records that have been charged or taken back since the lease ended. An event that listed a record which
 * was taken back is replaced as a whole. Calls that are simply late get an event of their own. `id` is for the
 * first of the events.
 */
export function laterEvents(
  caller: Caller,
  now: number,
  changed: readonly CallRecord[],
  id: string | undefined,
): SettleEvent[] {
  const added = [...new Set(changed)].filter(({ isCharged, listing }) => isCharged && !listing);
  const outdated = new Set(changed.flatMap(({ isCharged, listing }) => (!isCharged && listing) || []));
  const events = [...outdated].map(({ event, records }, index) => {
    for (const record of records) record.listing = undefined;
    const kept = records.filter(({ isCharged }) => isCharged);
    return eventFor(caller, now, [...kept, ...added.splice(0)], event.estimate, event, index === 0 ? id : undefined);
  });
  if (added.length === 0) return events;
  return [eventFor(caller, now, added, { inputTokens: 0, outputTokens: 0 }, undefined, id)];
}

export function chargeOf({ usage, model, cost, isEstimate }: CallRecord): CallCharge {
  const { picodollars, source: priceSource, provider } = cost;
  const source = isEstimate ? 'estimated' : 'reported';
  return { model: usage.model ?? model, usage, usd: inOwnUnits('usd', picodollars), priceSource, provider, source };
}

function eventFor(
  caller: Caller,
  now: number,
  records: readonly CallRecord[],
  estimate: SettleEvent['estimate'],
  replaces: SettleEvent | undefined,
  id: string = nextId(),
): SettleEvent {
  const calls = records.filter(({ isCall }) => isCall).map(chargeOf);
  const picodollars = records.reduce((sum, { cost }) => sum + cost.picodollars, 0);
  const event: SettleEvent = {
    id,
    at: new Date(now),
    key: caller.key,
    model: calls.at(-1)?.model ?? caller.model,
    // The app may reuse its labels object, and a correction must name the same caller as the event that it corrects.
    labels: replaces?.labels ?? { ...caller.labels },
    usage: totalOf(records),
    usd: inOwnUnits('usd', picodollars),
    calls,
    source: records.some(({ isEstimate }) => isEstimate) ? 'estimated' : 'reported',
    estimate,
    replaces,
  };
  const listing = { event, records };
  for (const record of records) record.listing = listing;
  return event;
}

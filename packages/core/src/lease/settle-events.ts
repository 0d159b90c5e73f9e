import { randomUUID } from 'node:crypto';
import type { CallCharge, SettleEvent } from '../events.js';
import { inOwnUnits } from '../limits/options.js';
import { type CallRecord, totalOf } from './call-record.js';
import { reservedOutput } from './hold-size.js';
import type { MeteredLease } from './lease.js';

let idStart: string | undefined;
let count = 0;

function nextId(): string {
  // Cloudflare's runtime gives no random values while a module is loading.
  idStart ??= `${randomUUID()}-`;
  return idStart + ++count;
}

/** The event for a lease that has just ended with these calls. */
export function firstEvent(lease: MeteredLease, records: readonly CallRecord[]): SettleEvent {
  const estimate = { inputTokens: lease.request.inputTokens, outputTokens: reservedOutput(lease.entries) };
  return eventFor(lease, records, estimate, undefined);
}

/**
 * The events for records that have been charged or taken back since the lease ended. An event that listed a record which
 * was taken back is replaced as a whole. Calls that are simply late get an event of their own.
 */
export function laterEvents(lease: MeteredLease, changed: readonly CallRecord[]): SettleEvent[] {
  const added = [...new Set(changed)].filter(({ isCharged, listing }) => isCharged && !listing);
  const outdated = new Set(changed.flatMap(({ isCharged, listing }) => (!isCharged && listing) || []));
  const events = [...outdated].map(({ event, records }) => {
    for (const record of records) record.listing = undefined;
    const kept = records.filter(({ isCharged }) => isCharged);
    return eventFor(lease, [...kept, ...added.splice(0)], event.estimate, event);
  });
  if (added.length > 0) events.push(eventFor(lease, added, { inputTokens: 0, outputTokens: 0 }, undefined));
  return events;
}

function eventFor(
  lease: MeteredLease,
  records: readonly CallRecord[],
  estimate: SettleEvent['estimate'],
  replaces: SettleEvent | undefined,
): SettleEvent {
  const { engine } = lease;
  const caller = engine.secrets.shown(lease.caller);
  const calls = records.map((record): CallCharge => {
    const { usage, model } = record;
    const { picodollars, source: priceSource, provider } = record.cost(engine.pricing);
    const source = record.isEstimate ? 'estimated' : 'reported';
    return { model: usage.model ?? model, usage, usd: inOwnUnits('usd', picodollars), priceSource, provider, source };
  });
  const cost = records.reduce((sum, record) => sum + record.cost(engine.pricing).picodollars, 0);
  const event: SettleEvent = {
    id: nextId(),
    at: new Date(engine.clock.now()),
    key: caller.key,
    model: calls.at(-1)?.model ?? caller.model,
    // The app may reuse its labels object, and a correction must name the same caller as the event that it corrects.
    labels: replaces?.labels ?? { ...caller.labels },
    usage: totalOf(records),
    usd: inOwnUnits('usd', cost),
    calls,
    source: records.some(({ isEstimate }) => isEstimate) ? 'estimated' : 'reported',
    estimate,
    replaces,
  };
  const listing = { event, records };
  for (const record of records) record.listing = listing;
  return event;
}

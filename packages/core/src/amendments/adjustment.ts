import { digestOf } from '@tokenweir/common';
import type { AdjustEvent, Events } from '../events.js';
import type { LimitEntry } from '../meters/entry.js';
import { type AmendmentRequest, digestIn, endOfPeriod, idOf, idsUntil } from './request.js';

/** A refund may have the id of the payment that it takes back, so the ids of adjustments are kept apart from those of grants. */
const KIND = 'adjust';

/**
 * An adjustment with an id, as one request for each account. Each account takes it once, so one that was cut short is
 * completed by its repeat.
 */
export function adjustmentRequests(
  entries: readonly LimitEntry[],
  givenId: unknown,
  event: AdjustEvent,
  events: Events,
): AmendmentRequest[] {
  const id = idOf(givenId);
  const eventId = digestOf(JSON.stringify([KIND, event.limit, event.key, event.model, event.labels, id]));
  let isAnnounced = false;
  return [...new Set(entries.map(({ limit }) => limit))].map((limit) => {
    const own = entries.filter((entry) => entry.limit === limit);
    return {
      entries: own,
      grantId: digestIn(own[0]!, id, KIND),
      change: ([status], now) => ({
        terms: { idsUntil: idsUntil(status!.terms, endOfPeriod(own[0]!.quota.period, now)) },
      }),
      announce() {
        if (!isAnnounced) events.emit('adjust', { ...event, id: eventId });
        isAnnounced = true;
      },
    };
  });
}
